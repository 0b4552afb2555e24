#version 460
// The last largest element of each segment of each row, or its position. NaN is the smallest. An invocation takes one
// segment.

#define PARAMETERS uint rows, len, segments, segment_len, strides[3];
#include "record.glsl"
#include "keys.glsl"

layout(constant_id = 8) const bool GIVES_POSITION = false;
// A second input has the positions to choose among.
layout(constant_id = 9) const bool CANDIDATES = false;
// Neighbouring invocations take different rows, because those are closer in memory than a row's elements.
layout(constant_id = 10) const bool INTERLEAVED = false;

// So many elements are loaded together. Past the end, the last is there again.
const uint TOGETHER = 4;

void main() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x, rows = record.rows, segments = record.segments;
    if (item >= rows * segments) return;
    uint row = INTERLEAVED ? item % rows : item / segments, segment = INTERLEAVED ? item / rows : item % segments;
    uint first = segment * record.segment_len, end = min(first + record.segment_len, record.len);
    uint from = locate(1, row), first_candidate = locate(2, row);
    uvec2 best_key = LAST_KEY, best = uvec2(0);
    for (uint next = first; next < end; next += TOGETHER) {
        [[unroll]] for (uint i = 0; i < TOGETHER; ++i) {
            uint position = min(next + i, end - 1);
            if (CANDIDATES) position = load_bits(OPERAND(2), first_candidate + position * record.strides[2]);
            uvec2 bits = load_element(OPERAND(1), from + position * record.strides[1]);
            uvec2 key = key_of(TYPE_1, bits, true);
            if (!is_before(best_key, key)) best_key = key, best = GIVES_POSITION ? uvec2(position, 0) : bits;
        }
    }
    store_element(OPERAND(0), locate(0, row) + segment * record.strides[0], best);
}
