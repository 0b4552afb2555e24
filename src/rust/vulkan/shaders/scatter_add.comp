#version 460
// A pass of adding many rows by index. The sums are those of fixed_point.glsl, so the atomic additions may come in
// any order, and the result still repeats exactly.
//
// The third input has a cell for each sum, which starts as zeros: the largest exponent, and then the words. Cells come
// in tables of `slots` by SPAN columns, one for each tile of columns in each batch. A workgroup takes `share` rows of
// one tile. A slot is a row of the output. If that has more rows than there are to add, a slot is one of the added
// rows instead, and a fourth input says which of them stands for each row of the output.

// The strides are those of the output, the values and the indices.
#define PARAMETERS uvec2 status; uint lookup, rows, output_rows, slots, width, share, column_strides[2], row_strides[3];
#include "record.glsl"
#include "indices.glsl"
#include "fixed_point.glsl"

// The passes, in their order.
const uint ELECT = 0, FIND_TOPS = 1, ADD = 2, FINISH = 3;

layout(constant_id = 8) const uint PASS = ADD;
layout(constant_id = 9) const uint SPAN = 1;
layout(constant_id = 10) const bool ELECTED = false;
// If this is not 0, a table fits in so many cells. A workgroup then works on a copy in shared memory.
layout(constant_id = 11) const uint SHARED_CELLS = 0;

// So many elements are loaded together.
const uint TOGETHER = 4;

// Each word of the cells has a plane of its own, which spreads neighbouring cells over the banks.
shared uint copy[(1 + WORDS) * SHARED_CELLS + 1];

// What the loops need is read from the record first, since a load from it in a nested loop can crash lavapipe.
uvec2 cells_address, elected_address;
uint first_cell, first_elected;

#define WORD_AT(address, index) Bits32(address_of(Operand(TYPE_I32, address), index)).bits
#define CELL(cell, word) WORD_AT(cells_address, (first_cell + cell) * (1 + WORDS) + word)
#define ELECTED_FOR(index) WORD_AT(elected_address, first_elected + index)
#define SUM_WORD(word) CELL(cell, 1 + word)
#define COPY_WORD(word) copy[(1 + word) * SHARED_CELLS + cell]

// The top soon stops rising, so looking first spares nearly all atomic operations. A stale value only costs one.
void raise_top(uint cell, uint exponent) {
    if (CELL(cell, 0) < exponent) atomicMax(CELL(cell, 0), exponent);
}

void add_to_sum(uint cell, uvec4 number) {
    ADD_ATOMICALLY(SUM_WORD, number)
}

void take_term(uint cell, real value) {
    if (SHARED_CELLS == 0) {
        if (PASS == FIND_TOPS) raise_top(cell, exponent_of(value));
        else add_to_sum(cell, to_fixed_point(value, CELL(cell, 0)));
    } else if (PASS == FIND_TOPS) {
        atomicMax(copy[cell], exponent_of(value));
    } else {
        uvec4 number = to_fixed_point(value, copy[cell]);
        ADD_ATOMICALLY(COPY_WORD, number)
    }
}

void start_copy(uint cells) {
    for (uint cell = gl_LocalInvocationID.x; cell < cells; cell += GROUP_SIZE) {
        copy[cell] = PASS == ADD ? CELL(cell, 0) : 0;
        [[unroll]] for (uint word = 0; word < WORDS; ++word) COPY_WORD(word) = 0;
    }
    barrier();
}

void hand_in_copy(uint cells) {
    barrier();
    for (uint cell = gl_LocalInvocationID.x; cell < cells; cell += GROUP_SIZE) {
        uvec4 sum = uvec4(0);
        [[unroll]] for (uint word = 0; word < WORDS; ++word) sum[word] = COPY_WORD(word);
        if (PASS == FIND_TOPS) raise_top(cell, copy[cell]);
        else add_to_sum(cell, sum);
    }
}

void finish_sum(uint cell, Operand to, uint target) {
    uint top = CELL(cell, 0);
    if (top == 0) return;
    uvec4 sum = uvec4(0);
    [[unroll]] for (uint word = 0; word < WORDS; ++word) sum[word] = SUM_WORD(word);
    store(to, target, load(to, target) + from_fixed_point(sum, top));
}

void main() {
    // Without an election, the last pass goes over the output's rows and needs no indices.
    const bool BY_INDEX = PASS != FINISH || ELECTED;
    uint rows = BY_INDEX ? record.rows : record.slots, output_rows = record.output_rows, share = record.share;
    uint shares = (rows + share - 1) / share, table = group() / shares, first_row = group() % shares * share;
    uint tiles = (record.width + SPAN - 1) / SPAN, batch = table / tiles, cells = record.slots * SPAN;
    // An invocation keeps its column, since SPAN divides the size of a workgroup.
    uint place = gl_LocalInvocationID.x % SPAN, column = table % tiles * SPAN + place;
    uint end = column < record.width ? first_row + min(share, rows - first_row) : 0;

    Operand to = OPERAND(0), from = OPERAND(1), indices = OPERAND(2);
    uvec3 strides = uvec3(record.row_strides[0], record.row_strides[1], record.row_strides[2]);
    uvec3 starts = uvec3(locate(0, batch), locate(1, batch), locate(2, batch))
        + column * uvec3(record.column_strides[0], record.column_strides[1], 0);
    cells_address = record.addresses[3];
    elected_address = record.addresses[4];
    first_cell = table * cells;
    first_elected = batch * output_rows;

    if (SHARED_CELLS > 0) start_copy(cells);
    const uint STEP = GROUP_SIZE / SPAN;
    uvec2 bad_index = uvec2(0);
    for (uint next = first_row + gl_LocalInvocationID.x / SPAN; next < end; next += TOGETHER * STEP) {
        uvec2 picks[TOGETHER];
        real values[TOGETHER];
        [[unroll]] for (uint i = 0; i < TOGETHER; ++i) {
            uint row = min(next + i * STEP, end - 1);
            picks[i] = BY_INDEX ? load_index(indices, starts[2] + row * strides[2]) : uvec2(row, 0);
            values[i] = PASS == FIND_TOPS || PASS == ADD ? load(from, starts[1] + row * strides[1]) : 0;
        }
        [[unroll]] for (uint i = 0; i < TOGETHER; ++i) {
            uint row = next + i * STEP, index = picks[i].x;
            if (picks[i].y != 0 || index >= output_rows) {
                bad_index = picks[i];
            } else if (row < end && PASS == ELECT) {
                atomicExchange(ELECTED_FOR(index), row);
            } else if (row < end) {
                uint slot = ELECTED ? ELECTED_FOR(index) : index, cell = slot * SPAN + place;
                if (PASS != FINISH) take_term(cell, values[i]);
                else if (slot == row) finish_sum(cell, to, starts[0] + index * strides[0]);
            }
        }
    }
    if (PASS == ADD) check_index(bad_index, output_rows, record.lookup);
    if (SHARED_CELLS > 0) hand_in_copy(cells);
}
