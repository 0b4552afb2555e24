#version 460

#define PARAMETERS uint rows, len, output_stride, input_stride;
#include "record.glsl"
#include "rows.glsl"
#include "math.glsl"

void main() {
    uint row = min(team(), record.rows - 1);
    Row x = Row(OPERAND(1), locate(1, row), record.input_stride, record.len);
    float largest = row_max(x);
    Sum sum = EMPTY_SUM;
    for (uint step = 0; step < steps(x); ++step) add(sum, step, exponential(read(x, step, -INFINITY) - largest));
    float scale = 1 / team_sum(sum);
    if (row != team()) return;
    Row y = Row(OPERAND(0), locate(0, row), record.output_stride, record.len);
    for (uint step = 0; step < steps(x); ++step) write(y, step, exponential(read(x, step, 0) - largest) * scale);
}
