#version 460
// A pass of a merge sort. An invocation takes one entry, which is a position and its key, and counts those before it.
//
// Between passes, an entry is stored as its position and the high half of its key. A merge of doubles looks whole keys
// up in the rows, which are its second input.

// Each row has `len` entries, of which the first `kept` are stored. A position from `row_len` on comes last.
#define PARAMETERS uint rows, len, kept, run, row_len, block_len, strides[3];
#include "record.glsl"
#include "keys.glsl"

// Otherwise it makes the first runs, whose length is a power of two up to the workgroup's size.
layout(constant_id = 8) const bool MERGES = false;
layout(constant_id = 9) const bool DESCENDING = false;
// The first runs are made only of the blocks that a second input names.
layout(constant_id = 10) const bool BLOCKS = false;

const bool DOUBLES = TYPE_1 == TYPE_F64 || TYPE_2 == TYPE_F64;

struct Entry {
    uint position;
    uvec2 key;
};

shared uvec2 stored[GROUP_SIZE];
shared uint low_halves[GROUP_SIZE];

bool precedes(Entry a, Entry b) {
    return is_before(a.key, b.key) || (a.key == b.key && a.position < b.position);
}

Entry look_up(Operand from, uint start, uint stride, uint row_len, uint position) {
    if (position >= row_len) return Entry(position, LAST_KEY);
    return Entry(position, key_of(from.type, load_element(from, start + position * stride), DESCENDING));
}

void put(uint row, uint rank, Entry entry) {
    if (rank >= record.kept) return;
    uint to = locate(0, row) + rank * record.strides[0];
    if (TYPE_0 == TYPE_I64) Bits64(address_of(OPERAND(0), to)).bits = uvec2(entry.position, entry.key.y);
    else store_bits(OPERAND(0), to, entry.position);
}

void make_runs() {
    uint self = gl_LocalInvocationID.x, run = record.run, runs = (record.len + run - 1) / run;
    uint number = group() * (GROUP_SIZE / run) + self / run, row = number / runs;
    uint start = number % runs * run, place = self % run, position = start + place;
    bool exists = row < record.rows && position < record.len;
    Entry entry = Entry(~0u, LAST_KEY);
    if (exists) {
        if (BLOCKS) {
            uint block = load_bits(OPERAND(2), locate(2, row) + position / record.block_len * record.strides[2]);
            position = block * record.block_len + position % record.block_len;
        }
        entry = look_up(OPERAND(1), locate(1, row), record.strides[1], record.row_len, position);
    }
    stored[self] = uvec2(entry.position, entry.key.y);
    if (DOUBLES) low_halves[self] = entry.key.x;
    barrier();
    if (!exists) return;
    if (!DOUBLES) entry.key.x = 0;
    uint rank = start;
    for (uint other = self - place; other < self - place + run; ++other) {
        rank += uint(precedes(Entry(stored[other].x, uvec2(DOUBLES ? low_halves[other] : 0, stored[other].y)), entry));
    }
    put(row, rank, entry);
}

void merge_runs() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x, row = item / record.len, index = item % record.len;
    if (row >= record.rows) return;
    Operand entries = OPERAND(1), doubles = OPERAND(2);
    uint from = locate(1, row), first_double = locate(2, row), stride = record.strides[2], row_len = record.row_len;
#define ENTRY(bits) (DOUBLES ? look_up(doubles, first_double, stride, row_len, bits.x) : Entry(bits.x, uvec2(0, bits.y)))
    uvec2 own = Bits64(address_of(entries, from + index)).bits;
    Entry entry = ENTRY(own);
    uint run = record.run, number = index / run;
    uint start = min((number ^ 1) * run, record.len), low = start, high = min(start + run, record.len);
    while (low < high) {
        uint middle = low + (high - low) / 2;
        uvec2 other = Bits64(address_of(entries, from + middle)).bits;
        if (precedes(ENTRY(other), entry)) low = middle + 1;
        else high = middle;
    }
    put(row, index - number % 2 * run + (low - start), entry);
}

void main() {
    if (MERGES) merge_runs();
    else make_runs();
}
