// Reading a block of 4 x 4 from an input of a product.

// Four lines along `axis` from `corner`, with zeros from `limits` on. Both are in k and rows.
real4x4 fetch_block(Operand from, uint base, uvec2 strides, uint axis, bool quads, uvec2 corner, uvec2 limits) {
    base += corner.x * strides.x + corner.y * strides.y;
    real4x4 lines = real4x4(0);
    [[unroll]] for (uint line = 0; line < 4; ++line) {
        uint first = base + line * strides[1 - axis];
        bool exists = corner[1 - axis] + line < limits[1 - axis];
        if (quads) {
            if (exists && corner[axis] < limits[axis]) lines[line] = load_quad(from, first);
        } else {
            [[unroll]] for (uint i = 0; i < 4; ++i) {
                if (exists && corner[axis] + i < limits[axis]) lines[line][i] = load(from, first + i * strides[axis]);
            }
        }
    }
    return lines;
}
