// Sines and cosines of doubles of any size.

const dvec2 PI_PAIR = dvec2(3.141592653589793lf, 1.2246467991473532e-16lf);

// pi / 2. The first three parts have 33 bits each, so their products with a count below 2^20 are exact.
const double QUARTER_TURN[4] = {
    1.5707963267341256lf, 6.077100506303966e-11lf, 2.0222662487111665e-21lf, 8.4784276603689e-32lf,
};

// The bits of 1 / (2 pi), after a word of zeros.
const uint LONG_TURN[39] = {
    0u, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u, 0x7D4D3770u, 0x36D8A566u, 0x4F10E410u, 0x7F9458EAu, 0xF7AEF158u,
    0x6DC91B8Eu, 0x909374B8u, 0x01924BBAu, 0x82746487u, 0x3F877AC7u, 0x2C4A69CFu, 0xBA208D7Du, 0x4BAED121u, 0x3A671C09u,
    0xAD17DF90u, 0x4E64758Eu, 0x60D4CE7Du, 0x272117E2u, 0xEF7E4A0Eu, 0xC7FE25FFu, 0xF7816603u, 0xFBCBC462u, 0xD6829B47u,
    0xDB4D9FB3u, 0xC9F2C26Du, 0xD3D18FD9u, 0xA797FA8Bu, 0x5D49EEB1u, 0xFAF97C5Eu, 0xCF41CE7Du, 0xE294A4BAu, 0x9AFED7ECu,
    0x47E35742u, 0x1580CC11u, 0xBF1EDAEAu,
};

// What is left of an angle from 2^20 on, after the nearest number of quarter turns. The fraction of a turn is found in
// integers, from the 192 bits of 1 / (2 pi) that matter at this exponent.
dvec2 reduce_large_angle(double x, out int quarters) {
    uvec2 bits = unpackDouble2x32(x), mantissa = uvec2(bits.x, bits.y & 0xFFFFF | 0x100000);
    uint first = (bits.y >> 20) - (1023 + 20), shift = first % 32;
    // The most significant word comes first in both.
    uint window[6], turns[6] = {0, 0, 0, 0, 0, 0};
    [[unroll]] for (uint word = 0; word < 6; ++word) {
        window[word] = LONG_TURN[first / 32 + word] << shift | LONG_TURN[first / 32 + word + 1] >> 1 >> 31 - shift;
    }
    [[unroll]] for (int part = 0; part < 2; ++part) {
        uint carried = 0;
        [[unroll]] for (int word = 5; word >= part; --word) {
            uint high, low, first_carry, second_carry;
            umulExtended(mantissa[part], window[word], high, low);
            turns[word - part] = uaddCarry(uaddCarry(turns[word - part], low, first_carry), carried, second_carry);
            carried = high + first_carry + second_carry;
        }
    }
    quarters = int(turns[0] + 0x20000000 >> 30);
    dvec2 rest = dvec2(int(turns[0]) - (quarters << 30), 0);
    [[unroll]] for (int word = 1; word < 5; ++word) {
        rest = pair_sum(rest, dvec2(double(turns[word]) * double_power_of_two(-32 * word), 0));
    }
    return pair_product(rest, PI_PAIR * double_power_of_two(-31));
}

// What is left of a finite angle that is not negative, after the nearest number of quarter turns.
dvec2 reduce_angle(double x, out int quarters) {
    if (x >= 1048576) return reduce_large_angle(x, quarters);
    double count = nearest_whole(x * (2 / PI_PAIR.x), quarters);
    precise double first = fma(count, -QUARTER_TURN[0], x);
    dvec2 second = exact_sum(first, count * -QUARTER_TURN[1]), third = exact_sum(second.x, count * -QUARTER_TURN[2]);
    precise double low = fma(count, -QUARTER_TURN[3], second.y + third.y);
    return dvec2(third.x, low);
}

// sin(r + quarters * pi / 2) for r up to pi / 4 in size, by Taylor's series of the sine or of the cosine.
double turned_sine(dvec2 r, int quarters) {
    const double SINE[8] = {
        -1.0lf / 6, 1.0lf / 120, -1.0lf / 5040, 1.0lf / 362880, -1.0lf / 39916800, 1.0lf / 6227020800.0lf,
        -1.0lf / 1307674368000.0lf, 1.0lf / 355687428096000.0lf,
    };
    const double COSINE[8] = {
        -1.0lf / 2, 1.0lf / 24, -1.0lf / 720, 1.0lf / 40320, -1.0lf / 3628800, 1.0lf / 479001600,
        -1.0lf / 87178291200.0lf, 1.0lf / 20922789888000.0lf,
    };
    bool is_sine = (quarters & 1) == 0;
    double z = r.x * r.x, sum = is_sine ? SINE[7] : COSINE[7];
    [[unroll]] for (int k = 6; k >= 0; --k) sum = fma(sum, z, is_sine ? SINE[k] : COSINE[k]);
    // The low part of r counts by the slope.
    double lead = is_sine ? r.x : 1, slope = is_sine ? fma(z, -0.5lf, 1.0lf) : -r.x;
    precise double value = lead + fma(lead * z, sum, slope * r.y);
    return (quarters & 2) == 0 ? value : -value;
}

// The sine, or with `quarters` 1 the cosine.
double sinusoid(double x, uint quarters) {
    if (is_nan(x) || isinf(x)) return is_nan(x) ? x : NAN;
    int passed;
    dvec2 rest = reduce_angle(abs(x), passed);
    double value = turned_sine(rest, passed + int(quarters));
    return quarters == 1 ? value : x == 0 ? x : x < 0 ? -value : value;
}

dvec4 sinusoid(dvec4 x, uint quarters) {
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) x[lane] = sinusoid(x[lane], quarters);
    return x;
}
