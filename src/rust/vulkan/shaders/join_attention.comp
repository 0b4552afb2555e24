#version 460
// Joins the segments that `attention.comp` left, a quad of the result for each invocation.

#define PARAMETERS uint items, queries, segments, len, pitch;
#include "record.glsl"
#include "math.glsl"

void main() {
    uint position = GROUP_SIZE * group() + gl_LocalInvocationID.x, item = position / (record.len / 4);
    if (item >= record.items) return;
    uint own = position % (record.len / 4) * 4;
    float largest = LOWEST, total = 0;
    vec4 sum = vec4(0);
    for (uint first = 0; first < record.segments; first += 8) {
        // No load waits for the one before it.
        vec4 values[8], scores[2], totals[2];
        [[unroll]] for (uint i = 0; i < 8; ++i) {
            uint row = (item * record.segments + min(first + i, record.segments - 1)) * (record.len + 4);
            vec4 rest = load_quad(OPERAND(1), row + record.len);
            values[i] = load_quad(OPERAND(1), row + own);
            scores[i / 4][i % 4] = first + i < record.segments ? rest.x : -INFINITY;
            totals[i / 4][i % 4] = rest.y;
        }
        vec4 four = max(scores[0], scores[1]);
        float best = max(largest, max(max(four.x, four.y), max(four.z, four.w)));
        float kept = exponential(vec4(largest - best)).x;
        vec4 factors[2] = {exponential(scores[0] - best), exponential(scores[1] - best)};
        largest = best;
        total = total * kept + dot(totals[0], factors[0]) + dot(totals[1], factors[1]);
        sum *= kept;
        [[unroll]] for (uint i = 0; i < 8; ++i) sum += values[i] * factors[i / 4][i % 4];
    }
    uint to = locate(0, item / record.queries) + item % record.queries * record.pitch + own;
    store_quad(OPERAND(0), to, sum / at_least(vec4(total), 1));
}
