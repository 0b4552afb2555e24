#version 460
// An invocation goes through one segment of one row, for its running sum or for the position of its largest element.

#define PARAMETERS uint rows, len, segments, segment_len, strides[3];
#include "record.glsl"
#include "keys.glsl"

layout(constant_id = 8) const bool ARG_MAX = false;
// Whether there is a second input: the sums so far, or the positions to choose among.
layout(constant_id = 9) const bool SECOND = false;

void main() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x, row = item / record.segments,
        segment = item % record.segments;
    if (row >= record.rows) return;
    uint first = segment * record.segment_len, end = min(first + record.segment_len, record.len);
    uint to = locate(0, row), from = locate(1, row), second = locate(2, row);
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
    float carry = SECOND && segment > 0 ? load(OPERAND(2), second + (segment - 1) * record.strides[2]) : 0, sum = 0;
    for (uint index = first; index < end; ++index) {
        sum += load(OPERAND(1), from + index * record.strides[1]);
        store(OPERAND(0), to + index * record.strides[0], carry + sum);
    }
}
