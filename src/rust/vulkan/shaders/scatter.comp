#version 460
// Writes or adds rows by index. An invocation goes through the rows in order, for one column. It takes those whose
// index is of its class, so no two invocations share an element. The walk starts with the columns.

#define PARAMETERS uvec2 status; uint lookup, positions, classes, rows, output_rows, row_strides[3];
#include "record.glsl"
#include "indices.glsl"

layout(constant_id = 8) const bool ADD = false;

void main() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x;
    uint position = item % record.positions, own = item / record.positions;
    if (own >= record.classes) return;
    uint table = locate(0, position), rows = locate(1, position), indices = locate(2, position);
    for (uint row = 0; row < record.rows; ++row) {
        uvec2 index = load_index(OPERAND(2), indices + row * record.row_strides[2]);
        if (!check_index(index, record.output_rows, record.lookup)) return;
        if ((index.x & record.classes - 1) != own) continue;
        uint from = rows + row * record.row_strides[1], to = table + index.x * record.row_strides[0];
        if (!ADD && TYPE_0 == TYPE_1) store_bits(OPERAND(0), to, load_bits(OPERAND(1), from));
        else store(OPERAND(0), to, ADD ? load(OPERAND(0), to) + load(OPERAND(1), from) : load(OPERAND(1), from));
    }
}
