#version 460
// A product of quantised rows with a few others. An invocation holds a run of 32 values of each of those, and takes it
// to ROWS quantised rows. A team of LANES invocations covers their length.

// A third input may pick one of `matrices` quantised ones for each batch.
#define PARAMETERS uvec2 codebook, status; uint lookup, matrices, matrix_stride, \
    rows, columns, batches, runs, row_stride, narrow_strides[2];
#include "record.glsl"
#include "indices.glsl"

// ROWS * COLUMNS is a power of two, and divides LANES.
layout(constant_id = 8) const uint LANES = 8;
layout(constant_id = 9) const uint ROWS = 8;
layout(constant_id = 10) const uint COLUMNS = 1;
layout(constant_id = 11) const bool QUADS = false;
layout(constant_id = 12) const bool PICKED = false;
#define FIRST_BLOCK_ID 13
#include "blocks.glsl"

const uint TEAMS = GROUP_SIZE / LANES, SUMS = ROWS * COLUMNS, BLOCK_RUNS = BLOCK_LEN / 32;

shared float shares[SUMS * GROUP_SIZE];

// A team's first row, first column and batch. Columns vary fastest, so that teams share rows in the cache.
uvec3 corner_of(uint team) {
    uint item = TEAMS * group() + team, across = (record.columns + COLUMNS - 1) / COLUMNS;
    uint down = (record.rows + ROWS - 1) / ROWS, rest = item / across;
    return uvec3(rest % down * ROWS, item % across * COLUMNS, team < TEAMS ? rest / down : record.batches);
}

vec4 narrow_quad(uint start, uint at) {
    if (QUADS) return load_quad(OPERAND(2), start + at);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; ++i) values[i] = load(OPERAND(2), start + (at + i) * record.narrow_strides[0]);
    return values;
}

void main() {
    uint self = gl_LocalInvocationID.x;
    uvec3 corner = corner_of(self / LANES);
    uint batch = min(corner.z, record.batches - 1), runs = corner.z < record.batches ? record.runs : 0;
    uint wide = locate(1, batch), narrow = locate(2, batch);
    if (PICKED) {
        uvec2 pick = load_index(OPERAND(3), locate(3, batch));
        if (pick != uvec2(~0u) && check_index(pick, record.matrices, record.lookup)) wide += pick.x * record.matrix_stride;
        else runs = 0;
    }

    float sums[SUMS];
    [[unroll]] for (uint i = 0; i < SUMS; ++i) sums[i] = 0;
    for (uint run = self % LANES; run < runs; run += LANES) {
        vec4 values[COLUMNS * 8];
        vec2 totals[COLUMNS];
        [[unroll]] for (uint column = 0; column < COLUMNS; ++column) {
            uint start = narrow + min(corner.y + column, record.columns - 1) * record.narrow_strides[1];
            totals[column] = vec2(0);
            [[unroll]] for (uint quad = 0; quad < 8; ++quad) {
                vec4 four = values[8 * column + quad] = narrow_quad(start, 32 * run + 4 * quad);
                totals[column][TWO_SCALES ? quad / 4 : 0] += (four.x + four.y) + (four.z + four.w);
            }
        }
        [[unroll]] for (uint row = 0; row < ROWS; ++row) {
            uint first = wide / BLOCK_LEN + min(corner.x + row, record.rows - 1) * record.row_stride;
            Block block = block_at(record.addresses[1], first + run / BLOCK_RUNS);
            float parts[COLUMNS];
            [[unroll]] for (uint column = 0; column < COLUMNS; ++column) parts[column] = 0;
            [[unroll]] for (uint index = 0; index < 8; ++index) {
                Quad quad = unpack(block, run % BLOCK_RUNS, index);
                [[unroll]] for (uint column = 0; column < COLUMNS; ++column) {
                    vec4 x = values[8 * column + index], level = quad.levels;
                    parts[column] = fma(level.w, x.w, fma(level.z, x.z, fma(level.y, x.y, fma(level.x, x.x, parts[column]))));
                    if (index == 7 || (TWO_SCALES && index == 3)) {
                        float sum = fma(quad.scale, parts[column], sums[column * ROWS + row]);
                        if (HAS_OFFSET) sum -= quad.offset * totals[column][TWO_SCALES ? index / 4 : 0];
                        sums[column * ROWS + row] = sum;
                        parts[column] = 0;
                    }
                }
            }
        }
    }

    // First each invocation adds up one of the sums over SUMS neighbours. The exclusive or spreads them over the banks.
    [[unroll]] for (uint i = 0; i < SUMS; ++i) shares[i * GROUP_SIZE + (self ^ i)] = sums[i];
    barrier();
    uint own = self % SUMS;
    float total = 0;
    [[unroll]] for (uint i = 0; i < SUMS; ++i) total += shares[own * GROUP_SIZE + (self ^ i)];
    shares[own * GROUP_SIZE + self] = total;
    barrier();
    if (self % LANES >= SUMS || corner.z >= record.batches) return;
    [[unroll]] for (uint i = SUMS; i < LANES; i += SUMS) total += shares[own * GROUP_SIZE + self + i];
    uvec2 at = corner.xy + uvec2(own % ROWS, own / ROWS);
    if (at.x < record.rows && at.y < record.columns) store(OPERAND(0), locate(0, batch) + at.y * record.rows + at.x, total);
}
