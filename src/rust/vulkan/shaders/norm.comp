#version 460
// Scales each row to a mean square of 1.

#define PARAMETERS uint rows, len, output_stride, input_stride; uvec2 copy; float epsilon;
#define FIRST_EXTRA 2
#include "record.glsl"
#include "epilogue.glsl"
#include "rows.glsl"

layout(constant_id = 12) const bool CENTRE = false;
// If this has 16 bits, the result is also stored in it at `copy`, for a product that follows.
layout(constant_id = 13) const uint COPY_TYPE = TYPE_F32;

void main() {
    uint row = min(team(), record.rows - 1);
    Row x = Row(OPERAND(1), locate(1, row), record.input_stride, record.len);
    hold(x);
    float mean = 0;
    if (CENTRE) mean = row_sum(x) / x.len;
    Sum squares = EMPTY_SUM;
    [[unroll]] for (uint step = 0; step < steps(x); ++step) {
        vec4 deviations = within(x, step, recall(x, step, 0) - mean, 0);
        add(squares, step, deviations * deviations);
    }
    float scale = inversesqrt(team_sum(squares) / x.len + record.epsilon);
    if (row != team()) return;
    Row y = Row(OPERAND(0), locate(0, row), record.output_stride, record.len);
    [[unroll]] for (uint step = 0; step < steps(x); ++step) {
        uvec4 places = elements_at(step);
        if (places.x < x.len) {
            vec4 values = finish((recall(x, step, 0) - mean) * scale, row, min(places, x.len - 1), 0, QUADS);
            write(y, step, values);
            if (is_half(COPY_TYPE)) write(Row(Operand(COPY_TYPE, record.copy), y.start, y.stride, y.len), step, values);
        }
    }
}
