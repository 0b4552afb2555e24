#version 460
// A pass of a merge sort. An invocation takes one entry, which is a position and its key, and counts those before it.

#define PARAMETERS uint rows, len, run, output_stride, input_stride;
#include "record.glsl"
#include "keys.glsl"

// Otherwise it makes the first runs, whose length is a power of two up to the workgroup's size.
layout(constant_id = 8) const bool MERGES = false;
layout(constant_id = 9) const bool DESCENDING = false;

shared uint keys[GROUP_SIZE];

bool precedes(uvec2 a, uvec2 b) {
    return a.y < b.y || (a.y == b.y && a.x < b.x);
}

void put(uint row, uint rank, uvec2 entry) {
    uint to = locate(0, row) + rank * record.output_stride;
    if (TYPE_0 == TYPE_I64) Bits64(address_of(OPERAND(0), to)).bits = entry;
    else store_bits(OPERAND(0), to, entry.x);
}

void make_runs() {
    uint self = gl_LocalInvocationID.x, run = record.run, runs = (record.len + run - 1) / run;
    uint number = group() * (GROUP_SIZE / run) + self / run, row = number / runs;
    uint start = number % runs * run, place = self % run;
    bool exists = row < record.rows && start + place < record.len;
    uint key = exists ? load_key(OPERAND(1), locate(1, row) + (start + place) * record.input_stride, DESCENDING) : ~0u;
    keys[self] = key;
    barrier();
    if (!exists) return;
    uint rank = start;
    for (uint other = 0; other < run; ++other) {
        rank += uint(precedes(uvec2(other, keys[self - place + other]), uvec2(place, key)));
    }
    put(row, rank, uvec2(start + place, key));
}

void merge_runs() {
    uint item = GROUP_SIZE * group() + gl_LocalInvocationID.x, row = item / record.len, index = item % record.len;
    if (row >= record.rows) return;
    uint from = locate(1, row), run = record.run, number = index / run;
    uvec2 entry = Bits64(address_of(OPERAND(1), from + index)).bits;
    uint start = min((number ^ 1) * run, record.len), low = start, high = min(start + run, record.len);
    while (low < high) {
        uint middle = low + (high - low) / 2;
        if (precedes(Bits64(address_of(OPERAND(1), from + middle)).bits, entry)) low = middle + 1;
        else high = middle;
    }
    put(row, index - number % 2 * run + (low - start), entry);
}

void main() {
    if (MERGES) merge_runs();
    else make_runs();
}
