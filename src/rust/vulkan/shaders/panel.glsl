// What the small steps of decompositions share. `panel.rs` of the runtime describes those steps.
//
// Each matrix of a batch has `groups` workgroups. These cannot wait for each other, so work that needs all rows of a
// column takes several dispatches, which pass on what they found through a stash. That is the last operand.

#define SIZED_GROUPS
#define PARAMETERS uint batches, groups, rows, columns, step, first, count, strides[10];
#include "record.glsl"
// Whether the driver's quotients and roots of doubles need no mending. A kernel's own constants have ids from 10.
layout(constant_id = 9) const bool DIVIDES_EXACTLY = false;
#define TRUSTS_DIVISION DIVIDES_EXACTLY
// A decomposition has larger errors than those of the last place, and its unrolled loops must stay short.
#define ROUGH_FLOATS
#include "arithmetic.glsl"

#define SELF gl_LocalInvocationID.x

uint batch;

// Sets `batch`, and gives this workgroup's number among those of its matrix.
uint find_matrix() {
    batch = group() / record.groups;
    return group() % record.groups;
}

uint index_of(uint operand, uint row, uint column) {
    return locate(operand, batch) + row * record.strides[2 * operand] + column * record.strides[2 * operand + 1];
}

real get(uint operand, uint row, uint column) {
    return load(Operand(REAL_TYPE, record.addresses[operand]), index_of(operand, row, column));
}

void set(uint operand, uint row, uint column, real value) {
    store(Operand(REAL_TYPE, record.addresses[operand]), index_of(operand, row, column), value);
}

real over(real x, real y) {
    return quotient(real4(x), real4(y)).x;
}

real root_of(real x) {
    return square_root(real4(x)).x;
}

// Its absolute value, or 0 for NaN.
real size_of(real x) {
    return abs(x) > 0 ? abs(x) : real(0);
}

shared real shares[GROUP_SIZE + 16];

// The sum or the largest of the values of all invocations, for each of them. 16 take their share of the rest first.
real combine(real value, bool is_sum) {
    shares[SELF] = value;
    barrier();
    if (SELF < 16) {
        [[unroll]] for (uint other = 16; other < GROUP_SIZE; other += 16) {
            value = is_sum ? value + shares[SELF + other] : max(value, shares[SELF + other]);
        }
        shares[GROUP_SIZE + SELF] = value;
    }
    barrier();
    value = shares[GROUP_SIZE];
    [[unroll]] for (uint other = 1; other < 16; ++other) {
        value = is_sum ? value + shares[GROUP_SIZE + other] : max(value, shares[GROUP_SIZE + other]);
    }
    return value;
}

// An element of the reflector that takes a column to `-len` times its first axis.
real reflector_element(real x, real len, bool is_first) {
    return (len == 0 ? real(is_first) : over(x, len)) + real(is_first);
}
