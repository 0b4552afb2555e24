// The functions that need no series, and so serve F32 and F64 alike.

// A NaN in `x` stays, and one in `bound` is passed over.
real4 at_least(real4 x, real bound) {
    return mix(mix(x, real4(bound), lessThan(x, real4(bound))), x, is_nan(x));
}

real4 at_most(real4 x, real bound) {
    return mix(mix(x, real4(bound), greaterThan(x, real4(bound))), x, is_nan(x));
}

// `value`, except where an argument is NaN.
real4 unless_nan(real4 value, real4 x, real4 y) {
    return mix(mix(value, y, is_nan(y)), x, is_nan(x));
}

bvec4 is_negative(real4 x) {
    return lessThan(x, real4(0));
}

// `value`, except where `x` is neither 0 nor NaN.
real4 unless_true(real4 value, real4 x) {
    return mix(value, real4(1), is_true(x));
}

real4 unless_false(real4 value, real4 x) {
    return mix(value, real4(0), equal(x, real4(0)));
}

#ifdef DOUBLE
// A kernel that has both precisions includes this file for F32 first, where these two are macros.
#undef split_exponent
#undef join_exponent

dvec4 copy_sign(dvec4 x, dvec4 sign) {
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        uvec2 bits = unpackDouble2x32(x[lane]);
        x[lane] = packDouble2x32(uvec2(bits.x, bits.y & 0x7FFFFFFFu | unpackDouble2x32(sign[lane]).y & 0x80000000u));
    }
    return x;
}

// Vulkan promises quotients and roots of doubles only to the accuracy of F32. Newton's method mends those whose
// product misses `x` by more than rounding explains, and leaves correct ones alone. A kernel may be told that its
// driver needs no mending.
#ifndef TRUSTS_DIVISION
#define TRUSTS_DIVISION false
#endif

// NVIDIA's compiler keeps a quotient or root of doubles that nothing reads, with all that leads to it. So a kernel says
// if only the first lane counts.
#ifndef HAS_ONE_LANE
#define HAS_ONE_LANE false
#endif

bvec4 is_rough(dvec4 miss, dvec4 x) {
    return mix(greaterThan(abs(miss), abs(x) * 4.5e-16lf), bvec4(false), isinf(miss));
}

dvec4 quotient(dvec4 x, dvec4 y) {
    if (HAS_ONE_LANE) x = x.xxxx, y = y.xxxx;
    dvec4 value = x / y;
    for (uint step = 0; step < (TRUSTS_DIVISION ? 0 : 2); ++step) {
        precise dvec4 miss = x - value * y;
        if (!any(is_rough(miss, x))) break;
        value = mix(value, value + miss / y, is_rough(miss, x));
    }
    return value;
}

dvec4 root(dvec4 x) {
    if (HAS_ONE_LANE) x = x.xxxx;
    dvec4 value = sqrt(x);
    for (uint step = 0; step < (TRUSTS_DIVISION ? 0 : 2); ++step) {
        precise dvec4 miss = x - value * value;
        if (!any(is_rough(miss, x))) break;
        value = mix(value, value + miss / (2 * value), is_rough(miss, x));
    }
    return value;
}

// For a whole number from -1022 to 1023.
double double_power_of_two(int n) {
    return packDouble2x32(uvec2(0, n + 1023 << 20));
}

// As `frexp`, for a finite number above 0. Drivers' own take the exponent of a subnormal number as it is stored.
double split_exponent(double x, out int exponent) {
    uvec2 bits = unpackDouble2x32(x);
    exponent = -1022;
    if (bits.y >> 20 == 0) {
        // With the exponent of 1 its bits are 1 + x 2^1022, so taking 1 off normalises them exactly.
        precise double scaled = packDouble2x32(uvec2(bits.x, bits.y | 0x3FF00000u)) - 1;
        bits = unpackDouble2x32(scaled);
        exponent -= 1022;
    }
    exponent += int(bits.y >> 20);
    return packDouble2x32(uvec2(bits.x, bits.y & 0xFFFFF | 0x3FE00000u));
}

// As `ldexp`. Two factors reach the exponents that no normal number has.
double join_exponent(double x, int exponent) {
    precise double value = x * double_power_of_two(exponent / 2) * double_power_of_two(exponent - exponent / 2);
    return value;
}
#else
vec4 copy_sign(vec4 x, vec4 sign) {
    return uintBitsToFloat(floatBitsToUint(x) & 0x7FFFFFFFu | floatBitsToUint(sign) & 0x80000000u);
}

#ifdef ROUGH_FLOATS
#define quotient(x, y) ((x) / (y))
#define root sqrt
#else
// Vulkan lets a quotient or a root be some units off in its last place, so that 21 / 7 may be under 3. A step of
// Newton's method mends that. It is taken only if it comes closer, since a device may round the product within `fma`.
vec4 quotient(vec4 x, vec4 y) {
    // Vulkan promises nothing for a divisor whose inverse is subnormal.
    vec4 scale = mix(vec4(1), vec4(0.25), greaterThan(abs(y), vec4(8e37)));
    x *= scale, y *= scale;
    precise vec4 value = x / y, inverse = 1 / y;
    precise vec4 miss = fma(-value, y, x), mended = fma(miss, inverse, value), rest = fma(-mended, y, x);
    return mix(value, mended, lessThan(abs(rest), abs(miss)));
}

vec4 root(vec4 x) {
    vec4 value = sqrt(x), slope = 0.5 * inversesqrt(x);
    precise vec4 miss = fma(-value, value, x), mended = fma(miss, slope, value), rest = fma(-mended, mended, x);
    return mix(value, mended, lessThan(abs(rest), abs(miss)));
}
#endif

#define split_exponent frexp
#define join_exponent ldexp
#endif

real4 square_root(real4 x) {
    return mix(mix(root(x), x, isinf(x)), real4(NAN), is_negative(x));
}

// R's `x %/% y`, and `x %% y` as the remainder. Long division in base 2 rounds nothing, however large `x / y` is.
real divide_down(real x, real y, out real remainder) {
    remainder = NAN;
    if (isinf(x) && !isinf(y) && !is_nan(y) && y != 0) return y < 0 ? -x : x;
    if (is_nan(x) || is_nan(y) || isinf(x) || y == 0) return x / y;
    precise real whole = 0, rest = abs(x);
    if (rest >= abs(y)) {
        int high, low;
        real divisor = split_exponent(abs(y), low);
        rest = split_exponent(rest, high) * 0.5;
        for (int place = high; place >= low; --place) {
            bool fits = rest + rest >= divisor;
            rest = rest + rest - (fits ? divisor : 0);
            whole = whole + whole + real(fits);
        }
        rest = join_exponent(rest, low);
    }
    bool opposed = x < 0 != y < 0;
    if (opposed && rest != 0) rest = abs(y) - rest, whole += 1;
    remainder = y < 0 ? 0 - rest : rest;
    return opposed ? 0 - whole : whole;
}
