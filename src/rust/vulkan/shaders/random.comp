#version 460
// Philox 4x32-10, as the CPU's random.rs has it. An invocation takes one counter, which gives four elements of a row.

#define PARAMETERS uint len; uint rows;
#include "record.glsl"

void main() {
    uint counters = (record.len + 3) / 4, position = group() * GROUP_SIZE + gl_LocalInvocationID.x;
    uint row = position / counters, counter = position % counters;
    if (row >= record.rows) return;

    uvec2 key = uvec2(load(OPERAND(1), 2 * row), load(OPERAND(1), 2 * row + 1));
    uvec4 words = uvec4(counter, 0, 0, 0);
    [[unroll]] for (uint round = 0; round < 10; ++round) {
        uvec2 high, low;
        umulExtended(words.xz, uvec2(0xD2511F53u, 0xCD9E8D57u), high, low);
        words = uvec4(high.y ^ words.y ^ key.x, low.y, high.x ^ words.w ^ key.y, low.x);
        key += uvec2(0x9E3779B9u, 0xBB67AE85u);
    }
    [[unroll]] for (uint word = 0; word < 4; ++word) {
        uint index = 4 * counter + word;
        if (index < record.len) store(OPERAND(0), row * record.len + index, float(words[word] >> 8));
    }
}
