#version 460
// A product with a few rows on one side. A team reads ROWS rows of the other, the wide side, and those only once.

// The output's strides are along the wide side's rows and along the narrow side's.
// A third input may pick one of `matrices` wide ones for each batch.
// The sum may be cut into `parts` of `part_len`, each with an output of its own.
#define PARAMETERS uvec2 status; uint lookup, matrices, matrix_stride, \
    rows, batches, depth, part_len, parts, output_strides[2], wide_strides[2], narrow_strides[2];
#define FIRST_EXTRA 3
#include "record.glsl"
#include "epilogue.glsl"
#include "rows.glsl"
#include "indices.glsl"

layout(constant_id = 12) const uint WIDE = 1;
layout(constant_id = 13) const uint COLUMNS = 1;
layout(constant_id = 14) const bool PICKED = false;
layout(constant_id = 15) const uint ROWS = 1;
layout(constant_id = 16) const bool CUT = false;

const uint PART = ROWS * COLUMNS < 12 ? ROWS * COLUMNS : 12, PITCH = GROUP_SIZE + 1;

shared real partial[PART * PITCH];

void main() {
    uint down = (record.rows + ROWS - 1) / ROWS, item = min(team(), down * record.batches * record.parts - 1);
    uint part = CUT ? item / (down * record.batches) : 0, batch = item / down - part * record.batches;
    uint first = item % down * ROWS, start = locate(WIDE, batch), self = gl_LocalInvocationID.x;
    Row wide = Row(WIDE == 1 ? OPERAND(1) : OPERAND(2), start, record.wide_strides[0], record.depth);
    Row narrow = Row(WIDE == 1 ? OPERAND(2) : OPERAND(1), locate(3 - WIDE, batch), record.narrow_strides[0],
        record.depth);
    if (CUT) {
        uint skipped = part * record.part_len;
        wide.start += skipped * wide.stride;
        narrow.start += skipped * narrow.stride;
        wide.len = narrow.len = min(record.part_len, record.depth - skipped);
    }
    if (PICKED) {
        uvec2 pick = load_index(OPERAND(3), locate(3, batch));
        if (pick != uvec2(~0u) && check_index(pick, record.matrices, record.lookup)) {
            wide.start += pick.x * record.matrix_stride;
        }
        else wide.len = 0;
    }

    real sums[ROWS * COLUMNS];
    [[unroll]] for (uint i = 0; i < ROWS * COLUMNS; ++i) sums[i] = 0;
    [[unroll]] for (uint step = 0; step < steps(wide); ++step) {
        real4 values[ROWS];
        [[unroll]] for (uint row = 0; row < ROWS; ++row) {
            Row own = wide;
            own.start += min(first + row, record.rows - 1) * record.wide_strides[1];
            values[row] = read(own, step, 0);
        }
        [[unroll]] for (uint column = 0; column < COLUMNS; ++column) {
            Row other = narrow;
            other.start += column * record.narrow_strides[1];
            real4 x = read(other, step, 0);
            [[unroll]] for (uint row = 0; row < ROWS; ++row) {
                real4 y = values[row];
                sums[row * COLUMNS + column] = fma(x.w, y.w,
                    fma(x.z, y.z, fma(x.y, y.y, fma(x.x, y.x, sums[row * COLUMNS + column]))));
            }
        }
    }

    // Sums go through shared memory PART at a time. In a large team, 16 lanes each add a share of a sum first.
    [[unroll]] for (uint done = 0; done < ROWS * COLUMNS; done += PART) {
        if (done > 0) barrier();
        [[unroll]] for (uint i = 0; i < PART; ++i) partial[i * PITCH + self] = sums[min(done + i, ROWS * COLUMNS - 1)];
        barrier();
        if (LANES > 32) {
            [[unroll]] for (uint i = 0; i < PART; ++i) {
                if (lane() >= 16) continue;
                real sum = 0;
                [[unroll]] for (uint other = 0; other < LANES; other += 16) sum += partial[i * PITCH + self + other];
                partial[i * PITCH + self] = sum;
            }
            barrier();
        }
        for (uint i = lane(); i < min(PART, ROWS * COLUMNS - done) && item == team(); i += LANES) {
            uint row = first + (done + i) / COLUMNS, column = (done + i) % COLUMNS;
            if (row >= record.rows) break;
            real sum = 0;
            [[unroll]] for (uint other = 0; other < (LANES > 32 ? 16 : LANES); ++other) {
                sum += partial[i * PITCH + self - lane() + other];
            }
            sum = finish(real4(sum), batch, uvec4(WIDE == 1 ? row : column), WIDE == 1 ? column : row, false).x;
            uint base = locate(0, batch) + part * record.batches * record.rows * COLUMNS;
            store(OPERAND(0), base + row * record.output_strides[0] + column * record.output_strides[1], sum);
        }
    }
}
