#version 460
// Attention for one query and one segment of the keys in each workgroup, a block of them at a time. All rows come in
// aligned fours. With several segments, the output has a row for each, with its largest score and the sum of its
// weights after the values, for `join_attention.comp`.

#define PARAMETERS uint queries, keys, segments, segment_len, pitches[5], mask_stride; float scale, soft_cap;
#include "record.glsl"
#include "rows.glsl"
#include "math.glsl"

layout(constant_id = 12) const uint KEY_LEN = 128;
layout(constant_id = 13) const uint VALUE_LEN = 128;
layout(constant_id = 14) const bool MASKED = false;
layout(constant_id = 15) const bool SLOPED = false;
layout(constant_id = 16) const bool CAPPED = false;
// A multiple of 64, up to a workgroup.
layout(constant_id = 17) const uint KEYS = 64;
layout(constant_id = 18) const bool PARTIAL = false;

// Four invocations share a key. One has a quad of the values of every CLASSES-th key.
const uint KEY_QUADS = KEY_LEN / 16, VALUE_QUADS = VALUE_LEN / 4, CLASSES = GROUP_SIZE / VALUE_QUADS;
const uint OWN_KEYS = (KEYS + CLASSES - 1) / CLASSES;

shared float products[4 * KEYS], weights[KEYS];
shared vec4 parts[GROUP_SIZE];

void main() {
    uint self = gl_LocalInvocationID.x, segment = group() % record.segments, item = group() / record.segments;
    uint query = item % record.queries, head = item / record.queries, own = self / VALUE_QUADS;
    uint end = min((segment + 1) * record.segment_len, record.keys);
    uint k = locate(2, head) + self % 4 * 4, v = locate(3, head) + self % VALUE_QUADS * 4;
    float slope = SLOPED ? load(OPERAND(5), locate(5, head)) : 1.0, largest = LOWEST, total = 0;
    vec4 q[KEY_QUADS], sum = vec4(0);
    [[unroll]] for (uint i = 0; i < KEY_QUADS; ++i) {
        q[i] = load_quad(OPERAND(1), locate(1, head) + query * record.pitches[1] + 16 * i + self % 4 * 4);
    }

    for (uint first = segment * record.segment_len; first < end; first += KEYS) {
        bool exists = self < KEYS && first + self < end;
        float bias = 0;
        if (MASKED && exists) {
            bias = load(OPERAND(4), locate(4, head) + query * record.pitches[4] + (first + self) * record.mask_stride);
        }
        vec4 values[OWN_KEYS];
        [[unroll]] for (uint i = 0; i < OWN_KEYS; ++i) {
            values[i] = load_quad(OPERAND(3), v + min(first + own + i * CLASSES, end - 1) * record.pitches[3]);
        }
        [[unroll]] for (uint pass = 0; pass < KEYS / 64; ++pass) {
            uint row = k + min(first + 64 * pass + self / 4, end - 1) * record.pitches[2];
            float product = 0;
            [[unroll]] for (uint i = 0; i < KEY_QUADS; ++i) product += dot(q[i], load_quad(OPERAND(2), row + 16 * i));
            products[GROUP_SIZE * pass + self] = product;
        }
        barrier();

        float score = -INFINITY;
        if (exists) {
            score = record.scale * ((products[4 * self] + products[4 * self + 1])
                + (products[4 * self + 2] + products[4 * self + 3]));
            if (CAPPED) score = record.soft_cap * hyperbolic_tangent(vec4(score / record.soft_cap)).x;
            score += slope * bias;
        }
        float best = max(largest, combine(score, FN_MAX));
        vec2 powers = exponential(vec2(score, largest).xyxy - best).xy;
        if (self < KEYS) weights[self] = powers.x;
        largest = best;
        total = total * powers.y + powers.x;
        sum *= powers.y;
        barrier();
        [[unroll]] for (uint i = 0; i < OWN_KEYS; ++i) {
            if (own + i * CLASSES < min(KEYS, end - first)) sum += weights[own + i * CLASSES] * values[i];
        }
    }

    parts[self] = sum;
    total = combine(total, FN_ADD);
    if (self >= VALUE_QUADS) return;
    [[unroll]] for (uint other = 1; other < CLASSES; ++other) sum += parts[self + other * VALUE_QUADS];
    uint to = PARTIAL ? group() * (VALUE_LEN + 4) : locate(0, head) + query * record.pitches[0];
    store_quad(OPERAND(0), to + 4 * self, PARTIAL ? sum : sum / at_least(vec4(total), 1));
    if (PARTIAL && self == 0) store_quad(OPERAND(0), to + VALUE_LEN, vec4(largest, total, 0, 0));
}
