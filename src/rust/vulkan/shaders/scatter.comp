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

struct Column {
    uvec2 address;
    uint start, stride;
};

// These are read before the nested loops, where a load from the record can crash lavapipe.
Column table, values, indices, order;
uint rows;

// The row that is at this place in the order.
uint row_at(uint place) {
    return SORTED ? Bits32(address_of(Operand(TYPE_I32, order.address), order.start + place)).bits : place;
}

uvec2 index_at(uint place) {
    return load_index(Operand(TYPE_2, indices.address), indices.start + row_at(place) * indices.stride);
}

uint source(uint place) {
    return values.start + row_at(place) * values.stride;
}

// Of the places from `first` up to `end`, which have this index.
void scatter(uint index, uint first, uint end) {
    Operand to = Operand(TYPE_0, table.address), from = Operand(TYPE_1, values.address);
    uint target = table.start + index * table.stride;
    if (ADD) {
        real sum = load(to, target);
        for (uint place = first; place < end; ++place) sum += load(from, source(place));
        store(to, target, sum);
    } else if (TYPE_0 == TYPE_1) {
        store_bits(to, target, load_bits(from, source(end - 1)));
    } else {
        store(to, target, load(from, source(end - 1)));
    }
}

// The first place after `last` with another index. Knowing it beforehand lets the loads of a long sum overlap.
uint end_of_run(uint index, uint last) {
    uint step = 1;
    for (; step < rows - last && index_at(last + step).x == index; step *= 2) last += step;
    for (step /= 2; step > 0; step /= 2) {
        if (step < rows - last && index_at(last + step).x == index) last += step;
    }
    return last + 1;
}

void main() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x;
    uint position = item % record.positions, own = item / record.positions, classes = record.classes;
#define COLUMN(operand, stride) Column(record.addresses[operand], locate(operand, position), stride)
    table = COLUMN(0, record.row_strides[0]);
    values = COLUMN(1, record.row_strides[1]);
    indices = COLUMN(2, record.row_strides[2]);
    order = COLUMN(3, 1);
    rows = record.rows;
    if (own >= classes) return;
    if (SORTED) {
        uvec2 index = index_at(own);
        if (!check_index(index, record.output_rows, record.lookup)) return;
        if (own == 0 || index_at(own - 1).x != index.x) scatter(index.x, own, end_of_run(index.x, own));
        return;
    }
    for (uint row = 0; row < rows; ++row) {
        uvec2 index = index_at(row);
        if (!check_index(index, record.output_rows, record.lookup)) return;
        if ((index.x & classes - 1) == own) scatter(index.x, row, row + 1);
    }
}
