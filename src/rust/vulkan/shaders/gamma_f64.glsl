// As gamma.glsl, for doubles. Below zero, the logarithm and its derivatives are accurate only to a few ulp of the terms
// that cancel at their roots.

// From here on, the asymptotic series are accurate.
const int ASYMPTOTIC = 12;

// The Bernoulli numbers from the 2nd to the 18th.
const double BERNOULLI[9] = {
    1.0lf / 6, -1.0lf / 30, 1.0lf / 42, -1.0lf / 30, 5.0lf / 66, -691.0lf / 2730, 7.0lf / 6, -3617.0lf / 510,
    43867.0lf / 798,
};

// Taylor's series of log(gamma(2 + t)): digamma(2), and then (-1)^k (zeta(k) - 1) / k.
const double LOG_GAMMA_TERMS[28] = {
    0.42278433509846713lf, 0.3224670334241132lf, -0.0673523010531981lf, 0.020580808427784546lf, -0.007385551028673986lf,
    0.0028905103307415234lf, -0.001192753911703261lf, 0.0005096695247430425lf, -0.00022315475845357939lf,
    9.945751278180853e-05lf, -4.492623673813314e-05lf, 2.050721277567069e-05lf, -9.439488275268397e-06lf,
    4.374866789907488e-06lf, -2.039215753801366e-06lf, 9.55141213040742e-07lf, -4.492469198764566e-07lf,
    2.1207184805554665e-07lf, -1.0043224823968099e-07lf, 4.7698101693639804e-08lf, -2.2711094608943164e-08lf,
    1.0838659214896955e-08lf, -5.183475041970047e-09lf, 2.4836745438024785e-09lf, -1.1921401405860912e-09lf,
    5.731367241678862e-10lf, -2.7595228851242334e-10lf, 1.330476437424449e-10lf,
};

// For t from -0.5 to 0.5.
double log_gamma_near_two(double t) {
    double sum = LOG_GAMMA_TERMS[27];
    [[unroll]] for (int k = 26; k >= 0; --k) sum = fma(sum, t, LOG_GAMMA_TERMS[k]);
    return sum * t;
}

bool is_pole(double x) {
    return x <= 0 && is_whole(x);
}

// The product of the factors between gamma(2 + t) and gamma(n + t). It multiplies the first if n is above 2, and
// divides it if n is below.
double recurrence(int n, double t) {
    double product = 1;
    for (int k = min(n, 2); k < max(n, 2); ++k) product *= k + t;
    return product;
}

// What Stirling's series adds to (x - 1/2) log(x) - x + log(2 pi) / 2.
double stirling_terms(double x) {
    double r = reciprocal(min(x, 1e30lf)), sum = 0;
    [[unroll]] for (int k = 8; k >= 1; --k) sum = fma(sum, r * r, BERNOULLI[k - 1] / (2 * k * (2 * k - 1)));
    return sum * r;
}

const dvec2 LOG_ROOT_TWO_PI = dvec2(0.9189385332046728lf, -3.8782941580672414e-17lf);

// The ratio of 1 / gamma(-x) to gamma(x), in size.
double reflection(double x) {
    return abs(x * sine_of_pi(x, 0)) * (1 / PI_PAIR.x);
}

double gamma(double x) {
    if (is_pole(x)) return NAN;
    double size = abs(x);
    if (size < ASYMPTOTIC) {
        int n;
        precise double t = x - nearest_whole(x, n);
        double near_two = exponential(log_gamma_near_two(t)), factors = recurrence(n, t);
        return n >= 2 ? near_two * factors : quotient(near_two, factors);
    }
    double sign = x > 0 ? 1 : sine_of_pi(x, 0);
    if (!(size < 200)) return x > 0 ? INFINITY : with_sign_of(0.0lf, sign);
    // The error of the logarithm is the relative error of the result, so it is held in a pair.
    dvec2 total = pair_sum(pair_product(dvec2(size - 0.5, 0), pair_logarithm(size)), dvec2(-size, 0));
    total = pair_sum(total, pair_sum(LOG_ROOT_TWO_PI, dvec2(stirling_terms(size), 0)));
    if (x < 0) total = -pair_sum(total, pair_logarithm(reflection(x)));
    return with_sign_of(pair_exponential(total, 0), sign);
}

double log_gamma(double x) {
    if (is_pole(x) || isinf(x)) return INFINITY;
    double size = abs(x);
    if (size < ASYMPTOTIC) {
        int n;
        precise double t = x - nearest_whole(x, n);
        // Near 0 and 1, the one or two factors are exact only as x and 1 + t.
        double shift = n == 0 || n == 1 ? -log_of_one_plus(t) : 0;
        if (n != 1) shift += (n < 2 ? -1 : 1) * logarithm(abs(n == 0 ? t : recurrence(n, t)));
        return log_gamma_near_two(t) + shift;
    }
    double stirling = fma(size - 0.5, logarithm(size) - 1, (LOG_ROOT_TWO_PI.x - 0.5) + stirling_terms(size));
    return x > 0 ? stirling : -logarithm(reflection(x)) - stirling;
}

// For x above 0. A small x is measured from the root, by terms that each have the distance as a factor.
double digamma(double x) {
    const dvec2 ROOT = dvec2(1.4616321449683622lf, 9.549995429965697e-17lf);
    // digamma(1 / a) is -log(a) - a / 2 - P(a^2). This finds P there, and its slope from there to b^2.
    double a = reciprocal(x < ASYMPTOTIC ? x + ASYMPTOTIC : min(x, 1e30lf)), b = 1 / (ROOT.x + ASYMPTOTIC);
    double series = 0, slope = 0;
    [[unroll]] for (int k = 8; k >= 1; --k) {
        series += BERNOULLI[k - 1] / (2 * k);
        slope = fma(slope, b * b, series);
        series *= a * a;
    }
    if (!(x < ASYMPTOTIC)) return logarithm(x) - fma(0.5lf, a, series);
    precise double distance = (x - ROOT.x) - ROOT.y;
    double sum = a * b * fma(a + b, slope, 0.5lf);
    for (int k = ASYMPTOTIC - 1; k >= 1; --k) sum += reciprocal((x + k) * (ROOT.x + k));
    return quotient(distance * (1 / ROOT.x), x) + fma(distance, sum, log_of_one_plus(distance * b));
}

// The first or the second derivative of digamma, for x above 0. The smallest terms are added first.
double digamma_derivative(double x, bool second) {
    int steps = x < ASYMPTOTIC ? ASYMPTOTIC - int(x) : 0;
    double r = quotient(1.0lf, x + steps), sum = 0;
    [[unroll]] for (int k = 9; k >= 1; --k) sum = fma(sum, r * r, BERNOULLI[k - 1] * (second ? 2 * k + 1 : 1));
    sum = fma(r * r, fma(r, sum, second ? 1.0lf : 0.5lf), r) * (second ? r : 1);
    for (int k = steps - 1; k >= 0; --k) {
        r = quotient(1.0lf, x + k);
        sum += second ? 2 * r * r * r : r * r;
    }
    return second ? -sum : sum;
}

double polygamma(double x, uint order) {
    if (is_pole(x)) return order == 1 ? INFINITY : NAN;
    double above = x < 0 ? 1 - x : x, value = order == 0 ? digamma(above) : digamma_derivative(above, order == 2);
    if (x > 0) return value;
    double ratio = quotient(PI_PAIR.x, sine_of_pi(x, 0)), cotangent = ratio * sine_of_pi(x, 1);
    return order == 1 ? ratio * ratio - value : value - (order == 0 ? 1 : 2 * ratio * ratio) * cotangent;
}
