// Rounding a run of 32 values to signed bytes with one scale, for integer dot products.

struct Bytes {
    int codes[8];
    float scale;
    // Of the codes of each half.
    ivec2 totals;
};

Bytes rounded_to_bytes(vec4 values[8]) {
    // By their bits, NaN is the largest of all, and so reaches the result.
    uvec4 largest = uvec4(0);
    [[unroll]] for (uint quad = 0; quad < 8; ++quad) {
        largest = max(largest, floatBitsToUint(values[quad]) & 0x7FFFFFFFu);
    }
    uint most = max(max(largest.x, largest.y), max(largest.z, largest.w));
    float factor = 127 / max(uintBitsToFloat(most), 1e-35);
    Bytes run;
    run.scale = most < 0x7F800000 ? 1 / factor : NAN;
    run.totals = ivec2(0);
    [[unroll]] for (uint quad = 0; quad < 8; ++quad) {
        precise vec4 rounded = fma(values[quad], vec4(factor), vec4(12582912));
        uvec4 bytes = floatBitsToUint(rounded);
        run.codes[quad] = int(bitfieldInsert(bitfieldInsert(bitfieldInsert(bytes.x, bytes.y, 8, 8), bytes.z, 16, 8),
            bytes.w, 24, 8));
        run.totals[quad / 4] += dotPacked4x8EXT(run.codes[quad], 0x01010101);
    }
    return run;
}
