#version 460
// The parts of a fusion's shader. src/kernels/fused/link.rs replaces `body` with calls to them, which it finds by name.
// Their parameters are `const`, so that they are passed as values.
//
// An invocation works on four lanes along axis 0. A team of them shares each four results of a reduction, or each one if
// the lanes are reduced too, and its members take turns at the terms.

#define PARAMETERS uvec2 status; uint items, segment_len, extents[RANK];
#include "record.glsl"
#include "indices.glsl"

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

// What is known of an operand: a bit for each axis along which it moves, and these.
const uint HAS_QUADS = 1 << RANK, IS_PACKED = 2 << RANK;

// The record, of which the operands and the scalars come after the parameters.
layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Words { uint words[]; };

uint word(uint at) {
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
    return axis == 0 ? (lens[0] + 3) / 4 : lens[axis];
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
    exists = QUADS ? bvec4(true) : lessThan(wanted, uvec4(lens[0]));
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

struct Cursor {
    uvec2 address;
    // In elements.
    uint strides[RANK];
};

Cursor open_cursor(const uint at) {
    Cursor cursor;
    cursor.address = uvec2(word(at), word(at + 1));
    [[unroll]] for (uint axis = 0; axis < RANK; ++axis) cursor.strides[axis] = word(at + 2 + axis);
    return cursor;
}

// The element of each lane.
uvec4 places(Cursor cursor, uint known) {
    uint first = 0;
    [[unroll]] for (uint axis = 1; axis < AXES; ++axis) {
        if ((known >> axis & 1) != 0) first += position[axis] * cursor.strides[axis];
    }
    if ((known & 1) == 0) return uvec4(first);
    return first + ((known & IS_PACKED) != 0 ? lanes : lanes * cursor.strides[0]);
}

// A table's count and stride.
uvec2 pair(const uint at) {
    return uvec2(word(at), word(at + 1));
}

// The elements of a table that indices name. A bad index is reported, and reads the first row.
uvec4 gathered_places(Cursor table, uint known, ivec4 indices, uvec2 rows) {
    bvec4 is_bad = greaterThanEqual(uvec4(indices), uvec4(rows.x));
    if (any(is_bad)) {
        int index = is_bad.x ? indices.x : is_bad.y ? indices.y : is_bad.z ? indices.z : indices.w;
        check_index(uvec2(index, index >> 31), rows.x, LOOKUP_GET_ROWS);
    }
    return places(table, known) + mix(uvec4(indices), uvec4(0), is_bad) * rows.y;
}

uvec4 read_bits(Operand from, uvec4 at, uint known) {
    if ((known & 1) == 0) return uvec4(load_bits(from, at.x));
    if ((known & HAS_QUADS) != 0) return load_quad_bits(from, at.x);
    return uvec4(load_bits(from, at.x), load_bits(from, at.y), load_bits(from, at.z), load_bits(from, at.w));
}

void write_bits(Operand to, uvec4 at, uint known, bvec4 wanted, uvec4 bits) {
    if ((known & HAS_QUADS) != 0) {
        if (wanted.x) store_quad_bits(to, at.x, bits);
        return;
    }
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        if (wanted[lane]) store_bits(to, at[lane], bits[lane]);
    }
}

#define NAMED(name) name##_i32
#define lanes4 ivec4
ivec4 read_i32(Operand from, uvec4 at, uint known) {
    return ivec4(read_bits(from, at, known));
}
void write_i32(Operand to, uvec4 at, uint known, bvec4 wanted, ivec4 values) {
    write_bits(to, at, known, wanted, uvec4(values));
}
#include "fused_moves.glsl"

#define NAMED(name) name##_f32
#define lanes4 vec4
vec4 read_f32(Operand from, uvec4 at, uint known) {
    return decode(from.type, read_bits(from, at, known));
}
void write_f32(Operand to, uvec4 at, uint known, bvec4 wanted, vec4 values) {
    write_bits(to, at, known, wanted, encode(to.type, values));
}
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
    Cursor cursor = open_cursor(0);
    mention_moves_i32(cursor);
    mention_moves_f32(cursor);
    mention_reals_f32(cursor);
    from_f32_i32(from_i32_f32(ivec4(pair(0), 0, 0)));
#ifdef MIXED
    mention_doubles(cursor);
#endif
}

void main() {
    body();
}
