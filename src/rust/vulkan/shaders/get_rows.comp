#version 460
// Rows picked by index, an element for each invocation. The walk starts with the axis along the rows.

#define PARAMETERS uvec2 status; uint lookup, positions, rows, row_stride;
#define BOOLEANS
#include "record.glsl"
#include "indices.glsl"

void main() {
    uint position = GROUP_SIZE * group() + gl_LocalInvocationID.x;
    if (position >= record.positions) return;
    uvec2 row = load_index(OPERAND(2), locate(2, position));
    if (!check_index(row, record.rows, record.lookup)) return;
    uint from = locate(1, position) + row.x * record.row_stride, to = locate(0, position);
    if (TYPE_0 == TYPE_1) store_bits(OPERAND(0), to, load_bits(OPERAND(1), from));
    else store(OPERAND(0), to, load(OPERAND(1), from));
}
