// Rounding a run of 32 values to signed bytes with one scale, for integer dot products.

struct Bytes {
    int codes[8];
    float scale;
    // Of the codes of each half.
    ivec2 totals;
};

// The bits of the largest magnitude. By those, NaN is the largest of all, and so reaches the result.
uint largest_bits(vec4 values) {
    uvec4 sizes = floatBitsToUint(values) & 0x7FFFFFFFu;
    return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

// What the values of a run are multiplied by, from its largest bits.
float factor_to_bytes(uint largest) {
    return 127 / max(uintBitsToFloat(largest), 1e-35);
}

float scale_of_bytes(uint largest) {
    return largest < 0x7F800000 ? 1 / factor_to_bytes(largest) : NAN;
}

// Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
int four_bytes(vec4 values, uint largest) {
    precise vec4 rounded = fma(values, vec4(factor_to_bytes(largest)), vec4(12582912));
    uvec4 bytes = floatBitsToUint(rounded);
    return int(bitfieldInsert(bitfieldInsert(bitfieldInsert(bytes.x, bytes.y, 8, 8), bytes.z, 16, 8), bytes.w, 24, 8));
}

int sum_of_bytes(int four) {
    return dotPacked4x8EXT(four, 0x01010101);
}

Bytes rounded_to_bytes(vec4 values[8]) {
    uint largest = 0;
    [[unroll]] for (uint quad = 0; quad < 8; ++quad) largest = max(largest, largest_bits(values[quad]));
    Bytes run;
    run.scale = scale_of_bytes(largest);
    run.totals = ivec2(0);
    [[unroll]] for (uint quad = 0; quad < 8; ++quad) {
        run.codes[quad] = four_bytes(values[quad], largest);
        run.totals[quad / 4] += sum_of_bytes(run.codes[quad]);
    }
    return run;
}
