// Elements for a kernel that computes in double. `tools/shaders` lists the kernels that are also compiled this way.

#define REAL_TYPE TYPE_F64
#define real double
#define real4 dvec4
#define real4x4 dmat4

// The low bits of a NaN, which tell R's missing value from the others. A conversion would keep the high ones.
const uint PAYLOAD = 0xFFFF;

bool is_nan(double x) {
    uvec2 bits = unpackDouble2x32(x);
    return (bits.y & 0x7FFFFFFFu | min(bits.x, 1)) > 0x7FF00000u;
}

bvec4 is_nan(dvec4 x) {
    return bvec4(is_nan(x.x), is_nan(x.y), is_nan(x.z), is_nan(x.w));
}

bool is_true(double x) {
    uvec2 bits = unpackDouble2x32(x);
    return (bits.y << 1 | bits.x) != 0 && !is_nan(x);
}

bvec4 is_true(dvec4 x) {
    return bvec4(is_true(x.x), is_true(x.y), is_true(x.z), is_true(x.w));
}

double widen(float x) {
    return is_nan(x) ? packDouble2x32(uvec2(floatBitsToUint(x) & PAYLOAD, 0x7FF80000u)) : double(x);
}

float narrow(double x) {
    return is_nan(x) ? uintBitsToFloat(0x7FC00000u | unpackDouble2x32(x).x & PAYLOAD) : float(x);
}

double from_bits(uint type, uint bits) {
    return type == TYPE_I32 ? double(int(bits)) : widen(decode(type, uvec4(bits)).x);
}

// Truncates and saturates, with 0 for NaN.
int to_integer(double x) {
    return is_nan(x) ? 0 : int(clamp(x, -2147483648.0lf, 2147483647.0lf));
}

uint to_bits(uint type, double x) {
    if (type == TYPE_BOOL) return uint(is_true(x));
    if (type == TYPE_I32) return uint(to_integer(x));
    return encode(type, vec4(narrow(x))).x;
}

double load(Operand from, uint index) {
    if (from.type == TYPE_F64) return packDouble2x32(Bits64(address_of(from, index)).bits);
    return from_bits(from.type, load_bits(from, index));
}

void store(Operand to, uint index, double value) {
    if (to.type == TYPE_F64) Bits64(address_of(to, index)).bits = unpackDouble2x32(value);
    else store_bits(to, index, to_bits(to.type, value));
}

dvec4 load_quad(Operand from, uint index) {
    if (from.type == TYPE_F64) {
        uvec4 low = Bits128(address_of(from, index)).bits, high = Bits128(address_of(from, index + 2)).bits;
        return dvec4(packDouble2x32(low.xy), packDouble2x32(low.zw), packDouble2x32(high.xy), packDouble2x32(high.zw));
    }
    uvec4 bits = load_quad_bits(from, index);
    dvec4 values;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) values[lane] = from_bits(from.type, bits[lane]);
    return values;
}

void store_quad(Operand to, uint index, dvec4 values) {
    if (to.type == TYPE_F64) {
        Bits128(address_of(to, index)).bits = uvec4(unpackDouble2x32(values.x), unpackDouble2x32(values.y));
        Bits128(address_of(to, index + 2)).bits = uvec4(unpackDouble2x32(values.z), unpackDouble2x32(values.w));
        return;
    }
    uvec4 bits;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) bits[lane] = to_bits(to.type, values[lane]);
    store_quad_bits(to, index, bits);
}

// A double holds any element exactly. So what would be moved as bits is converted as it is loaded and stored.
#define raw double
#define raw4 dvec4
#define load_bits load
#define store_bits store
#define load_quad_bits load_quad
#define store_quad_bits store_quad
#define decode(type, values) (values)
#define encode(type, values) (values)
