// The ranges of the rows of a product's inputs, which `ranges.comp` measures. Each matrix of the product has those of
// `a` and then those of `b`. The kernel has `ranges` and the TILE_PARAMETERS.

// The bits of a row's largest size, and the complement of one less than those of its least that is not 0. So both only
// grow as more of the row is seen, from 0.
uvec2 range_of(uint batch, uint side, uint row) {
    uint index = batch * (record.rows[0] + record.rows[1]) + side * record.rows[0] + min(row, record.rows[side] - 1);
    return Bits64(address_of(Operand(TYPE_I64, record.ranges), index)).bits;
}

// The power of two that a row is divided by, to bring its largest value just under 2^15. It is 0 for a row that does
// not fit F16: one with a value that is not finite, or is too small beside the largest to keep 18 bits, or whose factor
// could overflow when it meets another.
float factor_of(uvec2 range) {
    int top = int(range.x >> 23), bottom = int(~range.y >> 23);
    if (range.x == 0) return 1;
    return abs(top - 127) <= 45 && top - bottom <= 32 ? intBitsToFloat(top - 14 << 23) : 0;
}

shared bool has_misfit;

// Whether all rows of a tile fit. All invocations must call it.
bool tile_fits(uint batch, uvec2 corner, uvec2 size) {
    if (gl_LocalInvocationID.x == 0) has_misfit = false;
    barrier();
    for (uint row = gl_LocalInvocationID.x; row < size.x + size.y; row += GROUP_SIZE) {
        uvec2 range = row < size.x ? range_of(batch, 0, corner.x + row) : range_of(batch, 1, corner.y + row - size.x);
        if (factor_of(range) == 0) has_misfit = true;
    }
    barrier();
    return !has_misfit;
}
