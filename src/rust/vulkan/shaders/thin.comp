#version 460
// As gemm.glsl, for products with few rows on one side or on both, which would leave a square tile mostly empty. Here
// a tile has any number of quads along each side, and an invocation has a block of 4 x 4 in it. If that leaves
// invocations over, they form further slices, each of which takes its own share of every slab.

// The sum is cut into parts of `part_len`, each with an output of its own. `start` is 0.
#define PARAMETERS uint rows[2], depth, batches, part_len, start, a_strides[2], b_strides[2];
#define FIRST_EXTRA 3
#include "record.glsl"
#include "epilogue.glsl"

layout(constant_id = 8) const uint TILE_A = 4;
layout(constant_id = 9) const uint TILE_B = 4;
// The length of a slab along k in quads, and the number of slices, which divides that length.
layout(constant_id = 10) const uint SLAB_QUADS = 4;
layout(constant_id = 11) const uint SLICES = 1;
// The axis along which each input is read: 0 for k.
layout(constant_id = 12) const uint A_AXIS = 0;
layout(constant_id = 13) const uint B_AXIS = 0;
layout(constant_id = 14) const bool A_QUADS = false;
layout(constant_id = 15) const bool B_QUADS = false;
layout(constant_id = 16) const bool C_QUADS = false;
layout(constant_id = 17) const bool DISTANCE = false;
#include "result.glsl"
#include "fetch.glsl"

const uint SLAB = 4 * SLAB_QUADS, SLICE_LEN = SLAB / SLICES, BLOCKS = TILE_A * TILE_B;
// For each k, the slab has a line with the quads of `a` and then those of `b`.
const uint LINE = TILE_A + TILE_B, SLAB_SIZE = SLAB_QUADS * (4 * LINE + 1);

shared real4 slab[SLAB_SIZE > GROUP_SIZE ? SLAB_SIZE : GROUP_SIZE];

// The gap after every four lines spreads the writes of neighbouring invocations over the banks.
uint slot(uint k, uint quad) {
    return k * LINE + k / 4 + quad;
}

// The block of an input's slab that has this number, in quads along k and along the rows.
uvec2 block_at(uint number, uint axis, uint quads) {
    return axis == 0 ? uvec2(number % SLAB_QUADS, number / SLAB_QUADS) : uvec2(number / quads, number % quads);
}

void lay_out(uvec2 block, uint axis, real4x4 lines) {
    if (axis == 0) lines = transpose(lines);
    [[unroll]] for (uint k = 0; k < 4; ++k) slab[slot(4 * block.x + k, block.y)] = lines[k];
}

// The first slice gets the sum of all.
real4 add_slices(real4 sum) {
    uint self = gl_LocalInvocationID.x;
    slab[self] = sum;
    barrier();
    if (self < BLOCKS) {
        for (uint slice = 1; slice < SLICES; ++slice) sum += slab[self + slice * BLOCKS];
    }
    barrier();
    return sum;
}

void main() {
    uvec2 rows = uvec2(record.rows[0], record.rows[1]), size = 4 * uvec2(TILE_A, TILE_B);
    uvec2 tiles = (rows + size - 1) / size, corner = size * uvec2(group() % tiles.x, group() / tiles.x % tiles.y);
    uint matrix = group() / (tiles.x * tiles.y), batch = matrix % record.batches, part = matrix / record.batches;
    uint start = part * record.part_len, end = start + min(record.part_len, record.depth - start);

    // An invocation fetches at most one block of each slab.
    uint self = gl_LocalInvocationID.x;
    bool fetches = self < SLAB_QUADS * LINE, fetches_a = self < SLAB_QUADS * TILE_A;
    uvec2 block = fetches_a ? block_at(self, A_AXIS, TILE_A) : block_at(self - SLAB_QUADS * TILE_A, B_AXIS, TILE_B);
    uint side = fetches_a ? 0 : 1, base = fetches_a ? locate(1, batch) : locate(2, batch);
    uvec2 strides = fetches_a ? uvec2(record.a_strides[0], record.a_strides[1])
        : uvec2(record.b_strides[0], record.b_strides[1]);
    uvec2 from = 4 * block + uvec2(0, corner[side]), limits = uvec2(end, fetches ? rows[side] : 0);
    Operand a = OPERAND(1), b = OPERAND(2);
#define FETCH(k) (fetches_a ? fetch_block(a, base, strides, A_AXIS, A_QUADS, from + uvec2(k, 0), limits) \
    : fetch_block(b, base, strides, B_AXIS, B_QUADS, from + uvec2(k, 0), limits))

    uvec2 own = uvec2(self % TILE_A, self / TILE_A % TILE_B);
    uint slice = self / BLOCKS;
    real4x4 sums = real4x4(0), fetched = FETCH(start);
    for (uint first = start; first < end; first += SLAB) {
        if (fetches_a) lay_out(block, A_AXIS, fetched);
        else if (fetches) lay_out(block + uvec2(0, TILE_A), B_AXIS, fetched);
        barrier();
        fetched = FETCH(first + SLAB);
        if (slice < SLICES) {
            uint line = slot(slice * SLICE_LEN, 0);
            [[unroll]] for (uint k = 0; k < SLICE_LEN; ++k) {
                real4 left = slab[line + slot(k, own.x)], right = slab[line + slot(k, TILE_A + own.y)];
                [[unroll]] for (uint n = 0; n < 4; ++n) {
                    real4 x = DISTANCE ? left - right[n] : left;
                    sums[n] = fma(x, DISTANCE ? x : real4(right[n]), sums[n]);
                }
            }
        }
        barrier();
    }

    if (SLICES > 1) {
        [[unroll]] for (uint n = 0; n < 4; ++n) sums[n] = add_slices(sums[n]);
    }
    if (slice > 0) return;
    uint to = locate(0, batch) + part * record.batches * rows.x * rows.y;
    // The columns move up in turn, so that the loop has one copy of the program and the sums stay in registers.
    [[dont_unroll]] for (uint n = 0; n < 4; ++n) {
        finish_and_put(to, batch, corner + 4 * own + uvec2(0, n), sums[0]);
        sums = real4x4(sums[1], sums[2], sums[3], sums[0]);
    }
}
