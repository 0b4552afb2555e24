#version 460
// Takes a block of each matrix of F32 into the ranges of its rows, which `ranges.glsl` describes. It goes by the bits,
// which no device flushes or reorders. A line is a row, or one element of every row if the matrix is TRANSPOSED.

#define PARAMETERS uint rows, len, pitch, all_rows;
#include "record.glsl"

layout(constant_id = 8) const bool TRANSPOSED = false;

// An invocation reads STEPS quads, and ACROSS invocations share a line.
const uint STEPS = 16, ACROSS = TRANSPOSED ? 32 : 8, DOWN = GROUP_SIZE / ACROSS;
const uint BLOCK_ROWS = TRANSPOSED ? 4 * ACROSS : DOWN, BLOCK_LEN = STEPS * (TRANSPOSED ? DOWN : 4 * ACROSS);

shared uint words[2 * BLOCK_ROWS];

void main() {
    uint self = gl_LocalInvocationID.x, down = (record.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    uint blocks = down * ((record.len + BLOCK_LEN - 1) / BLOCK_LEN), batch = group() / blocks, block = group() % blocks;
    uint first_row = block % down * BLOCK_ROWS, own_row = TRANSPOSED ? self % ACROSS * 4 : self / ACROSS;
    uint first_k = block / down * BLOCK_LEN + (TRANSPOSED ? self / ACROSS : self % ACROSS * 4);
    // Places past the end repeat the last quad.
    uint row = min(first_row + own_row, record.rows - (TRANSPOSED ? 4 : 1));
    uvec4 most = uvec4(0), least = uvec4(~0u);
    [[unroll]] for (uint step = 0; step < STEPS; ++step) {
        uint k = min(first_k + step * (BLOCK_LEN / STEPS), TRANSPOSED ? record.len - 1 : (record.len - 1) / 4 * 4);
        uint at = TRANSPOSED ? k * record.pitch + row : row * record.pitch + k;
        uvec4 sizes = load_quad_bits(OPERAND(1), locate(1, batch) + at) & 0x7FFFFFFFu;
        most = max(most, sizes);
        least = min(least, sizes - 1);
    }
    if (!TRANSPOSED) {
        most.x = max(max(most.x, most.y), max(most.z, most.w));
        least.x = min(min(least.x, least.y), min(least.z, least.w));
    }
    if (self < 2 * BLOCK_ROWS) words[self] = 0;
    barrier();
    [[unroll]] for (uint lane = 0; lane < (TRANSPOSED ? 4 : 1); ++lane) {
        atomicMax(words[2 * (own_row + lane)], most[lane]);
        atomicMax(words[2 * (own_row + lane) + 1], ~least[lane]);
    }
    barrier();
    if (self >= 2 * min(BLOCK_ROWS, record.rows - first_row)) return;
    atomicMax(Bits32(address_of(OPERAND(0), 2 * (batch * record.all_rows + first_row) + self)).bits, words[self]);
}
