// The sums of a workgroup's tile. An invocation has OWN_M x OWN_N blocks of 4 x 4, which are spread over the tile.
// The kernel's own constants have ids from 12.

layout(constant_id = 9) const uint TILE_M = 128;
layout(constant_id = 10) const uint TILE_N = 128;
layout(constant_id = 11) const uint SLAB = 8;

const uint BLOCKS = TILE_M * TILE_N / 16 / GROUP_SIZE, OWN_M = BLOCKS > 1 ? 2 : 1, OWN_N = BLOCKS / OWN_M;
const uint ACROSS = TILE_M / 4 / OWN_M, DOWN = GROUP_SIZE / ACROSS;

real4 sums[4 * BLOCKS];

// The kernel stores four sums, from this place in its tile on.
void put_sums(uvec2 place, real4 values, bool is_long);

void clear_sums() {
    [[unroll]] for (uint i = 0; i < 4 * BLOCKS; ++i) sums[i] = real4(0);
}

uvec2 place_of_sums(uint i) {
    return 4 * (own_place(ACROSS) + uvec2(i / 4 % OWN_M * ACROSS, i / 4 / OWN_M * DOWN)) + uvec2(0, i % 4);
}

// A driver unrolls only a short loop, and one that is left a loop keeps the sums out of registers while they are added
// up too. So a long way of storing, such as one with a program, goes over a copy.
void put_all_sums(bool is_long) {
    real4 results[4 * BLOCKS];
    [[unroll]] for (uint i = 0; i < 4 * BLOCKS; ++i) {
        if (is_long) results[i] = sums[i];
        else put_sums(place_of_sums(i), sums[i], false);
    }
    [[dont_unroll]] for (uint i = 0; is_long && i < 4 * BLOCKS; ++i) put_sums(place_of_sums(i), results[i], true);
}
