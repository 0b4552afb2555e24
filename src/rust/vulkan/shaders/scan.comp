#version 460
// An invocation goes through one segment of one row, for a running reduction or the position of its largest element.

#define PARAMETERS uint rows, len, segments, segment_len, strides[3];
#include "record.glsl"
#ifndef DOUBLE
#include "keys.glsl"
#endif

layout(constant_id = 8) const bool ARG_MAX = false;
// Whether there is a second input: the results so far, or the positions to choose among.
layout(constant_id = 9) const bool SECOND = false;
layout(constant_id = 10) const uint FUNCTION = FN_ADD;

void main() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x, row = item / record.segments,
        segment = item % record.segments;
    if (row >= record.rows) return;
    uint first = segment * record.segment_len, end = min(first + record.segment_len, record.len);
    uint to = locate(0, row), from = locate(1, row), second = locate(2, row);
#ifndef DOUBLE
    if (ARG_MAX) {
        uint best = ~0u, winner = 0;
        for (uint index = first; index < end; ++index) {
            uint position = SECOND ? load_bits(OPERAND(2), second + index * record.strides[2]) : index;
            uint key = load_key(OPERAND(1), from + position * record.strides[1], true);
            if (key <= best) best = key, winner = position;
        }
        store_bits(OPERAND(0), to + segment * record.strides[0], winner);
        return;
    }
#endif
    real carry = FUNCTION == FN_MAX ? -INFINITY : FUNCTION == FN_MUL ? 1 : 0, sum = 0;
    if (SECOND && segment > 0) carry = load(OPERAND(2), second + (segment - 1) * record.strides[2]);
    for (uint index = first; index < end; ++index) {
        real x = load(OPERAND(1), from + index * record.strides[1]);
        // A sum stays apart from the carry, which would swamp its small terms.
        if (FUNCTION == FN_ADD) sum += x;
        else if (!is_nan(carry)) carry = is_nan(x) ? x : FUNCTION == FN_MUL ? carry * x : max(carry, x);
        store(OPERAND(0), to + index * record.strides[0], FUNCTION == FN_ADD ? carry + sum : carry);
    }
}
