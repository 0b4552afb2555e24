#version 460
// The Cholesky factors of small matrices, several to a workgroup.
//
// An invocation holds a column. Each step finishes the first of its elements that are left, and moves the others up by
// one as it updates them. So they stay in registers, though the steps are a loop.

#include "panel.glsl"

// A power of two that is at least the number of rows.
layout(constant_id = 10) const uint SIDE = 32;

// For each step, that row of each matrix, before it is divided by the root of its pivot. What is read beyond a row
// reaches no result.
shared real lines[SIDE * GROUP_SIZE + SIDE];
shared real inverses[GROUP_SIZE];

void main() {
    uint wanted = (group() * GROUP_SIZE + SELF) / SIDE, own = SELF % SIDE, last = record.rows - 1;
    batch = min(wanted, record.batches - 1);
    real column[SIDE];
    [[unroll]] for (uint i = 0; i < SIDE; ++i) column[i] = get(0, min(i, last), min(own, last));
    [[dont_unroll]] for (uint step = 0; step <= last; ++step) {
        uint diagonal = step * GROUP_SIZE + SELF - own + step;
        lines[step * GROUP_SIZE + SELF] = column[0];
        barrier();
        real factor = over(column[0], lines[diagonal] > 0 ? lines[diagonal] : real(NAN));
        [[unroll]] for (uint i = 1; i < SIDE; ++i) column[i - 1] = column[i] - lines[diagonal + i] * factor;
    }

    // The roots are taken side by side, since no step waits for them.
    real pivot = lines[min(own, last) * GROUP_SIZE + SELF];
    real diagonal = pivot > 0 ? root_of(pivot) : real(NAN);
    inverses[SELF] = over(1, diagonal);
    barrier();
    [[unroll]] for (uint row = 0; row < SIDE; ++row) {
        real element = row == own ? diagonal : lines[row * GROUP_SIZE + SELF] * inverses[SELF - own + row];
        if (wanted == batch && max(row, own) <= last) set(0, row, own, row > own ? real(0) : element);
    }
}
