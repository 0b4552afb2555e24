#version 460
// The sum or the maximum of each segment of each row.

#define PARAMETERS uint rows, len, segments, segment_len, output_stride, input_stride; float scale;
#include "record.glsl"
#include "rows.glsl"

layout(constant_id = 12) const bool MAXIMUM = false;

bool has_nan(Row row) {
    bool found = false;
    for (uint step = 0; step < steps(row); ++step) found = found || any(is_nan(read(row, step, 0)));
    return combine(float(found), false) > 0;
}

void main() {
    uint item = min(team(), record.rows * record.segments - 1);
    uint row = item % record.rows, segment = item / record.rows, first = segment * record.segment_len;
    uint stride = record.input_stride;
    Row values = Row(OPERAND(1), locate(1, row) + first * stride, stride, min(record.segment_len, record.len - first));
    float value = MAXIMUM ? row_max(values) : row_sum(values);
    if (MAXIMUM && has_nan(values)) value = NAN;
    if (item == team() && lane() == 0) {
        store(OPERAND(0), locate(0, row) + segment * record.output_stride, value * record.scale);
    }
}
