#version 460
// The passes of `attention_passes.glsl` in F32, on any device.
//
// A workgroup has 64 own rows. A block's scores stay in registers, and their weights pass through shared memory to the
// product that sums them. A block that the mask closes wholly is passed over. All rows are in aligned quads, but
// perhaps those of the output.

#include "attention_passes.glsl"
#include "tiles.glsl"

layout(constant_id = 16) const uint SLAB = 8;
layout(constant_id = 17) const bool OUTPUT_QUADS = true;

// Invocations form a grid of 8 x 16. Of the scores, each has two quads of own rows by OTHERS quads of the block. Of a
// result, it has FEATURES quads of features by one quad of own rows.
const uint OWN = 64, ACROSS = 8, DOWN = 16, OTHERS = BLOCK / 64, SCORES = 8 * OTHERS;
const uint FEATURES = (VALUE_LEN + 31) / 32, WIDTH = 32 * FEATURES, SUMS = 4 * FEATURES;
const uint OWN_SLAB = SLAB * (OWN / 4 + 1), SCORE_STAGE = OWN_SLAB + SLAB * (BLOCK / 4 + 1);
const uint SUM_STAGE = SLAB * (WIDTH / 4 + 1), STAGE = SCORE_STAGE > SUM_STAGE ? SCORE_STAGE : SUM_STAGE;
// The weights come after two stages of slabs.
const uint WEIGHTS = 2 * STAGE, SHARED_QUADS = WEIGHTS + BLOCK * (OWN / 4 + 1);
#include "slabs.glsl"

// For each own row: its largest score so far, and the factor on what was summed before.
shared vec4 tops[OWN / 4], factors[OWN / 4];

uvec2 own;
vec4 products[SCORES], scores[SCORES], sums[2 * SUMS];

// The first own row and the other row of a quad of scores, in the block from `first` on.
uvec2 place_of_scores(uint i, uint first) {
    return uvec2(first_own, first) + 4 * (own + uvec2(i / 4 % 2 * ACROSS, i / 8 * DOWN)) + uvec2(0, i % 4);
}

// Into `products`, those of the own rows of one matrix with a block of the rows of another.
void multiply_rows(Matrix for_queries, Matrix for_keys, uint len, uint first) {
    Matrix x = PASS == BY_KEYS ? for_keys : for_queries, y = PASS == BY_KEYS ? for_queries : for_keys;
    Source a = Source(x.operand, x.base, uvec2(1, x.pitch), 0, true, first_own, own_rows(), OWN);
    Source b = Source(y.operand, y.base, uvec2(1, y.pitch), 0, true, first, other_rows(), BLOCK);
    uint end = (len + 3) / 4 * 4, stage = 0;
    [[unroll]] for (uint i = 0; i < SCORES; ++i) products[i] = vec4(0);
    [[unroll]] for (uint i = 0; i < ITEMS(OWN); ++i) lay_out_item(a, i, 0, end, 0, fetch_item(a, i, 0, end));
    [[unroll]] for (uint i = 0; i < ITEMS(BLOCK); ++i) lay_out_item(b, i, 0, end, OWN_SLAB, fetch_item(b, i, 0, end));
    barrier();
    [[dont_unroll]] for (uint next = SLAB; next < end + SLAB; next += SLAB) {
        vec4 of_a[ITEMS(OWN)], of_b[ITEMS(BLOCK)];
        [[unroll]] for (uint i = 0; i < ITEMS(OWN); ++i) of_a[i] = fetch_item(a, i, next, end);
        [[unroll]] for (uint i = 0; i < ITEMS(BLOCK); ++i) of_b[i] = fetch_item(b, i, next, end);
        Share left = Share(stage + own.x, ACROSS, PITCH(OWN));
        Share right = Share(stage + OWN_SLAB + own.y, DOWN, PITCH(BLOCK));
        ADD_PRODUCTS(products, 0, left, 2, right, OTHERS)
        stage = STAGE - stage;
        [[unroll]] for (uint i = 0; i < ITEMS(OWN); ++i) lay_out_item(a, i, next, end, stage, of_a[i]);
        [[unroll]] for (uint i = 0; i < ITEMS(BLOCK); ++i) lay_out_item(b, i, next, end, stage + OWN_SLAB, of_b[i]);
        barrier();
    }
}

// Adds a block of the rows of a matrix to `sums` from `first_sum` on, with `scores` as their weights.
void add_weighted(Matrix x, uint first, uint first_sum) {
    Source a = Source(x.operand, x.base, uvec2(x.pitch, 1), 1, true, 0, (VALUE_LEN + 3) / 4 * 4, WIDTH);
    uint end = min(first + BLOCK, other_rows()), stage = 0;
    [[unroll]] for (uint i = 0; i < ITEMS(WIDTH); ++i) lay_out_item(a, i, first, end, 0, fetch_item(a, i, first, end));
    [[unroll]] for (uint i = 0; i < SCORES; ++i) {
        uvec2 at = place_of_scores(i, 0) - uvec2(first_own, 0);
        slabs[WEIGHTS + at.y * PITCH(OWN) + at.x / 4] = scores[i];
    }
    barrier();
    [[dont_unroll]] for (uint next = first + SLAB; next < end + SLAB; next += SLAB) {
        vec4 of_a[ITEMS(WIDTH)];
        [[unroll]] for (uint i = 0; i < ITEMS(WIDTH); ++i) of_a[i] = fetch_item(a, i, next, end);
        Share left = Share(stage + own.x, ACROSS, PITCH(WIDTH));
        Share right = Share(WEIGHTS + (next - SLAB - first) * PITCH(OWN) + own.y, 0, PITCH(OWN));
        ADD_PRODUCTS(sums, first_sum, left, FEATURES, right, 1)
        stage = STAGE - stage;
        [[unroll]] for (uint i = 0; i < ITEMS(WIDTH); ++i) lay_out_item(a, i, next, end, stage, of_a[i]);
        barrier();
    }
}

// For the four quads of scores from `i` on.
mat4 mask_of(uint i, uint first) {
    uvec2 at = place_of_scores(i, first);
    if (PASS == BY_KEYS) at = at.yx;
    mat4 lines;
    [[unroll]] for (uint line = 0; line < 4; ++line) {
        uint start = locate(4, head) + min(at.x + line, record.queries - 1) * record.pitches[4];
        lines[line] = load_quad(OPERAND(4), start + min(at.y, (record.keys - 1) / 4 * 4));
    }
    return PASS == BY_KEYS ? lines : transpose(lines);
}

bool is_open(uint first) {
    bool has_open = false;
    [[unroll]] for (uint i = 0; i < SCORES; i += 4) {
        mat4 mask = mask_of(i, first);
        [[unroll]] for (uint n = 0; n < 4; ++n) {
            has_open = has_open || floatBitsToUint(mask[n]) != uvec4(floatBitsToUint(-INFINITY));
        }
    }
    if (has_open) last_open = first;
    barrier();
    has_open = last_open == first;
    barrier();
    return has_open;
}

void find_scores(uint first) {
    multiply_rows(INPUT(1), INPUT(2), KEY_LEN, first);
    float slope = SLOPED ? load(OPERAND(5), locate(5, head)) : 1.0;
    mat4 mask;
    [[unroll]] for (uint i = 0; i < SCORES; ++i) {
        scores[i] = products[i] * record.scale;
        if (CAPPED) scores[i] = record.soft_cap * hyperbolic_tangent(scores[i] / record.soft_cap);
        if (MASKED && i % 4 == 0) mask = mask_of(i, first);
        if (MASKED) scores[i] += SLOPED ? sloped(mask[i % 4], slope) : mask[i % 4];
        if (place_of_scores(i, first).y >= other_rows()) scores[i] = vec4(-INFINITY);
    }
}

// The first 64 invocations each get the largest, or the sum, of what all give for one own row.
float combine(vec4 shares[2], bool is_sum) {
    [[unroll]] for (uint i = 0; i < 2; ++i) slabs[WEIGHTS + own.y * PITCH(OWN) + own.x + i * ACROSS] = shares[i];
    barrier();
    uint row = gl_LocalInvocationID.x % OWN;
    float whole = is_sum ? 0 : LOWEST;
    [[unroll]] for (uint line = 0; line < DOWN; ++line) {
        float share = slabs[WEIGHTS + line * PITCH(OWN) + row / 4][row % 4];
        whole = is_sum ? whole + share : max(whole, share);
    }
    return whole;
}

// Turns the scores into powers, relative to the largest so far, and updates `tops` and `factors`.
void take_powers(inout float largest) {
    vec4 best[2] = {vec4(LOWEST), vec4(LOWEST)};
    [[unroll]] for (uint i = 0; i < SCORES; ++i) best[i / 4 % 2] = max(best[i / 4 % 2], scores[i]);
    float top = max(largest, combine(best, false));
    uint self = gl_LocalInvocationID.x;
    if (self < OWN) {
        tops[self / 4][self % 4] = top;
        factors[self / 4][self % 4] = exp2((largest - top) * LOG2_E);
    }
    largest = top;
    barrier();
    [[unroll]] for (uint i = 0; i < SCORES; ++i) {
        scores[i] = exp2((scores[i] - tops[own.x + i / 4 % 2 * ACROSS]) * LOG2_E);
    }
}

// A row for each of the statistics, with the queries of a quad of scores.
mat4 statistics_of(uint i, uint first) {
    uvec2 at = place_of_scores(i, first);
    mat4 lines;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        uint query = min(PASS == BY_KEYS ? at.y : at.x + lane, record.queries - 1);
        lines[lane] = load_quad(OPERAND(6), locate(6, head) + 4 * query);
    }
    return transpose(lines);
}

void add_gradients(uint first) {
    [[unroll]] for (uint i = 0; i < SCORES; ++i) {
        mat4 statistics = statistics_of(i, first);
        scores[i] = exp2((scores[i] - statistics[0]) * LOG2_E) * statistics[1];
    }
    if (PASS == BY_KEYS) add_weighted(INPUT(5), first, SUMS);
    multiply_rows(INPUT(5), INPUT(3), VALUE_LEN, first);
    [[unroll]] for (uint i = 0; i < SCORES; ++i) scores[i] *= (products[i] - statistics_of(i, first)[2]) * record.scale;
    add_weighted(PASS == BY_KEYS ? INPUT(1) : INPUT(2), first, 0);
}

void put_rows(uint first_sum, uint first_row, vec4 row_factors) {
    [[unroll]] for (uint i = 0; i < SUMS; ++i) {
        uint feature = 4 * (own.x + i / 4 * ACROSS), row = first_own + 4 * own.y + i % 4;
        uint at = locate(0, head) + (first_row + row) * record.pitches[0] + feature;
        vec4 values = sums[first_sum + i] * row_factors[i % 4];
        [[unroll]] for (uint lane = 0; lane < (OUTPUT_QUADS ? 1 : 4); ++lane) {
            if (row >= own_rows() || feature + lane >= VALUE_LEN) continue;
            if (OUTPUT_QUADS) store_quad(OPERAND(0), at, values);
            else store(OPERAND(0), at + lane, values[lane]);
        }
    }
}

void main() {
    uint self = gl_LocalInvocationID.x;
    find_own_rows(OWN);
    own = own_place(ACROSS);
    [[unroll]] for (uint i = 0; i < 2 * SUMS; ++i) sums[i] = vec4(0);
    if (self == 0) last_open = ~0u;
    barrier();

    float largest = LOWEST;
    vec4 totals[2] = {vec4(0), vec4(0)}, means[2] = totals;
    [[dont_unroll]] for (uint first = 0; first < other_rows(); first += BLOCK) {
        if (MASKED && !is_open(first)) continue;
        find_scores(first);
        if (PASS >= BY_QUERIES) {
            add_gradients(first);
            continue;
        }
        take_powers(largest);
        if (PASS == STATISTICS) multiply_rows(INPUT(5), INPUT(3), VALUE_LEN, first);
        [[unroll]] for (uint i = 0; i < 2; ++i) {
            totals[i] *= factors[own.x + i * ACROSS];
            means[i] *= factors[own.x + i * ACROSS];
        }
        [[unroll]] for (uint i = 0; i < SCORES; ++i) {
            totals[i / 4 % 2] += scores[i];
            if (PASS == STATISTICS) means[i / 4 % 2] += scores[i] * products[i];
        }
        if (PASS == STATISTICS) continue;
        [[unroll]] for (uint i = 0; i < SUMS; ++i) sums[i] *= factors[own.y][i % 4];
        add_weighted(INPUT(3), first, 0);
    }

    if (PASS >= BY_QUERIES) {
        put_rows(0, 0, vec4(1));
        if (PASS == BY_KEYS) put_rows(SUMS, record.keys, vec4(1));
        return;
    }
    // A query with any open key has a total of at least 1.
    float inverse = 1 / at_least(vec4(combine(totals, true)), 0.5).x;
    if (self < OWN) factors[self / 4][self % 4] = inverse;
    barrier();
    if (PASS == FORWARD) {
        put_rows(0, 0, factors[own.y]);
        return;
    }
    vec4 statistics = vec4(largest, inverse, combine(means, true) * inverse, 0);
    if (self < OWN && first_own + self < record.queries) {
        store_quad(OPERAND(0), locate(0, head) + 4 * (first_own + self), statistics);
    }
}
