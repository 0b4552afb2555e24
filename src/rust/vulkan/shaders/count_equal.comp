#version 460
// Adds to the low half of the output, which is enough for any tensor that shaders can index.

#define PARAMETERS uint positions;
#include "record.glsl"

shared uint count;

void main() {
    uint self = gl_LocalInvocationID.x, position = GROUP_SIZE * group() + self;
    if (self == 0) count = 0;
    barrier();
    if (position < record.positions) {
        if (load_bits(OPERAND(1), locate(1, position)) == load_bits(OPERAND(2), locate(2, position))) {
            atomicAdd(count, 1);
        }
    }
    barrier();
    if (self == 0) atomicAdd(Bits32(record.addresses[0]).bits, count);
}
