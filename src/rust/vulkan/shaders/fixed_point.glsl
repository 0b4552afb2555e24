// Sums of floats or doubles as long integers, whose additions give the same result in any order.
//
// All terms of a sum are scaled by the largest exponent among them, `top`. The largest then has TERM_BITS bits, so up
// to 2^32 terms neither overflow the sum nor lose as much as an ulp of the largest together. If a term is not finite,
// the words count what there is instead: positive infinities, negative ones, and missing values. NaN is both of the
// first two.

#ifdef DOUBLE
const uint WORDS = 4, NOT_FINITE = 0x7FF;
#else
const uint WORDS = 3, NOT_FINITE = 0xFF;
#endif
// Four bits are spare in the top word of a term, so the word above seldom changes.
const int TERM_BITS = 32 * (int(WORDS) - 1) - 4;
// The payload of R's missing value.
const uint MISSING = 1954;

#ifdef DOUBLE
// The low and the high word, of which that has the sign and the exponent.
uvec2 words_of(double x) {
    return unpackDouble2x32(x);
}

uint stored_exponent(double x) {
    return words_of(x).y >> 20 & NOT_FINITE;
}

uvec4 mantissa_at_top(double x) {
    uvec2 bits = words_of(x);
    uint high = bits.y & 0xFFFFF | min(stored_exponent(x), 1) << 20;
    return uvec4(0, bits.x << 7, high << 7 | bits.x >> 25, 0);
}

double with_exponent(uint stored) {
    return packDouble2x32(uvec2(0, stored << 20));
}

double nan_with(uint payload) {
    return packDouble2x32(uvec2(payload, 0x7FF80000u));
}
#else
uvec2 words_of(float x) {
    return uvec2(floatBitsToUint(x));
}

uint stored_exponent(float x) {
    return floatBitsToUint(x) >> 23 & NOT_FINITE;
}

uvec4 mantissa_at_top(float x) {
    return uvec4(0, (floatBitsToUint(x) & 0x7FFFFF | min(stored_exponent(x), 1) << 23) << 4, 0, 0);
}

float with_exponent(uint stored) {
    return uintBitsToFloat(stored << 23);
}

float nan_with(uint payload) {
    return uintBitsToFloat(0x7FC00000u | payload);
}
#endif

// A subnormal number has the scale of the exponent 1.
uint exponent_of(real x) {
    return max(stored_exponent(x), 1);
}

uvec4 negated(uvec4 number) {
    uint carry = 1;
    [[unroll]] for (uint word = 0; word < WORDS; ++word) {
        uint next;
        number[word] = uaddCarry(~number[word], carry, next);
        carry = next;
    }
    return number;
}

// The lowest word comes first.
uvec4 to_fixed_point(real x, uint top) {
    bool is_negative = int(words_of(x).y) < 0;
    if (top == NOT_FINITE) {
        if (is_nan(x)) return uvec4(1, 1, (words_of(x).x & 0xFFFF) == MISSING, 0);
        return stored_exponent(x) == NOT_FINITE ? uvec4(!is_negative, is_negative, 0, 0) : uvec4(0);
    }
    uvec4 size = mantissa_at_top(x);
    uint shift = min(top - exponent_of(x), 127);
    if ((shift & 64) != 0) size = uvec4(size.zw, 0, 0);
    if ((shift & 32) != 0) size = uvec4(size.yzw, 0);
    size = size >> shift % 32 | uvec4(size.yzw, 0) << 1 << 31 - shift % 32;
    return is_negative ? negated(size) : size;
}

real from_fixed_point(uvec4 sum, uint top) {
    if (top == NOT_FINITE) {
        return sum.x == 0 ? -INFINITY : sum.y == 0 ? INFINITY : nan_with(sum.z == 0 ? 0 : MISSING);
    }
    bool is_negative = int(sum[WORDS - 1]) < 0;
    if (is_negative) sum = negated(sum);
    precise real size = 0;
    [[unroll]] for (int word = 0; word < WORDS; ++word) {
        size += real(sum[word]) * with_exponent(uint(int(NOT_FINITE / 2) + 32 * word - (TERM_BITS - 1)));
    }
    precise real value = size * with_exponent(top);
    return is_negative ? -value : value;
}

// Adds `number` to a sum that others add to as well, whose words the macro WORD names. Each invocation passes on the
// carries of its own additions, so they are all there in the end.
#define ADD_ATOMICALLY(WORD, number) { \
    uint carry = 0; \
    [[unroll]] for (uint word = 0; word < WORDS; ++word) { \
        uint next, term = uaddCarry(number[word], carry, next); \
        if (term != 0) next += uint(atomicAdd(WORD(word), term) > ~term); \
        carry = next; \
    } \
}
