// An unsigned number in the order of the element, with NaN last either way.
uint load_key(Operand from, uint index, bool descending) {
    const uint SIGN = 0x80000000u;
    uint bits = load_bits(from, index), rising = bits ^ SIGN;
    if (from.type != TYPE_I32) {
        if (from.type != TYPE_F32) bits = floatBitsToUint(decode(from.type, uvec4(bits)).x);
        if ((bits & ~SIGN) > 0x7F800000u) return ~0u;
        rising = bits > SIGN ? ~bits : bits | SIGN;
    }
    return descending ? ~rising : rising;
}
