#version 460
// A product with a few rows on one side. A team reads one row of the other, the wide side, and that only once.

// The output's strides are along the wide side's rows and along the narrow side's.
// A third input may pick one of `matrices` wide ones for each batch.
#define PARAMETERS uvec2 status; uint lookup, matrices, matrix_stride, \
    rows, batches, depth, output_strides[2], wide_strides[2], narrow_strides[2];
#include "record.glsl"
#include "rows.glsl"
#include "indices.glsl"

layout(constant_id = 11) const uint WIDE = 1;
layout(constant_id = 12) const uint COLUMNS = 1;
layout(constant_id = 13) const bool PICKED = false;

void main() {
    uint item = min(team(), record.rows * record.batches - 1), row = item % record.rows, batch = item / record.rows;
    uint start = locate(WIDE, batch) + row * record.wide_strides[1];
    Row wide = Row(WIDE == 1 ? OPERAND(1) : OPERAND(2), start, record.wide_strides[0], record.depth);
    Row narrow = Row(WIDE == 1 ? OPERAND(2) : OPERAND(1), locate(3 - WIDE, batch), record.narrow_strides[0], record.depth);
    if (PICKED) {
        uvec2 pick = load_index(OPERAND(3), locate(3, batch));
        if (pick != uvec2(~0u) && check_index(pick, record.matrices, record.lookup)) wide.start += pick.x * record.matrix_stride;
        else wide.len = 0;
    }

    float sums[COLUMNS];
    [[unroll]] for (uint column = 0; column < COLUMNS; ++column) sums[column] = 0;
    for (uint step = 0; step < steps(wide); ++step) {
        vec4 values = read(wide, step, 0);
        [[unroll]] for (uint column = 0; column < COLUMNS; ++column) {
            Row other = narrow;
            other.start += column * record.narrow_strides[1];
            sums[column] += dot(values, read(other, step, 0));
        }
    }

    uint first = locate(0, batch) + row * record.output_strides[0];
    [[unroll]] for (uint column = 0; column < COLUMNS; ++column) {
        float sum = combine(sums[column], false);
        if (item == team() && lane() == 0) store(OPERAND(0), first + column * record.output_strides[1], sum);
    }
}
