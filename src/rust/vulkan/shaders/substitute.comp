#version 460
// Substitution with a triangle. An invocation has one row of QUADS x 4 columns of the right side. At each step one
// invocation shows its solved row, and the later ones take their multiple of it off theirs. Each row is divided by its
// diagonal element beforehand, so that no step waits for a division.

#include "panel.glsl"

layout(constant_id = 10) const uint QUADS = 1;
// Whether it goes from the last row to the first, and whether ones stand for the diagonal.
layout(constant_id = 11) const bool BACKWARDS = false;
layout(constant_id = 12) const bool UNIT = false;

// The steps whose coefficients are fetched together, while the earlier ones are used.
const uint AHEAD = 8;

// Steps use each half in turn.
shared real4 solved[2 * QUADS];

uint in_turn(uint step) {
    step = min(step, record.rows - 1);
    return BACKWARDS ? record.rows - 1 - step : step;
}

real4 values[QUADS];

void take_step(uint step, uint half_start, real coefficient) {
    if (SELF == step) {
        [[unroll]] for (uint i = 0; i < QUADS; ++i) solved[half_start + i] = values[i];
    }
    barrier();
    if (SELF > step) {
        [[unroll]] for (uint i = 0; i < QUADS; ++i) values[i] -= coefficient * solved[half_start + i];
    }
}

void main() {
    uint first = find_matrix() * 4 * QUADS, row = in_turn(SELF);
    [[unroll]] for (uint i = 0; i < 4 * QUADS; ++i) {
        values[i / 4][i % 4] = get(0, row, min(first + i, record.columns - 1));
    }
    real4 diagonal = real4(UNIT ? real(1) : get(1, row, row)), coefficients[AHEAD / 4], fetched[AHEAD / 4];
    [[unroll]] for (uint i = 0; i < AHEAD; ++i) fetched[i / 4][i % 4] = get(1, row, in_turn(min(i, SELF)));
    [[unroll]] for (uint i = 0; i < (UNIT ? 0 : QUADS); ++i) values[i] = quotient(values[i], diagonal);
    real inverse = over(1, diagonal.x);

    [[dont_unroll]] for (uint start = 0; start < record.rows; start += AHEAD) {
        [[unroll]] for (uint i = 0; i < AHEAD / 4; ++i) coefficients[i] = UNIT ? fetched[i] : fetched[i] * inverse;
        [[unroll]] for (uint i = 0; i < AHEAD; ++i) {
            fetched[i / 4][i % 4] = get(1, row, in_turn(min(start + AHEAD + i, SELF)));
        }
        [[unroll]] for (uint i = 0; i < AHEAD; ++i) take_step(start + i, i % 2 * QUADS, coefficients[i / 4][i % 4]);
    }
    [[unroll]] for (uint i = 0; i < 4 * QUADS; ++i) {
        if (SELF < record.rows && first + i < record.columns) set(0, row, first + i, values[i / 4][i % 4]);
    }
}
