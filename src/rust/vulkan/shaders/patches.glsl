// The patches of a convolution, as a matrix that is read in place: `m` counts the output's pixels through all images,
// and `k` the taps through all channels. The kernel has the constant C_QUADS.

layout(constant_id = FIRST_PATCH_ID) const uint SIZE_X = 1;
layout(constant_id = FIRST_PATCH_ID + 1) const uint SIZE_Y = 1;
layout(constant_id = FIRST_PATCH_ID + 2) const uint DILATION_X = 1;
layout(constant_id = FIRST_PATCH_ID + 3) const uint DILATION_Y = 1;

// Where its first tap would be, and a bit for each column and, from bit 16, each row of taps that lies in the image.
struct Patch {
    uint start, inside;
};

Patch patch_at(uint m) {
    uint pixel = m % record.pixels;
    uvec2 corner = uvec2(pixel % record.width, pixel / record.width) * uvec2(record.steps[0], record.steps[1]);
    corner -= uvec2(record.paddings[0], record.paddings[1]);
    uint inside = 0;
    [[unroll]] for (uint x = 0; x < SIZE_X; ++x) inside |= uint(corner.x + x * DILATION_X < record.extents[0]) << x;
    [[unroll]] for (uint y = 0; y < SIZE_Y; ++y) {
        inside |= uint(corner.y + y * DILATION_Y < record.extents[1]) << 16 + y;
    }
    uint start = corner.x * record.strides[0] + corner.y * record.strides[1] + m / record.pixels * record.strides[3];
    return Patch(start, m < record.rows[0] ? inside : 0);
}

float tap(Patch from, uint k) {
    uint x = k % SIZE_X, y = k / SIZE_X % SIZE_Y, channel = k / (SIZE_X * SIZE_Y), wanted = 1u << x | 0x10000u << y;
    uint offset = x * DILATION_X * record.strides[0] + y * DILATION_Y * record.strides[1] + channel * record.strides[2];
    float value = 0;
    if (k < record.taps && (from.inside & wanted) == wanted) value = load(OPERAND(1), from.start + offset);
    return value;
}

// Four results from `m` on, for the filter `n`.
void put_pixels(uint m, uint n, vec4 values) {
    [[unroll]] for (uint i = 0; i < (C_QUADS ? 1 : 4); ++i) {
        uint image = (m + i) / record.pixels, at = (image * (record.rows[1] - 1) + n) * record.pixels + m + i;
        if (m + i >= record.rows[0] || n >= record.rows[1]) continue;
        if (C_QUADS) store_quad(OPERAND(0), at, values);
        else store(OPERAND(0), at, values[i]);
    }
}
