// c[m, n] = sum over k of a[k, m] * b[k, n], on KHR cooperative matrices of ELEMENT, with a tile for each workgroup.
//
// The inputs' rows are aligned to 16 bytes, and whole slabs long. Invocations fetch them in chunks of 8 elements, while
// the last slab is multiplied.
// With BLOCKS `a` is quantised, and with PATCHES it is the patches of a convolution. The data of that has its channels
// innermost, in whole chunks, and `k` goes through the channels of one tap after another.

#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#define SIZED_GROUPS
#include "parts.glsl"
#ifdef PATCHES
#define PARAMETERS TILE_PARAMETERS PATCH_PARAMETERS uint pitches[2];
#else
#define PARAMETERS uvec2 codebook; TILE_PARAMETERS uint pitches[2];
#endif
#define FIRST_EXTRA 3
#include "record.glsl"
#include "tiles.glsl"

#include "pieces.glsl"

#ifdef PATCHES
#define FIRST_PATCH_ID 19
#include "patches.glsl"
#endif
#ifdef BLOCKS
#define FIRST_BLOCK_ID 19
#include "blocks.glsl"
#endif

// The extra chunk in a line spreads the lines over the banks.
const uint CHUNKS = SLAB / 8, PITCH = CHUNKS + 1, STAGE = (TILE_M + TILE_N) * PITCH, B_START = TILE_M * PITCH;
const uint A_PITCH = A_TRANSPOSED ? TILE_M / 8 + 1 : PITCH, B_PITCH = B_TRANSPOSED ? TILE_N / 8 + 1 : PITCH;
const uint A_CHUNKS = TILE_M * CHUNKS / GROUP_SIZE, B_CHUNKS = TILE_N * CHUNKS / GROUP_SIZE;

shared uvec4 slabs[STAGE > SUBGROUPS * STRIP ? STAGE : SUBGROUPS * STRIP];

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Chunks { uvec4 chunks[]; };

uvec2 corner;
uint batch;
uvec4 fetched_a[A_CHUNKS], fetched_b[B_CHUNKS];

// The line and the chunk of one that this invocation fetches. Eight neighbours write to different banks.
uvec2 own_chunk(uint number) {
    uint item = gl_LocalInvocationID.x + number * GROUP_SIZE, line = item / CHUNKS, together = 8 / CHUNKS;
    return uvec2(line / 8 * 8 + line % together * CHUNKS + line % 8 / together, item % CHUNKS);
}

// Whether an invocation's chunks of `a` are all of one line, so that they share their scales.
#ifdef BLOCKS
const bool BY_LINE = BLOCK_LEN > 32;
#else
const bool BY_LINE = false;
#endif

// The lines of a transposed input count `k`, and its chunks go along the rows.
uvec2 own_transposed_chunk(uint number, uint rows) {
    uint item = gl_LocalInvocationID.x + number * GROUP_SIZE;
    return uvec2(item / (rows / 8), item % (rows / 8));
}

uvec2 own_a_chunk(uint number) {
    uint self = gl_LocalInvocationID.x;
    if (A_TRANSPOSED) return own_transposed_chunk(number, TILE_M);
    return BY_LINE ? uvec2(self % TILE_M, self / TILE_M * A_CHUNKS + number) : own_chunk(number);
}

uvec2 own_b_chunk(uint number) {
    return B_TRANSPOSED ? own_transposed_chunk(number, TILE_N) : own_chunk(number);
}

uvec4 load_chunk(Operand from, uint side, uvec2 own, uint k) {
    uint first = corner[side], pitch = record.pitches[side];
    if (side == 0 ? A_TRANSPOSED : B_TRANSPOSED) {
        Chunks lines = Chunks(address_of(from, locate(1 + side, batch) + first + k * pitch));
        return lines.chunks[own.x * (pitch / 8) + min(own.y, (record.rows[side] - first) / 8 - 1)];
    }
    Chunks lines = Chunks(address_of(from, locate(1 + side, batch) + first * pitch));
    return lines.chunks[min(own.x, record.rows[side] - 1 - first) * (pitch / 8) + own.y + k / 8];
}

uvec2 pack(vec4 values) {
    return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
}

#ifdef BLOCKS
Wide fetched_wide;

// The run of a line's element `k`, counted from the start of `a`.
uint run_at(uint line, uint k) {
    return (locate(1, batch) + min(corner.x + line, record.rows[0] - 1) * record.pitches[0] + k) / 32;
}

uvec2 halves_of(Quad quad) {
    if (BY_LINE || quad.zero < 0) {
        return pack(HAS_OFFSET ? quad.scale * quad.levels - quad.offset : quad.scale * quad.levels);
    }
    // The scales are F16 already. A byte under the bits of 1024 is that much more than 1024.
    uvec4 codes = bytes_of(quad.codes);
    uvec2 pairs = codes.xz | codes.yw << 16 | 0x64006400;
    [[unroll]] for (uint i = 0; i < 2; ++i) {
        precise f16vec2 level = unpackFloat2x16(pairs[i]) - float16_t(1024 + quad.zero);
        f16vec2 scale = f16vec2(quad.scale);
        pairs[i] = packFloat2x16(HAS_OFFSET ? fma(level, scale, f16vec2(-quad.offset)) : level * scale);
    }
    return pairs;
}

// Decoding waits for its loads, so it comes after the multiplications.
void decode_a(uint k) {
    const bool WHOLE_RUNS = BY_LINE && A_CHUNKS % 4 == 0;
    [[unroll]] for (uint i = 0; i < 2 * A_CHUNKS; ++i) {
        uvec2 own = own_a_chunk(i / 2);
        // Where they can be constants, the quads of a run share their loads.
        uint run = run_at(own.x, k) + (BY_LINE ? own_a_chunk(0).y / 4 + i / 8 : own.y / 4);
        uint index = WHOLE_RUNS ? i % 8 : own.y % 4 * 2 + i % 2;
        Quad quad = IS_WIDE ? unpack_wide(fetched_wide, run % 8, index)
            : unpack(block_at(record.addresses[1], run / (BLOCK_LEN / 32)), run % (BLOCK_LEN / 32), index);
        if (i % 2 == 0) fetched_a[i / 2].xy = halves_of(quad);
        else fetched_a[i / 2].zw = halves_of(quad);
    }
}
#elif defined(PATCHES)
Patch patches[A_CHUNKS];

// The tap and the first channel of this invocation's chunks, in the slab that begins at `k`.
uvec2 tap_at(uint k) {
    k += 8 * own_chunk(0).y;
    return uvec2(k / record.strides[0], k % record.strides[0]);
}

bool exists(uint k, uint number) {
    return all(bvec2(tap_at(k).x < SIZE_X * SIZE_Y, has_tap(patches[number], tap_at(k).x)));
}

void decode_a(uint k) {
    [[unroll]] for (uint i = 0; i < A_CHUNKS; ++i) fetched_a[i] &= exists(k, i) ? ~0u : 0u;
}
#else
void decode_a(uint k) {}
#endif

void fetch(uint k) {
    [[unroll]] for (uint i = 0; i < B_CHUNKS; ++i) fetched_b[i] = load_chunk(OPERAND(2), 1, own_b_chunk(i), k);
#if defined(BLOCKS)
    uint run = run_at(own_a_chunk(0).x, k);
    if (IS_WIDE) fetched_wide = load_wide(block_at(record.addresses[1], run / 8), run % 8);
#elif defined(PATCHES)
    [[unroll]] for (uint i = 0; i < A_CHUNKS; ++i) {
        uint index = patches[i].start + offset_of_tap(tap_at(k).x) + tap_at(k).y;
        fetched_a[i] = Chunks(address_of(OPERAND(1), exists(k, i) ? index : 0)).chunks[0];
    }
#else
    [[unroll]] for (uint i = 0; i < A_CHUNKS; ++i) fetched_a[i] = load_chunk(OPERAND(1), 0, own_a_chunk(i), k);
#endif
}

void lay_out() {
    [[unroll]] for (uint i = 0; i < A_CHUNKS; ++i) slabs[own_a_chunk(i).x * A_PITCH + own_a_chunk(i).y] = fetched_a[i];
    [[unroll]] for (uint i = 0; i < B_CHUNKS; ++i) {
        slabs[B_START + own_b_chunk(i).x * B_PITCH + own_b_chunk(i).y] = fetched_b[i];
    }
}

#ifndef PATCHES
// No load may pass a store. So several quads are finished before any is stored, and wait for their extras together.
const uint TOGETHER = EXTRAS == 0 ? 1 : STRIP % (4 * SUBGROUP) == 0 ? 4 : 1;

// Finishes and stores the strip `n`, which begins at `strip` in the slabs.
void put_strip(uint base, uint strip, uint n) {
    uvec2 last = uvec2(record.rows[0] - (C_QUADS ? 4 : 1), record.rows[1] - 1);
    for (uint first = gl_SubgroupInvocationID; first < STRIP; first += TOGETHER * SUBGROUP) {
        vec4 results[TOGETHER];
        [[unroll]] for (uint i = 0; i < TOGETHER; ++i) {
            uint item = first + i * SUBGROUP;
            uvec2 at = min(corner + place_in_strip(n, item), last);
            vec4 sums = totals(base, at, uintBitsToFloat(slabs[strip + item]));
            results[i] = finish(sums, batch, places_from(at.x), at.y, C_QUADS);
        }
        [[unroll]] for (uint i = 0; i < TOGETHER; ++i) {
            uvec2 at = corner + place_in_strip(n, first + i * SUBGROUP);
            if (has_result(at)) put(base, at, results[i]);
        }
    }
}
#endif

void main() {
#ifdef PATCHES
    uvec3 tile = own_patches(uvec2(TILE_M, TILE_N));
    uint part = tile.z;
    batch = 0;
    [[unroll]] for (uint i = 0; i < A_CHUNKS; ++i) patches[i] = patch_at(tile.x + own_chunk(i).x);
#else
    uvec3 tile = own_tile(uvec2(TILE_M, TILE_N), ROWS);
    uint part = tile.z / record.batches;
    batch = tile.z % record.batches;
#endif
    corner = tile.xy;
    uvec2 own = own_pieces();
    Sums sums[PIECES_N * PIECES_M];
    [[unroll]] for (uint i = 0; i < PIECES_N * PIECES_M; ++i) sums[i] = Sums(0);

    uvec2 stretch = STRETCH_OF(part);
    uint steps = (stretch.y - stretch.x) / SLAB, first = min(stretch.x, record.depth - SLAB);
    fetch(first);
    decode_a(first);
    lay_out();
    barrier();
    for (uint step = 0; step < steps; ++step) {
        uint next = stretch.x + min(step + 1, steps - 1) * SLAB;
        fetch(next);
        [[unroll]] for (uint k = 0; k < CHUNKS; k += PIECE_K / 8) {
            coopmat<ELEMENT, gl_ScopeSubgroup, PIECE_K, PIECE_M, gl_MatrixUseB> a[PIECES_M];
            [[unroll]] for (uint m = 0; m < PIECES_M; ++m) {
                uint row = own.x + m * PIECE_M;
                if (A_TRANSPOSED) coopMatLoad(a[m], slabs, 8 * k * A_PITCH + row / 8, A_PITCH, BY_ROW);
                else coopMatLoad(a[m], slabs, row * PITCH + k, PITCH, BY_COLUMN);
            }
            [[unroll]] for (uint n = 0; n < PIECES_N; ++n) {
                coopmat<ELEMENT, gl_ScopeSubgroup, PIECE_N, PIECE_K, gl_MatrixUseA> b;
                uint row = own.y + n * PIECE_N;
                if (B_TRANSPOSED) coopMatLoad(b, slabs, B_START + 8 * k * B_PITCH + row / 8, B_PITCH, BY_COLUMN);
                else coopMatLoad(b, slabs, B_START + row * PITCH + k, PITCH, BY_ROW);
                [[unroll]] for (uint m = 0; m < PIECES_M; ++m) {
                    sums[n * PIECES_M + m] = coopMatMulAdd(b, a[m], sums[n * PIECES_M + m]);
                }
            }
        }
        decode_a(next);
        barrier();
        lay_out();
        barrier();
    }

    uint strip = gl_SubgroupID * STRIP;
    // What follows a strip's storing is too long to unroll, and sums with a varying index would leave their registers.
    [[dont_unroll]] for (uint n = 0; n < PIECES_N; ++n) {
        [[unroll]] for (uint i = 0; i < PIECES_N * PIECES_M; ++i) {
            if (i / PIECES_M == n) coopMatStore(sums[i], slabs, strip + i % PIECES_M * PIECE_M / 4, OWN_M / 4, BY_ROW);
        }
        subgroupBarrier();
#ifdef PATCHES
        for (uint item = gl_SubgroupInvocationID; item < STRIP; item += SUBGROUP) {
            put_pixels(part, tile.xy + place_in_strip(n, item), uintBitsToFloat(slabs[strip + item]), true);
        }
#else
        put_strip(locate(0, batch) + OUTPUT_OF(part), strip, n);
#endif
        subgroupBarrier();
    }
}
