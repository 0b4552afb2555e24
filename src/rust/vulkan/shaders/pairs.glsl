// Numbers with about twice the digits of a double, as a high part in `x` and a low one in `y`.
//
// Vulkan lets `fma` round its product, so nothing here relies on it. Factors are cut into halves instead.

// The rounded sum, and what the rounding lost.
dvec2 exact_sum(double a, double b) {
    precise double sum = a + b, from_b = sum - a, lost = (a - (sum - from_b)) + (b - from_b);
    return dvec2(sum, lost);
}

// The first 26 bits.
double upper_half(double x) {
    return packDouble2x32(unpackDouble2x32(x) & uvec2(0xF8000000u, 0xFFFFFFFFu));
}

// The rounded product, and what the rounding lost.
dvec2 exact_product(double a, double b) {
    double a_high = upper_half(a), b_high = upper_half(b);
    precise double a_low = a - a_high, b_low = b - b_high, product = a * b;
    precise double lost = fma(a_low, b_low, fma(a_low, b_high, fma(a_high, b_low, fma(a_high, b_high, -product))));
    return dvec2(product, lost);
}

dvec2 pair_sum(dvec2 a, dvec2 b) {
    dvec2 sum = exact_sum(a.x, b.x);
    precise double low = sum.y + (a.y + b.y);
    return exact_sum(sum.x, low);
}

dvec2 pair_product(dvec2 a, dvec2 b) {
    dvec2 product = exact_product(a.x, b.x);
    precise double low = fma(a.x, b.y, fma(a.y, b.x, product.y));
    return dvec2(product.x, low);
}

double pair_value(dvec2 a) {
    precise double value = a.x + a.y;
    return value;
}
