// A fused element-wise program. Its instructions are specialisation constants, so the driver folds it to straight code.
// The kernel defines FIRST_PROGRAM_ID, has `scalars` among its parameters, and fills the first registers with inputs.

#ifndef INTEGER
#include "functions.glsl"
#endif

layout(constant_id = FIRST_PROGRAM_ID) const uint INSTRUCTIONS = 0;
// From the low byte up: the function, and the registers of its three arguments.
layout(constant_id = FIRST_PROGRAM_ID + 1) const uint INSTRUCTION_0 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 2) const uint INSTRUCTION_1 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 3) const uint INSTRUCTION_2 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 4) const uint INSTRUCTION_3 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 5) const uint INSTRUCTION_4 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 6) const uint INSTRUCTION_5 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 7) const uint INSTRUCTION_6 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 8) const uint INSTRUCTION_7 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 9) const uint INSTRUCTION_8 = 0;
layout(constant_id = FIRST_PROGRAM_ID + 10) const uint INSTRUCTION_9 = 0;

real4 registers[MAX_INPUTS + MAX_INSTRUCTIONS];

#ifdef DOUBLE
#define SCALAR(index) packDouble2x32(uvec2(record.scalars[2 * (index)], record.scalars[2 * (index) + 1]))
#else
#define SCALAR(index) record.scalars[index]
#endif

// Whether any NaN among its arguments makes it NaN. The others choose among their arguments without arithmetic.
bool is_strict(uint function) {
    return function != FN_FILL && function != FN_AND && function != FN_OR
        && function != FN_IS_NAN && function != FN_POW && function != FN_CHAIN && function != FN_SELECT;
}

// A loop, because drivers inline before they fold constants, and each call of `apply` is the whole table.
real4 run_program() {
    uint codes[MAX_INSTRUCTIONS] = {
        INSTRUCTION_0, INSTRUCTION_1, INSTRUCTION_2, INSTRUCTION_3, INSTRUCTION_4,
        INSTRUCTION_5, INSTRUCTION_6, INSTRUCTION_7, INSTRUCTION_8, INSTRUCTION_9,
    };
    real4 value = registers[0];
    [[unroll]] for (uint index = 0; index < INSTRUCTIONS; ++index) {
        real4 x = registers[codes[index] >> 8 & 0xFF], y = registers[codes[index] >> 16 & 0xFF];
        uint function = codes[index] & 0xFF;
        real s = SCALAR(2 * index), t = SCALAR(2 * index + 1);
        value = apply(function, x, y, s, t);
#ifdef WHOLE_TABLE
        if (function == FN_SELECT) value = mix(registers[codes[index] >> 24], y, is_true(x));
#endif
#ifdef KEEPS_PAYLOADS
        if (is_strict(function)) value = unless_nan(value, x, function == FN_SCALE ? real4(is_nan(s) ? s : t) : y);
#endif
        registers[MAX_INPUTS + index] = value;
    }
    return value;
}
