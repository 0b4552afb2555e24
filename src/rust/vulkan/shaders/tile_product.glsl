// The sums of a tile, from slabs of two inputs. Shared memory holds two slabs of each, so one barrier serves a step.

#include "tile_sums.glsl"

const uint A_SLAB = SLAB * (TILE_M / 4 + 1), STAGE = A_SLAB + SLAB * (TILE_N / 4 + 1), SHARED_QUADS = 2 * STAGE;
#include "slabs.glsl"

// The kernel fetches the slabs from `k` on, and lays them out at these quads of shared memory.
void fetch(uint k, uint end);
void lay_out(uint k, uint end, uint a_start, uint b_start);

void add_up(uvec2 stretch) {
    clear_sums();
    if (stretch.x >= stretch.y) return;
    fetch(stretch.x, stretch.y);
    lay_out(stretch.x, stretch.y, 0, A_SLAB);
    barrier();
    uvec2 own = own_place(ACROSS);
    uint stage = 0;
    [[dont_unroll]] for (uint next = stretch.x + SLAB; next < stretch.y + SLAB; next += SLAB) {
        fetch(next, stretch.y);
        Share left = Share(stage + own.x, ACROSS, PITCH(TILE_M));
        Share right = Share(stage + A_SLAB + own.y, DOWN, PITCH(TILE_N));
        ADD_PRODUCTS(sums, 0, left, OWN_M, right, OWN_N)
        stage = STAGE - stage;
        lay_out(next, stretch.y, stage, stage + A_SLAB);
        barrier();
    }
}
