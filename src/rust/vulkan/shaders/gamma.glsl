// The gamma function, its logarithm, and the derivatives of that. Below zero, the last two are accurate only to a few
// ulp of the terms that cancel at their roots.

// From here on, the asymptotic series are accurate.
const float FAR = 8;

// Taylor's series of log(gamma(2 + t)): digamma(2), and then (-1)^k (zeta(k) - 1) / k.
const float NEAR_TWO[12] = {
    0.422784335, 0.322467033, -0.0673523011, 0.0205808084, -0.00738555103, 0.00289051033,
    -0.00119275391, 0.000509669525, -0.000223154758, 9.94575128e-05, -4.49262367e-05, 2.05072128e-05,
};

// For t from -0.5 to 0.5.
float log_gamma_near_two(float t) {
    float sum = 0;
    [[unroll]] for (int k = 11; k >= 0; --k) sum = (sum + NEAR_TWO[k]) * t;
    return sum;
}

bool is_pole(float x) {
    return x <= 0 && is_whole(x);
}

// Takes `value` from gamma(2 + t) to gamma(n + t), a factor at a time, so factorials are exact while they fit.
float recur(float value, float n, float t) {
    for (float k = 2; k < n; ++k) value *= k + t;
    for (float k = 1; k >= n; --k) value /= k + t;
    return value;
}

float gamma(float x) {
    if (is_pole(x)) return NAN;
    if (!(abs(x) < 50)) return x > 0 ? INFINITY : 0;
    precise float n = roundEven(x), t = x - n;
    return recur(exponential(log_gamma_near_two(t)), n, t);
}

float log_gamma(float x) {
    if (is_pole(x) || isinf(x)) return INFINITY;
    float size = abs(x);
    if (size < FAR) {
        precise float n = roundEven(x), t = x - n;
        // Rounding 1 / (1 + t) would blur the root at 1, and 1 / t may overflow.
        float shift = n == 0 || n == 1 ? -log_of_one_plus(t) : 0;
        if (n != 1) shift += (n == 0 ? -1 : 1) * logarithm(abs(n == 0 ? t : recur(1, n, t)));
        return log_gamma_near_two(t) + shift;
    }
    float r = 1 / min(size, 1e30);
    float stirling = (size - 0.5) * (logarithm(size) - 1) + (0.418938533 + r * (1.0 / 12 - r * r * (1.0 / 360)));
    return x > 0 ? stirling : -logarithm(abs(x * sine_of_pi(x, 0)) * (1 / PI)) - stirling;
}

// For x above 0. A small x is measured from the root, by terms that each have the distance as a factor.
float digamma(float x) {
    const float ROOT = 1.46163213253, ROOT_REST = 1.24381e-8;
    if (x >= FAR) {
        float r = 1 / min(x, 1e30);
        return logarithm(x) - r * (0.5 + r * (1.0 / 12 - r * r * (1.0 / 120)));
    }
    precise float distance = (x - ROOT) - ROOT_REST;
    float a = 1 / (x + FAR), b = 1 / (ROOT + FAR);
    float sum = a * b * (0.5 + (a + b) * (1.0 / 12 - (a * a + b * b) * (1.0 / 120)));
    for (float k = FAR - 1; k >= 0; --k) sum += 1 / ((x + k) * (ROOT + k));
    return distance * sum + log_1p(vec4(distance * b)).x;
}

// The first or the second derivative of digamma, for x above 0.
float digamma_derivative(float x, bool second) {
    float sum = 0;
    for (; x < FAR; ++x) {
        float r = 1 / x;
        sum += second ? -2 * r * r * r : r * r;
    }
    float r = 1 / x, z = r * r;
    if (second) return sum - z * (1 + r + z * (0.5 - z * (1 - z) * (1.0 / 6)));
    return sum + r * (1 + r * (0.5 + r * (1.0 / 6 - z * (1.0 / 30 - z * (1.0 / 42)))));
}

float polygamma(float x, uint order) {
    if (is_pole(x)) return order == 1 ? INFINITY : NAN;
    float above = x < 0 ? 1 - x : x, value = order == 0 ? digamma(above) : digamma_derivative(above, order == 2);
    if (x > 0) return value;
    float ratio = PI / sine_of_pi(x, 0), cotangent = ratio * sine_of_pi(x, 1);
    return order == 1 ? ratio * ratio - value : value - (order == 0 ? 1 : 2 * ratio * ratio) * cotangent;
}
