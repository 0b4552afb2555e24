// How the subgroups of a product on cooperative matrices divide its tile. Each holds some pieces, which are matrices of
// the device's own size. Their rows are `n`, so that their results lie along `m`.

layout(constant_id = 9) const uint TILE_M = 128;
layout(constant_id = 10) const uint TILE_N = 128;
layout(constant_id = 11) const uint SLAB = 32;
layout(constant_id = 12) const uint PIECE_N = 16;
layout(constant_id = 13) const uint PIECE_M = 16;
layout(constant_id = 14) const uint PIECE_K = 16;
layout(constant_id = 15) const uint SUBGROUP = 32;
// The subgroups along m.
layout(constant_id = 16) const uint ACROSS = 2;
layout(constant_id = 17) const bool C_QUADS = false;
// Bits 0 and 1 say that the lines of `a` and of `b` count `k`, and go along the rows.
layout(constant_id = 18) const uint FORM = 0;
const bool A_TRANSPOSED = (FORM & 1) != 0, B_TRANSPOSED = (FORM & 2) != 0;

#include "epilogue.glsl"
#include "result.glsl"

const uint SUBGROUPS = GROUP_SIZE / SUBGROUP, OWN_M = TILE_M / ACROSS, OWN_N = TILE_N * ACROSS / SUBGROUPS;
const uint PIECES_M = OWN_M / PIECE_M, PIECES_N = OWN_N / PIECE_N;
// Results leave through the shared memory of the slabs, as a strip of this many quads of each subgroup at a time.
const uint STRIP = PIECE_N * OWN_M / 4;

#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor
#define Sums coopmat<float, gl_ScopeSubgroup, PIECE_N, PIECE_M, gl_MatrixUseAccumulator>

// Where this subgroup's pieces begin in the tile.
uvec2 own_pieces() {
    return uvec2(gl_SubgroupID % ACROSS * OWN_M, gl_SubgroupID / ACROSS * OWN_N);
}

// Where a quad of the strip `n` lies in the tile.
uvec2 place_in_strip(uint n, uint item) {
    return own_pieces() + uvec2(item % (OWN_M / 4) * 4, n * PIECE_N + item / (OWN_M / 4));
}
