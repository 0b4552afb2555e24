#version 460
// The Fourier transform of each column, in Stockham's order, which needs no permutation. A team of invocations holds a
// column in its registers, and exchanges it through shared memory between passes.
//
// The operands are the real parts of the result, both parts of the input, the table and the imaginary parts. With a
// span of S, a pass of radix R finds its twiddles at S to S R in the table. Its 8 roots follow those of all passes.

#define PARAMETERS uint columns, strides[4];
#include "record.glsl"

#ifdef DOUBLE
#define complex dvec2
#else
#define complex vec2
#endif

layout(constant_id = 8) const uint LEN = 64;
// A sixteenth of the length or more, and a power of two.
layout(constant_id = 9) const uint LANES = 4;
layout(constant_id = 10) const uint PASSES = 2;
// Four bits for each pass.
layout(constant_id = 11) const uint RADICES = 0x88;

const uint TEAMS = GROUP_SIZE / LANES, HELD = 21;

shared real exchanged[(TEAMS * LEN + 31) / 32 * 32];

complex held[HELD];

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Table { complex roots[]; };

complex times(complex x, complex y) {
    return complex(x.x * y.x - x.y * y.y, x.x * y.y + x.y * y.x);
}

complex times_minus_i(complex x) {
    return complex(x.y, -x.x);
}

complex from_table(uint index) {
    return Table(record.addresses[3]).roots[index];
}

void transform_two(inout complex a, inout complex b) {
    complex sum = a + b;
    b = a - b;
    a = sum;
}

void transform_four(inout complex a, inout complex b, inout complex c, inout complex d) {
    complex even_sum = a + c, even_rest = a - c, odd_sum = b + d, odd_rest = times_minus_i(b - d);
    a = even_sum + odd_sum;
    b = even_rest + odd_rest;
    c = even_sum - odd_sum;
    d = even_rest - odd_rest;
}

complex[8] transformed(complex x[8], uint radix, uint roots) {
    complex y[8] = x;
    if (radix == 2) {
        transform_two(y[0], y[1]);
    } else if (radix == 4) {
        transform_four(y[0], y[1], y[2], y[3]);
    } else if (radix == 8) {
        transform_four(x[0], x[2], x[4], x[6]);
        transform_four(x[1], x[3], x[5], x[7]);
        x[3] = times(x[3], from_table(roots + 1));
        x[5] = times_minus_i(x[5]);
        x[7] = times(x[7], from_table(roots + 3));
        [[unroll]] for (uint i = 0; i < 4; ++i) y[i] = x[2 * i] + x[2 * i + 1], y[i + 4] = x[2 * i] - x[2 * i + 1];
    } else {
        [[unroll]] for (uint i = 0; i < radix; ++i) {
            y[i] = x[0];
            [[unroll]] for (uint j = 1; j < radix; ++j) {
                y[i] += i == 0 ? x[j] : times(x[j], from_table(roots + i * j % radix));
            }
        }
    }
    return y;
}

uint radix_of(uint pass) {
    return RADICES >> 4 * pass & 15;
}

// The elements that an invocation holds in a pass: whole butterflies, of which the last may not exist.
uint count_of(uint radix) {
    return (LEN / radix + LANES - 1) / LANES * radix;
}

uint butterfly_of(uint i, uint radix) {
    return gl_LocalInvocationID.x % LANES + i / radix * LANES;
}

bool exists(uint i, uint radix) {
    return LEN / radix % LANES == 0 || butterfly_of(i, radix) < LEN / radix;
}

// Where a pass takes an element from. The last pass leaves it there too.
uint source_of(uint i, uint radix) {
    return (exists(i, radix) ? butterfly_of(i, radix) : 0) + i % radix * (LEN / radix);
}

// The exclusive or spreads the writes of the first two passes over the banks.
uint slot(uint index) {
    index += gl_LocalInvocationID.x / LANES * LEN;
    return index ^ index >> 5 & 7 ^ index >> 3 & 24;
}

void exchange(uint radix, uint span, uint next_radix) {
    [[unroll]] for (uint part = 0; part < 2; ++part) {
        [[unroll]] for (uint i = 0; i < count_of(radix); ++i) {
            uint butterfly = butterfly_of(i, radix);
            uint index = (butterfly / span * radix + i % radix) * span + butterfly % span;
            if (exists(i, radix)) exchanged[slot(index)] = held[i][part];
        }
        barrier();
        [[unroll]] for (uint i = 0; i < count_of(next_radix); ++i) {
            held[i][part] = exchanged[slot(source_of(i, next_radix))];
        }
        barrier();
    }
}

void do_pass(uint pass, inout uint span) {
    if (pass >= PASSES) return;
    uint radix = radix_of(pass);
    [[unroll]] for (uint first = 0; first < count_of(radix); first += radix) {
        complex x[8];
        [[unroll]] for (uint i = 0; i < radix; ++i) {
            x[i] = held[first + i];
            if (pass > 0 && i > 0) x[i] = times(x[i], from_table(i * span + butterfly_of(first, radix) % span));
        }
        x = transformed(x, radix, LEN + 8 * pass);
        [[unroll]] for (uint i = 0; i < radix; ++i) held[first + i] = x[i];
    }
    if (pass + 1 < PASSES) exchange(radix, span, radix_of(pass + 1));
    span *= radix;
}

void main() {
    uint wanted = group() * TEAMS + gl_LocalInvocationID.x / LANES, column = min(wanted, record.columns - 1);
    [[unroll]] for (uint i = 0; i < count_of(radix_of(0)); ++i) {
        uint row = source_of(i, radix_of(0));
        held[i].x = load(OPERAND(1), row * record.strides[0] + column * record.strides[1]);
        held[i].y = load(OPERAND(2), row * record.strides[2] + column * record.strides[3]);
    }
    // Without a loop, the bounds of those within a pass are constants from the start.
    uint span = 1;
    do_pass(0, span), do_pass(1, span), do_pass(2, span), do_pass(3, span);
    do_pass(4, span), do_pass(5, span), do_pass(6, span);
    uint radix = radix_of(PASSES - 1);
    [[unroll]] for (uint i = 0; i < count_of(radix); ++i) {
        if (wanted != column || !exists(i, radix)) continue;
        store(OPERAND(0), column * LEN + source_of(i, radix), held[i].x);
        store(OPERAND(4), column * LEN + source_of(i, radix), held[i].y);
    }
}
