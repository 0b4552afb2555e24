#version 460
// Decodes rows, a quad for each invocation. A second input picks them by index. The walk starts with the quads of a row.

#define PARAMETERS uvec2 codebook, status; uint lookup, positions, rows, row_stride, output_stride;
#include "record.glsl"
#include "indices.glsl"

layout(constant_id = 8) const bool PICKED = false;
layout(constant_id = 9) const bool QUADS = false;
#define FIRST_BLOCK_ID 10
#include "blocks.glsl"

void main() {
    uint position = GROUP_SIZE * group() + gl_LocalInvocationID.x;
    if (position >= record.positions) return;
    uvec2 row = PICKED ? load_index(OPERAND(2), locate(2, position)) : uvec2(0);
    if (PICKED && !check_index(row, record.rows, record.lookup)) return;
    vec4 values = decode_quad(locate(1, position) + row.x * record.row_stride);
    uint to = locate(0, position);
    if (QUADS) {
        store_quad(OPERAND(0), to, values);
    } else {
        for (uint i = 0; i < 4; ++i) store(OPERAND(0), to + i * record.output_stride, values[i]);
    }
}
