#version 460
// The product of a dense matrix with a sparse one. An invocation sums one segment for one row of the dense matrix.

#define PARAMETERS uint count, height, segments, width, entries;
#include "record.glsl"
#include "arithmetic.glsl"

#ifdef DOUBLE
#define REAL_BYTES 8
#else
#define REAL_BYTES 4
#endif

const uint SUMS = 0, DENSE = 1, ENTRIES = 2, ROWS = 3, STARTS = 4;

layout(buffer_reference, std430, buffer_reference_align = REAL_BYTES) buffer Element { real value; };

#define PLACE(type, operand, index) address_of(Operand(type, record.addresses[operand]), index)
#define REAL(operand, index) Element(PLACE(REAL_TYPE, operand, index)).value
#define WHOLE(operand, index) Bits32(PLACE(TYPE_I32, operand, index)).bits

void main() {
    uint item = group() * GROUP_SIZE + gl_LocalInvocationID.x;
    if (item >= record.count) return;
    uint column = item / record.height, segment = column % record.segments, batch = column / record.segments;
    uint lane = locate(DENSE, batch) + item % record.height, first_entry = locate(ENTRIES, batch);
    uint starts = locate(STARTS, batch), rows = locate(ROWS, batch);
    // The limits keep a damaged pattern within the operands.
    uint start = min(WHOLE(STARTS, starts + segment), record.entries);
    uint end = min(min(WHOLE(STARTS, starts + segment + 1), record.entries), start + MAX_SEGMENT);
    real sum = 0;
    for (uint entry = start; entry < end; ++entry) {
        uint row = min(WHOLE(ROWS, rows + entry), record.width - 1);
        sum += REAL(ENTRIES, first_entry + entry) * REAL(DENSE, lane + row * record.height);
    }
    REAL(SUMS, locate(SUMS, batch) + item % (record.height * record.segments)) = sum;
}
