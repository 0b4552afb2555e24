#version 460
// As `tensor_attention.comp`, on KHR cooperative matrices. Each subgroup has one piece's rows of queries. The places of
// a matrix's elements are not known, so scores go through shared memory, where SHARERS invocations have each row.

#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#define SIZED_GROUPS
#define PARAMETERS uint queries, keys, pitches[5]; float scale, soft_cap;
#include "record.glsl"
#include "math.glsl"

layout(constant_id = 9) const uint SUBGROUP = 32;
layout(constant_id = 10) const uint QUERIES = 64;
layout(constant_id = 11) const uint KEYS = 32;
layout(constant_id = 12) const uint KEY_LEN = 128;
layout(constant_id = 13) const uint VALUE_LEN = 128;
layout(constant_id = 14) const bool MASKED = false;
layout(constant_id = 15) const bool SLOPED = false;
layout(constant_id = 16) const bool CAPPED = false;
layout(constant_id = 17) const uint ROWS = 16;
layout(constant_id = 18) const uint COLUMNS = 16;
layout(constant_id = 19) const uint DEPTH = 16;

const float LOG2_E = 1.44269504;
const uint SHARERS = SUBGROUP / ROWS, OWN_QUADS = KEYS / 4 / SHARERS;
// In chunks of 16 bytes. The extra one in a line spreads the lines over the banks.
const uint KEY_PITCH = KEY_LEN / 8 + 1, VALUE_PITCH = VALUE_LEN / 8 + 1, SCORE_PITCH = KEYS / 4 + 1;
const uint KEY_CHUNKS = (KEYS * KEY_LEN / 8 + GROUP_SIZE - 1) / GROUP_SIZE,
    VALUE_CHUNKS = (KEYS * VALUE_LEN / 8 + GROUP_SIZE - 1) / GROUP_SIZE;

shared uvec4 keys[KEYS * KEY_PITCH], values[KEYS * VALUE_PITCH], scores[QUERIES * SCORE_PITCH];
shared float factors[QUERIES];

#define Sums coopmat<float, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
#define Left coopmat<float16_t, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

uvec4 pack(vec4 low, vec4 high) {
    return uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
}

// Chunk `number` of this invocation's share of a block. Keys past the end repeat the last.
uvec4 fetch(Operand from, uint start, uint pitch, uint len, uint key, uint number) {
    uint item = gl_LocalInvocationID.x + number * GROUP_SIZE;
    return Bits128(address_of(from, start + min(key + item / (len / 8), record.keys - 1) * pitch
        + item % (len / 8) * 8)).bits;
}

void main() {
    uint blocks = (record.queries + QUERIES - 1) / QUERIES, head = group() / blocks;
    uint strip = gl_SubgroupID * ROWS, line = strip + gl_SubgroupInvocationID % ROWS,
        part = gl_SubgroupInvocationID / ROWS;
    uint wanted = (blocks - 1 - group() % blocks) * QUERIES + line, query = min(wanted, record.queries - 1);
    uint k = locate(2, head), v = locate(3, head), mask = locate(4, head) + query * record.pitches[4];
    float slope = LOG2_E * (SLOPED ? load(OPERAND(5), locate(5, head)) : 1.0);

    Left q[KEY_LEN / DEPTH];
    [[unroll]] for (uint i = 0; i < KEY_LEN / DEPTH; ++i) {
        float scale = CAPPED ? record.scale / record.soft_cap : LOG2_E * record.scale;
        for (uint chunk = part; chunk < DEPTH / 8; chunk += SHARERS) {
            uint at = locate(1, head) + query * record.pitches[1] + i * DEPTH + 8 * chunk;
            scores[line * SCORE_PITCH + chunk] = pack(scale * load_quad(OPERAND(1), at),
                scale * load_quad(OPERAND(1), at + 4));
        }
        subgroupBarrier();
        coopMatLoad(q[i], scores, strip * SCORE_PITCH, SCORE_PITCH, BY_ROW);
        subgroupBarrier();
    }

    Sums sums[VALUE_LEN / COLUMNS], factor;
    [[unroll]] for (uint i = 0; i < VALUE_LEN / COLUMNS; ++i) sums[i] = Sums(0);
    float largest = LOWEST, total = 0;
    uvec4 next_keys[KEY_CHUNKS], next_values[VALUE_CHUNKS];
#define FETCH(key) \
    [[unroll]] for (uint i = 0; i < KEY_CHUNKS; ++i) next_keys[i] = fetch(OPERAND(2), k, record.pitches[2], KEY_LEN, key, i); \
    [[unroll]] for (uint i = 0; i < VALUE_CHUNKS; ++i) next_values[i] = fetch(OPERAND(3), v, record.pitches[3], VALUE_LEN, key, i)
    FETCH(0);
    for (uint key = 0; key < record.keys; key += KEYS) {
        barrier();
        [[unroll]] for (uint i = 0; i < KEY_CHUNKS; ++i) {
            uint item = gl_LocalInvocationID.x + i * GROUP_SIZE;
            if (item < KEYS * KEY_LEN / 8) keys[item + item / (KEY_LEN / 8)] = next_keys[i];
        }
        [[unroll]] for (uint i = 0; i < VALUE_CHUNKS; ++i) {
            uint item = gl_LocalInvocationID.x + i * GROUP_SIZE;
            if (item < KEYS * VALUE_LEN / 8) values[item + item / (VALUE_LEN / 8)] = next_values[i];
        }
        barrier();
        FETCH(key + KEYS);

        [[unroll]] for (uint column = 0; column < KEYS; column += COLUMNS) {
            Sums products = Sums(0);
            [[unroll]] for (uint i = 0; i < KEY_LEN / DEPTH; ++i) {
                Right right;
                coopMatLoad(right, keys, column * KEY_PITCH + i * DEPTH / 8, KEY_PITCH, BY_COLUMN);
                products = coopMatMulAdd(q[i], right, products);
            }
            coopMatStore(products, scores, strip * SCORE_PITCH + column / 4, SCORE_PITCH, BY_ROW);
        }
        subgroupBarrier();

        vec4 own[OWN_QUADS], best = vec4(largest);
        [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
            uint first = key + 4 * (part * OWN_QUADS + i);
            own[i] = uintBitsToFloat(scores[line * SCORE_PITCH + part * OWN_QUADS + i]);
            if (CAPPED) own[i] = LOG2_E * record.soft_cap * hyperbolic_tangent(own[i]);
            if (MASKED) own[i] += sloped(load_quad(OPERAND(4), mask + min(first, (record.keys - 1) / 4 * 4)), slope);
            if (key + KEYS > record.keys) {
                own[i] = mix(vec4(-INFINITY), own[i], lessThan(first + uvec4(0, 1, 2, 3), uvec4(record.keys)));
            }
            best = max(best, own[i]);
        }
        float top = max(max(best.x, best.y), max(best.z, best.w));
        [[unroll]] for (uint other = ROWS; other < SUBGROUP; other *= 2) top = max(top, subgroupShuffleXor(top, other));
        float keep = exp2(largest - top);
        largest = top;
        total *= keep;
        subgroupBarrier();
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i += 2) {
            vec4 low = exp2(own[i] - top), high = exp2(own[i + 1] - top);
            total += dot(low + high, vec4(1));
            scores[line * SCORE_PITCH + (part * OWN_QUADS + i) / 2] = pack(low, high);
        }
        if (part == 0) factors[line] = keep;
        subgroupBarrier();

        coopMatLoad(factor, factors, strip, 0, BY_COLUMN);
        [[unroll]] for (uint i = 0; i < VALUE_LEN / COLUMNS; ++i) sums[i] = sums[i] * factor;
        [[unroll]] for (uint first = 0; first < KEYS; first += DEPTH) {
            Left weights;
            coopMatLoad(weights, scores, strip * SCORE_PITCH + first / 8, SCORE_PITCH, BY_ROW);
            [[unroll]] for (uint i = 0; i < VALUE_LEN / COLUMNS; ++i) {
                Right right;
                coopMatLoad(right, values, first * VALUE_PITCH + i * COLUMNS / 8, VALUE_PITCH, BY_ROW);
                sums[i] = coopMatMulAdd(weights, right, sums[i]);
            }
        }
    }

    [[unroll]] for (uint other = ROWS; other < SUBGROUP; other *= 2) total += subgroupShuffleXor(total, other);
    vec4 inverse = 1 / at_least(vec4(total), 0.5);
    [[unroll]] for (uint i = 0; i < VALUE_LEN / COLUMNS; ++i) {
        subgroupBarrier();
        coopMatStore(sums[i], scores, strip * SCORE_PITCH, SCORE_PITCH, BY_ROW);
        subgroupBarrier();
        for (uint quad = part; quad < COLUMNS / 4 && wanted == query; quad += SHARERS) {
            uint to = locate(0, head) + query * record.pitches[0] + i * COLUMNS + 4 * quad;
            store_quad(OPERAND(0), to, uintBitsToFloat(scores[line * SCORE_PITCH + quad]) * inverse);
        }
    }
}
