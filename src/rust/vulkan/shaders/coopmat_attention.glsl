// The passes of `attention_passes.glsl` on KHR cooperative matrices of ELEMENT, which is the type of the keys and
// values. Other inputs are F32 or that type, and all rows are aligned to 16 bytes.
//
// Each subgroup has one piece's own rows. The places of a matrix's elements are not known, so scores go through shared
// memory, where SHARERS invocations have each row. Scores count powers of two. A block that the mask closes for the
// whole workgroup is passed over.

#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "attention_passes.glsl"

layout(constant_id = 16) const uint SUBGROUP = 32;
layout(constant_id = 17) const uint ROWS = 16;
layout(constant_id = 18) const uint COLUMNS = 16;
layout(constant_id = 19) const uint DEPTH = 16;

const uint OWN = GROUP_SIZE / SUBGROUP * ROWS, SHARERS = SUBGROUP / ROWS, OWN_QUADS = BLOCK / 4 / SHARERS;
// Sizes count chunks of 16 bytes. The extra one in a line spreads the lines over the banks.
const uint SCORE_PITCH = BLOCK / 4 + 1;
// Side 0 has the queries and keys, whose products are the scores. Side 1 has the cotangent and the values, whose
// products are the cotangents of the weights.
#define CHUNKS(side) (((side) == 0 ? KEY_LEN : VALUE_LEN) / 8)
#define FETCHES(side) ((BLOCK * CHUNKS(side) + GROUP_SIZE - 1) / GROUP_SIZE)
#define IN_BLOCK(side, row, chunk) ((side) * BLOCK * (CHUNKS(0) + 1) + (row) * (CHUNKS(side) + 1) + (chunk))
#define IN_SCORES(side, row, chunk) (((side) * OWN + (row)) * SCORE_PITCH + (chunk))
const uint SIDES = PASS == FORWARD ? 1 : 2, KEY_PIECES = KEY_LEN / DEPTH, SUMS = VALUE_LEN / COLUMNS;

shared uvec4 block[BLOCK * (CHUNKS(0) + CHUNKS(1) + 2)], scores[SIDES * OWN * SCORE_PITCH];
shared float factors[OWN];
shared vec4 block_statistics[PASS == BY_KEYS ? BLOCK : 1];

#define Sums coopmat<float, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
#define Left coopmat<ELEMENT, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA>
#define Right coopmat<ELEMENT, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

// The first line of this subgroup, this invocation's line, its part of that, and the own row that the line holds.
uint strip, line, part, row;
Left own_pieces[SIDES * KEY_PIECES];
Sums sums[2 * SUMS];
vec4 own_scores[OWN_QUADS];

// Eight elements as they were read. Only F32 has a second half.
struct Chunk {
    uvec4 low, high;
};
Chunk fetched[FETCHES(0) + FETCHES(1)];
vec4 fetched_statistics;

Matrix matrix_of(uint side, bool is_own) {
    if (is_own == (PASS == BY_KEYS)) return side == 0 ? INPUT(2) : INPUT(3);
    return side == 0 ? INPUT(1) : INPUT(5);
}

Chunk load_chunk(Matrix from, uint row, uint chunk) {
    uint at = from.base + row * from.pitch + 8 * chunk;
    uvec4 low = Bits128(address_of(from.operand, at)).bits;
    return Chunk(low, from.operand.type == TYPE_F32 ? load_quad_bits(from.operand, at + 4) : low);
}

uvec2 pack(vec4 values) {
    if (TYPE_2 == TYPE_F16) return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
    uvec4 bits = encode(TYPE_BF16, values);
    return bits.xz | bits.yw << 16;
}

uvec4 pack(Matrix from, Chunk chunk) {
    if (from.operand.type != TYPE_F32) return chunk.low;
    return uvec4(pack(uintBitsToFloat(chunk.low)), pack(uintBitsToFloat(chunk.high)));
}

vec4 statistics_of(uint query) {
    return load_quad(OPERAND(6), locate(6, head) + 4 * min(query, record.queries - 1));
}

// Rows past the end repeat the last.
void fetch(uint first) {
    [[unroll]] for (uint i = 0; i < FETCHES(0) + FETCHES(1); ++i) {
        uint side = uint(i >= FETCHES(0)), item = gl_LocalInvocationID.x + (i - side * FETCHES(0)) * GROUP_SIZE;
        uint other = min(first + item / CHUNKS(side), other_rows() - 1);
        fetched[i] = load_chunk(matrix_of(side, false), other, item % CHUNKS(side));
    }
    if (PASS == BY_KEYS) fetched_statistics = statistics_of(first + gl_LocalInvocationID.x % BLOCK);
}

void lay_out() {
    uint self = gl_LocalInvocationID.x;
    [[unroll]] for (uint i = 0; i < FETCHES(0) + FETCHES(1); ++i) {
        uint side = uint(i >= FETCHES(0)), item = self + (i - side * FETCHES(0)) * GROUP_SIZE;
        uvec4 chunk = pack(matrix_of(side, false), fetched[i]);
        if (item < BLOCK * CHUNKS(side)) block[IN_BLOCK(side, item / CHUNKS(side), item % CHUNKS(side))] = chunk;
    }
    if (PASS == BY_KEYS && self < BLOCK) block_statistics[self] = fetched_statistics;
}

void load_own_pieces() {
    const uint SHARE = (DEPTH / 8 + SHARERS - 1) / SHARERS;
    uvec4 chunks[SIDES * KEY_PIECES * SHARE];
#define CHUNK_OF(i) ((part + (i) % SHARE * SHARERS) % (DEPTH / 8))
    [[unroll]] for (uint i = 0; i < SIDES * KEY_PIECES * SHARE; ++i) {
        Matrix from = matrix_of(i / SHARE / KEY_PIECES, true);
        chunks[i] = pack(from, load_chunk(from, row, i / SHARE % KEY_PIECES * (DEPTH / 8) + CHUNK_OF(i)));
    }
    [[unroll]] for (uint i = 0; i < SIDES * KEY_PIECES * SHARE; ++i) {
        if (part < DEPTH / 8) scores[IN_SCORES(0, line, CHUNK_OF(i))] = chunks[i];
        if ((i + 1) % SHARE != 0) continue;
        subgroupBarrier();
        coopMatLoad(own_pieces[i / SHARE], scores, IN_SCORES(0, strip, 0), SCORE_PITCH, BY_ROW);
        subgroupBarrier();
    }
}

// The other rows of one of this invocation's quads, counted in the block.
uvec4 others_of(uint quad) {
    return 4 * (part * OWN_QUADS + quad) + uvec4(0, 1, 2, 3);
}

// Starts the scores with the mask, and notes if that leaves any open.
void load_mask(uint first) {
    bool has_open = false;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
        Matrix mask = INPUT(4);
        uvec4 others = min(first + others_of(i), other_rows() - 1);
        if (PASS == BY_KEYS) {
            uvec4 at = mask.base + others * mask.pitch + row;
            [[unroll]] for (uint lane = 0; lane < 4; ++lane) own_scores[i][lane] = load(mask.operand, at[lane]);
        } else {
            own_scores[i] = load_quad(mask.operand, mask.base + row * mask.pitch + others.x / 4 * 4);
        }
        has_open = has_open || floatBitsToUint(own_scores[i]) != uvec4(floatBitsToUint(-INFINITY));
    }
    if (has_open) last_open = first;
}

// Leaves the products of the own rows with the block in `scores`.
void multiply_rows(uint side) {
    [[unroll]] for (uint column = 0; column < BLOCK; column += COLUMNS) {
        Sums products = Sums(0);
        [[unroll]] for (uint i = 0; i < KEY_PIECES; ++i) {
            Right right;
            coopMatLoad(right, block, IN_BLOCK(side, column, i * DEPTH / 8), CHUNKS(side) + 1, BY_COLUMN);
            products = coopMatMulAdd(own_pieces[side * KEY_PIECES + i], right, products);
        }
        coopMatStore(products, scores, IN_SCORES(side, strip, column / 4), SCORE_PITCH, BY_ROW);
    }
}

vec4 products_of(uint side, uint quad) {
    return uintBitsToFloat(scores[IN_SCORES(side, line, part * OWN_QUADS + quad)]);
}

void find_scores(uint first, float slope) {
    [[unroll]] for (uint side = 0; side < SIDES; ++side) multiply_rows(side);
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
        vec4 products = products_of(0, i);
        if (CAPPED) products = hyperbolic_tangent(products * (record.scale / record.soft_cap));
        products *= LOG2_E * (CAPPED ? record.soft_cap : record.scale);
        own_scores[i] = MASKED ? products + sloped(own_scores[i], LOG2_E * slope) : products;
        if (first + BLOCK > other_rows()) {
            own_scores[i] = mix(vec4(-INFINITY), own_scores[i], lessThan(first + others_of(i), uvec4(other_rows())));
        }
    }
}

// Turns the scores into powers, relative to the largest so far. Gives the factor on what was summed before.
float take_powers(inout float largest) {
    vec4 best = vec4(largest);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) best = max(best, own_scores[i]);
    float top = max(max(best.x, best.y), max(best.z, best.w));
    [[unroll]] for (uint other = ROWS; other < SUBGROUP; other *= 2) top = max(top, subgroupShuffleXor(top, other));
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) own_scores[i] = exp2(own_scores[i] - top);
    float factor = exp2(largest - top);
    largest = top;
    return factor;
}

// Adds one side of the block to `sums` from `first_sum` on, with `own_scores` as the weights of its rows.
void add_weighted(uint side, uint first_sum) {
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i += 2) {
        scores[IN_SCORES(0, line, (part * OWN_QUADS + i) / 2)] = uvec4(pack(own_scores[i]), pack(own_scores[i + 1]));
    }
    subgroupBarrier();
    [[unroll]] for (uint first = 0; first < BLOCK; first += DEPTH) {
        Left weights;
        coopMatLoad(weights, scores, IN_SCORES(0, strip, first / 8), SCORE_PITCH, BY_ROW);
        [[unroll]] for (uint i = 0; i < SUMS; ++i) {
            Right right;
            coopMatLoad(right, block, IN_BLOCK(side, first, i * COLUMNS / 8), CHUNKS(side) + 1, BY_ROW);
            sums[first_sum + i] = coopMatMulAdd(weights, right, sums[first_sum + i]);
        }
    }
}

void add_gradients(vec4 own_statistics) {
    vec4 cotangents[OWN_QUADS];
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
        mat4 lines;
        [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
            lines[lane] = PASS == BY_KEYS ? block_statistics[others_of(i)[lane]] : own_statistics;
        }
        mat4 statistics = transpose(lines);
        own_scores[i] = exp2(own_scores[i] - statistics[0]) * statistics[1];
        cotangents[i] = own_scores[i] * (products_of(1, i) - statistics[2]);
    }
    if (PASS == BY_KEYS) add_weighted(1, SUMS);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) own_scores[i] = cotangents[i];
    add_weighted(0, 0);
}

float row_sum(float share) {
    [[unroll]] for (uint other = ROWS; other < SUBGROUP; other *= 2) share += subgroupShuffleXor(share, other);
    return share;
}

void put_rows(uint first_sum, uint first_row, float factor) {
    uint start = locate(0, head) + (first_row + row) * record.pitches[0];
    [[unroll]] for (uint i = 0; i < SUMS; ++i) {
        subgroupBarrier();
        coopMatStore(sums[first_sum + i], scores, IN_SCORES(0, strip, 0), SCORE_PITCH, BY_ROW);
        subgroupBarrier();
        for (uint quad = part; quad < COLUMNS / 4 && row == first_own + line; quad += SHARERS) {
            vec4 values = uintBitsToFloat(scores[IN_SCORES(0, line, quad)]);
            store_quad(OPERAND(0), start + i * COLUMNS + 4 * quad, values * factor);
        }
    }
}

void main() {
    find_own_rows(OWN);
    strip = gl_SubgroupID * ROWS;
    line = strip + gl_SubgroupInvocationID % ROWS;
    part = gl_SubgroupInvocationID / ROWS;
    row = min(first_own + line, own_rows() - 1);
    float slope = SLOPED ? load(OPERAND(5), locate(5, head)) : 1.0;
    vec4 own_statistics = PASS == BY_QUERIES ? statistics_of(row) : vec4(0);
    fetch(0);
    load_own_pieces();
    [[unroll]] for (uint i = 0; i < 2 * SUMS; ++i) sums[i] = Sums(0);
    if (gl_LocalInvocationID.x == 0) last_open = ~0u;
    barrier();

    float largest = LOWEST, total = 0, mean = 0;
    [[dont_unroll]] for (uint first = 0; first < other_rows(); first += BLOCK) {
        if (MASKED) load_mask(first);
        barrier();
        bool is_open = !MASKED || last_open == first;
        if (is_open) lay_out();
        barrier();
        fetch(first + BLOCK);
        if (!is_open) continue;
        find_scores(first, slope);
        if (PASS >= BY_QUERIES) {
            add_gradients(own_statistics);
            continue;
        }
        float factor = take_powers(largest);
        total *= factor;
        mean *= factor;
        [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
            total += dot(own_scores[i], vec4(1));
            if (PASS == STATISTICS) mean += dot(own_scores[i], products_of(1, i));
        }
        if (PASS == STATISTICS) continue;
        if (part == 0) factors[line] = factor;
        subgroupBarrier();
        Sums spread;
        coopMatLoad(spread, factors, strip, 0, BY_COLUMN);
        [[unroll]] for (uint i = 0; i < SUMS; ++i) sums[i] = sums[i] * spread;
        add_weighted(1, 0);
    }

    if (PASS >= BY_QUERIES) {
        put_rows(0, 0, record.scale);
        if (PASS == BY_KEYS) put_rows(SUMS, record.keys, 1);
        return;
    }
    // A query with any open key has a total of at least 1.
    float inverse = 1 / at_least(vec4(row_sum(total)), 0.5).x;
    if (PASS == FORWARD) {
        put_rows(0, 0, inverse);
        return;
    }
    vec4 statistics = vec4(largest, inverse, row_sum(mean) * inverse, 0);
    if (part == 0 && row == first_own + line) store_quad(OPERAND(0), locate(0, head) + 4 * row, statistics);
}
