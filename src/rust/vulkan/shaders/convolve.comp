#version 460
// A convolution in F32, with a tile of pixels and filters for each workgroup and 8 x 8 results for each invocation.
// The next slab of taps is fetched while the last is multiplied.

#define SIZED_GROUPS
#define PARAMETERS uint rows[2], taps, pixels, width, extents[2], strides[4], steps[2], paddings[2];
#include "record.glsl"
#include "tiles.glsl"

const uint FILTERS = 64, SLAB = 16;
layout(constant_id = 9) const bool C_QUADS = false;
#define FIRST_PATCH_ID 10
#include "patches.glsl"

const uint PIXELS = 64 * GROUP_SIZE / FILTERS, PIXEL_QUADS = PIXELS / 4, FILTER_QUADS = FILTERS / 4;
// The quads of each operand that an invocation fetches.
const uint OWN_PIXELS = SLAB * PIXEL_QUADS / GROUP_SIZE,
    OWN_FILTERS = (SLAB * FILTER_QUADS + GROUP_SIZE - 1) / GROUP_SIZE;

shared vec4 pixels[2 * SLAB * PIXEL_QUADS], weights[2 * SLAB * FILTER_QUADS];

void main() {
    uvec2 corner = own_tile(uvec2(PIXELS, FILTERS)).xy;
    uint self = gl_LocalInvocationID.x;
    Patch patches[4];
    [[unroll]] for (uint i = 0; i < 4; ++i) patches[i] = patch_at(corner.x + self % PIXEL_QUADS * 4 + i);

    // 32 neighbours cover 8 x 4 blocks, which takes the fewest reads of shared memory.
    uvec2 own = uvec2(self % 8 + self / 32 % (PIXELS / 64) * 8, self / 8 % 4 + self / (PIXELS / 2) * 4);
    vec4 sums[16];
    [[unroll]] for (uint i = 0; i < 16; ++i) sums[i] = vec4(0);

    uint stage = 0;
    for (uint next = 0; next < record.taps + SLAB; next += SLAB, stage ^= 1) {
        vec4 own_pixels[OWN_PIXELS], own_weights[OWN_FILTERS];
        [[unroll]] for (uint i = 0; i < 4 * OWN_PIXELS; ++i) {
            own_pixels[i / 4][i % 4] = tap(patches[i % 4], next + (self + i / 4 * GROUP_SIZE) / PIXEL_QUADS);
        }
        [[unroll]] for (uint i = 0; i < 4 * OWN_FILTERS; ++i) {
            uint item = self + i / 4 * GROUP_SIZE, k = next + item % SLAB, n = corner.y + item / SLAB * 4 + i % 4;
            own_weights[i / 4][i % 4] = 0;
            if (k < record.taps && n < record.rows[1] && item < SLAB * FILTER_QUADS) {
                own_weights[i / 4][i % 4] = load(OPERAND(2), n * record.taps + k);
            }
        }
        if (next > 0) {
            [[unroll]] for (uint k = 0; k < SLAB; ++k) {
                uint line = (stage ^ 1) * SLAB + k;
                [[unroll]] for (uint block = 0; block < 4; ++block) {
                    vec4 left = pixels[line * PIXEL_QUADS + own.x + block % 2 * PIXEL_QUADS / 2];
                    vec4 right = weights[line * FILTER_QUADS + (own.y + block / 2 * FILTER_QUADS / 2 ^ k % 8)];
                    [[unroll]] for (uint n = 0; n < 4; ++n) {
                        sums[4 * block + n] = fma(left, vec4(right[n]), sums[4 * block + n]);
                    }
                }
            }
        }
        [[unroll]] for (uint i = 0; i < OWN_PIXELS; ++i) {
            pixels[stage * SLAB * PIXEL_QUADS + self + i * GROUP_SIZE] = own_pixels[i];
        }
        [[unroll]] for (uint i = 0; i < OWN_FILTERS; ++i) {
            uint item = self + i * GROUP_SIZE, k = item % SLAB;
            if (item < SLAB * FILTER_QUADS) {
                weights[(stage * SLAB + k) * FILTER_QUADS + (item / SLAB ^ k % 8)] = own_weights[i];
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < 16; ++i) {
        uvec2 at = corner + 4 * own + uvec2(PIXELS, FILTERS) / 2 * uvec2(i / 4 % 2, i / 8);
        put_pixels(at.x, at.y + i % 4, sums[i]);
    }
}
