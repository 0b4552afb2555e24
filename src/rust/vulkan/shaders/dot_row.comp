#version 460
// A product of quantised rows with one other, as in decoding a token. A large workgroup rounds all of that other to
// bytes in shared memory, once. Each team of LANES then goes through ROWS quantised rows without a barrier.
// A team lies within a subgroup, which has at least 8 invocations.

#extension GL_EXT_integer_dot_product : require
#extension GL_KHR_shader_subgroup_shuffle : require
// A third input is the factor of a prologue.
#define PARAMETERS uvec2 codebook; uint rows, row_stride; float prologue[2];
#define FIRST_EXTRA (PROLOGUE == NO_PROLOGUE ? 3 : 4)
#define SIZED_GROUPS
#include "record.glsl"

layout(constant_id = 9) const uint LANES = 8;
// At most LANES, since each lane stores one result.
layout(constant_id = 10) const uint ROWS = 1;
// The runs of 32 values in a row. A lane takes a span of one or two of them at a turn.
layout(constant_id = 11) const uint RUNS = 8;
layout(constant_id = 12) const uint SPAN = 1;
#define BYTES
#include "runs.glsl"

const uint TEAMS = GROUP_SIZE / LANES, QUADS = 8 * RUNS, OWN_QUADS = (QUADS + GROUP_SIZE - 1) / GROUP_SIZE;
const uint SPANS = RUNS / SPAN, ROW_TURNS = (SPANS + LANES - 1) / LANES, TURNS = ROWS * ROW_TURNS;

// The first halves of all runs, and then the second.
shared ivec4 codes[2 * RUNS];
// For each run: its scale, its two totals, and the sum of its squares before the prologue.
shared vec4 summaries[RUNS];

uint lane, first_row;

// Neighbouring lanes read neighbouring slots.
uint slot(uint span, uint run_in_span) {
    return run_in_span * SPANS + span;
}

// Eight neighbouring invocations have the quads of one run.
void stage(uint quad, vec4 values, vec4 factors) {
    float square = dot(values, values);
    values = after_prologue(values, factors);
    uint largest = largest_bits(values);
    [[unroll]] for (uint distance = 1; distance < 8; distance *= 2) {
        largest = max(largest, subgroupShuffleXor(largest, distance));
        square += subgroupShuffleXor(square, distance);
    }
    int four = four_bytes(values, largest), total = sum_of_bytes(four);
    total += subgroupShuffleXor(total, 1);
    total += subgroupShuffleXor(total, 2);
    ivec2 totals = ivec2(total, subgroupShuffleXor(total, 4));
    if (quad >= QUADS) return;
    uint at = slot(quad / 8 / SPAN, quad / 8 % SPAN);
    codes[quad / 4 % 2 * RUNS + at][quad % 4] = four;
    if (quad % 8 == 0) summaries[at] = vec4(scale_of_bytes(largest), totals_by_scale(vec2(totals)), square);
}

Run staged_run(uint at) {
    ivec4 low = codes[at], high = codes[RUNS + at];
    return Run(int[](low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w), summaries[at].x, summaries[at].yz);
}

// Lanes past the end of a row repeat its last span, and teams past the last row repeat that.
uint span_at(uint turn) {
    return min(turn % ROW_TURNS * LANES + lane, SPANS - 1);
}

Block block_of(uint turn, uint run) {
    uint row = min(first_row + turn / ROW_TURNS, record.rows - 1);
    return block_at(record.addresses[1], row * record.row_stride + run / BLOCK_RUNS);
}

Wide wide_at(uint turn) {
    uint run = span_at(turn) * SPAN;
    return load_if_wide(block_of(turn, run), run % BLOCK_RUNS);
}

float team_sum(float value) {
    [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2) value += subgroupShuffleXor(value, distance);
    return value;
}

void main() {
    uint self = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
    lane = self % LANES;
    first_row = (group() * TEAMS + self / LANES) * ROWS;

    vec4 values[OWN_QUADS], factors[OWN_QUADS];
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
        uint at = 4 * min(self + i * GROUP_SIZE, QUADS - 1);
        values[i] = load_quad(OPERAND(2), at);
        factors[i] = PROLOGUE == NO_PROLOGUE ? vec4(1) : load_quad(OPERAND(3), at);
    }
    // The vectors of a wide block are loaded a turn ahead. Unrolling would let a compiler put those loads off.
    Wide next = wide_at(0);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) stage(self + i * GROUP_SIZE, values[i], factors[i]);
    barrier();

    float sum = 0, result = 0;
    [[dont_unroll]] for (uint turn = 0; turn < TURNS; ++turn) {
        Wide wide = next;
        if (turn + 1 < TURNS) next = wide_at(turn + 1);
        bool exists = SPANS % LANES == 0 || turn % ROW_TURNS * LANES + lane < SPANS;
        [[unroll]] for (uint i = 0; i < SPAN; ++i) {
            uint run = span_at(turn) * SPAN + i;
            float product = multiply(block_of(turn, run), wide, run % BLOCK_RUNS, staged_run(slot(span_at(turn), i)));
            sum += exists ? product : 0.0;
        }
        if (turn % ROW_TURNS == ROW_TURNS - 1) {
            sum = team_sum(sum);
            if (lane == turn / ROW_TURNS) result = sum;
            sum = 0;
        }
    }

    if (PROLOGUE == NORM_PROLOGUE) {
        float square = 0;
        for (uint at = lane; at < RUNS; at += LANES) square += summaries[at].w;
        result *= inverse_norm(team_sum(square), RUNS);
    }
    uint row = first_row + lane;
    if (lane < ROWS && row < record.rows) store(OPERAND(0), row, finish(vec4(result), 0, uvec4(row), 0, false).x);
}
