#version 460
// The sum, the product or the maximum of each segment of each row.

#define PARAMETERS uint rows, len, segments, segment_len, output_stride, input_stride; float scale;
#include "record.glsl"
#include "rows.glsl"

layout(constant_id = 12) const uint FUNCTION = FN_ADD;

bool has_nan(Row row) {
    bool found = false;
    for (uint step = 0; step < steps(row); ++step) found = found || any(is_nan(read(row, step, 0)));
    return combine(real(found), FN_ADD) > 0;
}

real row_product(Row row) {
    real4 product = real4(1);
    for (uint step = 0; step < steps(row); ++step) product *= read(row, step, 1);
    return combine((product.x * product.y) * (product.z * product.w), FN_MUL);
}

void main() {
    uint item = min(team(), record.rows * record.segments - 1);
    uint row = item % record.rows, segment = item / record.rows, first = segment * record.segment_len;
    uint stride = record.input_stride;
    Row values = Row(OPERAND(1), locate(1, row) + first * stride, stride, min(record.segment_len, record.len - first));
    real value = FUNCTION == FN_MAX ? row_max(values) : FUNCTION == FN_MUL ? row_product(values) : row_sum(values);
    if (FUNCTION == FN_MAX && has_nan(values)) value = NAN;
    if (item == team() && lane() == 0) {
        store(OPERAND(0), locate(0, row) + segment * record.output_stride, value * record.scale);
    }
}
