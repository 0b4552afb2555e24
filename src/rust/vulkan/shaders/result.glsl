// Storing a tile of a product. The kernel has `rows` and `start` among its parameters, and the constant C_QUADS.

uvec4 places_from(uint m) {
    return C_QUADS ? m + uvec4(0, 1, 2, 3) : min(m + uvec4(0, 1, 2, 3), record.rows[0] - 1);
}

bool has_result(uvec2 at) {
    return at.x < record.rows[0] && at.y < record.rows[1];
}

// Four sums from `at` on, with what earlier stretches left there.
real4 totals(uint base, uvec2 at, real4 values) {
    Operand c = Operand(REAL_TYPE, record.addresses[0]);
    uvec4 places = base + at.y * record.rows[0] + places_from(at.x);
    if (record.start == 0) return values;
    if (C_QUADS) return values + load_quad(c, places.x);
    [[unroll]] for (uint i = 0; i < 4; ++i) values[i] += load(c, places[i]);
    return values;
}

void put(uint base, uvec2 at, real4 values) {
    Operand c = Operand(is_half(TYPE_0) ? TYPE_0 : REAL_TYPE, record.addresses[0]);
    uint first = base + at.y * record.rows[0] + at.x;
    if (C_QUADS) {
        store_quad(c, first, values);
    } else {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            if (at.x + i < record.rows[0]) store(c, first + i, values[i]);
        }
    }
}

void finish_and_put(uint base, uint batch, uvec2 at, real4 values) {
    if (has_result(at)) put(base, at, finish(totals(base, at, values), batch, places_from(at.x), at.y, C_QUADS));
}

// As `finish_and_put`. Only a call that `is_long` has the code of a program.
void put_result(uint base, uint batch, uvec2 at, real4 values, bool is_long) {
    if (is_long) finish_and_put(base, batch, at, values);
    else if (has_result(at)) put(base, at, totals(base, at, values));
}
