#version 460
// Encodes the formats that need no search, a block of 32 for each invocation. The walk starts with the blocks of a row.

#define PARAMETERS uint positions, input_stride;
#include "record.glsl"

layout(constant_id = 8) const uint BLOCK_BYTES = 18;

const bool BYTES = TYPE_0 == TYPE_Q8_0 || TYPE_0 == TYPE_Q8_1;
const bool FIFTHS = TYPE_0 == TYPE_Q5_0 || TYPE_0 == TYPE_Q5_1;
const bool OFFSET = TYPE_0 == TYPE_Q4_1 || TYPE_0 == TYPE_Q5_1;

Operand block;
uint written = 0;

void put(uint pair) {
    store_bits(block, written++, pair);
}

void put_half(float value, bool finite) {
    put(encode_f16(vec4(finite ? clamp(value, -65504, 65504) : NAN)).x);
}

void main() {
    uint position = GROUP_SIZE * group() + gl_LocalInvocationID.x;
    if (position >= record.positions) return;
    uint first = locate(1, position), low, high, carry;
    umulExtended(locate(0, position) / 32, BLOCK_BYTES, high, low);
    low = uaddCarry(record.addresses[0].x, low, carry);
    block = Operand(TYPE_F16, uvec2(low, record.addresses[0].y + high + carry));

    float values[32], least = INFINITY, most = -INFINITY, extreme = 0;
    bool finite = true;
    [[unroll]] for (uint i = 0; i < 32; ++i) {
        float value = values[i] = load(OPERAND(1), first + i * record.input_stride);
        finite = finite && (floatBitsToUint(value) & 0x7F800000) != 0x7F800000;
        least = min(least, value);
        most = max(most, value);
        if (abs(value) > abs(extreme)) extreme = value;
    }
    float top = FIFTHS ? 31.0 : 15.0, zero = OFFSET ? 0.0 : (top + 1) / 2,
        origin = OFFSET ? clamp(least, -65504, 65504) : 0.0;
    float scale = clamp(BYTES ? abs(extreme) / 127 : OFFSET ? (most - origin) / top : extreme / -zero, -65504, 65504);
    float factor = abs(scale) < 1e-30 ? 0.0 : 1 / scale, sum = 0;

    uint codes[32], fifths = 0;
    [[unroll]] for (uint i = 0; i < 32; ++i) {
        float scaled = finite ? (values[i] - origin) * factor : 0.0;
        float code = BYTES ? sign(scaled) * min(floor(abs(scaled) + 0.5), 127)
            : clamp(floor(scaled + zero + 0.5), 0, top);
        codes[i] = uint(int(code)) & 255;
        fifths |= (codes[i] >> 4 & 1) << i;
        sum += code;
    }

    put_half(scale, finite);
    if (OFFSET || TYPE_0 == TYPE_Q8_1) put_half(OFFSET ? origin : sum * scale, finite);
    if (FIFTHS) {
        put(fifths & 0xFFFF);
        put(fifths >> 16);
    }
    [[unroll]] for (uint i = 0; i < 16; ++i) {
        if (BYTES) put(codes[2 * i] | codes[2 * i + 1] << 8);
        else if (i % 2 == 0) put(codes[i] & 15 | (codes[i + 16] & 15) << 4 | (codes[i + 1] & 15) << 8
            | (codes[i + 17] & 15) << 12);
    }
}
