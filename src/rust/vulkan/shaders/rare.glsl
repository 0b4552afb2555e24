// The functions that only the map kernel has, an element at a time. They have R's values at zeros, poles and
// infinities. Only `power` heeds NaN: a program passes that on for the others.

const float PI = 3.14159265, LN_2 = 0.693147181;

float exponential(float x) {
    return exponential(vec4(x)).x;
}

float logarithm(float x) {
    return logarithm(vec4(x)).x;
}

float log_of_one_plus(float x) {
    return log_of_one_plus(vec4(x)).x;
}

float with_sign_of(float x, float sign) {
    return copy_sign(vec4(x), vec4(sign)).x;
}

bool is_whole(float x) {
    return x == floor(x);
}

// By squaring, so it is exact if the result has few enough digits.
float whole_power(float x, uint n) {
    precise float value = 1;
    for (; n > 0; n /= 2, x *= x) value *= n % 2 == 1 ? x : 1;
    return value;
}

// For x above 0, and both finite. The error of y log(x) is the relative error of the result, so the part of it that
// comes from the exponent of x is kept exact.
float positive_power(float x, float y) {
    if (is_whole(y) && abs(y) <= 32) {
        float value = whole_power(x, uint(abs(y)));
        if (y > 0) return value;
        if (value > 1e-37 && value < 1e37) return 1 / value;
    }
    vec4 exponent, n;
    float u = reduce_log(vec4(x), exponent).x, s = u / (u + 2), e = exponent.x;
    precise float small = y * (u - s * (u - atanh_tail(vec4(s * s)).x)), estimate = y * e * LN_2 + small;
    if (abs(y) > 1e10 || abs(estimate) > 100) return x > 1 == y > 0 ? INFINITY : 0;
    float high = uintBitsToFloat(floatBitsToUint(y) & 0xFFFFF000u), twos = roundEven(high * e);
    precise float rest = ((high * e - twos) + (y - high) * e) * LN_2 + small;
    float q = reduce_exp(vec4(rest), n).x, first = floor((twos + n.x) * 0.5);
    vec4 scales = power_of_two(vec4(first, twos + n.x - first, 0, 0));
    precise float value = (1 + q) * scales.x * scales.y;
    return value;
}

float power(float x, float y) {
    if (x == 1 || y == 0) return 1;
    if (is_nan(x) || is_nan(y)) return is_nan(x) ? x : y;
    if (x < 0 && (isinf(y) || !is_whole(y))) return NAN;
    float size = abs(x), value = size > 1 == y > 0 ? INFINITY : 0;
    if (size == 1) value = 1;
    else if (size != 0 && !isinf(x) && !isinf(y)) value = positive_power(size, y);
    return x < 0 && !is_whole(y * 0.5) && (y > 0 || !isinf(x)) ? -value : value;
}

float binary_logarithm(float x) {
    if (x <= 0 || isinf(x)) return logarithm(x);
    vec4 exponent, u = reduce_log(vec4(x), exponent);
    return exponent.x + log_1p(u).x * 1.44269504;
}

// Near a power of ten it starts from that, so that the power itself gives a whole number.
float decimal_logarithm(float x) {
    const float LOG10_E = 0.434294482;
    float value = logarithm(x) * LOG10_E, n = roundEven(value);
    if (!(abs(n) >= 1 && abs(n) <= 37 && abs(value - n) < 0.01)) return value;
    float ten = whole_power(10, uint(abs(n)));
    precise float u = n > 0 ? (x - ten) / ten : x * ten - 1;
    return n + log_1p(vec4(u)).x * LOG10_E;
}

// sin(pi x + quarters * pi / 2)
float sine_of_pi(float x, uint quarters) {
    if (isinf(x)) return NAN;
    // Larger floats are even numbers.
    if (abs(x) >= 16777216.0) x = 0;
    precise float n = roundEven(x + x), r = x - n * 0.5;
    quarters += uint(int(n));
    float value = shifted_sine(r * PI, r < 0 ? 2 - quarters : quarters);
    return value == 0 ? 0 : value;
}

float tangent_of_pi(float x) {
    float sine = sine_of_pi(x, 0), cosine = sine_of_pi(x, 1);
    if (cosine == 0) return NAN;
    if (sine == 0) return 0;
    return is_whole(4 * x) && !isinf(x) ? sign(sine * cosine) : sine / cosine;
}

// Of the point (x, y), of which neither is negative.
float angle(float x, float y) {
    bool steep = y > 2.4142135 * x, shallow = y <= 0.41421356 * x;
    float t = (steep ? -x : shallow ? y : y - x) / (steep ? min(y, 1e30) : shallow ? x : y + x), z = t * t;
    float tail = z * (-1.0 / 3 + z * (1.0 / 5 + z * (-1.0 / 7
        + z * (1.0 / 9 + z * (-1.0 / 11 + z * (1.0 / 13 + z * (-1.0 / 15 + z * (1.0 / 17))))))));
    return (steep ? PI / 2 : shallow ? 0 : PI / 4) + (t + t * tail);
}

// The other side of a right triangle whose longest is 1.
float other_side(float x) {
    precise float square = (1 - x) * (1 + x);
    return square == 0 ? 0 : sqrt(square);
}

// The hyperbolic sine or cosine of a size. exp(x) overflows before they do.
float hyperbolic(float x, bool cosine) {
    if (x > 20) {
        float half_way = exponential(x * 0.5);
        precise float value = 0.5 * half_way * half_way;
        return value;
    }
    float e = exp_m1(vec4(x)).x, ratio = e / (e + 1);
    return cosine ? 1 + 0.5 * e * ratio : 0.5 * (e + ratio);
}

float inverse_sinh(float x) {
    return x > 4096 ? logarithm(x) + LN_2 : log_of_one_plus(x + x * x / (1 + sqrt(1 + x * x)));
}

float inverse_cosh(float x) {
    if (x <= 1) return x == 1 ? 0 : NAN;
    precise float t = x - 1;
    return x > 4096 ? logarithm(x) + LN_2 : log_of_one_plus(t + sqrt(t * (t + 2)));
}

float inverse_tanh(float x) {
    if (x >= 1) return x == 1 ? INFINITY : NAN;
    return 0.5 * log_of_one_plus((x + x) / (1 - x));
}

#include "gamma.glsl"

float apply_rare(uint function, float x, float y, float s) {
    float size = abs(x);
    switch (function) {
        case TABLE_MARK: break;
        case FN_POW: return power(x, y);
        case FN_LOG2: return binary_logarithm(x);
        case FN_LOG10: return decimal_logarithm(x);
        case FN_TAN: return shifted_sine(x, x < 0 ? 2 : 0) / shifted_sine(x, 1);
        case FN_SINPI: case FN_COSPI: return sine_of_pi(x, uint(function == FN_COSPI));
        case FN_TANPI: return tangent_of_pi(x);
        case FN_ASIN: return size > 1 ? NAN : with_sign_of(angle(other_side(x), size), x);
        case FN_ACOS: return size > 1 ? NAN : (x < 0 ? PI : 0) + (x < 0 ? -1 : 1) * angle(size, other_side(x));
        case FN_ATAN: return with_sign_of(angle(1, size), x);
        case FN_SINH: return with_sign_of(hyperbolic(size, false), x);
        case FN_COSH: return hyperbolic(size, true);
        case FN_ASINH: return with_sign_of(inverse_sinh(size), x);
        case FN_ACOSH: return inverse_cosh(x);
        case FN_ATANH: return with_sign_of(inverse_tanh(size), x);
        case FN_GAMMA: return gamma(x);
        case FN_LGAMMA: return log_gamma(x);
        case FN_POLYGAMMA: return polygamma(x, uint(s));
    }
    return NAN;
}
