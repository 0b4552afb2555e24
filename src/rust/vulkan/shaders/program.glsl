// A fused element-wise program. Its instructions are specialisation constants, so the driver folds it to straight code.
// The kernel defines FIRST_PROGRAM_ID, has `scalars` among its parameters, and fills the first registers with inputs.

#include "functions.glsl"

layout(constant_id = FIRST_PROGRAM_ID) const uint INSTRUCTIONS = 0;
// From the low byte up: the function, and the registers of its two arguments.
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

vec4 registers[MAX_INPUTS + MAX_INSTRUCTIONS];

// A loop, because drivers inline before they fold constants, and each call of `apply` is the whole table.
vec4 run_program() {
    uint codes[MAX_INSTRUCTIONS] = {
        INSTRUCTION_0, INSTRUCTION_1, INSTRUCTION_2, INSTRUCTION_3, INSTRUCTION_4,
        INSTRUCTION_5, INSTRUCTION_6, INSTRUCTION_7, INSTRUCTION_8, INSTRUCTION_9,
    };
    vec4 value = registers[0];
    [[unroll]] for (uint index = 0; index < INSTRUCTIONS; ++index) {
        vec4 x = registers[codes[index] >> 8 & 0xFF], y = registers[codes[index] >> 16];
        value = apply(codes[index] & 0xFF, x, y, record.scalars[2 * index], record.scalars[2 * index + 1]);
        registers[MAX_INPUTS + index] = value;
    }
    return value;
}
