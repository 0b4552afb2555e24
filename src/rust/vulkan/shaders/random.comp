#version 460
// Philox 4x32-10, as the CPU's random.rs has it. An invocation takes one counter, which gives four elements of a row.

#define PARAMETERS uint len; uint rows; uint stream;
#include "record.glsl"
#include "math.glsl"

layout(constant_id = 8) const bool QUADS = false;
layout(constant_id = 9) const uint DRAWS = 0;
const uint WHOLE_NUMBERS = 0, NORMAL = 1, STREAM = 2;

vec4 normal_numbers(vec4 uniforms) {
    vec4 radii = sqrt(-2 * logarithm(uniforms.xxzz));
    vec4 quarters = floor(4 * uniforms.yyww + 0.5);
    vec4 angles = (4 * uniforms.yyww - quarters) * 1.570796327;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        radii[lane] *= small_sine(angles[lane], uint(quarters[lane]) + 1 - lane % 2);
    }
    return radii;
}

void main() {
    uint counters = (record.len + 3) / 4, position = group() * GROUP_SIZE + gl_LocalInvocationID.x;
    uint row = position / counters, counter = position % counters;
    if (row >= record.rows) return;

    vec2 given = vec2(load(OPERAND(1), 2 * row), load(OPERAND(1), 2 * row + 1));
    uvec2 key = DRAWS == STREAM ? floatBitsToUint(given) : uvec2(given);
    uvec4 words = uvec4(counter, 0, record.stream, 0);
    [[unroll]] for (uint round = 0; round < 10; ++round) {
        uvec2 high, low;
        // One at a time, since wide_products.rs rewrites only those of scalars.
        umulExtended(words.x, 0xD2511F53u, high.x, low.x);
        umulExtended(words.z, 0xCD9E8D57u, high.y, low.y);
        words = uvec4(high.y ^ words.y ^ key.x, low.y, high.x ^ words.w ^ key.y, low.x);
        key += uvec2(0x9E3779B9u, 0xBB67AE85u);
    }
    vec4 numbers = DRAWS == WHOLE_NUMBERS ? vec4(words >> 8) : (vec4(words >> 9) + 0.5) * (1.0 / 8388608);
    if (DRAWS == NORMAL) numbers = normal_numbers(numbers);
    if (QUADS) store_quad(OPERAND(0), 4 * position, numbers);
    [[unroll]] for (uint word = 0; word < (QUADS ? 0 : 4); ++word) {
        uint index = 4 * counter + word;
        if (index < record.len) store(OPERAND(0), row * record.len + index, numbers[word]);
    }
}
