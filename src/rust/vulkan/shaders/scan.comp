#version 460
// The running reduction of each segment of each row. A team goes through its segment in steps, at which each lane
// takes four neighbouring elements.
//
// A running product is left to teams of one. Were it regrouped, a later part could overflow before it met a zero.

#define PARAMETERS uint rows, len, segments, segment_len, strides[3];
#include "record.glsl"
#include "rows.glsl"

layout(constant_id = 12) const uint FUNCTION = FN_ADD;
// Whether a second input has the results at the ends of the segments.
layout(constant_id = 13) const bool CARRIES = false;
layout(constant_id = 14) const bool OUTPUT_QUADS = false;

#define IDENTITY real(FUNCTION == FN_MAX ? -INFINITY : FUNCTION == FN_MUL ? 1 : 0)

// Apart from sums, the first NaN stays as it is, since its payload may say that it is missing.
real follow(real earlier, real later) {
    real value = join(FUNCTION, earlier, later);
    return FUNCTION == FN_ADD ? value : is_nan(earlier) ? earlier : is_nan(later) ? later : value;
}

// The half of `shares` that was written last. Taking turns spares a second barrier for each exchange.
uint in_use = 0;

void publish(real value) {
    in_use ^= GROUP_SIZE;
    shares[in_use + gl_LocalInvocationID.x] = value;
    barrier();
}

real published_by(uint other) {
    return shares[in_use + gl_LocalInvocationID.x + (other - lane()) * (INTERLEAVED ? TEAMS : 1)];
}

// Gives the reduction of the earlier lanes' values, and turns `value` into that of all.
real scan_lanes(inout real value) {
    if (LANES == 1) return IDENTITY;
    [[unroll]] for (uint reach = 1; reach < LANES; reach *= 4) {
        publish(value);
        [[unroll]] for (uint times = 1; times < 4; ++times) {
            if (lane() >= times * reach) value = follow(published_by(lane() - times * reach), value);
        }
    }
    publish(value);
    value = published_by(LANES - 1);
    return lane() == 0 ? IDENTITY : published_by(max(lane(), 1) - 1);
}

real4 read_four(Row row, uint first) {
    real4 values = real4(IDENTITY);
    if (QUADS) {
        if (first < row.len) values = load_quad(row.operand, row.start + first);
    } else {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            if (first + i < row.len) values[i] = load(row.operand, row.start + (first + i) * row.stride);
        }
    }
    return values;
}

void write_four(Row row, uint first, real4 values) {
    if (OUTPUT_QUADS) {
        if (first < row.len) store_quad(row.operand, row.start + first, values);
    } else {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            if (first + i < row.len) store(row.operand, row.start + (first + i) * row.stride, values[i]);
        }
    }
}

// Adds to a sum that is kept with what rounding has taken from it. An infinite sum loses nothing.
void add_compensated(inout real sum, inout real lost, real value) {
    precise real term = value + lost, next = sum + term, taken = next - sum;
    precise real rest = (sum - (next - taken)) + (term - taken);
    sum = next;
    lost = is_nan(rest) ? 0 : rest;
}

void main() {
    uint item = min(team(), record.rows * record.segments - 1), row = item % record.rows, segment = item / record.rows;
    uint segment_len = record.segment_len, skipped = segment * segment_len;
    uint len = item == team() ? min(segment_len, record.len - skipped) : 0;
    Row to = Row(OPERAND(0), locate(0, row) + skipped * record.strides[0], record.strides[0], len);
    Row from = Row(OPERAND(1), locate(1, row) + skipped * record.strides[1], record.strides[1], len);
    real carry = IDENTITY, lost = 0;
    if (CARRIES && segment > 0) carry = load(OPERAND(2), locate(2, row) + (segment - 1) * record.strides[2]);

    real4 next = read_four(from, 4 * lane());
    for (uint done = 0; done < segment_len; done += 4 * LANES) {
        uint first = done + 4 * lane();
        real4 values = next;
        next = read_four(from, first + 4 * LANES);
        if (FUNCTION == FN_MUL) values[0] = follow(carry, values[0]);
        [[unroll]] for (uint i = 1; i < 4; ++i) values[i] = follow(values[i - 1], values[i]);
        real total = values[3], before = scan_lanes(total);
        if (FUNCTION == FN_ADD) {
            // The carry comes last, since it would swamp small terms.
            precise real4 sums = carry + ((before + values) + lost);
            values = sums;
            add_compensated(carry, lost, total);
        } else if (FUNCTION == FN_MAX) {
            [[unroll]] for (uint i = 0; i < 4; ++i) values[i] = follow(follow(carry, before), values[i]);
            carry = follow(carry, total);
        } else {
            carry = total;
        }
        write_four(to, first, values);
    }
}
