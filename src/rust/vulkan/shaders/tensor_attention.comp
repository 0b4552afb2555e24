#version 460
// Attention for a block of queries, one block of keys at a time, on NV cooperative matrices 2. Scores are powers of two.
// Queries are F32, and keys and values F16. All rows are aligned to 16 bytes.

#define PARAMETERS uint queries, keys, pitches[5]; float scale, soft_cap;
#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#define SIZED_GROUPS
#include "record.glsl"
#include "math.glsl"

// Whether some loads reach beyond a matrix, and so are checked and give zeros there.
layout(constant_id = 9) const uint RAGGED = gl_CooperativeMatrixClampModeUndefinedNV;

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Halves { float16_t at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Floats { float at[]; };

#define MATRIX(type, rows, columns, use) coopmat<type, gl_ScopeWorkgroup, rows, columns, gl_MatrixUse##use>
// Rows of this length, `pitch` apart.
#define LAYOUT(name, mode, rows, len, pitch) tensorLayoutNV<2, mode> name = \
    setTensorLayoutStrideNV(setTensorLayoutDimensionNV(createTensorLayoutNV(2, mode), rows, len), pitch, 1)
#define CHECKED gl_CooperativeMatrixClampModeConstantNV
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

layout(constant_id = 10) const uint QUERIES = 64;
layout(constant_id = 11) const uint KEYS = 64;
layout(constant_id = 12) const uint KEY_LEN = 128;
layout(constant_id = 13) const uint VALUE_LEN = 128;
layout(constant_id = 14) const bool MASKED = false;
layout(constant_id = 15) const bool SLOPED = false;
layout(constant_id = 16) const bool CAPPED = false;

const uint KEY_ROOM = (KEY_LEN + 31) / 32 * 32, VALUE_ROOM = (VALUE_LEN + 31) / 32 * 32;
const float LOG2_E = 1.44269504;

#define Scores MATRIX(float, QUERIES, KEYS, Accumulator)
#define Sums MATRIX(float, QUERIES, VALUE_ROOM, Accumulator)

float larger(const in float a, const in float b) { return max(a, b); }
float added(const in float a, const in float b) { return a + b; }
float either(const in float a, const in float b) { return a; }

#define ELEMENT const in uint row, const in uint column, const in float x
float at_least_that(ELEMENT, const in float other) { return max(x, other); }
float weight(ELEMENT, const in float largest) { return exp2(x - largest); }
float biased(ELEMENT, const in float bias, const in float slope) { return x + sloped(vec4(bias), slope).x; }
float squashed(ELEMENT) { return LOG2_E * record.soft_cap * hyperbolic_tangent(vec4(x)).x; }
float before(ELEMENT, const in uint end) { return column < end ? x : -INFINITY; }
float inverted(ELEMENT) { return 1 / at_least(vec4(x), 0.5).x; }

void main() {
    uint blocks = (record.queries + QUERIES - 1) / QUERIES, head = group() / blocks;
    // Under a causal mask the last queries have the most work, so they go first.
    uint first = (blocks - 1 - group() % blocks) * QUERIES, count = record.queries - first;
    LAYOUT(output_layout, CHECKED, count, VALUE_LEN, record.pitches[0] & ~3u);
    LAYOUT(q_layout, CHECKED, count, KEY_LEN, record.pitches[1] & ~3u);
    LAYOUT(k_layout, RAGGED, record.keys, KEY_LEN, record.pitches[2] & ~7u);
    LAYOUT(v_layout, RAGGED, record.keys, VALUE_LEN, record.pitches[3] & ~7u);
    LAYOUT(mask_layout, RAGGED, count, record.keys, record.pitches[4] & (TYPE_4 == TYPE_F16 ? ~7u : ~3u));
    Halves k = Halves(address_of(OPERAND(2), locate(2, head))), v = Halves(address_of(OPERAND(3), locate(3, head)));
    uvec2 mask = address_of(OPERAND(4), locate(4, head) + first * record.pitches[4]);
    float slope = LOG2_E * (SLOPED ? load(OPERAND(5), locate(5, head)) : 1.0);

    MATRIX(float, QUERIES, KEY_ROOM, Accumulator) wide;
    Floats queries = Floats(address_of(OPERAND(1), locate(1, head) + first * record.pitches[1]));
    coopMatLoadTensorNV(wide, queries.at, 0, sliceTensorLayoutNV(q_layout, 0, QUERIES, 0, KEY_ROOM));
    MATRIX(float16_t, QUERIES, KEY_ROOM, A) q = MATRIX(float16_t, QUERIES, KEY_ROOM,
        A)(wide * (CAPPED ? record.scale / record.soft_cap : LOG2_E * record.scale));

    Scores largest = Scores(LOWEST), total = Scores(0);
    Sums sums = Sums(0), spread;
    [[dont_unroll]] for (uint key = 0; key < record.keys; key += KEYS) {
        Scores bias, best, keep, sum;
        if (MASKED) {
            if (TYPE_4 == TYPE_F16) {
                MATRIX(float16_t, QUERIES, KEYS, Accumulator) narrow;
                coopMatLoadTensorNV(narrow, Halves(mask).at, 0,
                    sliceTensorLayoutNV(mask_layout, 0, QUERIES, key, KEYS));
                bias = Scores(narrow);
            } else {
                coopMatLoadTensorNV(bias, Floats(mask).at, 0, sliceTensorLayoutNV(mask_layout, 0, QUERIES, key, KEYS));
            }
            coopMatReduceNV(best, bias, gl_CooperativeMatrixReduceRowAndColumnNV, larger);
            if (best[0] == -INFINITY) continue;
        }
        MATRIX(float16_t, KEY_ROOM, KEYS, B) keys;
        coopMatLoadTensorNV(keys, k.at, 0, sliceTensorLayoutNV(k_layout, key, KEYS, 0, KEY_ROOM), TRANSPOSED);
        Scores scores = coopMatMulAdd(q, keys, Scores(0));
        if (CAPPED) coopMatPerElementNV(scores, scores, squashed);
        if (MASKED && TYPE_4 == TYPE_F16) scores = scores + bias * slope;
        else if (MASKED) coopMatPerElementNV(scores, scores, biased, bias, slope);
        if (RAGGED != 0 && record.keys - key < KEYS) coopMatPerElementNV(scores, scores, before, record.keys - key);

        coopMatReduceNV(best, scores, gl_CooperativeMatrixReduceRowNV, larger);
        coopMatPerElementNV(best, best, at_least_that, largest);
        coopMatPerElementNV(scores, scores, weight, best);
        coopMatPerElementNV(keep, largest, weight, best);
        coopMatReduceNV(sum, scores, gl_CooperativeMatrixReduceRowNV, added);
        largest = best;
        total = total * keep + sum;

        MATRIX(float16_t, KEYS, VALUE_ROOM, B) values;
        coopMatLoadTensorNV(values, v.at, 0, sliceTensorLayoutNV(v_layout, key, KEYS, 0, VALUE_ROOM));
        coopMatReduceNV(spread, keep, gl_CooperativeMatrixReduceRowNV, either);
        sums = coopMatMulAdd(MATRIX(float16_t, QUERIES, KEYS, A)(scores), values, sums * spread);
    }

    coopMatPerElementNV(total, total, inverted);
    coopMatReduceNV(spread, total, gl_CooperativeMatrixReduceRowNV, either);
    Floats results = Floats(address_of(OPERAND(0), locate(0, head) + first * record.pitches[0]));
    coopMatStoreTensorNV(sums * spread, results.at, 0, sliceTensorLayoutNV(output_layout, 0, QUERIES, 0, VALUE_ROOM));
}
