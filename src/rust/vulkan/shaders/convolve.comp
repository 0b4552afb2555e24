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
#define FIRST_PATCH_ID 14
#include "patches.glsl"

// An invocation fetches this many elements of one patch.
const uint TAPS = SLAB * TILE_M / GROUP_SIZE;

uvec3 tile;
Patch own_patch;
Source filters;
uint fetched_taps[TAPS];
vec4 fetched_filters[ITEMS(TILE_N)];

uint first_tap() {
    return TILE_M == GROUP_SIZE ? 0 : gl_LocalInvocationID.x / TILE_M * TAPS;
}

void fetch(uint k, uint end) {
    [[unroll]] for (uint i = 0; i < TAPS; ++i) fetched_taps[i] = fetch_tap(own_patch, k, first_tap() + i);
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_N); ++i) fetched_filters[i] = fetch_item(filters, i, k, end);
}

void lay_out(uint k, uint end, uint a_start, uint b_start) {
    uint pixel = gl_LocalInvocationID.x % TILE_M;
    [[unroll]] for (uint i = 0; i < TAPS; ++i) {
        float value = has_tap(own_patch, k, first_tap() + i) ? decode(TYPE_1, uvec4(fetched_taps[i])).x : 0.0;
        slabs[a_start + (first_tap() + i) * PITCH(TILE_M) + pixel / 4][pixel % 4] = value;
    }
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_N); ++i) lay_out_item(filters, i, k, end, b_start, fetched_filters[i]);
}

void put_sums(uvec2 place, vec4 values, bool has_program) {
    put_pixels(tile.z, tile.xy + place, values, has_program);
}

void main() {
    tile = own_patches(uvec2(TILE_M, TILE_N));
    own_patch = patch_at(tile.x + gl_LocalInvocationID.x % TILE_M);
    filters = Source(OPERAND(2), 0, uvec2(1, record.depth), 0, B_QUADS, tile.y, record.rows[1], TILE_N);
    add_up(STRETCH_OF(tile.z));
    put_all_sums(INSTRUCTIONS > 0);
}
