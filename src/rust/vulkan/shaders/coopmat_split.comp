#version 460
// A product of F32 with F32's accuracy, on KHR cooperative matrices of F16.
//
// On its way into shared memory a value becomes `factor * (high + low / 2048)`, which keeps 22 bits. The factor is that
// of its row, from `ranges.glsl`. A tile with a row that does not fit is left to `gemm.glsl`. The inputs' lines are in
// aligned quads, and end in zeros if their last quad is not whole.

#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#define SIZED_GROUPS
#include "parts.glsl"
#define PARAMETERS uvec2 ranges; TILE_PARAMETERS uint pitches[2];
#define FIRST_EXTRA 3
#include "record.glsl"
#include "tiles.glsl"
#include "pieces.glsl"
#include "ranges.glsl"

const float LOW_SCALE = 2048;
// An item is a quad of an input. In shared memory a line has its high parts, its low parts, and two more items that
// spread the lines over the banks.
const uint A_ITEMS = TILE_M * SLAB / 4 / GROUP_SIZE, ITEMS = A_ITEMS + TILE_N * SLAB / 4 / GROUP_SIZE;
const uint B_START = TILE_M * (SLAB / 2 + 2), STAGE = B_START + TILE_N * (SLAB / 2 + 2);

shared uvec2 slabs[STAGE > 2 * SUBGROUPS * STRIP ? STAGE : 2 * SUBGROUPS * STRIP];
shared vec4 factors[(TILE_M + TILE_N) / 4];

uvec2 corner;
uint batch;
vec4 fetched[ITEMS], scales[ITEMS];
uvec4 parts[ITEMS];

#define SIDE(number) uint((number) >= A_ITEMS)
#define IS_TRANSPOSED(side) ((side) == 0 ? A_TRANSPOSED : B_TRANSPOSED)
#define LINE_ITEMS(side) ((IS_TRANSPOSED(side) ? ((side) == 0 ? TILE_M : TILE_N) : SLAB) / 4)
#define PITCH(side) (2 * LINE_ITEMS(side) + 2)

// The first row and the first `k` of one of this invocation's items. Those of `a` come first.
uvec2 own_item(uint number) {
    uint side = SIDE(number), item = gl_LocalInvocationID.x + (number - side * A_ITEMS) * GROUP_SIZE;
    uint line = item / LINE_ITEMS(side), along = item % LINE_ITEMS(side) * 4;
    // Neighbours write to lines that are four apart, and so to different banks.
    return IS_TRANSPOSED(side) ? uvec2(along, line) : uvec2(line / 8 * 8 + line % 2 * 4 + line % 8 / 2, along);
}

// Where the high parts from a row and a `k` on are in shared memory.
uint slot(uint side, uvec2 place) {
    if (IS_TRANSPOSED(side)) place = place.yx;
    return side * B_START + place.x * PITCH(side) + place.y / 4;
}

// Rows past the end repeat the last.
void fetch(uint first, uint end) {
    [[unroll]] for (uint i = 0; i < ITEMS; ++i) {
        uint side = SIDE(i), k = first + own_item(i).y, pitch = record.pitches[side];
        uint row = min(corner[side] + own_item(i).x, record.rows[side] - (IS_TRANSPOSED(side) ? 4 : 1));
        uint at = locate(1 + side, batch) + (IS_TRANSPOSED(side) ? k * pitch + row : row * pitch + k);
        fetched[i] = vec4(0);
        if (k < end) fetched[i] = load_quad(Operand(TYPE_F32, record.addresses[1 + side]), at);
    }
}

// The items of a transposed input all have the same rows, and so share their scales.
void split() {
    // NVIDIA's compiler takes unpacking to undo packing, unless something that it cannot know comes between them.
    uint zero = record.depth >> 31;
    [[unroll]] for (uint i = 0; i < ITEMS; ++i) {
        precise vec4 scaled = fetched[i] * scales[IS_TRANSPOSED(SIDE(i)) ? SIDE(i) * A_ITEMS : i];
        uvec2 high = uvec2(packHalf2x16(scaled.xy), packHalf2x16(scaled.zw)) ^ zero;
        precise vec4 low = (scaled - vec4(unpackHalf2x16(high.x), unpackHalf2x16(high.y))) * LOW_SCALE;
        parts[i] = uvec4(high, packHalf2x16(low.xy), packHalf2x16(low.zw));
    }
}

void lay_out() {
    [[unroll]] for (uint i = 0; i < ITEMS; ++i) {
        uint at = slot(SIDE(i), own_item(i));
        slabs[at] = parts[i].xy;
        slabs[at + LINE_ITEMS(SIDE(i))] = parts[i].zw;
    }
}

void find_factors() {
    for (uint row = gl_LocalInvocationID.x; row < TILE_M + TILE_N; row += GROUP_SIZE) {
        uint side = uint(row >= TILE_M);
        factors[row / 4][row % 4] = factor_of(range_of(batch, side, corner[side] + row - side * TILE_M));
    }
    barrier();
    [[unroll]] for (uint i = 0; i < ITEMS; ++i) {
        uint row = SIDE(i) * TILE_M + own_item(i).x;
        vec4 own = IS_TRANSPOSED(SIDE(i)) ? factors[row / 4] : vec4(factors[row / 4][row % 4]);
        scales[i] = uintBitsToFloat((254 << 23) - floatBitsToUint(own));
    }
}

void main() {
    uvec3 tile = own_tile(uvec2(TILE_M, TILE_N), ROWS);
    uint part = tile.z / record.batches;
    batch = tile.z % record.batches;
    corner = tile.xy;
    uvec2 own = own_pieces(), stretch = STRETCH_OF(part);
    fetch(stretch.x, stretch.y);
    if (!tile_fits(batch, corner, uvec2(TILE_M, TILE_N))) return;
    find_factors();
    Sums sums[PIECES_N * PIECES_M];
    [[unroll]] for (uint i = 0; i < PIECES_N * PIECES_M; ++i) sums[i] = Sums(0);

    split();
    [[dont_unroll]] for (uint first = stretch.x; first < stretch.y; first += SLAB) {
        lay_out();
        fetch(first + SLAB, stretch.y);
        barrier();
        [[unroll]] for (uint k = 0; k < SLAB; k += PIECE_K) {
            coopmat<float16_t, gl_ScopeSubgroup, PIECE_N, PIECE_K, gl_MatrixUseA> b[2 * PIECES_N];
            [[unroll]] for (uint i = 0; i < 2 * PIECES_N; ++i) {
                uint at = slot(1, uvec2(own.y + i / 2 * PIECE_N, k)) + i % 2 * LINE_ITEMS(1);
                if (B_TRANSPOSED) coopMatLoad(b[i], slabs, at, PITCH(1), BY_COLUMN);
                else coopMatLoad(b[i], slabs, at, PITCH(1), BY_ROW);
            }
            [[unroll]] for (uint m = 0; m < PIECES_M; ++m) {
                coopmat<float16_t, gl_ScopeSubgroup, PIECE_K, PIECE_M, gl_MatrixUseB> a[2];
                [[unroll]] for (uint i = 0; i < 2; ++i) {
                    uint at = slot(0, uvec2(own.x + m * PIECE_M, k)) + i * LINE_ITEMS(0);
                    if (A_TRANSPOSED) coopMatLoad(a[i], slabs, at, PITCH(0), BY_ROW);
                    else coopMatLoad(a[i], slabs, at, PITCH(0), BY_COLUMN);
                }
                [[unroll]] for (uint n = 0; n < PIECES_N; ++n) {
                    Sums mixed = coopMatMulAdd(b[2 * n], a[1], coopMatMulAdd(b[2 * n + 1], a[0], Sums(0)));
                    // Tensor cores round their sums towards zero, so the long one is left to ordinary arithmetic.
                    sums[n * PIECES_M + m] += coopMatMulAdd(b[2 * n], a[0], mixed * (1 / LOW_SCALE));
                }
            }
        }
        split();
        barrier();
    }

    uint strip = 2 * gl_SubgroupID * STRIP;
    // As in `coopmat.glsl`.
    [[dont_unroll]] for (uint n = 0; n < PIECES_N; ++n) {
        [[unroll]] for (uint i = 0; i < PIECES_N * PIECES_M; ++i) {
            if (i / PIECES_M == n) coopMatStore(sums[i], slabs, strip + i % PIECES_M * PIECE_M / 2, OWN_M / 2, BY_ROW);
        }
        subgroupBarrier();
        for (uint item = gl_SubgroupInvocationID; item < STRIP; item += SUBGROUP) {
            uvec2 at = place_in_strip(n, item);
            vec4 values = uintBitsToFloat(uvec4(slabs[strip + 2 * item], slabs[strip + 2 * item + 1]));
            values *= factors[at.x / 4] * factors[(TILE_M + at.y) / 4][at.y % 4];
            finish_and_put(locate(0, batch) + OUTPUT_OF(part), batch, corner + at, values);
        }
        subgroupBarrier();
    }
}
