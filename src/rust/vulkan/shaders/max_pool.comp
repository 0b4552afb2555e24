#version 460
// The maxima of a sliding window, and their gradient. An invocation has one element of each of PLANES planes.
//
// The gradient takes two dispatches. SHARES stores each window's maximum beside its cotangent over the number of ties.
// GRADIENT adds those up for each element of the data. Operand 1 is the data, and 2 the cotangent or the shares.

#define PARAMETERS uint planes, extents[2], positions[2], paddings[2];
#include "record.glsl"

const uint MAXIMA = 0, SHARES = 1, GRADIENT = 2;
layout(constant_id = 8) const uint STAGE = MAXIMA;
layout(constant_id = 9) const uint SIZE_X = 2;
layout(constant_id = 10) const uint SIZE_Y = 2;
layout(constant_id = 11) const uint STRIDE_X = 2;
layout(constant_id = 12) const uint STRIDE_Y = 2;

const uint PLANES = 4;

#define PAIR(name) uvec2(record.name[0], record.name[1])

uint index_of(uvec2 at, uvec2 extents, uint plane) {
    return (plane * extents.y + at.y) * extents.x + at.x;
}

// A window's maximum, and how many of its elements have that value. The padding is minus infinity.
vec2 largest_of(uvec2 position, uint plane) {
    float largest = -INFINITY, ties = 0;
    uvec2 corner = position * uvec2(STRIDE_X, STRIDE_Y) - PAIR(paddings);
    [[unroll]] for (uint y = 0; y < SIZE_Y; ++y) {
        [[unroll]] for (uint x = 0; x < SIZE_X; ++x) {
            uvec2 at = corner + uvec2(x, y), within = min(at, PAIR(extents) - 1);
            float value = load(OPERAND(1), index_of(within, PAIR(extents), plane));
            if (at != within) value = -INFINITY;
            ties = value > largest ? 1 : ties + float(value == largest);
            largest = value > largest || is_nan(value) ? value : largest;
        }
    }
    return vec2(largest, ties);
}

float gradient_of(uvec2 at, uint plane) {
    float value = load(OPERAND(1), index_of(at, PAIR(extents), plane)), sum = 0;
    uvec2 padded = at + PAIR(paddings), stride = uvec2(STRIDE_X, STRIDE_Y);
    [[unroll]] for (uint y = 0; y < (SIZE_Y + STRIDE_Y - 1) / STRIDE_Y; ++y) {
        [[unroll]] for (uint x = 0; x < (SIZE_X + STRIDE_X - 1) / STRIDE_X; ++x) {
            uvec2 position = padded / stride - uvec2(x, y), within = min(position, PAIR(positions) - 1);
            bool covers = position == within && all(lessThan(padded - position * stride, uvec2(SIZE_X, SIZE_Y)));
            vec2 pair = uintBitsToFloat(Bits64(address_of(OPERAND(2), index_of(within, PAIR(positions), plane))).bits);
            sum += covers && (value == pair.x || is_nan(pair.x)) ? pair.y : 0.0;
        }
    }
    return sum;
}

void main() {
    uvec2 extents = STAGE == GRADIENT ? PAIR(extents) : PAIR(positions);
    uint item = group() * GROUP_SIZE + gl_LocalInvocationID.x, line = item / extents.x;
    uint first = line / extents.y * PLANES;
    uvec2 at = uvec2(item % extents.x, line % extents.y);
    vec2 results[PLANES];
    [[unroll]] for (uint i = 0; i < PLANES; ++i) {
        uint plane = min(first + i, record.planes - 1);
        results[i] = STAGE == GRADIENT ? vec2(gradient_of(at, plane)) : largest_of(at, plane);
        if (STAGE != SHARES) continue;
        float cotangent = load(OPERAND(2), index_of(at, extents, plane));
        results[i].y = is_nan(results[i].x) ? NAN : cotangent / results[i].y;
    }
    [[unroll]] for (uint i = 0; i < PLANES; ++i) {
        if (first + i >= record.planes) continue;
        uint index = index_of(at, extents, first + i);
        if (STAGE == SHARES) Bits64(address_of(OPERAND(0), index)).bits = floatBitsToUint(results[i]);
        else store(OPERAND(0), index, results[i].x);
    }
}
