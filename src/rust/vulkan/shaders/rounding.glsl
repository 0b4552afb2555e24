// Rounding to whole numbers, in F32 and F64. It works on the bits, because drivers get their own functions wrong:
// without AVX-512, lavapipe's `roundEven` of the double 1.5 gives 1.

#ifdef DOUBLE
// Clears the bits below the binary point.
dvec4 whole_part(dvec4 x, out bvec4 has_fraction) {
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        uvec2 bits = unpackDouble2x32(x[lane]);
        int exponent = int(bits.y >> 20 & 0x7FF) - 1023;
        uint high = exponent < 0 ? 0x7FFFFFFFu : 0xFFFFFu >> clamp(exponent, 0, 20);
        uint low = exponent > 51 ? 0 : 0xFFFFFFFFu >> clamp(exponent - 20, 0, 31);
        has_fraction[lane] = (bits.x & low | bits.y & high) != 0;
        x[lane] = packDouble2x32(bits & ~uvec2(low, high));
    }
    return x;
}

bvec4 has_sign_bit(dvec4 x) {
    bvec4 negative;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) negative[lane] = int(unpackDouble2x32(x[lane]).y) < 0;
    return negative;
}
#else
vec4 whole_part(vec4 x, out bvec4 has_fraction) {
    uvec4 bits = floatBitsToUint(x);
    ivec4 exponent = ivec4(bits >> 23 & 0xFF) - 127;
    uvec4 fraction = mix(uvec4(0x7FFFFF) >> clamp(exponent, 0, 23), uvec4(0x7FFFFFFF), lessThan(exponent, ivec4(0)));
    has_fraction = notEqual(bits & fraction, uvec4(0));
    return uintBitsToFloat(bits & ~fraction);
}

bvec4 has_sign_bit(vec4 x) {
    return lessThan(floatBitsToInt(x), ivec4(0));
}
#endif

// Each of the five functions either truncates, or takes one step from there away from zero.
real4 round_to_whole(uint function, real4 x) {
    bvec4 has_fraction, is_odd;
    real4 whole = whole_part(x, has_fraction);
    whole_part(whole * 0.5, is_odd);
    precise real4 fraction = abs(x - whole);

    bvec4 steps = bvec4(false);
    bvec4 from_half = greaterThanEqual(fraction, real4(0.5));
    if (function == FN_FLOOR) steps = has_sign_bit(x);
    if (function == FN_CEIL) steps = not(has_sign_bit(x));
    if (function == FN_ROUND) steps = from_half;
    if (function == FN_ROUND_EVEN) steps = mix(greaterThan(fraction, real4(0.5)), from_half, is_odd);
    return mix(whole, whole + copy_sign(real4(1), x), mix(bvec4(false), steps, has_fraction));
}
