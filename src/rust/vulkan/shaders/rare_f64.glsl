// As rare.glsl, for doubles. They have R's values at zeros, poles and infinities. Only `power` heeds NaN: a program
// passes that on for the others.

double truncated(double x) {
    bvec4 has_fraction;
    return whole_part(dvec4(x), has_fraction).x;
}

// Infinities count as whole.
bool is_whole(double x) {
    return x == truncated(x);
}

// The logarithm of a finite x above 0, to 64 bits. The series is that of `join_log`, with its first two terms in pairs.
dvec2 pair_logarithm(double x) {
    const dvec2 TWO_THIRDS = dvec2(0.6666666666666666lf, 3.700743415417188e-17lf);
    double n, u = reduce_log(x, n), inverse = reciprocal(u + 2);
    precise double high = u * inverse;
    dvec2 back = pair_product(dvec2(high, 0), exact_sum(2.0lf, u));
    precise double low = ((u - back.x) - back.y) * inverse;
    dvec2 s = dvec2(high, low), z = pair_product(s, s);
    double rough_z = pair_value(z);
    dvec2 factor = pair_sum(TWO_THIRDS, dvec2(rough_z * atanh_terms(rough_z, 2, 13), 0));
    dvec2 near_one = pair_sum(2 * s, pair_product(pair_product(s, z), factor));
    return pair_sum(n * LN_2_PARTS, near_one);
}

// For x above 0, and both finite. The error of y log(x) is the relative error of the result, so it is held in a pair.
double positive_power(double x, double y) {
    // Any larger exponent overflows or underflows as well.
    return pair_exponential(pair_product(pair_logarithm(x), dvec2(clamp(y, -1e30lf, 1e30lf), 0)), 0);
}

double power(double x, double y) {
    if (x == 1 || y == 0) return 1;
    if (is_nan(x) || is_nan(y)) return is_nan(x) ? x : y;
    if (y == 2) return x * x;
    if (x < 0 && (isinf(y) || !is_whole(y))) return NAN;
    double size = abs(x), value = size > 1 == y > 0 ? INFINITY : 0;
    if (size == 1) value = 1;
    else if (size != 0 && !isinf(x) && !isinf(y)) value = positive_power(size, y);
    return x < 0 && !is_whole(y * 0.5) && (y > 0 || !isinf(x)) ? -value : value;
}

// Pairs make it a whole number at each power of the base.
double logarithm_in_base(double x, dvec2 log_of_e) {
    return where_log_is_finite(x, pair_value(pair_product(pair_logarithm(abs(x)), log_of_e)));
}

double tangent(double x) {
    if (is_nan(x) || isinf(x)) return NAN;
    int quarters;
    dvec2 rest = reduce_angle(abs(x), quarters);
    double value = quotient(turned_sine(rest, quarters), turned_sine(rest, quarters + 1));
    return x == 0 ? x : x < 0 ? -value : value;
}

// sin(pi x + quarters * pi / 2)
double sine_of_pi(double x, uint quarters) {
    if (isinf(x)) return NAN;
    int passed;
    precise double within_turn = x - 2 * truncated(0.5 * x);
    precise double rest = within_turn - 0.5 * nearest_whole(2 * within_turn, passed);
    double value = turned_sine(pair_product(dvec2(rest, 0), PI_PAIR), passed + int(quarters));
    return value == 0 ? 0 : value;
}

double tangent_of_pi(double x) {
    double sine = sine_of_pi(x, 0), cosine = sine_of_pi(x, 1);
    if (cosine == 0 || isinf(x)) return NAN;
    if (sine == 0) return 0;
    return is_whole(4 * x) ? with_sign_of(1.0lf, sine * cosine) : quotient(sine, cosine);
}

// Of the point (x, y), of which neither is negative. It is measured from the nearest multiple of pi / 4.
double angle(double x, double y) {
    bool steep = y > 2.414213562373095lf * x, shallow = y <= 0.414213562373095lf * x;
    double t = quotient(steep ? -x : shallow ? y : y - x, steep ? y : shallow ? x : y + x), z = t * t, sum = 0;
    [[unroll]] for (int k = 20; k >= 1; --k) sum = fma(sum, -z, 1.0lf / (2 * k + 1));
    dvec2 start = PI_PAIR * (steep ? 0.5 : shallow ? 0.0 : 0.25);
    precise double value = start.x + (t + fma(-t * z, sum, start.y));
    return value;
}

// The other side of a right triangle whose longest is 1.
double other_side(double x) {
    precise double square = (1 - x) * (1 + x);
    return root(square);
}

double inverse_cosine(double x) {
    double acute = angle(abs(x), other_side(x));
    precise double obtuse = PI_PAIR.x - (acute - PI_PAIR.y);
    return x < 0 ? obtuse : acute;
}

// The hyperbolic sine or cosine of a size. exp(x) overflows before they do.
double hyperbolic(double x, bool cosine) {
    if (x > 20) return pair_exponential(dvec2(x, 0), -1);
    if (x < 1e-9lf) return cosine ? 1 : x;
    double e = exp_m1(x), ratio = quotient(e, e + 1);
    return cosine ? 1 + 0.5 * e * ratio : 0.5 * (e + ratio);
}

// From here on, 1 is lost beside a square.
const double SWAMPS_ONE = 268435456;

double inverse_sinh(double x) {
    if (x > SWAMPS_ONE) return logarithm(x) + pair_value(LN_2_PARTS);
    return log_of_one_plus(x + quotient(x * x, 1 + root(1 + x * x)));
}

double inverse_cosh(double x) {
    if (x <= 1) return x == 1 ? 0 : NAN;
    if (x > SWAMPS_ONE) return logarithm(x) + pair_value(LN_2_PARTS);
    precise double t = x - 1;
    return log_of_one_plus(t + root(t * (t + 2)));
}

double inverse_tanh(double x) {
    if (x >= 1) return x == 1 ? INFINITY : NAN;
    return x < 1e-9lf ? x : 0.5 * log_of_one_plus(quotient(x + x, 1 - x));
}

#include "gamma_f64.glsl"

double apply_rare(uint function, double x, double y, double s) {
    double size = abs(x);
    switch (function) {
        case TABLE_MARK: break;
        case FN_POW: return power(x, y);
        case FN_LOG2: return logarithm_in_base(x, dvec2(1.4426950408889634lf, 2.0355273740931033e-17lf));
        case FN_LOG10: return logarithm_in_base(x, dvec2(0.4342944819032518lf, 1.098319650216765e-17lf));
        case FN_TAN: return tangent(x);
        case FN_SINPI: case FN_COSPI: return sine_of_pi(x, uint(function == FN_COSPI));
        case FN_TANPI: return tangent_of_pi(x);
        case FN_ASIN: return size > 1 ? NAN : with_sign_of(angle(other_side(x), size), x);
        case FN_ACOS: return size > 1 ? NAN : inverse_cosine(x);
        case FN_ATAN: return with_sign_of(angle(1.0lf, size), x);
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
