// The parts of a fusion that are in double. The functions are included a second time for them, as overloads.

#undef real
#undef real4
#undef real4x4
#undef REAL_TYPE
#undef raw
#undef raw4
#define DOUBLE
// These differ from their twins for floats only by the type of their results.
#define load load_double
#define load_quad load_double_quad
// An element of I64 is as large as a double.
#define address_of(operand, index) address_of(Operand(TYPE_I64, operand.address), index)
#include "doubles.glsl"
#include "functions.glsl"

#define NAMED(name) name##_f64
#define lanes4 dvec4
dvec4 read_f64(Operand from, uvec4 at, uint known) {
    if ((known & 1) == 0) return dvec4(load(from, at.x));
    if ((known & HAS_QUADS) != 0) return load_quad(from, at.x);
    return dvec4(load(from, at.x), load(from, at.y), load(from, at.z), load(from, at.w));
}
void write_f64(Operand to, uvec4 at, uint known, bvec4 wanted, dvec4 values) {
    if ((known & HAS_QUADS) != 0) {
        if (wanted.x) store_quad(to, at.x, values);
        return;
    }
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
        if (wanted[lane]) store(to, at[lane], values[lane]);
    }
}
#undef load
dvec4 scalars_f64(const uint at) {
    return dvec4(packDouble2x32(pair(at)), packDouble2x32(pair(at + 2)), 0, 0);
}
dvec4 from_i32_f64(const ivec4 x) {
    return dvec4(x);
}
dvec4 from_f32_f64(const vec4 x) {
    return dvec4(widen(x.x), widen(x.y), widen(x.z), widen(x.w));
}
vec4 from_f64_f32(const dvec4 x) {
    return vec4(narrow(x.x), narrow(x.y), narrow(x.z), narrow(x.w));
}
ivec4 from_f64_i32(const dvec4 x) {
    return ivec4(to_bits(TYPE_I32, x.x), to_bits(TYPE_I32, x.y), to_bits(TYPE_I32, x.z), to_bits(TYPE_I32, x.w));
}
#include "fused_reals.glsl"
#include "fused_moves.glsl"

void mention_doubles(Cursor cursor) {
    mention_moves_f64(cursor);
    mention_reals_f64(cursor);
    from_f64_i32(from_f32_f64(from_f64_f32(from_i32_f64(ivec4(0)))));
}
