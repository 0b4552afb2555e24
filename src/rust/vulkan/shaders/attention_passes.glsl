// The passes of attention for many queries, and of its gradients.
//
// A workgroup has some queries as its own rows, and goes through the keys, which are the other rows, a block at a time.
// For the gradients of keys and values the two change places. The operands are the output, the queries, the keys, the
// values and the mask. Then come the mask's factors, or for a gradient the cotangent and the statistics.

#define SIZED_GROUPS
#define PARAMETERS uint queries, keys, pitches[6]; float scale, soft_cap;
#include "record.glsl"
#include "math.glsl"

// The statistics of a query are its largest score, the inverse of its total of powers, and the mean by its weights of
// the weights' cotangents. The gradients of the values follow those of the keys in the output.
const uint FORWARD = 0, STATISTICS = 1, BY_QUERIES = 2, BY_KEYS = 3;
layout(constant_id = 9) const uint PASS = FORWARD;
// The other rows of a block.
layout(constant_id = 10) const uint BLOCK = 64;
layout(constant_id = 11) const uint KEY_LEN = 128;
layout(constant_id = 12) const uint VALUE_LEN = 128;
layout(constant_id = 13) const bool MASKED = false;
layout(constant_id = 14) const bool SLOPED = false;
layout(constant_id = 15) const bool CAPPED = false;

const float LOG2_E = 1.44269504;

// Where the last block began that the mask does not close wholly.
shared uint last_open;

uint head, first_own;

uint own_rows() {
    return PASS == BY_KEYS ? record.keys : record.queries;
}

uint other_rows() {
    return PASS == BY_KEYS ? record.queries : record.keys;
}

// Under a causal mask, the last queries and the first keys have the most work, so those begin.
void find_own_rows(uint count) {
    uint blocks = (own_rows() + count - 1) / count, number = group() % blocks;
    head = group() / blocks;
    first_own = count * (PASS == BY_KEYS ? number : blocks - 1 - number);
}

#define INPUT(index) Matrix(OPERAND(index), locate(index, head), record.pitches[index])
struct Matrix {
    Operand operand;
    uint base, pitch;
};
