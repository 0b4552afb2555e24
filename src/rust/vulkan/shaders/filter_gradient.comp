#version 460
// The gradient of a convolution by its filters, as a product that reads the patches in place. `m` counts the taps
// through all channels, `n` the filters, and `k` the output's pixels through all images. The data has its padding.
//
// Neighbouring invocations fetch neighbouring pixels, each for a few quads of taps and of filters.

#define SIZED_GROUPS
#include "parts.glsl"
// `tap_strides` lead to the next column, row and channel of taps, and `pixel_strides` to the next of those positions
// and to the next image.
#define PARAMETERS TILE_PARAMETERS uint pixels, width, size[2], tap_strides[3], pixel_strides[3];
#define FIRST_EXTRA 3
#include "record.glsl"
#include "epilogue.glsl"
#include "tiles.glsl"
#include "tile_product.glsl"

layout(constant_id = 12) const bool C_QUADS = false;
#include "result.glsl"

const uint TAPS = 4 * ITEMS(TILE_M), FILTERS = 4 * ITEMS(TILE_N);

uvec3 tile;
uint tap_offsets[TAPS], fetched_taps[TAPS], fetched_cotangents[FILTERS];

// The row within the tile of one of the elements that this invocation fetches.
uint own_row(uint number) {
    return 4 * ((gl_LocalInvocationID.x + number / 4 * GROUP_SIZE) / SLAB) + number % 4;
}

void fetch(uint k, uint end) {
    k = min(k + gl_LocalInvocationID.x % SLAB, end - 1);
    uint image = k / record.pixels, pixel = k % record.pixels;
    uint corner = pixel % record.width * record.pixel_strides[0] + pixel / record.width * record.pixel_strides[1]
        + image * record.pixel_strides[2];
    [[unroll]] for (uint i = 0; i < TAPS; ++i) fetched_taps[i] = load_bits(OPERAND(2), corner + tap_offsets[i]);
    uint start = image * record.rows[1] * record.pixels + pixel;
    [[unroll]] for (uint i = 0; i < FILTERS; ++i) {
        uint n = min(tile.y + own_row(i), record.rows[1] - 1);
        fetched_cotangents[i] = load_bits(OPERAND(1), start + n * record.pixels);
    }
}

#define QUAD_OF(list, first) uvec4(list[first], list[first + 1], list[first + 2], list[first + 3])

void lay_out(uint k, uint end, uint a_start, uint b_start) {
    uint line = gl_LocalInvocationID.x % SLAB;
    bool exists = k + line < end;
    [[unroll]] for (uint i = 0; i < TAPS; i += 4) {
        vec4 values = exists ? decode(TYPE_2, QUAD_OF(fetched_taps, i)) : vec4(0);
        if (own_row(i) < TILE_M) slabs[a_start + line * PITCH(TILE_M) + own_row(i) / 4] = values;
    }
    [[unroll]] for (uint i = 0; i < FILTERS; i += 4) {
        vec4 values = exists ? decode(TYPE_1, QUAD_OF(fetched_cotangents, i)) : vec4(0);
        if (own_row(i) < TILE_N) slabs[b_start + line * PITCH(TILE_N) + own_row(i) / 4] = values;
    }
}

void put_sums(uvec2 place, vec4 values, bool is_long) {
    put_result(OUTPUT_OF(tile.z), 0, tile.xy + place, values, false);
}

void main() {
    tile = own_tile(uvec2(TILE_M, TILE_N), ROWS);
    [[unroll]] for (uint i = 0; i < TAPS; ++i) {
        uint m = min(tile.x + own_row(i), record.rows[0] - 1), line = m / record.size[0];
        tap_offsets[i] = m % record.size[0] * record.tap_strides[0] + line % record.size[1] * record.tap_strides[1]
            + line / record.size[1] * record.tap_strides[2];
    }
    add_up(STRETCH_OF(tile.z));
    put_all_sums(!C_QUADS);
}
