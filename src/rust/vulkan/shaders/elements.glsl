// Loading and storing elements of any type, singly or as aligned fours, which are called quads.
// Only a kernel that defines BOOLEANS takes that type. Unsigned bytes have its code, and are only read or copied.

#define NAN uintBitsToFloat(0x7FC00000u)
#define LOWEST uintBitsToFloat(0xFF7FFFFFu)
#define INFINITY uintBitsToFloat(0x7F800000u)

layout(buffer_reference, std430, buffer_reference_align = 2) buffer Bits16 { uint16_t bits; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Bits32 { uint bits; };
layout(buffer_reference, std430, buffer_reference_align = 8) buffer Bits64 { uvec2 bits; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Bits128 { uvec4 bits; };

struct Operand {
    uint type;
    uvec2 address;
};

#define OPERAND(index) Operand(TYPE_##index, record.addresses[index])

bool is_half(uint type) {
    return type == TYPE_F16 || type == TYPE_BF16;
}

// Drivers may index an array with 32-bit byte offsets, so addresses are added up here.
uvec2 address_of(Operand operand, uint index) {
    uint shift = is_half(operand.type) ? 1 : operand.type == TYPE_I64 ? 3 : 2, carry;
#ifdef BOOLEANS
    if (operand.type == TYPE_BOOL) {
        uint low = uaddCarry(operand.address.x, index, carry);
        return uvec2(low, operand.address.y + carry);
    }
#endif
#ifdef DOUBLE
    if (operand.type == TYPE_F64) shift = 3;
#endif
    uint low = uaddCarry(operand.address.x, index << shift, carry);
    return uvec2(low, operand.address.y + (index >> (32 - shift)) + carry);
}

// Not every device can address single bytes, so a boolean is reached through the word that holds it.
#define WORD_AROUND(address) Bits32(uvec2(address.x & ~3u, address.y)).bits
#define SHIFT_IN_WORD(address) (8 * (address.x & 3))

uint load_bits(Operand from, uint index) {
    uvec2 address = address_of(from, index);
#ifdef BOOLEANS
    if (from.type == TYPE_BOOL) return WORD_AROUND(address) >> SHIFT_IN_WORD(address) & 0xFF;
#endif
    if (is_half(from.type)) return uint(Bits16(address).bits);
    return Bits32(address).bits;
}

void store_bits(Operand to, uint index, uint bits) {
    uvec2 address = address_of(to, index);
#ifdef BOOLEANS
    if (to.type == TYPE_BOOL) {
        // Other invocations write the other bytes of the word.
        atomicAnd(WORD_AROUND(address), ~(0xFFu << SHIFT_IN_WORD(address)));
        atomicOr(WORD_AROUND(address), (bits & 0xFFu) << SHIFT_IN_WORD(address));
        return;
    }
#endif
    if (is_half(to.type)) Bits16(address).bits = uint16_t(bits);
    else Bits32(address).bits = bits;
}

uvec4 load_quad_bits(Operand from, uint index) {
    uvec2 address = address_of(from, index);
#ifdef BOOLEANS
    if (from.type == TYPE_BOOL) return uvec4(Bits32(address).bits) >> uvec4(0, 8, 16, 24) & 0xFF;
#endif
    if (!is_half(from.type)) return Bits128(address).bits;
    uvec2 pairs = Bits64(address).bits;
    return uvec4(pairs.x & 0xFFFF, pairs.x >> 16, pairs.y & 0xFFFF, pairs.y >> 16);
}

void store_quad_bits(Operand to, uint index, uvec4 bits) {
    uvec2 address = address_of(to, index);
#ifdef BOOLEANS
    if (to.type == TYPE_BOOL) {
        Bits32(address).bits = bits.x | bits.y << 8 | bits.z << 16 | bits.w << 24;
        return;
    }
#endif
    if (is_half(to.type)) Bits64(address).bits = bits.xz | bits.yw << 16;
    else Bits128(address).bits = bits;
}

// By its bits, since a compiler may fold `x != x` away.
bvec4 is_nan(vec4 x) {
    return greaterThan(floatBitsToUint(x) & 0x7FFFFFFFu, uvec4(0x7F800000u));
}

bool is_nan(float x) {
    return is_nan(vec4(x)).x;
}

// Whether it is neither 0 nor NaN. This too goes by the bits, since a device may take a subnormal number for 0.
bvec4 is_true(vec4 x) {
    return lessThan((floatBitsToUint(x) << 1) - 1, uvec4(0xFF000000u));
}

vec4 decode(uint type, uvec4 bits) {
#ifdef BOOLEANS
    if (type == TYPE_BOOL) return vec4(bits);
#endif
    if (type == TYPE_F16) return vec4(unpackHalf2x16(bits.x | bits.y << 16), unpackHalf2x16(bits.z | bits.w << 16));
    if (type == TYPE_I32) return vec4(ivec4(bits));
    return uintBitsToFloat(type == TYPE_BF16 ? bits << 16 : bits);
}

// Drops the low `count` bits, rounding to the nearest and ties to even.
uvec4 round_off(uvec4 bits, uint count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

// `packHalf2x16` truncates on some devices, so the rounding is done here.
uvec4 encode_f16(vec4 x) {
    uvec4 bits = floatBitsToUint(x), magnitude = bits & 0x7FFFFFFFu;
    uvec4 normal = min(round_off(magnitude - (112u << 23), 13), 0x7C00u);
    uvec4 subnormal = uvec4(roundEven(uintBitsToFloat(min(magnitude, 113u << 23)) * 16777216.0));
    uvec4 finite = mix(normal, subnormal, lessThan(magnitude, uvec4(113u << 23)));
    return mix(finite, uvec4(0x7E00), is_nan(x)) | bits >> 16 & 0x8000;
}

// Integers are truncated and saturate, and NaN becomes 0.
uvec4 encode(uint type, vec4 x) {
#ifdef BOOLEANS
    if (type == TYPE_BOOL) return uvec4(is_true(x));
#endif
    if (type == TYPE_F16) return encode_f16(x);
    if (type == TYPE_BF16) return mix(round_off(floatBitsToUint(x), 16), uvec4(0x7FC0), is_nan(x));
    if (type != TYPE_I32) return floatBitsToUint(x);
    ivec4 whole = ivec4(clamp(x, -2147483648.0, 2147483520.0));
    return uvec4(mix(mix(whole, ivec4(0x7FFFFFFF), greaterThan(x, vec4(2147483520.0))), ivec4(0), is_nan(x)));
}

#ifdef DOUBLE
#include "doubles.glsl"
#elif defined(INTEGER)
#include "integers.glsl"
#else
// What a kernel computes in, and what it moves without computing.
#define real float
#define real4 vec4
#define real4x4 mat4
#define REAL_TYPE TYPE_F32
#define raw uint
#define raw4 uvec4

float load(Operand from, uint index) {
    return decode(from.type, uvec4(load_bits(from, index))).x;
}

void store(Operand to, uint index, float value) {
    store_bits(to, index, encode(to.type, vec4(value)).x);
}

vec4 load_quad(Operand from, uint index) {
    return decode(from.type, load_quad_bits(from, index));
}

void store_quad(Operand to, uint index, vec4 values) {
    store_quad_bits(to, index, encode(to.type, values));
}
#endif
