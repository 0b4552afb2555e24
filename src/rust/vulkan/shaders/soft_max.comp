#version 460

#define PARAMETERS uint rows, len, output_stride, input_stride;
#include "record.glsl"
#include "rows.glsl"
#include "math.glsl"

layout(constant_id = 12) const bool MASKED = false;

void main() {
    uint row = min(team(), record.rows - 1);
    Row x = Row(OPERAND(1), locate(1, row), record.input_stride, record.len);
    hold(x);
    float largest = row_max(x);
    if (MASKED) largest = max(largest, LOWEST);
    Sum sum = EMPTY_SUM;
    [[unroll]] for (uint step = 0; step < steps(x); ++step) {
        vec4 weights = exponential(recall(x, step, -INFINITY) - largest);
        if (HELD > 0) held[step] = weights;
        add(sum, step, weights);
    }
    float total = team_sum(sum), scale = 1 / (MASKED ? at_least(vec4(total), 1).x : total);
    if (row != team()) return;
    Row y = Row(OPERAND(0), locate(0, row), record.output_stride, record.len);
    [[unroll]] for (uint step = 0; step < steps(x); ++step) {
        write(y, step, (HELD > 0 ? held[step] : exponential(read(x, step, 0) - largest)) * scale);
    }
}
