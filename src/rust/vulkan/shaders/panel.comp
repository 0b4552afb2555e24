#version 460
// The small steps of decompositions, as `panel.rs` of the runtime describes them.
//
// A workgroup does one matrix, and keeps it in the device's memory. But the two steps that treat each column alone give
// an invocation to each column.

#define PARAMETERS uint batches, rows, columns, first, count, strides[8];
#include "record.glsl"
#include "arithmetic.glsl"

#ifdef DOUBLE
#define REAL_BYTES 8
#else
#define REAL_BYTES 4
#endif

const uint CHOLESKY = 0, SUBSTITUTE = 1, ELIMINATE = 2, SWAP = 3, HOUSEHOLDER = 4, REFLECT = 5, CORRECT = 6;
layout(constant_id = 8) const uint STEP = CHOLESKY;
// For a substitution or for swaps: whether they go from the last row to the first.
layout(constant_id = 9) const bool BACKWARDS = false;
layout(constant_id = 10) const bool UNIT = false;

// Invocations read what others of their workgroup have written.
layout(buffer_reference, std430, buffer_reference_align = REAL_BYTES) coherent buffer Element { real value; };

shared real shares[GROUP_SIZE];
shared uint places[GROUP_SIZE];

uint self, batch;

uvec2 place_of(uint type, uint operand, uint row, uint column) {
    uint index = locate(operand, batch) + row * record.strides[2 * operand] + column * record.strides[2 * operand + 1];
    return address_of(Operand(type, record.addresses[operand]), index);
}

#define AT(operand, row, column) Element(place_of(REAL_TYPE, operand, row, column)).value
#define PIVOT(step) Bits32(place_of(TYPE_I32, 1, step, 0)).bits
// This invocation's share of the rows from `start` on. It does not depend on `start`, so work on a row needs no
// barrier.
#define FOR_OWN_ROWS(row, start) \
    for (uint row = self + ((start) + GROUP_SIZE - 1 - self) / GROUP_SIZE * GROUP_SIZE; row < record.rows; \
         row += GROUP_SIZE)

void wait_for_all() {
    memoryBarrierBuffer();
    barrier();
}

real over(real x, real y) {
    return quotient(real4(x), real4(y)).x;
}

real total(real own) {
    barrier();
    shares[self] = own;
    [[unroll]] for (uint half_way = GROUP_SIZE / 2; half_way > 0; half_way /= 2) {
        barrier();
        if (self < half_way) shares[self] += shares[self + half_way];
    }
    barrier();
    return shares[0];
}

// The largest size in a column from `start` on, and the first row that has it. It passes over NaN.
real largest(uint operand, uint column, uint start, out uint row_found) {
    real most = 0;
    uint found = start;
    FOR_OWN_ROWS(row, start) {
        real size = abs(AT(operand, row, column));
        if (size > most) most = size, found = row;
    }
    barrier();
    shares[self] = most;
    places[self] = found;
    [[unroll]] for (uint half_way = GROUP_SIZE / 2; half_way > 0; half_way /= 2) {
        barrier();
        uint other = self + half_way;
        if (self < half_way &&
            (shares[other] > shares[self] || (shares[other] == shares[self] && places[other] < places[self]))) {
            shares[self] = shares[other];
            places[self] = places[other];
        }
    }
    barrier();
    row_found = places[0];
    return shares[0];
}

// Of two columns from `start` on, each given by its operand and its number.
real dot_of(uvec2 x, uvec2 y, uint start) {
    real sum = 0;
    FOR_OWN_ROWS(row, start) sum += AT(x.x, row, x.y) * AT(y.x, row, y.y);
    return total(sum);
}

// y += factor * x
void add_multiple(uvec2 y, real factor, uvec2 x, uint start) {
    FOR_OWN_ROWS(row, start) AT(y.x, row, y.y) += factor * AT(x.x, row, x.y);
}

void copy(uvec2 to, uvec2 from, uint start) {
    FOR_OWN_ROWS(row, start) AT(to.x, row, to.y) = AT(from.x, row, from.y);
}

// Turns a column from `start` on into the reflector that takes it to a multiple of the first axis, and gives that
// multiple.
real make_reflector(uint operand, uint column, uint start) {
    uint unused;
    real unit = largest(operand, column, start, unused), squares = 0;
    if (unit == 0) unit = 1;
    FOR_OWN_ROWS(row, start) {
        real scaled = over(AT(operand, row, column), unit);
        squares += scaled * scaled;
    }
    real len = unit * square_root(real4(total(squares))).x;
    wait_for_all();
    // With the sign of the first element, nothing cancels.
    if (AT(operand, start, column) < 0) len = -len;
    wait_for_all();
    FOR_OWN_ROWS(row, start) {
        real element = len == 0 ? real(row == start) : over(AT(operand, row, column), len);
        AT(operand, row, column) = element + real(row == start);
    }
    wait_for_all();
    return -len;
}

void cholesky() {
    uint len = record.rows;
    for (uint step = 0; step < len; ++step) {
        real pivot = AT(0, step, step), diagonal = pivot > 0 ? square_root(real4(pivot)).x : real(NAN);
        wait_for_all();
        if (self == step) AT(0, step, step) = diagonal;
        if (self > step && self < len) {
            AT(0, step, self) = over(AT(0, step, self), diagonal);
            AT(0, self, step) = 0;
        }
        wait_for_all();
        for (uint at = self; at < len * len; at += GROUP_SIZE) {
            uint row = at % len, column = at / len;
            if (row > step && row <= column) AT(0, row, column) -= AT(0, step, row) * AT(0, step, column);
        }
        wait_for_all();
    }
}

uint in_turn(uint turn, uint count) {
    return BACKWARDS ? count - 1 - turn : turn;
}

void substitute(uint column) {
    real solved[MAX_PANEL];
    for (uint step = 0; step < record.rows; ++step) {
        uint row = in_turn(step, record.rows);
        real rest = AT(0, row, column);
        for (uint earlier = 0; earlier < step; ++earlier) {
            rest -= AT(1, row, in_turn(earlier, record.rows)) * solved[earlier];
        }
        solved[step] = UNIT ? rest : over(rest, AT(1, row, row));
        AT(0, row, column) = solved[step];
    }
}

void swap_rows(uint first, uint second, uint column) {
    real kept = AT(0, first, column);
    AT(0, first, column) = AT(0, second, column);
    AT(0, second, column) = kept;
}

void eliminate() {
    for (uint step = 0; step < record.columns; ++step) {
        uint pivot;
        real size = largest(0, step, step, pivot);
        if (self == 0) PIVOT(step) = record.first + pivot;
        if (self < record.columns) swap_rows(step, pivot, self);
        wait_for_all();
        // A column of zeros is left as it is, and shows on the diagonal.
        real divisor = size == 0 ? 1 : AT(0, step, step);
        FOR_OWN_ROWS(row, step + 1) {
            real factor = over(AT(0, row, step), divisor);
            AT(0, row, step) = factor;
            for (uint column = step + 1; column < record.columns; ++column) {
                AT(0, row, column) -= factor * AT(0, step, column);
            }
        }
        wait_for_all();
    }
}

void swap(uint column) {
    for (uint turn = 0; turn < record.count; ++turn) {
        uint step = in_turn(turn, record.count);
        swap_rows(record.first + step, min(PIVOT(step), record.rows - 1), column);
    }
}

void householder() {
    for (uint step = 0; step < record.columns; ++step) {
        uvec2 reflector = uvec2(1, step);
        copy(reflector, uvec2(0, step), step);
        real diagonal = make_reflector(1, step, step);
        if (self == 0) AT(0, step, step) = diagonal;
        for (uint column = step + 1; column < record.columns; ++column) {
            real factor = over(dot_of(reflector, uvec2(0, column), step), AT(1, step, step));
            add_multiple(uvec2(0, column), -factor, reflector, step);
        }
    }
}

// The operands are U, the column of A, W and the bands.
void reflect_step() {
    uint last = record.columns - 1;
    FOR_OWN_ROWS(row, 0) {
        real element = AT(1, row, 0);
        for (uint earlier = 0; earlier < last; ++earlier) {
            element -= AT(0, row, earlier) * AT(2, 0, earlier) + AT(2, row, earlier) * AT(0, 0, earlier);
        }
        if (row == 0) AT(3, 0, 0) = element;
        else AT(0, row, last) = element;
    }
    real below = record.rows > 1 ? make_reflector(0, last, 1) : 0;
    if (self == 0) AT(3, 1, 0) = below;
}

// The operands are W, the image of the reflector, and U.
void correct_step() {
    uint last = record.columns - 1;
    uvec2 column = uvec2(0, last), reflector = uvec2(2, last);
    copy(column, uvec2(1, 0), 0);
    for (uint turn = 0; turn < 2 * last; ++turn) {
        uint operand = turn % 2 * 2, earlier = turn / 2;
        add_multiple(column, -dot_of(uvec2(operand, earlier), reflector, 0), uvec2(2 - operand, earlier), 0);
    }
    real first = AT(2, 0, last);
    FOR_OWN_ROWS(row, 0) AT(0, row, last) = over(AT(0, row, last), first);
    add_multiple(column, -over(dot_of(column, reflector, 0), 2 * first), reflector, 0);
}

void main() {
    self = gl_LocalInvocationID.x;
    batch = group();
    if (STEP == SUBSTITUTE || STEP == SWAP) {
        uint item = group() * GROUP_SIZE + self;
        batch = item / record.columns;
        if (batch >= record.batches) return;
        if (STEP == SUBSTITUTE) substitute(item % record.columns);
        else swap(item % record.columns);
    }
    if (STEP == CHOLESKY) cholesky();
    if (STEP == ELIMINATE) eliminate();
    if (STEP == HOUSEHOLDER) householder();
    if (STEP == REFLECT) reflect_step();
    if (STEP == CORRECT) correct_step();
}
