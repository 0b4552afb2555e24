#version 460
// Runs a program on each element. An invocation takes a quad or, where there are none, four elements a workgroup apart.

#ifdef DOUBLE
// A record's parameters are aligned only to words, so each double lies there as two.
#define PARAMETERS uint positions; uint scalars[4 * MAX_INSTRUCTIONS];
#elif defined(INTEGER)
#define PARAMETERS uint positions; int scalars[2 * MAX_INSTRUCTIONS];
#else
#define PARAMETERS uint positions; float scalars[2 * MAX_INSTRUCTIONS];
#endif
#define BOOLEANS
#include "record.glsl"

layout(constant_id = 8) const uint INPUTS = 1;
layout(constant_id = 9) const bool QUADS = false;
// With quads, a bit for each operand that has one element for all four.
layout(constant_id = 10) const uint REPEATED = 0;
layout(constant_id = 11) const bool COPIES_BITS = false;
#ifndef INTEGER
// R's missing value is a NaN with a payload, which the arithmetic of some devices drops.
#define KEEPS_PAYLOADS
#endif
#define FIRST_PROGRAM_ID 12
#define WHOLE_TABLE
#include "program.glsl"

uvec4 positions;

raw4 gather(Operand from, uint operand) {
    if (QUADS && (REPEATED >> operand & 1) != 0) return raw4(load_bits(from, locate(operand, positions.x)));
    if (QUADS) return load_quad_bits(from, locate(operand, positions.x));
    raw4 bits;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) bits[lane] = load_bits(from, locate(operand, positions[lane]));
    return bits;
}

#define READ(index) if (INPUTS >= index) registers[index - 1] = decode(TYPE_##index, gather(OPERAND(index), index));

void main() {
    uint count = record.positions;
    uint first = 4 * GROUP_SIZE * group() + gl_LocalInvocationID.x * (QUADS ? 4 : 1);
    if (first >= count) return;
    // Lanes past the end repeat the first, and are not stored.
    uvec4 wanted = first + uvec4(0, 1, 2, 3) * GROUP_SIZE;
    positions = mix(uvec4(first), wanted, lessThan(wanted, uvec4(count)));

    raw4 bits;
    if (COPIES_BITS) {
        bits = gather(OPERAND(1), 1);
    } else {
        READ(1) READ(2) READ(3) READ(4) READ(5) READ(6)
        bits = encode(TYPE_0, run_program());
    }

    if (QUADS) {
        store_quad_bits(OPERAND(0), locate(0, first), bits);
    } else {
        [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
            if (wanted[lane] < count) store_bits(OPERAND(0), locate(0, positions[lane]), bits[lane]);
        }
    }
}
