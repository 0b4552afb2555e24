// Products through shared memory. A slab is a stretch of SLAB along `k`, of the rows of one input that a tile needs. In
// shared memory it has a line for each `k`, with those rows in quads. The kernel has SLAB and SHARED_QUADS.
//
// A fetch has no branch, and nothing uses its values before they are laid out. So its latency passes while an earlier
// slab is multiplied.

#ifdef DOUBLE
// The halves of a quad lie apart, since neighbours read fastest from 16 bytes each, side by side.
shared dvec2 slabs[2 * SHARED_QUADS];

dvec4 quad_at(uint index) {
    return dvec4(slabs[index], slabs[SHARED_QUADS + index]);
}

void set_quad(uint index, dvec4 values) {
    slabs[index] = values.xy;
    slabs[SHARED_QUADS + index] = values.zw;
}

#define ELEMENT_OF_QUAD(index, lane) slabs[(lane) / 2 * SHARED_QUADS + (index)][(lane) % 2]
#else
shared vec4 slabs[SHARED_QUADS];

#define quad_at(index) slabs[index]
#define set_quad(index, values) slabs[index] = values
#define ELEMENT_OF_QUAD(index, lane) slabs[index][lane]
#endif

// The extra quad in a line spreads the lines over the banks.
#define PITCH(width) ((width) / 4 + 1)
// The quads of a slab that one invocation fetches.
#define ITEMS(width) (((width) * SLAB / 4 + GROUP_SIZE - 1) / GROUP_SIZE)

// `width` rows of a matrix, from the row `first` on. It is read along `axis`, which is 0 for `k`.
struct Source {
    Operand operand;
    uint base;
    uvec2 strides;
    uint axis;
    bool has_quads;
    uint first, rows, width;
};

// Where in a slab one of this invocation's quads begins, along `k` and along the rows.
uvec2 own_item(Source source, uint number) {
    uint item = gl_LocalInvocationID.x + number * GROUP_SIZE;
    if (source.axis == 0) return uvec2(item % (SLAB / 4) * 4, item / (SLAB / 4));
    return uvec2(item / (source.width / 4), item % (source.width / 4) * 4);
}

// An element past the last row, or from `end` on, repeats an earlier one.
uint element_of_item(Source source, uint number, uint k, uint end, uint lane) {
    uvec2 at = uvec2(k, source.first) + own_item(source, number), last = uvec2(end, source.rows) - 1;
    uvec2 strides = source.strides;
    at[source.axis] += lane;
    if (source.has_quads) last[source.axis] -= 3, strides[source.axis] = 1;
    at = min(at, last);
    return source.base + at.x * strides.x + at.y * strides.y;
}

real4 fetch_item(Source source, uint number, uint k, uint end) {
    if (source.has_quads) return load_quad(source.operand, element_of_item(source, number, k, end, 0));
    real4 values;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        values[lane] = load(source.operand, element_of_item(source, number, k, end, lane));
    }
    return values;
}

// Writes to the slab that begins at the quad `start`, with zeros from `end` on.
void lay_out_item(Source source, uint number, uint k, uint end, uint start, real4 values) {
    uvec2 at = own_item(source, number);
    bool is_spare = (number + 1) * GROUP_SIZE > source.width * SLAB / 4 && (at.x >= SLAB || at.y >= source.width);
    if (is_spare) return;
    start += at.x * PITCH(source.width) + at.y / 4;
    if (source.axis == 1) {
        set_quad(start, k + at.x < end ? values : real4(0));
        return;
    }
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        bool exists = k + at.x + (source.has_quads ? 0 : lane) < end;
        ELEMENT_OF_QUAD(start + lane * PITCH(source.width), at.y % 4) = exists ? values[lane] : real(0);
    }
}

// An invocation's quads of one slab: the first of them, and how far apart they and the lines are.
struct Share {
    uint first, gap, pitch;
};

#ifndef TERM
#define TERM(left, right, sum) fma(left, real4(right), sum)
#endif

// Adds a block of 4 x 4 to `sums`, from `first_sum` on, for each pair of a left quad and a right one.
#define ADD_PRODUCTS(sums, first_sum, left, LEFTS, right, RIGHTS) \
    [[unroll]] for (uint k = 0; k < SLAB; ++k) { \
        [[unroll]] for (uint block = 0; block < LEFTS * RIGHTS; ++block) { \
            real4 x = quad_at(left.first + k * left.pitch + block % LEFTS * left.gap); \
            real4 y = quad_at(right.first + k * right.pitch + block / LEFTS * right.gap); \
            [[unroll]] for (uint n = 0; n < 4; ++n) { \
                sums[first_sum + 4 * block + n] = TERM(x, y[n], sums[first_sum + 4 * block + n]); \
            } \
        } \
    }
