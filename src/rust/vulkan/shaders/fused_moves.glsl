// The loads and stores of a fusion, for values of the type `lanes4`. NAMED adds that type to a name.

lanes4 NAMED(load)(const Cursor from, const uint type, const uint known) {
    return NAMED(read)(Operand(type, from.address), places(from, known), known);
}

lanes4 NAMED(gather)(const Cursor table, const uint type, const uint known, const ivec4 indices, const uvec2 rows) {
    return NAMED(read)(Operand(type, table.address), gathered_places(table, known, indices, rows), 1);
}

void NAMED(store)(const Cursor to, const uint type, const uint known, const lanes4 values) {
    if (!is_spare) NAMED(write)(Operand(type, to.address), places(to, known), known, exists, values);
}

void NAMED(mention_moves)(Cursor cursor) {
    NAMED(store)(cursor, 0, 0, NAMED(load)(cursor, 0, 0) + NAMED(gather)(cursor, 0, 0, ivec4(0), uvec2(0)));
}

#undef NAMED
#undef lanes4
