#version 460
// The Cholesky factor of a small matrix, and substitution with a small triangle.
//
// An invocation holds a column. Each step finishes the first of its elements that are left, and moves the others up by
// one as it updates them. So they stay in registers, though the steps are a loop.

#include "panel.glsl"

layout(constant_id = 9) const bool FACTORS = true;
// A power of two that is at least the number of rows.
layout(constant_id = 10) const uint SIDE = 32;
// For a substitution: whether it goes from the last row to the first, and whether ones stand for the diagonal.
layout(constant_id = 11) const bool BACKWARDS = false;
layout(constant_id = 12) const bool UNIT = false;

// For a substitution, each column of the triangle from its diagonal on. For factors, two rows of each matrix in turn.
shared real lines[SIDE * SIDE + 3 * GROUP_SIZE];

real column[SIDE];

uint in_turn(uint step) {
    step = min(step, record.rows - 1);
    return BACKWARDS ? record.rows - 1 - step : step;
}

void move_up(uint line, real factor) {
    [[unroll]] for (uint i = 1; i < SIDE; ++i) column[i - 1] = column[i] - lines[line + i] * factor;
}

// A workgroup has several matrices.
void factor() {
    uint wanted = (group() * GROUP_SIZE + SELF) / SIDE, own = SELF % SIDE;
    batch = min(wanted, record.batches - 1);
    [[unroll]] for (uint i = 0; i < SIDE; ++i) column[i] = get(0, in_turn(i), in_turn(own));
    [[dont_unroll]] for (uint step = 0; step < record.rows; ++step) {
        uint row = step % 2 * GROUP_SIZE + SELF - own;
        lines[row + own] = column[0];
        barrier();
        real pivot = lines[row + step] > 0 ? lines[row + step] : real(NAN), diagonal = root_of(pivot);
        real element = own < step ? real(0) : own == step ? diagonal : over(column[0], diagonal);
        if (wanted == batch && own < record.rows) set(0, step, own, element);
        move_up(row + step, over(column[0], pivot));
    }
}

void substitute() {
    uint own = find_matrix() * GROUP_SIZE + SELF;
    [[unroll]] for (uint i = 0; i < SIDE; ++i) column[i] = get(0, in_turn(i), min(own, record.columns - 1));
    [[unroll]] for (uint first = 0; first < SIDE * SIDE; first += GROUP_SIZE) {
        uint at = first + SELF, step = at / SIDE;
        lines[at] = get(1, in_turn(step + at % SIDE), in_turn(step));
    }
    barrier();
    if (own >= record.columns) return;
    [[dont_unroll]] for (uint step = 0; step < record.rows; ++step) {
        real solved = UNIT ? column[0] : over(column[0], lines[step * SIDE]);
        set(0, in_turn(step), own, solved);
        move_up(step * SIDE, solved);
    }
}

void main() {
    if (FACTORS) factor();
    else substitute();
}
