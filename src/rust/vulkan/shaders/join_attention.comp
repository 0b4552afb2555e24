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
        [[unroll]] for (uint i = 0; i < 8; ++i) {
            uint row = (item * record.segments + min(first + i, record.segments - 1)) * (record.len + 4);
            vec4 values = load_quad(OPERAND(1), row + own), rest = load_quad(OPERAND(1), row + record.len);
            float best = max(largest, rest.x);
            vec2 factors = exponential(vec2(largest, first + i < record.segments ? rest.x : -INFINITY).xyxy - best).xy;
            sum = sum * factors.x + values * factors.y;
            total = total * factors.x + rest.y * factors.y;
            largest = best;
        }
    }
    uint to = locate(0, item / record.queries) + item % record.queries * record.pitch + own;
    store_quad(OPERAND(0), to, sum / at_least(vec4(total), 1));
}
