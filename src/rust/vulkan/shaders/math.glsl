// Elementary functions. GLSL's own are too inaccurate, or undefined for NaN and infinities. The series are those of
// the CPU backend.

#include "arithmetic.glsl"

// A mask's values times `slope`. Only minus infinity closes a key, so a finite value does not overflow to that.
vec4 sloped(vec4 mask, float slope) {
    return mix(at_least(mask * slope, LOWEST), mask, equal(mask, vec4(-INFINITY)));
}

// For a whole number from -126 to 127.
vec4 power_of_two(vec4 n) {
    return intBitsToFloat(ivec4(n) + 127 << 23);
}

// Gives q and n such that exp(x) = 2^n (1 + q). The high part of ln 2 has so few bits that its product is exact.
vec4 reduce_exp(vec4 x, out vec4 n) {
    n = roundEven(x * 1.44269504);
    precise vec4 r = (x - n * 0.693359375) + n * 2.12194440e-4;
    return r + r * r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040))))));
}

// Results below 2^-126 are flushed to zero.
vec4 exponential(vec4 x) {
    vec4 n, q = reduce_exp(clamp(x, -87.336, 89.0), n);
    // n can be 128, which is one more than a float's exponent.
    vec4 held = min(n, 127.0);
    precise vec4 value = (1 + q) * (n - held + 1) * power_of_two(held);
    return mix(mix(value, vec4(0), lessThan(x, vec4(-87.336))), x, is_nan(x));
}

// exp(x) - 1, for x up to 20.
vec4 exp_m1(vec4 x) {
    vec4 n, q = reduce_exp(clamp(x, -20.0, 20.0), n), scale = power_of_two(n);
    precise vec4 value = q * scale + (scale - 1);
    return mix(value, x, is_nan(x));
}

vec4 hyperbolic_tangent(vec4 x) {
    vec4 e = exp_m1(abs(x + x));
    return copy_sign(mix(e / (e + 2), vec4(1), greaterThan(e, vec4(1e8))), x);
}

vec4 times_sigmoid(vec4 factor, vec4 x) {
    return factor / (1 + exponential(-x));
}

// 2 atanh(s) / s - 2, from z = s^2.
vec4 atanh_tail(vec4 z) {
    return z * (2.0 / 3 + z * (2.0 / 5
        + z * (2.0 / 7 + z * (2.0 / 9 + z * (2.0 / 11 + z * (2.0 / 13 + z * (2.0 / 15)))))));
}

// log(1 + u) for u from -0.5 to 1, as the series of 2 atanh(u / (2 + u)).
vec4 log_1p(vec4 u) {
    vec4 s = u / (u + 2);
    return s * (2 + atanh_tail(s * s));
}

// Gives u and n such that |x| = 2^n (1 + u), with 1 + u within a factor of sqrt(2) of 1.
vec4 reduce_log(vec4 x, out vec4 n) {
    uvec4 magnitude = floatBitsToUint(x) & 0x7FFFFFFFu;
    // A subnormal number is its bits times 2^-149. Arithmetic on it might flush it.
    bvec4 subnormal = lessThan(magnitude, uvec4(0x00800000));
    ivec4 bits = mix(ivec4(magnitude), floatBitsToInt(vec4(magnitude)), subnormal);
    ivec4 exponent = bits - floatBitsToInt(0.70710678) >> 23;
    n = vec4(exponent - 149 * ivec4(subnormal));
    precise vec4 u = intBitsToFloat(bits - (exponent << 23)) - 1;
    return u;
}

vec4 logarithm(vec4 x) {
    vec4 n, u = reduce_log(x, n), value = n * 0.693147181 + log_1p(u);
    value = mix(value, vec4(NAN), lessThan(floatBitsToInt(x), ivec4(0)));
    value = mix(value, x, equal(floatBitsToUint(x), uvec4(0x7F800000u)));
    return mix(mix(value, vec4(-INFINITY), equal(floatBitsToUint(x) << 1, uvec4(0))), x, is_nan(x));
}

vec4 log_of_one_plus(vec4 x) {
    return mix(logarithm(1 + x), log_1p(x), lessThan(abs(x - 0.25), vec4(0.75)));
}

// The bits of 1 / (2 pi), after a word of zeros.
const uint TURN[8] = {0u, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u, 0x7D4D3770u, 0x36D8A566u, 0x4F10E410u, 0x7F9458EAu};

uint turn_bits(uint first) {
    return TURN[first / 32] << first % 32 | TURN[first / 32 + 1] >> 1 >> 31 - first % 32;
}

// sin(r + quarters * pi / 2), for an r within pi / 4 of 0.
float small_sine(float r, uint quarters) {
    float z = r * r;
    float sine = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
    float cosine = 1 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 + z * (-1.0 / 3628800)))));
    float value = quarters % 2 == 0 ? sine : cosine;
    return quarters % 4 < 2 ? value : -value;
}

// sin(|x| + quarters * pi / 2). The fraction of a turn is found in integers, so any x keeps its accuracy.
float shifted_sine(float x, uint quarters) {
    uint bits = floatBitsToUint(x) & 0x7FFFFFFFu;
    if (bits >= 0x7F800000u) return bits > 0x7F800000u ? x : NAN;
    float r = abs(x);
    if (r > 0.78) {
        uint mantissa = bits & 0x7FFFFF | 0x800000, first = (bits >> 23) - 118, high, low, lower, unused, carry;
        umulExtended(mantissa, turn_bits(first + 32), high, low);
        umulExtended(mantissa, turn_bits(first + 64), lower, unused);
        low = uaddCarry(low, lower, carry);
        high += mantissa * turn_bits(first) + carry;
        uint nearest = high + 0x20000000 >> 30;
        quarters += nearest;
        r = (float(int(high - (nearest << 30))) + float(low) / 4294967296.0) * (6.283185307 / 4294967296.0);
    }
    return small_sine(r, quarters);
}

// The sine, or with `quarters` 1 the cosine.
vec4 sinusoid(vec4 x, uint quarters) {
    vec4 value;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        value[lane] = shifted_sine(x[lane], quarters == 0 && x[lane] < 0 ? 2 : quarters);
    }
    return value;
}

// By erfc(z) = t exp(P(t) - z^2) with t = 1 / (1 + z / 2).
vec4 normal_cdf(vec4 x) {
    vec4 t = 1 / (1 + abs(x) * 0.353553391);
    vec4 p = -0.022222301 + t * (-0.036084354 + t * (-0.749634 + t * (1.1967827 + t * (-0.69781464 + t * 0.14804293))));
    p = -1.2654575 + t * (0.9988266 + t * (0.3849716 + t * (0.042589024 + t * p)));
    vec4 tail = 0.5 * t * exponential(p - 0.5 * x * x);
    return mix(1 - tail, tail, is_negative(x));
}
