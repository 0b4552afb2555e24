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
#include "doubles.glsl"
#undef load
#undef load_quad
#include "functions.glsl"

dvec4 get_quad_f64(const uvec2 address, const uint index) {
    uvec4 low = Bits128(element(address, index, 3)).bits, high = Bits128(element(address, index + 2, 3)).bits;
    return dvec4(packDouble2x32(low.xy), packDouble2x32(low.zw), packDouble2x32(high.xy), packDouble2x32(high.zw));
}
void put_quad_f64(const uvec2 address, const uint index, const dvec4 values) {
    Bits128(element(address, index, 3)).bits = uvec4(unpackDouble2x32(values.x), unpackDouble2x32(values.y));
    Bits128(element(address, index + 2, 3)).bits = uvec4(unpackDouble2x32(values.z), unpackDouble2x32(values.w));
}
#define get_f64(address, index) packDouble2x32(Bits64(element(address, index, 3)).bits)
#define put_f64(address, index, value) Bits64(element(address, index, 3)).bits = unpackDouble2x32(value)
#define NAMED(name) name##_f64
#define lanes4 dvec4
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
    return ivec4(to_integer(x.x), to_integer(x.y), to_integer(x.z), to_integer(x.w));
}
#include "fused_reals.glsl"
#include "fused_moves.glsl"

void mention_doubles(uvec2 address) {
    mention_moves_f64(address);
    mention_reals_f64();
    from_f64_i32(from_f32_f64(from_f64_f32(from_i32_f64(ivec4(0)))));
}
