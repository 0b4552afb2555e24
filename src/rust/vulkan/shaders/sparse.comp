#version 460
// The product of a dense matrix with a sparse one. An invocation sums one segment for a few rows of the dense matrix,
// which share the reads of the pattern. Neighbouring invocations have neighbouring rows.

#define PARAMETERS uint count, height, segments, width, entries;
#include "record.glsl"
#include "arithmetic.glsl"

#ifdef DOUBLE
#define REAL_BYTES 8
#else
#define REAL_BYTES 4
#endif

layout(constant_id = 8) const uint SHARED_ROWS = 1;

const uint SUMS = 0, DENSE = 1, ENTRIES = 2, ROWS = 3, STARTS = 4;

layout(buffer_reference, std430, buffer_reference_align = REAL_BYTES) buffer Element { real value; };

#define PLACE(type, operand, index) address_of(Operand(type, record.addresses[operand]), index)
#define REAL(operand, index) Element(PLACE(REAL_TYPE, operand, index)).value
#define WHOLE(operand, index) Bits32(PLACE(TYPE_I32, operand, index)).bits

void main() {
    uint item = group() * GROUP_SIZE + gl_LocalInvocationID.x;
    if (item >= record.count) return;
    uint sharers = (record.height + SHARED_ROWS - 1) / SHARED_ROWS;
    uint column = item / sharers, segment = column % record.segments, batch = column / record.segments;
    uint dense = locate(DENSE, batch), first_entry = locate(ENTRIES, batch);
    uint starts = locate(STARTS, batch), rows = locate(ROWS, batch);
    // The limits keep a damaged pattern within the operands.
    uint start = min(WHOLE(STARTS, starts + segment), record.entries);
    uint end = min(min(WHOLE(STARTS, starts + segment + 1), record.entries), start + MAX_SEGMENT);
    real sums[SHARED_ROWS];
    uint lanes[SHARED_ROWS];
    [[unroll]] for (uint own = 0; own < SHARED_ROWS; ++own) {
        sums[own] = 0;
        // Beyond the end, the last row is done again.
        lanes[own] = min(item % sharers + own * sharers, record.height - 1);
    }
    for (uint entry = start; entry < end; ++entry) {
        uint first = dense + min(WHOLE(ROWS, rows + entry), record.width - 1) * record.height;
        real factor = REAL(ENTRIES, first_entry + entry);
        [[unroll]] for (uint own = 0; own < SHARED_ROWS; ++own) sums[own] += factor * REAL(DENSE, first + lanes[own]);
    }
    uint first = locate(SUMS, batch) + segment * record.height;
    [[unroll]] for (uint own = 0; own < SHARED_ROWS; ++own) {
        if (item % sharers + own * sharers < record.height) REAL(SUMS, first + lanes[own]) = sums[own];
    }
}
