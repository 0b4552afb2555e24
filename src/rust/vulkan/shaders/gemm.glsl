// c[m, n] = sum over k of a[k, m] * b[k, n], or of their squared difference, with a tile of c for each workgroup.

#define SIZED_GROUPS
#include "parts.glsl"
#define PARAMETERS uvec2 codebook, ranges; TILE_PARAMETERS uint a_strides[2], b_strides[2];
#define FIRST_EXTRA 3
#include "record.glsl"
#include "epilogue.glsl"
#include "tiles.glsl"
#include "ranges.glsl"

layout(constant_id = 12) const bool C_QUADS = false;
// The axis along which each input is read: 0 for k.
layout(constant_id = 13) const uint A_AXIS = 0;
layout(constant_id = 14) const uint B_AXIS = 0;
layout(constant_id = 15) const bool A_QUADS = false;
layout(constant_id = 16) const bool B_QUADS = false;
// Does only the tiles that `coopmat_split.comp` leaves out.
layout(constant_id = 17) const bool REPAIRS = false;
layout(constant_id = 18) const bool DISTANCE = false;
// The inputs are the same, the tiles are square, and no program follows. The tiles below the diagonal then stand for
// those above it too.
layout(constant_id = 19) const bool SYMMETRIC = false;

real4 add_term(real4 left, real right, real4 sum) {
    return DISTANCE ? fma(left - right, left - right, sum) : fma(left, real4(right), sum);
}

#define TERM add_term
#include "tile_product.glsl"
#include "result.glsl"
#ifdef FIRST_BLOCK_ID
#include "blocks.glsl"
#endif

uvec2 corner;
uint batch, base;
Source a, b;
real4 fetched_a[ITEMS(TILE_M)], fetched_b[ITEMS(TILE_N)];

void fetch(uint k, uint end) {
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_M); ++i) {
#ifdef FIRST_BLOCK_ID
        fetched_a[i] = decode_quad(element_of_item(a, i, k, end, 0));
#else
        fetched_a[i] = fetch_item(a, i, k, end);
#endif
    }
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_N); ++i) fetched_b[i] = fetch_item(b, i, k, end);
}

void lay_out(uint k, uint end, uint a_start, uint b_start) {
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_M); ++i) lay_out_item(a, i, k, end, a_start, fetched_a[i]);
    [[unroll]] for (uint i = 0; i < ITEMS(TILE_N); ++i) lay_out_item(b, i, k, end, b_start, fetched_b[i]);
}

// At the end of a symmetric product, it stores their mirror images too.
void put_sums(uvec2 place, real4 values, bool is_long) {
    uvec2 at = corner + place;
    if (!is_long || !SYMMETRIC) {
        put_result(base, batch, at, values, is_long);
        return;
    }
    if (!has_result(at)) return;
    values = totals(base, at, values);
    put(base, at, values);
    if (corner.x == corner.y || record.end < record.part_len) return;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        if (at.x + i < record.rows[0]) store(OPERAND(0), base + (at.x + i) * record.rows[0] + at.y, values[i]);
    }
}

// As `own_tile`, among the tiles on and below the diagonal. Each pair of columns from the two ends has one more tile
// than a side, so those make a rectangle, whose last column is half empty if the side is odd.
uvec3 own_lower_tile() {
    uint side = (record.rows[0] + TILE_M - 1) / TILE_M, count = side * (side + 1) / 2, tile = group() % count;
    uint pair = tile / (side + 1), place = tile % (side + 1);
    uvec2 corner = place < side - pair ? uvec2(pair + place, pair) : uvec2(place - 1, side - 1 - pair);
    return uvec3(TILE_M * corner, group() / count);
}

void main() {
    uvec3 tile = SYMMETRIC ? own_lower_tile() : own_tile(uvec2(TILE_M, TILE_N), ROWS);
    uint part = tile.z / record.batches;
    corner = tile.xy;
    batch = tile.z % record.batches;
    if (REPAIRS && tile_fits(batch, corner, uvec2(TILE_M, TILE_N))) return;
    uvec2 a_strides = uvec2(record.a_strides[0], record.a_strides[1]);
    uvec2 b_strides = uvec2(record.b_strides[0], record.b_strides[1]);
    a = Source(OPERAND(1), locate(1, batch), a_strides, A_AXIS, A_QUADS, corner.x, record.rows[0], TILE_M);
    b = Source(OPERAND(2), locate(2, batch), b_strides, B_AXIS, B_QUADS, corner.y, record.rows[1], TILE_N);
    add_up(STRETCH_OF(part));
    base = locate(0, batch) + OUTPUT_OF(part);
    put_all_sums(INSTRUCTIONS > 0 || !C_QUADS || SYMMETRIC);
}
