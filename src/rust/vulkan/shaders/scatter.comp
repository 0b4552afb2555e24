#version 460
// Writes or adds rows by index, in their order. An invocation has one column, and the walk starts with the columns.
//
// It goes through all the rows, and takes those whose index is of its class, so no two invocations share an element.
// With many rows, a third input has their order by index, and each is a class. One then acts for all of an index.

#define PARAMETERS uvec2 status; uint lookup, positions, classes, rows, output_rows, row_strides[3];
#include "record.glsl"
#include "indices.glsl"

layout(constant_id = 8) const bool ADD = false;
layout(constant_id = 9) const bool SORTED = false;

// Where each operand starts.
uint table, rows, indices, order;

// The row that is at this place in the order.
uint row_at(uint place) {
    return SORTED ? Bits32(address_of(OPERAND(3), order + place)).bits : place;
}

uvec2 index_at(uint place) {
    return load_index(OPERAND(2), indices + row_at(place) * record.row_strides[2]);
}

uint source(uint place) {
    return rows + row_at(place) * record.row_strides[1];
}

// Of the places from `first` up to `end`, which have this index.
void scatter(uint index, uint first, uint end) {
    uint to = table + index * record.row_strides[0];
    if (ADD) {
        real sum = load(OPERAND(0), to);
        for (uint place = first; place < end; ++place) sum += load(OPERAND(1), source(place));
        store(OPERAND(0), to, sum);
    } else if (TYPE_0 == TYPE_1) {
        store_bits(OPERAND(0), to, load_bits(OPERAND(1), source(end - 1)));
    } else {
        store(OPERAND(0), to, load(OPERAND(1), source(end - 1)));
    }
}

// The first place after `last` with another index. Knowing it beforehand lets the loads of a long sum overlap.
uint end_of_run(uint index, uint last) {
    uint step = 1;
    for (; step < record.rows - last && index_at(last + step).x == index; step *= 2) last += step;
    for (step /= 2; step > 0; step /= 2) {
        if (step < record.rows - last && index_at(last + step).x == index) last += step;
    }
    return last + 1;
}

void main() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x;
    uint position = item % record.positions, own = item / record.positions;
    if (own >= record.classes) return;
    table = locate(0, position), rows = locate(1, position), indices = locate(2, position), order = locate(3, position);
    for (uint place = SORTED ? own : 0; place < (SORTED ? own + 1 : record.rows); ++place) {
        uvec2 index = index_at(place);
        if (!check_index(index, record.output_rows, record.lookup)) return;
        bool acts = SORTED ? place == 0 || index_at(place - 1).x != index.x : (index.x & record.classes - 1) == own;
        if (acts) scatter(index.x, place, SORTED ? end_of_run(index.x, place) : place + 1);
    }
}
