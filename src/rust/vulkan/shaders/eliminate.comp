#version 460
// A step of Gaussian elimination in a panel, with an invocation for each row. It eliminates the column before `step`,
// and then looks for the pivot of that of `step`. The operands are the panel, the pivots and the stash.
//
// The stash has a column for each workgroup, with the row that it offers, that row's size and its number. One more has
// the row of the diagonal. All that is there twice, and steps write each in turn.

#include "panel.glsl"

const uint STASH = 2, SIZE = MAX_PANEL, NUMBER = MAX_PANEL + 1;

shared real pivot_row[MAX_PANEL], diagonal_row[MAX_PANEL];

real values[MAX_PANEL];

uint slot(uint step, uint number) {
    return step % 2 * (record.groups + 1) + number;
}

real value_at(uint column) {
    real value = values[0];
    [[unroll]] for (uint i = 1; i < MAX_PANEL; ++i) value = i == column ? values[i] : value;
    return value;
}

// The first row of the largest size, among those that the invocations offer.
uint first_largest(real size, uint row) {
    real largest = combine(size, false);
    return uint(-combine(size == largest ? -real(row) : real(LOWEST), false));
}

void eliminate(uint step, uint row) {
    real size = -1;
    uint pivot = 0;
    for (uint other = SELF; other < record.groups; other += GROUP_SIZE) {
        real offered = get(STASH, SIZE, slot(step, other)), number = get(STASH, NUMBER, slot(step, other));
        if (offered > size) size = offered, pivot = uint(number);
    }
    pivot = first_largest(size, pivot);
    if (SELF < MAX_PANEL) {
        pivot_row[SELF] = get(STASH, SELF, slot(step, pivot / GROUP_SIZE));
        diagonal_row[SELF] = get(STASH, SELF, slot(step, record.groups));
    }
    barrier();
    if (row < step || row >= record.rows) return;
    if (row == step) Bits32(address_of(OPERAND(1), index_of(1, step, 0))).bits = record.first + pivot;

    bool is_swapped = row == step || row == pivot;
    if (is_swapped) {
        [[unroll]] for (uint i = 0; i < MAX_PANEL; ++i) values[i] = row == step ? pivot_row[i] : diagonal_row[i];
    }
    // A column of zeros is left as it is, and shows on the diagonal.
    real factor = over(value_at(step), pivot_row[step] == 0 ? real(1) : pivot_row[step]);
    [[unroll]] for (uint i = 0; i < MAX_PANEL; ++i) {
        if (row > step && i >= step) values[i] = i == step ? factor : values[i] - factor * pivot_row[i];
        if (i < record.columns && (i >= step || is_swapped)) set(0, row, i, values[i]);
    }
}

void stash_row(uint at) {
    [[unroll]] for (uint i = 0; i < MAX_PANEL; ++i) set(STASH, i, at, values[i]);
}

void main() {
    uint own = find_matrix(), row = own * GROUP_SIZE + SELF, step = record.step;
    [[unroll]] for (uint i = 0; i < MAX_PANEL; ++i) {
        values[i] = get(0, min(row, record.rows - 1), min(i, record.columns - 1));
    }
    if (step > 0) eliminate(step - 1, row);
    if (step == record.columns) return;

    real size = row >= step && row < record.rows ? size_of(value_at(step)) : real(-1);
    if (row == first_largest(size, row)) {
        stash_row(slot(step, own));
        set(STASH, SIZE, slot(step, own), size);
        set(STASH, NUMBER, slot(step, own), real(row));
    }
    if (row == step) stash_row(slot(step, record.groups));
}
