#version 460
// Swaps of rows, all at once. The operands are the matrix, the pivots and the stash.
//
// `count` swaps touch at most twice as many rows. The step STASHES follows each of those back through the swaps, and
// stashes the row that ends up there. PLACES puts those in place. An invocation has one such row, in a few columns.
// Many swaps are followed only once, by TRACES, which leaves the rows' numbers in a last column of the stash.

#include "panel.glsl"

// Whether the swaps go from the last to the first.
layout(constant_id = 10) const bool BACKWARDS = false;
layout(constant_id = 11) const bool TRACED = false;

const uint TRACES = 0, STASHES = 1, PLACES = 2;
const uint STASH = 2, AT_ONCE = 8;

uint pivot_at(uint step) {
    return min(Bits32(address_of(OPERAND(1), index_of(1, step, 0))).bits, record.rows - 1);
}

uint source_of(uint row) {
    for (uint first = 0; first < record.count; first += AT_ONCE) {
        [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
            uint turn = min(first + i, record.count - 1), step = BACKWARDS ? turn : record.count - 1 - turn;
            uint own = record.first + step, other = pivot_at(step);
            if (first + i == turn) row = row == own ? other : row == other ? own : row;
        }
    }
    return row;
}

void main() {
    uint number = find_matrix(), down = (2 * record.count + GROUP_SIZE - 1) / GROUP_SIZE;
    uint touched = number % down * GROUP_SIZE + SELF, first = number / down * AT_ONCE;
    if (touched >= 2 * record.count) return;
    uint row = touched < record.count ? record.first + touched : pivot_at(touched - record.count);
    if (record.step == TRACES) {
        set(STASH, touched, record.columns, real(source_of(row)));
        return;
    }
    bool stashes = record.step == STASHES;
    if (stashes) row = TRACED ? uint(get(STASH, touched, record.columns)) : source_of(row);
    real values[AT_ONCE];
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
        uint column = min(first + i, record.columns - 1);
        values[i] = stashes ? get(0, row, column) : get(STASH, touched, column);
    }
    [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
        if (first + i >= record.columns) continue;
        if (stashes) set(STASH, touched, first + i, values[i]);
        else set(0, row, first + i, values[i]);
    }
}
