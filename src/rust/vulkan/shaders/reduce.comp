#version 460
// The sum, the product or the maximum of each segment of each row.

#define PARAMETERS uint rows, len, segments, segment_len, output_stride, input_stride; float scale;
#include "record.glsl"
#include "rows.glsl"

layout(constant_id = 12) const uint FUNCTION = FN_ADD;

// The last NaN that this lane meets, or 0.
real nan_in(Row row) {
    real found = 0;
    for (uint step = 0; step < steps(row); ++step) {
        real4 values = read(row, step, 0);
        [[unroll]] for (uint i = 0; i < 4; ++i) found = is_nan(values)[i] ? values[i] : found;
    }
    return found;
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
    value *= record.scale;
    // A lane that met a NaN stores it as it is, since its payload may say that it is missing.
    uint writer = 0;
    if (FUNCTION == FN_MAX) {
        real found = nan_in(values);
        bool has_nan = is_nan(real4(found)).x;
        writer = uint(combine(has_nan ? real(lane()) : real(0), FN_MAX));
        value = has_nan ? found : value;
    }
    if (item == team() && lane() == writer) store(OPERAND(0), locate(0, row) + segment * record.output_stride, value);
}
