#version 460
// The steps to a tridiagonal matrix, in two dispatches for each half. In all but DOTS a workgroup has 64
// rows, and the first of the invocations for each row stores its result.

#include "panel.glsl"

// The operands of the first two are U, the column of A, W, the bands and the stash. Those of the others are W, the
// image of the reflector, U and the stash.
const uint COLUMN = 0, REFLECTOR = 1, DOTS = 2, CORRECTION = 3;
layout(constant_id = 10) const uint STAGE = COLUMN;

const uint STASH = STAGE < DOTS ? 4 : 3, ROWS = 64, AT_ONCE = 16;

// Two numbers for each earlier column, and one more.
shared real weights[2 * MAX_PANEL + 1];

shared real parts[GROUP_SIZE];

// A row of the earlier columns of operands 0 and 2, side by side, times `weights`.
real weighted(uint row) {
    const uint SHARERS = GROUP_SIZE / ROWS, OWN = MAX_PANEL / SHARERS;
    uint last = record.columns - 1;
    real values[2 * OWN], sum = 0;
    [[unroll]] for (uint i = 0; i < 2 * OWN; ++i) {
        values[i] = get(i % 2 * 2, row, min(SELF / ROWS + i / 2 * SHARERS, last));
    }
    barrier();
    [[unroll]] for (uint i = 0; i < 2 * OWN; ++i) {
        uint column = SELF / ROWS + i / 2 * SHARERS;
        sum += column < last ? values[i] * weights[2 * column + i % 2] : real(0);
    }
    parts[SELF] = sum;
    barrier();
    sum = 0;
    [[unroll]] for (uint i = 0; i < SHARERS; ++i) sum += parts[i * ROWS + SELF % ROWS];
    return sum;
}

// The stash gets the column, and for each workgroup the largest size below the diagonal and the squares in that unit.
void find_column(uint own, uint row) {
    if (SELF < 2 * (record.columns - 1)) weights[SELF] = get(2 - SELF % 2 * 2, 0, SELF / 2);
    uint within = min(row, record.rows - 1);
    real element = get(1, within, 0) - weighted(within);
    bool stores = SELF < ROWS && row == within;
    if (stores) set(STASH, row, 0, element);
    if (row == 0 || !stores) element = 0;
    real unit = combine(size_of(element), false), scaled = over(element, unit == 0 ? real(1) : unit);
    real squares = combine(scaled * scaled, true);
    if (SELF < 2) set(STASH, record.rows + 2 * own + SELF, 0, SELF == 0 ? unit : squares);
}

void make_reflector(uint row) {
    real element = get(STASH, min(row, record.rows - 1), 0), first = get(STASH, min(1, record.rows - 1), 0);
    real unit = 0, squares = 0;
    for (uint other = SELF; other < record.groups; other += GROUP_SIZE) {
        unit = max(unit, get(STASH, record.rows + 2 * other, 0));
    }
    unit = combine(unit, false);
    if (unit == 0) unit = 1;
    for (uint other = SELF; other < record.groups; other += GROUP_SIZE) {
        real ratio = over(get(STASH, record.rows + 2 * other, 0), unit);
        squares += get(STASH, record.rows + 2 * other + 1, 0) * ratio * ratio;
    }
    // With the sign of the first element, nothing cancels.
    real len = (first < 0 ? -unit : unit) * root_of(combine(squares, true));
    if (row == 0) {
        set(3, 0, 0, element);
        set(3, 1, 0, record.rows > 1 ? -len : real(0));
    } else if (row < record.rows) {
        set(0, row, record.columns - 1, reflector_element(element, len, row == 1));
    }
}

// A workgroup multiplies the reflector by an earlier column of U or of W, or the last by the image.
void take_dot(uint own) {
    uint last = record.columns - 1, operand = own == 2 * last ? 1 : 2 - own % 2 * 2;
    uint column = operand == 1 ? 0 : own / 2;
    real sum = 0;
    for (uint first = SELF; first < record.rows; first += AT_ONCE * GROUP_SIZE) {
        [[unroll]] for (uint i = 0; i < AT_ONCE; ++i) {
            uint row = min(first + i * GROUP_SIZE, record.rows - 1);
            real term = get(operand, row, column) * get(2, row, last);
            sum += row == first + i * GROUP_SIZE ? term : real(0);
        }
    }
    sum = combine(sum, true);
    if (SELF == 0) set(STASH, own, 0, sum);
}

void correct(uint row) {
    uint last = record.columns - 1, within = min(row, record.rows - 1);
    if (SELF <= 2 * last) weights[SELF] = get(STASH, SELF, 0);
    real first = get(2, 0, last), reflector = get(2, within, last), image = get(1, within, 0) - weighted(within);
    // The product of that corrected image with the reflector.
    real along = weights[2 * last];
    if (SELF >= ROWS || row != within) return;
    [[unroll]] for (uint i = 0; i < MAX_PANEL; ++i) {
        along -= i < last ? 2 * weights[2 * i] * weights[2 * i + 1] : real(0);
    }
    set(0, row, last, over(image - over(along, 2 * first) * reflector, first));
}

void main() {
    uint own = find_matrix(), row = own * ROWS + SELF % ROWS;
    if (STAGE == COLUMN) find_column(own, row);
    if (STAGE == REFLECTOR) make_reflector(row);
    if (STAGE == DOTS) take_dot(own);
    if (STAGE == CORRECTION) correct(row);
}
