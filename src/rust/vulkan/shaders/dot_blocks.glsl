// A product of quantised rows with a few others. A workgroup stages those others in shared memory, LANES runs of 32
// values at a time. An invocation takes one run of each to ROWS quantised rows, and a team of LANES covers their length.
// With BYTES, each run is rounded to bytes with one scale.

// A third input may pick one of `matrices` quantised ones for each batch. Or it is the factor of a prologue.
#define PARAMETERS uvec2 codebook, status; uint lookup, matrices, matrix_stride, \
    rows, columns, runs, row_stride, narrow_strides[3]; float prologue[2];
#define FIRST_EXTRA (PROLOGUE == NO_PROLOGUE ? 3 : 4)
#include "record.glsl"

// ROWS * COLUMNS is a power of two, and divides LANES.
layout(constant_id = 8) const uint LANES = 8;
layout(constant_id = 9) const uint ROWS = 8;
layout(constant_id = 10) const uint COLUMNS = 1;
layout(constant_id = 11) const bool QUADS = false;
layout(constant_id = 12) const bool PICKED = false;
#include "runs.glsl"
#include "indices.glsl"

const uint TEAMS = GROUP_SIZE / LANES, SUMS = ROWS * COLUMNS, STAGED = 8 * LANES * COLUMNS;

shared vec4 staged[STAGED];
shared float shares[SUMS * GROUP_SIZE], squares[PROLOGUE == NORM_PROLOGUE ? GROUP_SIZE : 1];

vec4 narrow_quad(Operand from, uint start, uint stride, uint at) {
    if (QUADS) return load_quad(from, start + at);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; ++i) values[i] = load(from, start + (at + i) * stride);
    return values;
}

// The exclusive or spreads the reads of neighbouring runs over the banks.
uint slot(uint column, uint run, uint quad) {
    return (column * LANES + run) * 8 + (quad ^ run % 8);
}

float sum_of(vec4 four) {
    return (four.x + four.y) + (four.z + four.w);
}

Run take_run(uint column, uint lane) {
    Run run;
    vec4 values[8];
    [[unroll]] for (uint quad = 0; quad < 8; ++quad) values[quad] = staged[slot(column, lane, quad)];
#ifdef BYTES
    Bytes bytes = rounded_to_bytes(values);
    run.codes = bytes.codes;
    run.scale = bytes.scale;
    run.totals = totals_by_scale(vec2(bytes.totals));
#else
    run.values = values;
    run.totals = vec2(0);
    [[unroll]] for (uint quad = 0; quad < 8; ++quad) run.totals[TWO_SCALES ? quad / 4 : 0] += sum_of(values[quad]);
#endif
    return run;
}

void main() {
    // Columns vary fastest, so that workgroups share rows in the cache.
    uint self = gl_LocalInvocationID.x, lane = self % LANES, across = (record.columns + COLUMNS - 1) / COLUMNS;
    uint down = (record.rows + TEAMS * ROWS - 1) / (TEAMS * ROWS), rest = group() / across, batch = rest / down;
    uvec2 corner = uvec2((rest % down * TEAMS + self / LANES) * ROWS, group() % across * COLUMNS);
    uint wide = locate(1, batch), runs = record.runs;
    if (PICKED) {
        uvec2 pick = load_index(OPERAND(3), locate(3, batch));
        if (pick != uvec2(~0u) && check_index(pick, record.matrices, record.lookup)) {
            wide += pick.x * record.matrix_stride;
        }
        else runs = 0;
    }

    float sums[SUMS], square = 0;
    [[unroll]] for (uint i = 0; i < SUMS; ++i) sums[i] = 0;
    for (uint first = 0; first < runs; first += LANES) {
        // Lanes past the end repeat the last run, which keeps the loads of all rows together.
        uint run = min(first + lane, runs - 1), touched = 0;
        Block blocks[ROWS];
        [[unroll]] for (uint row = 0; row < ROWS; ++row) {
            uint start = wide / BLOCK_LEN + min(corner.x + row, record.rows - 1) * record.row_stride;
            blocks[row] = block_at(record.addresses[1], start + run / BLOCK_RUNS);
            // A small product waits for each load, so this brings the block into the cache while the other is staged.
            if (ROWS <= 2) touched |= field(blocks[row],
                run % BLOCK_RUNS * (BLOCK_BYTES / BLOCK_RUNS) + BLOCK_BYTES / BLOCK_RUNS / 2, 0, 8);
        }
        if (first > 0) barrier();
        [[unroll]] for (uint i = 0; i < (STAGED + GROUP_SIZE - 1) / GROUP_SIZE; ++i) {
            uint item = self + i * GROUP_SIZE, column = item / (8 * LANES), place = item / 8 % LANES;
            uint at = 32 * min(first + place, runs - 1) + item % 8 * 4;
            uint start = locate(2, batch) + min(corner.y + column, record.columns - 1) * record.narrow_strides[1];
            vec4 values = narrow_quad(OPERAND(2), start, record.narrow_strides[0], at);
            if (PROLOGUE == NORM_PROLOGUE && item < STAGED && first + place < runs) square += dot(values, values);
            if (PROLOGUE != NO_PROLOGUE) {
                values = after_prologue(values, narrow_quad(OPERAND(3), 0, record.narrow_strides[2], at));
            }
            if (item < STAGED) staged[slot(column, place, item % 8)] = values;
        }
        barrier();
        Run others[COLUMNS];
        [[unroll]] for (uint column = 0; column < COLUMNS; ++column) others[column] = take_run(column, lane);
        [[unroll]] for (uint i = 0; i < SUMS; ++i) {
            Block block = blocks[i / COLUMNS];
            uint number = run % BLOCK_RUNS;
            float product = multiply(block, load_if_wide(block, number), number, others[i % COLUMNS]);
            sums[i] += first + lane < runs ? product : 0.0;
        }
        // Never, but the compiler cannot know that, and so keeps the loads.
        if (ROWS <= 2 && touched + runs == 0) sums[0] = 0;
    }

    // First each invocation adds up one of the sums over SUMS neighbours. The exclusive or spreads them over the banks.
    [[unroll]] for (uint i = 0; i < SUMS; ++i) shares[i * GROUP_SIZE + (self ^ i)] = sums[i];
    if (PROLOGUE == NORM_PROLOGUE) squares[self] = square;
    barrier();
    uint own = self % SUMS;
    float total = 0;
    [[unroll]] for (uint i = 0; i < SUMS; ++i) total += shares[own * GROUP_SIZE + (self ^ i)];
    shares[own * GROUP_SIZE + self] = total;
    if (PROLOGUE == NORM_PROLOGUE && self < 16) {
        [[unroll]] for (uint other = 16; other < GROUP_SIZE; other += 16) square += squares[self + other];
        squares[self] = square;
    }
    barrier();
    uvec2 at = corner + uvec2(own / COLUMNS, own % COLUMNS);
    if (lane >= SUMS || self / LANES >= TEAMS || at.x >= record.rows || at.y >= record.columns) return;
    [[unroll]] for (uint i = SUMS; i < LANES; i += SUMS) total += shares[own * GROUP_SIZE + self + i];
    if (PROLOGUE == NORM_PROLOGUE) {
        square = 0;
        [[unroll]] for (uint other = 0; other < 16; ++other) square += squares[other];
        total *= inverse_norm(square, runs);
    }
    store(OPERAND(0), locate(0, batch) + at.y * record.rows + at.x,
        finish(vec4(total), batch, uvec4(at.x), at.y, false).x);
}
