#version 460
// Writes each row of F32 as two rows of F16, for tensor cores: `x = factor * (high + low / 2048)`, to 22 bits.
//
// The factor is the power of two that brings the row's largest value just under 2^15. It goes to operand 2. It is NaN
// for a row that does not fit: one with a value that is not finite, or is too small beside the largest to keep 18
// bits, or whose factor could overflow when it meets another.

// The output has the high parts, padded with zeros to `padded`, and then the low ones.
#define PARAMETERS uint rows, len, padded, input_stride;
#include "record.glsl"
#include "rows.glsl"

void main() {
    uint row = min(team(), record.rows - 1);
    Row x = Row(OPERAND(1), locate(1, row), record.input_stride, record.len);
    hold(x);
    // By their bits, which no device flushes or reorders.
    uvec4 most = uvec4(0), least = uvec4(~0u);
    [[unroll]] for (uint step = 0; step < steps(x); ++step) {
        uvec4 sizes = floatBitsToUint(recall(x, step, 0)) & 0x7FFFFFFFu;
        most = max(most, sizes);
        least = min(least, sizes - 1);
    }
    uint own_most = max(max(most.x, most.y), max(most.z, most.w)),
        own_least = min(min(least.x, least.y), min(least.z, least.w));
    float top = combine(float(own_most >> 23), FN_MAX), bottom = -combine(-float(own_least >> 23), FN_MAX);
    bool zeros = bottom > 255, fits = zeros || (abs(top - 127) <= 45 && top - bottom <= 32);
    uint exponent = zeros || !fits ? 127 : uint(top) - 14;
    if (row != team()) return;
    if (lane() == 0) store(OPERAND(2), locate(2, row), fits ? uintBitsToFloat(exponent << 23) : NAN);

    Row high = Row(OPERAND(0), locate(0, row), 1, record.padded), low = high;
    low.start += record.padded;
    [[unroll]] for (uint step = 0; step < steps(high); ++step) {
        vec4 scaled = recall(x, step, 0) * uintBitsToFloat(254 - exponent << 23),
            rounded = decode(TYPE_F16, encode_f16(scaled));
        write(high, step, rounded);
        write(low, step, (scaled - rounded) * 2048);
    }
}
