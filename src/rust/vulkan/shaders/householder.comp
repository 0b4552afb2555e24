#version 460
// A step of the QR decomposition of a panel. It applies the reflector of the column before `step`, and then takes the
// products of the column of `step` with itself and the later ones. The operands are the panel, the reflectors and the
// stash. A workgroup has `count` rows, which it takes CHUNK at a time.
//
// The stash has a column for each workgroup, with its products, and their unit: they are divided by the largest size in
// its part of the column, so that squares neither overflow nor vanish. One more has the row of the diagonal. All that
// is there twice, and steps write each in turn.

#include "panel.glsl"

const uint STASH = 2, UNIT = MAX_PANEL;
layout(constant_id = 10) const uint CHUNK = 256;
// For the later columns, an invocation has some rows of each of 4.
const uint LANES = 32, OWN_ROWS = CHUNK / LANES, OWN_COLUMNS = 4;

// The multiple of the reflector that each column loses.
shared real factors[MAX_PANEL];
// For each row: the reflector, the column of the step, and that over its unit.
shared real reflector[256], leading[256], scaled[256];
shared real sums[MAX_PANEL * (LANES + 1)];

uint slot(uint step, uint number) {
    return step % 2 * (record.groups + 1) + number;
}

// Sets `factors`, and gives the length of the column. With the sign of its first element, nothing cancels.
real find_reflector(uint step) {
    uint column = SELF % MAX_PANEL;
    real first = get(STASH, step, slot(step, record.groups)), top = get(STASH, column, slot(step, record.groups));
    real own_unit = SELF < record.groups ? get(STASH, UNIT, slot(step, SELF)) : real(0);
    real unit = combine(own_unit, false);
    if (unit == 0) unit = 1;
    scaled[SELF] = over(own_unit, unit);
    barrier();
    real sum = 0;
    for (uint start = SELF / MAX_PANEL; start < record.groups; start += 64) {
        [[unroll]] for (uint i = 0; i < 64; i += 8) {
            real term = get(STASH, column, slot(step, min(start + i, record.groups - 1)));
            if (start + i < record.groups) sum += term * scaled[start + i];
        }
    }
    sums[SELF] = sum;
    barrier();
    real squares = 0, product = 0;
    [[unroll]] for (uint i = 0; i < 256; i += MAX_PANEL) squares += sums[i + step], product += sums[i + column];
    real len = (first < 0 ? -unit : unit) * root_of(over(squares, unit));
    real factor = len == 0 ? top : over(product * over(unit, len) + top, reflector_element(first, len, true));
    if (SELF < MAX_PANEL) factors[SELF] = factor;
    barrier();
    return len;
}

// Stores the reflector at a row and updates the column of the step there, which it gives from the diagonal on.
real reflect_row(uint row, uint step, real len) {
    reflector[SELF] = 0;
    if (SELF >= CHUNK || row + 1 < step || row >= record.rows) return 0;
    real value = get(0, row, min(step, record.columns - 1));
    if (step > 0) {
        real element = reflector_element(get(0, row, step - 1), len, row + 1 == step);
        reflector[SELF] = element;
        set(1, row, step - 1, element);
        if (row + 1 == step) set(0, row, step - 1, -len);
        if (step == record.columns) return 0;
        value -= factors[step] * element;
        set(0, row, step, value);
    }
    return row >= step ? value : real(0);
}

void main() {
    uint own = find_matrix(), step = record.step, lane = SELF % LANES;
    real len = step > 0 ? find_reflector(step - 1) : real(0), unit = 0, products[OWN_COLUMNS] = {0, 0, 0, 0};
    for (uint start = own * record.count; start < min((own + 1) * record.count, record.rows); start += CHUNK) {
#define ROW(i) (lane + i % OWN_ROWS * LANES)
#define COLUMN(i) (SELF / LANES + i / OWN_ROWS * 8)
#define IS_LATER(i) (COLUMN(i) > step && COLUMN(i) < record.columns && start + ROW(i) < record.rows)
        real values[OWN_ROWS * OWN_COLUMNS];
        [[unroll]] for (uint i = 0; i < OWN_ROWS * OWN_COLUMNS; ++i) {
            values[i] = 0;
            if (IS_LATER(i)) values[i] = get(0, start + ROW(i), COLUMN(i));
        }
        real value = reflect_row(start + SELF, step, len), larger = max(unit, combine(size_of(value), false));
        if (larger > unit) {
            [[unroll]] for (uint i = 0; i < OWN_COLUMNS; ++i) products[i] *= over(unit, larger);
        }
        unit = larger;
        leading[SELF] = value;
        scaled[SELF] = over(value, unit == 0 ? real(1) : unit);
        barrier();
        [[unroll]] for (uint i = 0; i < OWN_ROWS * OWN_COLUMNS; ++i) {
            uint row = start + ROW(i);
            if (step > 0 && IS_LATER(i) && row + 1 >= step) {
                values[i] -= factors[COLUMN(i)] * reflector[ROW(i)];
                set(0, row, COLUMN(i), values[i]);
            }
            if (COLUMN(i) == step) values[i] = leading[ROW(i)];
            if (i % OWN_ROWS == 0 && row == step) set(STASH, COLUMN(i), slot(step, record.groups), values[i]);
            if (row >= step) products[i / OWN_ROWS] += scaled[ROW(i)] * values[i];
        }
        barrier();
    }
    if (step == record.columns) return;

    [[unroll]] for (uint i = 0; i < OWN_COLUMNS; ++i) sums[(SELF / LANES + 8 * i) * (LANES + 1) + lane] = products[i];
    barrier();
    if (SELF == UNIT) set(STASH, UNIT, slot(step, own), unit);
    if (SELF >= MAX_PANEL) return;
    real sum = 0;
    [[unroll]] for (uint i = 0; i < LANES; ++i) sum += sums[SELF * (LANES + 1) + i];
    set(STASH, SELF, slot(step, own), sum);
}
