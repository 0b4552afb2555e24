#version 460
// A copy whose input and output run along different axes. A square goes through shared memory, so that both are
// accessed in order. Axis 0 of `extents` is the input's, and axis 1 the output's. The walk has the others.

#define PARAMETERS uint extents[2], output_strides[2], input_strides[2];
#include "record.glsl"

const uint SIDE = 64, LINES = GROUP_SIZE / SIDE;

shared raw square[SIDE * SIDE];

void main() {
    uvec2 extents = uvec2(record.extents[0], record.extents[1]), tiles = (extents + SIDE - 1) / SIDE;
    uint batch = group() / (tiles.x * tiles.y), along = gl_LocalInvocationID.x % SIDE,
        first = gl_LocalInvocationID.x / SIDE;
    uvec2 corner = SIDE * uvec2(group() / tiles.y % tiles.x, group() % tiles.y);

    uint from = locate(1, batch) + min(corner.x + along, extents.x - 1) * record.input_strides[0];
    [[unroll]] for (uint step = 0; step < SIDE / LINES; ++step) {
        uint line = first + step * LINES;
        // The exclusive or spreads both lines and columns over the banks.
        square[line * SIDE + (along ^ line)] = load_bits(OPERAND(1),
            from + min(corner.y + line, extents.y - 1) * record.input_strides[1]);
    }
    barrier();
    if (corner.y + along >= extents.y) return;
    uint to = locate(0, batch) + (corner.y + along) * record.output_strides[1];
    [[unroll]] for (uint step = 0; step < SIDE / LINES; ++step) {
        uint line = first + step * LINES;
        raw bits = square[along * SIDE + (line ^ along)];
        if (TYPE_0 != TYPE_1) bits = encode(TYPE_0, decode(TYPE_1, raw4(bits))).x;
        if (corner.x + line < extents.x) {
            store_bits(OPERAND(0), to + (corner.x + line) * record.output_strides[0], bits);
        }
    }
}
