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

// Written out, because drivers do not reliably unroll a loop with so large a body.
#define EXECUTE(index) \
    if (INSTRUCTIONS > index) { \
        const uint code = INSTRUCTION_##index; \
        vec4 x = registers[code >> 8 & 0xFF], y = registers[code >> 16]; \
        value = apply(code & 0xFF, x, y, record.scalars[2 * index], record.scalars[2 * index + 1]); \
        registers[MAX_INPUTS + index] = value; \
    }

vec4 run_program() {
    vec4 value = registers[0];
    EXECUTE(0) EXECUTE(1) EXECUTE(2) EXECUTE(3) EXECUTE(4) EXECUTE(5) EXECUTE(6) EXECUTE(7) EXECUTE(8) EXECUTE(9)
    return value;
}
