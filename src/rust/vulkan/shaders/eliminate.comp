#version 460
// A step of Gaussian elimination in a panel. It eliminates the column before `step`, and then looks for the pivot of
// that of `step`. A workgroup has 64 rows, and four invocations for each. The operands are the panel, the pivots and
// the stash.
//
// The stash has a column for each workgroup, with the row that it offers, that row's rank and its number. One more has
// the row of the diagonal. All that is there twice, and steps write each in turn.

#include "panel.glsl"

const uint STASH = 2, RANK_AT = MAX_PANEL, NUMBER_AT = MAX_PANEL + 1;
const uint ROWS = 64, SHARERS = 4, OWN = MAX_PANEL / SHARERS;

#define COLUMN(i) (SELF / ROWS + (i) * SHARERS)

shared real pivot_row[NUMBER_AT + 1], diagonal_row[MAX_PANEL];
// The best offers among the workgroups and among the rows of this one: a rank, above 10 bits that say whose it is.
shared uint best_group, best_row;

real values[OWN];

uint slot(uint step, uint number) {
    return step % 2 * (record.groups + 1) + number;
}

// The leading 21 bits of its size choose a pivot as well as all would. Only 0 and NaN have the lowest rank, which is 1.
uint rank_of(real x) {
#ifdef DOUBLE
    uint bits = unpackDouble2x32(size_of(x)).y;
#else
    uint bits = floatBitsToUint(size_of(x));
#endif
    return (bits >> 10) + 1 + uint(size_of(x) > 0);
}

// Of equal ranks the first wins.
uint offer(uint rank, uint number) {
    return rank << 10 | 1023 - number;
}

uint winner_of(uint best) {
    return 1023 - best % 1024;
}

void eliminate(uint step, uint row, real leading) {
    for (uint other = SELF; other < record.groups; other += GROUP_SIZE) {
        atomicMax(best_group, offer(uint(get(STASH, RANK_AT, slot(step, other))), other));
    }
    if (SELF < MAX_PANEL) diagonal_row[SELF] = get(STASH, SELF, slot(step, record.groups));
    barrier();
    if (SELF <= NUMBER_AT) pivot_row[SELF] = get(STASH, SELF, slot(step, winner_of(best_group)));
    // Each invocation of a row must have read its leading element before one overwrites that.
    groupMemoryBarrier();
    barrier();
    if (row < step || row >= record.rows) return;
    uint pivot = uint(pivot_row[NUMBER_AT]);
    if (SELF == step && row == step) Bits32(address_of(OPERAND(1), index_of(1, step, 0))).bits = record.first + pivot;

    // A column of zeros is left as it is, and shows on the diagonal.
    real factor = over(row == pivot ? diagonal_row[step] : leading, pivot_row[step] == 0 ? real(1) : pivot_row[step]);
    [[unroll]] for (uint i = 0; i < OWN; ++i) {
        uint column = COLUMN(i);
        if (row == pivot) values[i] = diagonal_row[column];
        if (column >= step) values[i] = column == step ? factor : values[i] - factor * pivot_row[column];
        if (row == step) values[i] = pivot_row[column];
        if (column < record.columns && (column >= step || row == step || row == pivot)) set(0, row, column, values[i]);
    }
}

void stash_row(uint at) {
    [[unroll]] for (uint i = 0; i < OWN; ++i) set(STASH, COLUMN(i), at, values[i]);
}

void main() {
    uint own = find_matrix(), row = own * ROWS + SELF % ROWS, within = min(row, record.rows - 1), step = record.step;
    [[unroll]] for (uint i = 0; i < OWN; ++i) values[i] = get(0, within, min(COLUMN(i), record.columns - 1));
    real leading = get(0, within, max(step, 1) - 1);
    if (SELF == 0) best_group = best_row = 0;
    barrier();
    if (step > 0) eliminate(step - 1, row, leading);
    if (step == record.columns) return;

    real next = values[0];
    [[unroll]] for (uint i = 1; i < OWN; ++i) next = COLUMN(i) == step ? values[i] : next;
    if (SELF / ROWS == step % SHARERS) {
        atomicMax(best_row, offer(row >= step && row == within ? rank_of(next) : 0, SELF % ROWS));
    }
    barrier();
    if (SELF % ROWS == winner_of(best_row)) stash_row(slot(step, own));
    if (row == step) stash_row(slot(step, record.groups));
    uint offered = SELF == 0 ? best_row >> 10 : own * ROWS + winner_of(best_row);
    if (SELF < 2) set(STASH, RANK_AT + SELF, slot(step, own), real(offered));
}
