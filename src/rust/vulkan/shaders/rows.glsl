// Rows, each shared by a team of LANES invocations that take four elements at a step. Kernels' own ids start at 12.
// Every invocation must reach every reduction, so teams past the last row repeat it and store nothing.

layout(constant_id = 8) const uint LANES = 1;
layout(constant_id = 9) const bool QUADS = false;
layout(constant_id = 10) const bool INTERLEAVED = false;
// The steps that cover a row, if they are so few that it can stay in registers. Otherwise 0.
layout(constant_id = 11) const uint HELD = 0;

const uint TEAMS = GROUP_SIZE / LANES;

uint team() {
    return TEAMS * group() + (INTERLEAVED ? gl_LocalInvocationID.x % TEAMS : gl_LocalInvocationID.x / LANES);
}

uint lane() {
    return INTERLEAVED ? gl_LocalInvocationID.x / TEAMS : gl_LocalInvocationID.x % LANES;
}

struct Row {
    Operand operand;
    uint start, stride, len;
};

uint steps(Row row) {
    return HELD > 0 ? HELD : (row.len + 4 * LANES - 1) / (4 * LANES);
}

uvec4 elements_at(uint step) {
    // A variable, because the validation layer's optimiser folds a product of constant vectors wrongly.
    uint spacing = QUADS ? 1 : LANES;
    return 4 * LANES * step + (QUADS ? 4 * lane() : lane()) + spacing * uvec4(0, 1, 2, 3);
}

// `values`, with `filler` in the places that are past the end of the row.
real4 within(Row row, uint step, real4 values, real filler) {
    return mix(real4(filler), values, lessThan(elements_at(step), uvec4(row.len)));
}

real4 read(Row row, uint step, real filler) {
    uvec4 at = elements_at(step);
    real4 values = real4(filler);
    if (QUADS) {
        if (at.x < row.len) values = load_quad(row.operand, row.start + at.x);
    } else {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            if (at[i] < row.len) values[i] = load(row.operand, row.start + at[i] * row.stride);
        }
    }
    return values;
}

void write(Row row, uint step, real4 values) {
    uvec4 at = elements_at(step);
    if (QUADS) {
        if (at.x < row.len) store_quad(row.operand, row.start + at.x, values);
    } else {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            if (at[i] < row.len) store(row.operand, row.start + at[i] * row.stride, values[i]);
        }
    }
}

real4 held[HELD + 1];

// Reads a row that is to be recalled.
void hold(Row row) {
    [[unroll]] for (uint step = 0; step < HELD; ++step) held[step] = read(row, step, 0);
}

real4 recall(Row row, uint step, real filler) {
    return HELD > 0 ? within(row, step, held[step], filler) : read(row, step, filler);
}

shared real shares[2 * GROUP_SIZE];

// By FN_ADD, FN_MUL or FN_MAX. The last may pass over NaN.
real join(uint function, real x, real y) {
    return function == FN_MAX ? max(x, y) : function == FN_MUL ? x * y : x + y;
}

// Joins the values of the team, for all of its lanes. Up to 16 of them each take their share of the rest first.
real combine(real value, uint function) {
    if (LANES == 1) return value;
    uint self = gl_LocalInvocationID.x, spacing = INTERLEAVED ? TEAMS : 1, first = GROUP_SIZE + self - lane() * spacing;
    shares[self] = value;
    barrier();
    if (lane() < 16) {
        [[unroll]] for (uint other = 16; other < LANES; other += 16) {
            value = join(function, value, shares[self + other * spacing]);
        }
        shares[GROUP_SIZE + self] = value;
    }
    barrier();
    value = shares[first];
    [[unroll]] for (uint other = 1; other < min(LANES, 16); ++other) {
        value = join(function, value, shares[first + other * spacing]);
    }
    return value;
}

// NaN may be passed over.
real row_max(Row row) {
    real4 best = real4(-INFINITY);
    [[unroll]] for (uint step = 0; step < steps(row); ++step) best = max(best, recall(row, step, -INFINITY));
    return combine(max(max(best.x, best.y), max(best.z, best.w)), FN_MAX);
}

// Adds up runs of 32 steps apart from the total, so that the error hardly grows with the length.
struct Sum {
    real4 run, total;
};

const Sum EMPTY_SUM = Sum(real4(0), real4(0));

void add(inout Sum sum, uint step, real4 values) {
    sum.run += values;
    if (step % 32 == 31) sum = Sum(real4(0), sum.total + sum.run);
}

real team_sum(Sum sum) {
    real4 total = sum.total + sum.run;
    return combine((total.x + total.y) + (total.z + total.w), FN_ADD);
}

real row_sum(Row row) {
    Sum sum = EMPTY_SUM;
    [[unroll]] for (uint step = 0; step < steps(row); ++step) add(sum, step, recall(row, step, 0));
    return team_sum(sum);
}
