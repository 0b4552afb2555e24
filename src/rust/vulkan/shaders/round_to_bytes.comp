#version 460
// Prepares the second input of `gemm_bytes.comp`. A run of 32 values becomes 12 words: eight of bytes, their scale, and
// the sums of its first half, its second half and the whole.

#extension GL_EXT_integer_dot_product : require
// Each position of the walk is a run.
#define PARAMETERS uint runs, stride;
#include "record.glsl"
#include "bytes.glsl"

layout(constant_id = 8) const bool QUADS = false;

void main() {
    uint run = group() * GROUP_SIZE + gl_LocalInvocationID.x;
    if (run >= record.runs) return;
    vec4 values[8];
    [[unroll]] for (uint i = 0; i < 32; ++i) {
        uint at = locate(1, run) + i * record.stride;
        if (!QUADS) values[i / 4][i % 4] = load(OPERAND(1), at);
        else if (i % 4 == 0) values[i / 4] = load_quad(OPERAND(1), at);
    }
    Bytes bytes = rounded_to_bytes(values);
    [[unroll]] for (uint i = 0; i < 8; i += 4) {
        ivec4 codes = ivec4(bytes.codes[i], bytes.codes[i + 1], bytes.codes[i + 2], bytes.codes[i + 3]);
        store_quad_bits(OPERAND(0), 12 * run + i, uvec4(codes));
    }
    vec4 factors = bytes.scale * vec4(1, bytes.totals, bytes.totals.x + bytes.totals.y);
    store_quad_bits(OPERAND(0), 12 * run + 8, floatBitsToUint(factors));
}
