// Keys, which order elements of any type as unsigned numbers, with NaN last either way. The high half is `y`, and only
// doubles have a low one. Doubles are handled as bits, so these kernels need no twin for them.

const uvec2 LAST_KEY = uvec2(~0u);

// The bits of an element. Those of any but a double are in `x`.
uvec2 load_element(Operand from, uint index) {
    if (from.type == TYPE_F64) return Bits64(address_of(Operand(TYPE_I64, from.address), index)).bits;
    return uvec2(load_bits(from, index), 0);
}

void store_element(Operand to, uint index, uvec2 bits) {
    if (to.type == TYPE_F64) Bits64(address_of(Operand(TYPE_I64, to.address), index)).bits = bits;
    else store_bits(to, index, bits.x);
}

// The two zeros have the same key.
uvec2 key_of(uint type, uvec2 bits, bool descending) {
    const uint SIGN = 0x80000000u;
    if (type == TYPE_F64) {
        uint size = bits.y & ~SIGN | min(bits.x, 1);
        if (size > 0x7FF00000u) return LAST_KEY;
        uvec2 rising = bits.y >= SIGN && size != 0 ? ~bits : bits | uvec2(0, SIGN);
        return descending ? ~rising : rising;
    }
    uint rising = bits.x ^ SIGN;
    if (type != TYPE_I32) {
        if (type != TYPE_F32) bits.x = floatBitsToUint(decode(type, bits.xxxx).x);
        if ((bits.x & ~SIGN) > 0x7F800000u) return LAST_KEY;
        rising = bits.x > SIGN ? ~bits.x : bits.x | SIGN;
    }
    return uvec2(LAST_KEY.x, descending ? ~rising : rising);
}

bool is_before(uvec2 key, uvec2 other) {
    return key.y < other.y || (key.y == other.y && key.x < other.x);
}
