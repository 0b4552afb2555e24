// The patches of a convolution, as a matrix that is read in place. `m` counts the output's pixels through all images,
// each of which is padded to whole quads. The result is then a batch of matrices of pixels and filters.
//
// `k` counts the taps of all channels, in an order that the kernel chooses.

layout(constant_id = FIRST_PATCH_ID) const uint SIZE_X = 1;
layout(constant_id = FIRST_PATCH_ID + 1) const uint SIZE_Y = 1;
layout(constant_id = FIRST_PATCH_ID + 2) const uint DILATIONS = 0x10001;

const uint DILATION_X = DILATIONS & 0xFFFF, DILATION_Y = DILATIONS >> 16;

uint padded_pixels() {
    return (record.rows[0] + 3) / 4 * 4;
}

// As `own_tile`, with the number of a part.
uvec3 own_patches(uvec2 size) {
    return own_tile(size, uvec2(padded_pixels() * record.batches, record.rows[1]));
}

// Where its first tap would be, and a bit for each column and, from bit 16, each row of taps that lies in the image.
struct Patch {
    uint start, inside;
};

Patch patch_at(uint m) {
    uint image = m / padded_pixels(), pixel = m % padded_pixels();
    uvec2 corner = uvec2(pixel % record.width, pixel / record.width) * uvec2(record.steps[0], record.steps[1]);
    corner -= uvec2(record.paddings[0], record.paddings[1]);
    uint inside = 0;
    [[unroll]] for (uint x = 0; x < SIZE_X; ++x) inside |= uint(corner.x + x * DILATION_X < record.extents[0]) << x;
    [[unroll]] for (uint y = 0; y < SIZE_Y; ++y) {
        inside |= uint(corner.y + y * DILATION_Y < record.extents[1]) << 16 + y;
    }
    uint start = corner.x * record.strides[0] + corner.y * record.strides[1] + image * record.strides[3];
    return Patch(start, image < record.batches && pixel < record.rows[0] ? inside : 0);
}

// Whether the image has a patch's tap with this number.
bool has_tap(Patch from, uint tap) {
    uint wanted = 1u << tap % SIZE_X | 0x10000u << tap / SIZE_X % SIZE_Y;
    return (from.inside & wanted) == wanted;
}

uint offset_of_tap(uint tap) {
    return tap % SIZE_X * DILATION_X * record.strides[0] + tap / SIZE_X % SIZE_Y * DILATION_Y * record.strides[1];
}

// Four results from the patch `at.x` on, for the filter `at.y`.
void put_pixels(uint part, uvec2 at, vec4 values, bool is_long) {
    uint image = at.x / padded_pixels();
    if (image >= record.batches) return;
    uint base = OUTPUT_OF(part) + image * record.rows[0] * record.rows[1];
    put_result(base, image, uvec2(at.x % padded_pixels(), at.y), values, is_long);
}
