// Elementary functions of doubles, of which GLSL has none. They are within a few ulp, subnormal numbers included, even
// where the driver's `fma` rounds twice and its quotients are rough.
//
// A kernel may also have math.glsl, so the functions here are overloads, and the constants have other names.

#include "arithmetic.glsl"
#include "pairs.glsl"

#define EACH_LANE(function, x) dvec4(function(x[0]), function(x[1]), function(x[2]), function(x[3]))

// The high part has 32 bits, so that its product with an exponent is exact.
const dvec2 LN_2_PARTS = dvec2(0.6931471803691238lf, 1.9082149292705877e-10lf);

double quotient(double x, double y) {
    return quotient(dvec4(x), dvec4(y)).x;
}

double root(double x) {
    return root(dvec4(x)).x;
}

double with_sign_of(double x, double sign) {
    return copy_sign(dvec4(x), dvec4(sign)).x;
}

// For x well within the range of floats. One step of third order takes a float's digits to a double's.
double reciprocal(double x) {
    double guess = double(1 / float(x));
    precise double miss = fma(-x, guess, 1.0lf), value = fma(guess, fma(miss, miss, miss), guess);
    return value;
}

// The nearest whole number to an x of less than 2^31 in size. Adding 1.5 * 2^52 leaves it in the low bits.
double nearest_whole(double x, out int n) {
    const double ROUNDER = 6755399441055744.0lf;
    precise double shifted = x + ROUNDER, whole = shifted - ROUNDER;
    n = int(unpackDouble2x32(shifted).x);
    return whole;
}

// Gives q and n such that exp(x) = 2^n (1 + q), by Taylor's series on at most half of ln 2. The first part of q is
// exact, and the second is less than a fifth of it.
dvec2 reduce_exp(dvec2 x, out int n) {
    double whole = nearest_whole(x.x * 1.4426950408889634lf, n);
    precise double head = fma(whole, -LN_2_PARTS.x, x.x), low = fma(whole, -LN_2_PARTS.y, x.y), r = head + low;
    const double TERMS[12] = {
        1.0lf / 2, 1.0lf / 6, 1.0lf / 24, 1.0lf / 120, 1.0lf / 720, 1.0lf / 5040, 1.0lf / 40320, 1.0lf / 362880,
        1.0lf / 3628800, 1.0lf / 39916800, 1.0lf / 479001600, 1.0lf / 6227020800.0lf,
    };
    double sum = TERMS[11];
    [[unroll]] for (int k = 10; k >= 0; --k) sum = fma(sum, r, TERMS[k]);
    precise double tail = fma(r * r, sum, low);
    return dvec2(head, tail);
}

double exponential(double x) {
    int n;
    precise double near_one = 1 + pair_value(reduce_exp(dvec2(clamp(x, -746.0lf, 710.0lf), 0), n));
    return is_nan(x) ? x : join_exponent(near_one, n);
}

// exp(x) - 1
double exp_m1(double x) {
    int n;
    dvec2 q = reduce_exp(dvec2(clamp(x, -40.0lf, 710.0lf), 0), n);
    // Beyond 2^60 the 1 is lost, so the rest of the power can be applied last.
    int first = min(n, 60);
    double scale = double_power_of_two(first);
    precise double value = fma(q.y, scale, fma(q.x, scale, scale - 1)) * double_power_of_two(n - first);
    return is_nan(x) || x == 0 ? x : value;
}

double hyperbolic_tangent(double x) {
    double e = exp_m1(2 * min(abs(x), 20.0lf));
    precise double inverse = reciprocal(e + 2), ratio = e * inverse;
    // Near 1 it is the distance from 1 that must be right.
    precise double size = e > 2 ? fma(-2.0lf, inverse, 1.0lf) : fma(-0.5lf * e, ratio, 0.5lf * e);
    return is_nan(x) || abs(x) < 1e-9lf ? x : with_sign_of(size, x);
}

// Gives u and n such that x = 2^n (1 + u), with 1 + u within a factor of sqrt(2) of 1. x is finite and above 0.
double reduce_log(double x, out double n) {
    int exponent;
    double fraction = split_exponent(x, exponent);
    bool is_low = fraction < 0.7071067811865476lf;
    n = double(exponent - int(is_low));
    precise double u = (is_low ? fraction + fraction : fraction) - 1;
    return u;
}

// The sum of 2 z^(k - first) / (2 k + 1) for k from `first` to `last`, which is part of the series of 2 atanh(s) / s
// in z = s^2. Both bounds are constants.
double atanh_terms(double z, int first, int last) {
    const double TERMS[14] = {
        2.0lf, 2.0lf / 3, 2.0lf / 5, 2.0lf / 7, 2.0lf / 9, 2.0lf / 11, 2.0lf / 13, 2.0lf / 15, 2.0lf / 17, 2.0lf / 19,
        2.0lf / 21, 2.0lf / 23, 2.0lf / 25, 2.0lf / 27,
    };
    double sum = TERMS[last];
    [[unroll]] for (int k = last - 1; k >= first; --k) sum = fma(sum, z, TERMS[k]);
    return sum;
}

// n ln 2 + log(1 + u) + extra, for the results of `reduce_log`. log(1 + u) is 2 atanh(s) with s = u / (2 + u). Its
// first term 2 s is u - s u, whose larger part is exact.
double join_log(double n, double u, double extra) {
    precise double s = u * reciprocal(u + 2), z = s * s;
    precise double small = fma(s, fma(z, atanh_terms(z, 1, 10), -u), fma(n, LN_2_PARTS.y, extra));
    precise double value = fma(n, LN_2_PARTS.x, u) + small;
    return value;
}

// `value`, except where the logarithm of x is not a finite number.
double where_log_is_finite(double x, double value) {
    return is_nan(x) ? x : x < 0 ? NAN : x == 0 ? -INFINITY : isinf(x) ? x : value;
}

double logarithm(double x) {
    double n, u = reduce_log(abs(x), n);
    return where_log_is_finite(x, join_log(n, u, 0.0lf));
}

// What the sum 1 + x loses is put back by the slope of the logarithm, for which floats are enough.
double log_of_one_plus(double x) {
    precise double sum = 1 + x, lost = x - (sum - 1);
    double n, u = reduce_log(abs(sum), n), extra = double(float(lost) / float(min(sum, 1e30lf)));
    double value = join_log(n, n == 0 ? x : u, n == 0 ? 0.0lf : extra);
    return is_nan(x) || x == 0 ? x : where_log_is_finite(sum, value);
}

#include "sines_f64.glsl"

// exp(x) * 2^twos, within about half an ulp.
double pair_exponential(dvec2 x, int twos) {
    if (!(abs(x.x) < 800)) return x.x > 0 ? INFINITY : 0;
    int n;
    dvec2 q = reduce_exp(x, n), near_one = exact_sum(1.0lf, q.x);
    precise double value = near_one.x + (near_one.y + q.y);
    return join_exponent(value, n + twos);
}

// The upper tail beyond a size x is exp(-x^2 / 2) P(t) / (x + 5) with t = (x - 5) / (x + 5). P interpolates at
// Chebyshev's nodes for x up to 40, and its lowest power comes first.
double normal_cdf(double x) {
    const double TERMS[25] = {
        0.769193049750063lf, -0.6653825028900568lf, 0.495305615969976lf, -0.3135331566712881lf, 0.16502036617040983lf,
        -0.06911863870685579lf, 0.020795066799200485lf, -0.0029933767622323353lf, -0.0007978693886321235lf,
        0.0005448989960971598lf, -5.9375811494585084e-05lf, -4.976247516686963e-05lf, 1.6681654735816092e-05lf,
        3.979875146352331e-06lf, -2.7707520210893634e-06lf, -3.347456433999717e-07lf, 4.3632213903968043e-07lf,
        4.0453499469914684e-08lf, -7.012796329386927e-08lf, -8.83395147619223e-09lf, 1.0732670653455705e-08lf,
        2.380938735908965e-09lf, -1.1003514880321343e-09lf, -4.215048810150002e-10lf, -1.9750205117389054e-11lf,
    };
    double size = min(abs(x), 40.0lf), inverse = reciprocal(size + 5), t = fma(2 * size, inverse, -1.0lf);
    double sum = TERMS[24];
    [[unroll]] for (int k = 23; k >= 0; --k) sum = fma(sum, t, TERMS[k]);
    precise double tail = sum * inverse * pair_exponential(exact_product(size, -0.5lf * size), 0);
    return is_nan(x) ? x : x < 0 ? tail : 1 - tail;
}

dvec4 exponential(dvec4 x) {
    return EACH_LANE(exponential, x);
}

dvec4 exp_m1(dvec4 x) {
    return EACH_LANE(exp_m1, x);
}

dvec4 hyperbolic_tangent(dvec4 x) {
    return EACH_LANE(hyperbolic_tangent, x);
}

dvec4 logarithm(dvec4 x) {
    return EACH_LANE(logarithm, x);
}

dvec4 log_of_one_plus(dvec4 x) {
    return EACH_LANE(log_of_one_plus, x);
}

dvec4 normal_cdf(dvec4 x) {
    return EACH_LANE(normal_cdf, x);
}

dvec4 times_sigmoid(dvec4 factor, dvec4 x) {
    return quotient(factor, 1 + exponential(-x));
}
