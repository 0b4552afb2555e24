// c[m, n] = sum over k of a[k, m] * b[k, n], or of their squared difference, with a square tile of c for each
// workgroup.
//
// Each half of the workgroup fetches one input, a block of 4 x 4 for each invocation, and lays it out in shared memory
// as quads along m or n. The next blocks are fetched while the last are multiplied.

// The sum is cut into parts of `part_len`, each with an output of its own. This dispatch does the stretch from `start`
// to `end` of each part, and adds to the output unless that is the first.
#define PARAMETERS uvec2 codebook; uint rows[2], depth, batches, part_len, start, end, a_strides[2], b_strides[2];
#define FIRST_EXTRA 3
#include "record.glsl"
#include "epilogue.glsl"
#include "tiles.glsl"

layout(constant_id = 8) const uint SIDE = 128;
// The axis along which each input is read: 0 for k.
layout(constant_id = 9) const uint A_AXIS = 0;
layout(constant_id = 10) const uint B_AXIS = 0;
layout(constant_id = 11) const bool A_QUADS = false;
layout(constant_id = 12) const bool B_QUADS = false;
layout(constant_id = 13) const bool C_QUADS = false;
// Does only the tiles that have a row which `split.comp` marked. Two more inputs are the marks.
layout(constant_id = 14) const bool REPAIRS = false;
layout(constant_id = 15) const bool DISTANCE = false;
// The inputs are the same, and no program follows. The tiles below the diagonal then stand for those above it too.
layout(constant_id = 16) const bool SYMMETRIC = false;
#include "result.glsl"
#include "fetch.glsl"
#ifdef FIRST_BLOCK_ID
#include "blocks.glsl"
#endif

// A slab is the stretch of k that fills 16 KB, the shared memory that every device has. Doubles take twice that.
const uint SLAB = 2048 / SIDE, SIDE_QUADS = SIDE / 4, SLAB_QUADS = SLAB / 4;
// An invocation has SHARE x SHARE blocks of c, 64 apart.
const uint SHARE = SIDE / 64;

shared real4 slabs[2 * SLAB * SIDE_QUADS];

// The exclusive or spreads the writes of neighbouring invocations over the banks.
uint slot(uint side, uint k, uint quad) {
    return (side * SLAB + k) * SIDE_QUADS + (quad ^ k / 4 * (8 / SLAB_QUADS));
}

// This invocation's block within a slab, in quads along k and along the rows.
uvec2 own_block(uint axis) {
    uint self = gl_LocalInvocationID.x % (GROUP_SIZE / 2);
    return axis == 0 ? uvec2(self % SLAB_QUADS, self / SLAB_QUADS) : uvec2(self / SIDE_QUADS, self % SIDE_QUADS);
}

real4x4 fetch(Operand from, uint base, uvec2 strides, uint axis, bool quads, uvec2 corner, uvec2 limits) {
    return fetch_block(from, base, strides, axis, quads, corner + 4 * own_block(axis), limits);
}

real4x4 fetch_a(uint base, uvec2 strides, uvec2 corner, uvec2 limits) {
#ifdef FIRST_BLOCK_ID
    corner += 4 * own_block(A_AXIS);
    base += corner.x * strides.x + corner.y * strides.y;
    real4x4 lines = real4x4(0);
    [[unroll]] for (uint line = 0; line < 4; ++line) {
        bool exists = corner[1 - A_AXIS] + line < limits[1 - A_AXIS] && corner[A_AXIS] < limits[A_AXIS];
        if (exists) lines[line] = decode_quad(base + line * strides[1 - A_AXIS]);
    }
    return lines;
#else
    return fetch(OPERAND(1), base, strides, A_AXIS, A_QUADS, corner, limits);
#endif
}

void lay_out(uint side, uint axis, real4x4 lines) {
    uvec2 block = own_block(axis);
    if (axis == 0) lines = transpose(lines);
    [[unroll]] for (uint k = 0; k < 4; ++k) slabs[slot(side, 4 * block.x + k, block.y)] = lines[k];
}

bool is_marked(uvec2 corner, uint batch) {
    uint self = gl_LocalInvocationID.x, side = self / (GROUP_SIZE / 2),
        row = min(corner[side] + self % SIDE, record.rows[side] - 1);
    if (self == 0) slabs[0] = real4(0);
    barrier();
    real mark = side == 0 ? load(OPERAND(3), locate(3, batch) + row) : load(OPERAND(4), locate(4, batch) + row);
    if (is_nan(mark)) slabs[0] = real4(1);
    barrier();
    bool marked = slabs[0].x != 0;
    barrier();
    return marked;
}

// Stores four sums, and at the end of a symmetric product their mirror images.
void put_with_mirror(uint base, uvec2 corner, uvec2 at, real4 values) {
    put(base, at, values);
    if (!SYMMETRIC || corner.x == corner.y || record.end < record.part_len) return;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        if (at.x + i < record.rows[0]) store(OPERAND(0), base + (at.x + i) * record.rows[0] + at.y, values[i]);
    }
}

// As `own_tile`, among the tiles on and below the diagonal. Each pair of columns from the two ends has one more tile
// than a side, so those make a rectangle, whose last column is half empty if the side is odd.
uvec3 own_lower_tile() {
    uint side = (record.rows[0] + SIDE - 1) / SIDE, count = side * (side + 1) / 2, tile = group() % count;
    uint pair = tile / (side + 1), place = tile % (side + 1);
    uvec2 corner = place < side - pair ? uvec2(pair + place, pair) : uvec2(place - 1, side - 1 - pair);
    return uvec3(SIDE * corner, group() / count);
}

void main() {
    uvec3 tile = SYMMETRIC ? own_lower_tile() : own_tile(uvec2(SIDE));
    uvec2 rows = uvec2(record.rows[0], record.rows[1]), corner = tile.xy;
    uint batch = tile.z % record.batches, part = tile.z / record.batches;
    if (REPAIRS && !is_marked(corner, batch)) return;
    uint start = part * record.part_len + record.start, end = min(part * record.part_len + record.end, record.depth);

    uint a_base = locate(1, batch), b_base = locate(2, batch);
    uvec2 a_strides = uvec2(record.a_strides[0], record.a_strides[1]);
    uvec2 b_strides = uvec2(record.b_strides[0], record.b_strides[1]);
    uint self = gl_LocalInvocationID.x;
    bool fetches_a = self < GROUP_SIZE / 2;
#define FETCH(k) (fetches_a ? fetch_a(a_base, a_strides, uvec2(k, corner.x), uvec2(end, rows.x)) \
    : fetch(OPERAND(2), b_base, b_strides, B_AXIS, B_QUADS, uvec2(k, corner.y), uvec2(end, rows.y)))

    // 32 neighbours cover 8 x 4 blocks, which takes the fewest reads of shared memory.
    uvec2 own = uvec2(self % 8 + self / 32 % 2 * 8, self / 8 % 4 + self / 64 * 4);
    real4 sums[SHARE * SHARE * 4];
    [[unroll]] for (uint i = 0; i < SHARE * SHARE * 4; ++i) sums[i] = real4(0);

    real4x4 fetched = FETCH(start);
    for (uint first = start; first < end; first += SLAB) {
        if (fetches_a) lay_out(0, A_AXIS, fetched);
        else lay_out(1, B_AXIS, fetched);
        barrier();
        fetched = FETCH(first + SLAB);
        [[unroll]] for (uint k = 0; k < SLAB; ++k) {
            [[unroll]] for (uint block = 0; block < SHARE * SHARE; ++block) {
                real4 left = slabs[slot(0, k, own.x) + block % SHARE * 16];
                real4 right = slabs[slot(1, k, own.y) + block / SHARE * 16];
                [[unroll]] for (uint n = 0; n < 4; ++n) {
                    real4 x = DISTANCE ? left - right[n] : left;
                    sums[4 * block + n] = fma(x, DISTANCE ? x : real4(right[n]), sums[4 * block + n]);
                }
            }
        }
        barrier();
    }

    uint base = locate(0, batch) + part * record.batches * rows.x * rows.y;
#define PLACE(i) corner + 4 * own + 64 * uvec2(i / 4 % SHARE, i / 4 / SHARE) + uvec2(0, i % 4)
    // A program is too long to unroll, and a loop over the sums themselves would keep them out of registers.
    real4 results[SHARE * SHARE * 4];
    [[unroll]] for (uint i = 0; i < SHARE * SHARE * 4; ++i) {
        if (INSTRUCTIONS > 0) results[i] = sums[i];
        else if (has_result(PLACE(i))) put_with_mirror(base, corner, PLACE(i), totals(base, PLACE(i), sums[i]));
    }
    [[dont_unroll]] for (uint i = 0; INSTRUCTIONS > 0 && i < SHARE * SHARE * 4; ++i) {
        finish_and_put(base, batch, PLACE(i), results[i]);
    }
}
