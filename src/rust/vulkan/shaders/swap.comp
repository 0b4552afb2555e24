#version 460
// Swaps of rows, all at once. The operands are the matrix, the pivots and the stash.
//
// `count` swaps touch at most twice as many rows. Step 0 follows each of those back through the swaps, and stashes the
// row that ends up there. Step 1 puts those in place. An invocation has one such row, in COLUMNS columns.

#include "panel.glsl"

// Whether the swaps go from the last to the first.
layout(constant_id = 10) const bool BACKWARDS = false;
layout(constant_id = 11) const uint COLUMNS = 8;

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
    uint touched = number % down * GROUP_SIZE + SELF, start = number / down * COLUMNS;
    if (touched >= 2 * record.count) return;
    uint row = touched < record.count ? record.first + touched : pivot_at(touched - record.count);
    bool stashes = record.step == 0;
    if (stashes) row = source_of(row);
    for (uint first = start; first < min(start + COLUMNS, record.columns); first += AT_ONCE) {
        real values[AT_ONCE];
        [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
            values[i] = get(stashes ? 0 : STASH, stashes ? row : touched, min(first + i, record.columns - 1));
        }
        [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
            if (first + i < record.columns) set(stashes ? STASH : 0, stashes ? touched : row, first + i, values[i]);
        }
    }
}
