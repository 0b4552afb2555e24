// The program that may follow a product or a norm. Its inputs after the first are the extras, and the kernel defines
// FIRST_EXTRA as the operand that they start at.

#ifdef DOUBLE
// No program follows doubles.
const uint INSTRUCTIONS = 0;
#define finish(values, position, m, n, quad) (values)
#else
layout(constant_id = 24) const uint EXTRAS = 0;
// A bit for each that comes in aligned fours along axis 0.
layout(constant_id = 25) const uint EXTRA_QUADS = 0;
#define FIRST_PROGRAM_ID 26
#include "program.glsl"

// The results at four places `m` of row `n`, at a position of the walk. With `quad`, the places are an aligned four.
vec4 finish(vec4 values, uint position, uvec4 m, uint n, bool quad) {
    if (INSTRUCTIONS == 0) return values;
    uint types[MAX_OPERANDS] = {TYPE_0, TYPE_1, TYPE_2, TYPE_3, TYPE_4, TYPE_5, TYPE_6};
    registers[0] = values;
    [[unroll]] for (uint extra = 0; extra < EXTRAS; ++extra) {
        Operand from = Operand(types[FIRST_EXTRA + extra], record.addresses[FIRST_EXTRA + extra]);
        uvec4 at = locate(FIRST_EXTRA + extra, position) + n * record.extra_strides[2 * extra + 1]
            + m * record.extra_strides[2 * extra];
        if (quad && (EXTRA_QUADS >> extra & 1) != 0) {
            registers[1 + extra] = load_quad(from, at.x);
        } else {
            [[unroll]] for (uint i = 0; i < 4; ++i) registers[1 + extra][i] = load(from, at[i]);
        }
    }
    return run_program();
}
#endif
