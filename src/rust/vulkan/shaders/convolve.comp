#version 460
// A convolution in F32, as a product of its patches and its filters.

#define SIZED_GROUPS
#include "parts.glsl"
#define PARAMETERS TILE_PARAMETERS PATCH_PARAMETERS
#define FIRST_EXTRA 3
#include "record.glsl"
#include "epilogue.glsl"
#include "tiles.glsl"
#include "tile_product.glsl"

layout(constant_id = 12) const bool C_QUADS = false;
layout(constant_id = 13) const bool B_QUADS = false;
#include "result.glsl"
// Whether a slab is one tap of SLAB channels, so that its elements share their place in the image. Otherwise `k` goes
// through the taps of one channel after another.
layout(constant_id = 14) const bool BY_CHANNELS = false;
#define FIRST_PATCH_ID 15
#include "patches.glsl"

// An invocation fetches this many elements of one patch.
const uint TAPS = SLAB * TILE_M / GROUP_SIZE;

uvec3 tile;
Patch own_patch;
Source filters;
uint fetched_taps[TAPS];
vec4 fetched_filters[ITEMS(TILE_N)];

// The place in a slab of one of this invocation's elements.
uint own_element(uint number) {
    return (TILE_M == GROUP_SIZE ? 0 : gl_LocalInvocationID.x / TILE_M * TAPS) + number;
}

// The tap and the channel of that element, in the slab that begins at `k`.
uvec2 tap_at(uint k, uint number) {
    uint step = BY_CHANNELS ? k / SLAB : k + own_element(number), rest = step / (SIZE_X * SIZE_Y);
    return uvec2(step % (SIZE_X * SIZE_Y), BY_CHANNELS ? rest * SLAB + own_element(number) : rest);
}

bool exists(uint k, uint number) {
    bool is_within = k + (BY_CHANNELS ? 0 : own_element(number)) < record.taps;
    return all(bvec2(is_within, has_tap(own_patch, tap_at(k, number).x)));
}

void fetch(uint k, uint end) {
    [[unroll]] for (uint i = 0; i < TAPS; ++i) {
        uint index = own_patch.start + offset_of_tap(tap_at(k, i).x) + tap_at(k, i).y * record.strides[2];
        fetched_taps[i] = load_bits(OPERAND(1), exists(k, i) ? index : 0);
    }
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_N); ++i) fetched_filters[i] = fetch_item(filters, i, k, end);
}

void lay_out(uint k, uint end, uint a_start, uint b_start) {
    uint pixel = gl_LocalInvocationID.x % TILE_M;
    [[unroll]] for (uint i = 0; i < TAPS; ++i) {
        float value = decode(TYPE_1, uvec4(fetched_taps[i])).x;
        slabs[a_start + own_element(i) * PITCH(TILE_M) + pixel / 4][pixel % 4] = exists(k, i) ? value : 0.0;
    }
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_N); ++i) lay_out_item(filters, i, k, end, b_start, fetched_filters[i]);
}

void put_sums(uvec2 place, vec4 values, bool is_long) {
    put_pixels(tile.z, tile.xy + place, values, is_long);
}

void main() {
    tile = own_patches(uvec2(TILE_M, TILE_N));
    own_patch = patch_at(tile.x + gl_LocalInvocationID.x % TILE_M);
    filters = Source(OPERAND(2), 0, uvec2(1, record.depth), 0, B_QUADS, tile.y, record.rows[1], TILE_N);
    add_up(STRETCH_OF(tile.z));
    put_all_sums(INSTRUCTIONS > 0 || !C_QUADS);
}
