#version 460
// The parts of a fusion's shader. src/kernels/fused/link.rs replaces `body` with calls to them, which it finds by name.
// Their parameters are `const`, so that they are passed as values.
//
// An invocation works on some lanes along axis 0. A team of them shares the results of a reduction for those lanes, or
// the one result if the lanes are reduced too, and its members take turns at the terms.

#define PARAMETERS uvec2 status; uint items, segment_len, extents[RANK];
#include "record.glsl"
#include "indices.glsl"

layout(constant_id = 13) const bool DIVIDES_EXACTLY = false;
#define TRUSTS_DIVISION DIVIDES_EXACTLY
// Four, or one. Values always have four, and a driver drops those that are never stored.
layout(constant_id = 12) const uint LANES = 4;
#define HAS_ONE_LANE (LANES == 1)
#define WHOLE_TABLE
#define RARE
#include "functions.glsl"

// A bit for each axis.
layout(constant_id = 8) const uint REDUCED = 0;
// The axis that is cut into segments, if there are reductions.
layout(constant_id = 9) const uint CUT = 0;
layout(constant_id = 10) const uint TEAM = 1;
// Whether the lanes are neighbours, in whole fours. Otherwise each takes a quarter of the axis.
layout(constant_id = 11) const bool QUADS = false;

const bool JOINS_LANES = (REDUCED & 1) != 0;
const uint TEAMS = GROUP_SIZE / TEAM;

// The record, of which the operands and the scalars come after the parameters.
layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Words { uint words[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Pairs { uvec2 pairs[]; };

uint word(const uint at) {
    return Words(record).words[at];
}

// The position of this invocation. That along axis 0 is in `lanes`, where any lane past the end repeats the first.
uint position[RANK];
uvec4 lanes;
bvec4 exists;
// For each axis, where this team's part starts, and how long it is.
uint starts[RANK], lens[RANK];
uint segment, member, term, terms;
// Every invocation must reach every barrier, so teams past the last item repeat it and store nothing.
bool is_spare;

bool is_reduced(uint axis) {
    return (REDUCED >> axis & 1) != 0;
}

uint count_along(uint axis) {
    return axis == 0 ? (lens[0] + LANES - 1) / LANES : lens[axis];
}

// Takes the index along an axis from a number that counts positions, and leaves that of the later axes.
void move_along(uint axis, inout uint number, bool is_last) {
    uint count = count_along(axis), index = is_last ? number : number % count;
    number = is_last ? 0 : number / count;
    position[axis] = starts[axis] + index;
    if (axis > 0) return;
    // A variable, because the validation layer's optimiser folds a product of constant vectors wrongly.
    uint spacing = QUADS ? 1 : count, first = QUADS ? 4 * index : index;
    uvec4 wanted = first + spacing * uvec4(0, 1, 2, 3);
    exists = LANES == 1 ? bvec4(true, false, false, false) : QUADS ? bvec4(true) : lessThan(wanted, uvec4(lens[0]));
    lanes = starts[0] + mix(uvec4(first), wanted, exists);
}

void begin() {
    uint self = gl_LocalInvocationID.x, item = TEAMS * group() + (JOINS_LANES ? self / TEAM : self % TEAMS);
    member = JOINS_LANES ? self % TEAM : self / TEAMS;
    is_spare = item >= record.items;
    item = min(item, record.items - 1);
    terms = 1;
    [[unroll]] for (uint axis = 0; axis < AXES; ++axis) {
        position[axis] = starts[axis] = 0;
        lens[axis] = record.extents[axis];
        if (!is_reduced(axis)) move_along(axis, item, REDUCED == 0 && axis + 1 == AXES);
    }
    segment = item;
    if (REDUCED != 0) {
        starts[CUT] = segment * record.segment_len;
        lens[CUT] = min(record.segment_len, lens[CUT] - starts[CUT]);
    }
    [[unroll]] for (uint axis = 0; axis < AXES; ++axis) terms *= is_reduced(axis) ? count_along(axis) : 1;
    term = member;
}

// Moves to this invocation's next term, if there is one.
bool advance() {
    uint number = term;
    [[unroll]] for (uint axis = 0; axis < AXES; ++axis) {
        if (is_reduced(axis)) move_along(axis, number, REDUCED >> axis == 1);
    }
    term += TEAM;
    return term - TEAM < terms;
}

// Moves to where the results of the reductions go. The first member of a team stores them.
void end_terms() {
    position[CUT] = segment;
    is_spare = is_spare || member != 0;
}

uint along(const uint first, const uint axis, const uint stride) {
    return first + position[axis] * stride;
}

// An address, scalars, or a table's count and stride. `at` is even.
uvec2 pair(const uint at) {
    return Pairs(record).pairs[at / 2];
}

// Where the rows of a table start that indices name. A bad index is reported, and reads the first row.
uvec4 row_starts(const ivec4 indices, const uvec2 rows) {
    bvec4 is_bad = greaterThanEqual(uvec4(indices), uvec4(rows.x));
    if (any(is_bad)) {
        int index = is_bad.x ? indices.x : is_bad.y ? indices.y : is_bad.z ? indices.z : indices.w;
        check_index(uvec2(index, index >> 31), rows.x, LOOKUP_GET_ROWS);
    }
    return mix(uvec4(indices), uvec4(0), is_bad) * rows.y;
}

// The address of an element of 2^shift bytes.
uvec2 element(const uvec2 address, const uint index, const uint shift) {
    uint carry, low = uaddCarry(address.x, index << shift, carry);
    return uvec2(low, address.y + (index >> (32 - shift)) + carry);
}

#define get_i32(address, index) int(Bits32(element(address, index, 2)).bits)
#define get_quad_i32(address, index) ivec4(Bits128(element(address, index, 2)).bits)
#define put_i32(address, index, value) Bits32(element(address, index, 2)).bits = uint(value)
#define put_quad_i32(address, index, values) Bits128(element(address, index, 2)).bits = uvec4(values)
#define NAMED(name) name##_i32
#define lanes4 ivec4
#include "fused_moves.glsl"

#define get_f16(address, index) load(Operand(TYPE_F16, address), index)
#define get_quad_f16(address, index) load_quad(Operand(TYPE_F16, address), index)
#define put_f16(address, index, value) store(Operand(TYPE_F16, address), index, value)
#define put_quad_f16(address, index, values) store_quad(Operand(TYPE_F16, address), index, values)
#define NAMED(name) name##_f16
#define lanes4 vec4
#include "fused_moves.glsl"

#define get_bf16(address, index) load(Operand(TYPE_BF16, address), index)
#define get_quad_bf16(address, index) load_quad(Operand(TYPE_BF16, address), index)
#define put_bf16(address, index, value) store(Operand(TYPE_BF16, address), index, value)
#define put_quad_bf16(address, index, values) store_quad(Operand(TYPE_BF16, address), index, values)
#define NAMED(name) name##_bf16
#define lanes4 vec4
#include "fused_moves.glsl"

#define get_f32(address, index) intBitsToFloat(get_i32(address, index))
#define get_quad_f32(address, index) intBitsToFloat(get_quad_i32(address, index))
#define put_f32(address, index, value) put_i32(address, index, floatBitsToInt(value))
#define put_quad_f32(address, index, values) put_quad_i32(address, index, floatBitsToInt(values))
#define NAMED(name) name##_f32
#define lanes4 vec4
vec4 scalars_f32(const uint at) {
    return vec4(uintBitsToFloat(pair(at)), 0, 0);
}
vec4 from_i32_f32(const ivec4 x) {
    return vec4(x);
}
ivec4 from_f32_i32(const vec4 x) {
    return ivec4(encode(TYPE_I32, x));
}
#include "fused_reals.glsl"
#include "fused_moves.glsl"

#ifdef MIXED
#include "fused_doubles.glsl"
#endif

// A function that nothing calls would be left out of the module.
void body() {
    begin();
    advance();
    end_terms();
    uvec2 address = pair(along(0, 0, word(0)));
    mention_moves_i32(address);
    mention_moves_f16(address);
    mention_moves_bf16(address);
    mention_moves_f32(address);
    mention_reals_f32();
    from_f32_i32(from_i32_f32(ivec4(pair(0), 0, 0)));
#ifdef MIXED
    mention_doubles(address);
#endif
}

void main() {
    body();
}
