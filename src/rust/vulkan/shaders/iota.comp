#version 460
// Writes 0, 1, 2 and so on to a contiguous vector. An invocation takes four elements a workgroup apart.

#define PARAMETERS uint len;
#include "record.glsl"

void main() {
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        uint index = (4 * group() + lane) * GROUP_SIZE + gl_LocalInvocationID.x;
        if (index >= record.len) return;
        if (TYPE_0 == TYPE_I32) Bits32(address_of(OPERAND(0), index)).bits = index;
        else store(OPERAND(0), index, real(index));
    }
}
