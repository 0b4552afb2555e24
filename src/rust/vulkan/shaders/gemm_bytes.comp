#version 460
// The tiled product of quantised rows with those of `round_to_bytes.comp`, by integer dot products.

#extension GL_EXT_integer_dot_product : require
#define SIZED_GROUPS
#include "parts.glsl"
#define PARAMETERS uvec2 codebook; TILE_PARAMETERS uint pitches[2];
#define FIRST_EXTRA 3
#include "record.glsl"
#include "epilogue.glsl"
#include "tiles.glsl"
#include "tile_sums.glsl"

layout(constant_id = 12) const bool C_QUADS = false;
#include "result.glsl"
#define FIRST_BLOCK_ID 13
#include "blocks.glsl"

// In shared memory, a run has a line for each of its 8 words, and then two for each stretch with a scale: the scales,
// and the offsets of `a` beside the sums of `b`. A line has the tile's rows of `a` and then those of `b`, in quads.
// Four more quads put neighbouring runs in other banks.
const uint RUNS = SLAB / 32, SCALES = TWO_SCALES ? 2 : 1, PITCH = (TILE_M + TILE_N) / 4;
const uint RUN_QUADS = (8 + 2 * SCALES) * PITCH + 4;

shared uvec4 lines[RUNS * RUN_QUADS];

uvec2 corner;
uint batch, base;

void put_word(uint run, uint line, uint row, uint word) {
    lines[run * RUN_QUADS + line * PITCH + row / 4][row % 4] = word;
}

// The runs of a slab that lie past the end repeat the last, and get no weight.
void put_factors(uint run, uint stretch, uint row, bool exists, vec2 factors) {
    [[unroll]] for (uint i = 0; i < 2; ++i) {
        put_word(run, 8 + 2 * stretch + i, row, exists ? floatBitsToUint(factors[i]) : 0);
    }
}

void lay_out_a(uint item, uint first, uint end) {
    uint own = item % RUNS, row = item / RUNS;
    uint start = locate(1, batch) + min(corner.x + row, record.rows[0] - 1) * record.pitches[0];
    uint run = start / 32 + min(first + own, end - 1);
    Block block = block_at(record.addresses[1], run / (BLOCK_LEN / 32));
    [[unroll]] for (uint word = 0; word < 8; ++word) {
        Quad quad = unpack(block, run % (BLOCK_LEN / 32), word);
        // With its top bit set, a byte borrows nothing from the next.
        uint codes = quad.zero == 128 ? quad.codes : (quad.codes | 0x80808080u) - uint(quad.zero) * 0x01010101u;
        put_word(own, word, row, quad.zero == 0 ? quad.codes : codes ^ 0x80808080u);
        if (word % (8 / SCALES) == 0) {
            put_factors(own, word / 4, row, first + own < end, vec2(quad.scale, -quad.offset));
        }
    }
}

void lay_out_b(uint item, uint first, uint end) {
    uint own = item % RUNS, row = item / RUNS;
    uint start = locate(2, batch) + min(corner.y + row, record.rows[1] - 1) * record.pitches[1];
    start += 12 * min(first + own, end - 1);
    [[unroll]] for (uint word = 0; word < 8; ++word) {
        put_word(own, word, TILE_M + row, load_quad_bits(OPERAND(2), start + word / 4 * 4)[word % 4]);
    }
    vec4 factors = uintBitsToFloat(load_quad_bits(OPERAND(2), start + 8));
    [[unroll]] for (uint stretch = 0; stretch < SCALES; ++stretch) {
        put_factors(own, stretch, TILE_M + row, first + own < end,
            vec2(factors.x, factors[TWO_SCALES ? 1 + stretch : 3]));
    }
}

// Adds one stretch with a scale to the blocks that share their quad of `b`.
void multiply(uint start, uint stretch, uint down) {
    uvec2 own = start + own_place(ACROSS) + uvec2(0, TILE_M / 4 + down * DOWN);
    ivec4 wholes[4 * OWN_M];
    [[unroll]] for (uint i = 0; i < 4 * OWN_M; ++i) wholes[i] = ivec4(0);
    [[unroll]] for (uint word = 0; word < 8 / SCALES; ++word) {
        uint line = (4 * stretch + word) * PITCH;
        ivec4 right = ivec4(lines[line + own.y]);
        [[unroll]] for (uint i = 0; i < 4 * OWN_M; ++i) {
            ivec4 left = ivec4(lines[line + own.x + i / 4 * ACROSS]);
            [[unroll]] for (uint m = 0; m < 4; ++m) wholes[i][m] += dotPacked4x8EXT(left[m], right[i % 4]);
        }
    }
    own += (8 + 2 * stretch) * PITCH;
    [[unroll]] for (uint i = 0; i < 4 * OWN_M; ++i) {
        uint left = own.x + i / 4 * ACROSS, at = 4 * OWN_M * down + i;
        vec4 scales = uintBitsToFloat(lines[left]) * uintBitsToFloat(lines[own.y])[i % 4];
        sums[at] = fma(vec4(wholes[i]), scales, sums[at]);
        if (HAS_OFFSET) {
            sums[at] = fma(uintBitsToFloat(lines[left + PITCH]), vec4(uintBitsToFloat(lines[own.y + PITCH])[i % 4]),
                sums[at]);
        }
    }
}

void put_sums(uvec2 place, vec4 values, bool is_long) {
    put_result(base, batch, corner + place, values, is_long);
}

void main() {
    uvec3 tile = own_tile(uvec2(TILE_M, TILE_N), ROWS);
    uint part = tile.z / record.batches, self = gl_LocalInvocationID.x;
    corner = tile.xy;
    batch = tile.z % record.batches;
    clear_sums();
    uvec2 runs = STRETCH_OF(part) / 32;
    [[dont_unroll]] for (uint first = runs.x; first < runs.y; first += RUNS) {
        [[unroll]] for (uint i = 0; i < RUNS * TILE_M; i += GROUP_SIZE) lay_out_a(self + i, first, runs.y);
        [[unroll]] for (uint i = 0; i < RUNS * TILE_N; i += GROUP_SIZE) lay_out_b(self + i, first, runs.y);
        barrier();
        [[dont_unroll]] for (uint run = 0; run < RUNS; ++run) {
            [[unroll]] for (uint i = 0; i < SCALES * OWN_N; ++i) multiply(run * RUN_QUADS, i % SCALES, i / SCALES);
        }
        barrier();
    }
    base = locate(0, batch) + OUTPUT_OF(part);
    put_all_sums(INSTRUCTIONS > 0 || !C_QUADS);
}
