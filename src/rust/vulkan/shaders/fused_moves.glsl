// The loads and stores of a fusion, for operands of one type. NAMED adds that type to a name. Whoever includes this
// defines how one element and one quad of it are read and written, and `lanes4`, which holds their values.
//
// An operand's `first` element is that of this invocation's position. Its lanes take that one element, or a quad, or
// each one of their own. There is a function for each case, since a driver is slow to fold a choice among them.

lanes4 NAMED(load_one)(const uvec2 address, const uint first) {
    return lanes4(NAMED(get)(address, first));
}

lanes4 NAMED(load_quad)(const uvec2 address, const uint first) {
    return NAMED(get_quad)(address, first + lanes.x);
}

lanes4 NAMED(get_each)(const uvec2 address, const uvec4 at) {
    lanes4 values;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) values[lane] = NAMED(get)(address, at[lane]);
    return values;
}

lanes4 NAMED(load_each)(const uvec2 address, const uint first, const uint stride) {
    return NAMED(get_each)(address, first + lanes * stride);
}

lanes4 NAMED(gather_one)(const uvec2 address, const uint first, const ivec4 indices, const uvec2 rows) {
    return NAMED(load_one)(address, first + row_starts(indices.xxxx, rows).x);
}

lanes4 NAMED(gather_each)(
    const uvec2 address, const uint first, const uint stride, const ivec4 indices, const uvec2 rows
) {
    return NAMED(get_each)(address, first + lanes * stride + row_starts(indices, rows));
}

void NAMED(store_one)(const uvec2 address, const uint first, const lanes4 values) {
    if (!is_spare) NAMED(put)(address, first, values.x);
}

void NAMED(store_quad)(const uvec2 address, const uint first, const lanes4 values) {
    if (!is_spare) NAMED(put_quad)(address, first + lanes.x, values);
}

void NAMED(store_each)(const uvec2 address, const uint first, const uint stride, const lanes4 values) {
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        if (!is_spare && exists[lane]) NAMED(put)(address, first + lanes[lane] * stride, values[lane]);
    }
}

void NAMED(mention_moves)(uvec2 address) {
    NAMED(store_one)(address, 0, NAMED(load_one)(address, 0) + NAMED(gather_one)(address, 0, ivec4(0), address));
    NAMED(store_quad)(address, 0, NAMED(load_quad)(address, 0));
    NAMED(store_each)(address, 0, 0, NAMED(load_each)(address, 0, 0) + NAMED(gather_each)(address, 0, 0, ivec4(0), address));
}

#undef NAMED
#undef lanes4
