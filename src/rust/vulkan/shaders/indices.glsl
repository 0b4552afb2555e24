// Indices that are data. The kernel has `status` among its parameters: where to report a bad one.

// The low and the high half.
uvec2 load_index(Operand from, uint index) {
    if (from.type == TYPE_I64) return Bits64(address_of(from, index)).bits;
    int value = int(Bits32(address_of(from, index)).bits);
    return uvec2(value, value >> 31);
}

// Whether it is below `count`. `lookup` is the position in core's `Lookup::ALL`.
bool check_index(uvec2 index, uint count, uint lookup) {
    if (index.y == 0 && index.x < count) return true;
    Bits128(record.status).bits = uvec4(lookup + 1, count, index);
    return false;
}
