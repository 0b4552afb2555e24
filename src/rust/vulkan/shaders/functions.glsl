// The element-wise functions of the table in function.rs, from which the FN_ codes come.
//
// Only a kernel that defines WHOLE_TABLE has them all. With just ten more in its epilogue, even unused, a product on
// cooperative matrices took ten times as long on an H100. So run the benchmarks there after adding to the others.

// src/prune.rs finds a switch over functions by this case, and drops the cases that a pipeline does not use.
#define TABLE_MARK 0xFFFF

#ifdef DOUBLE
#include "math_f64.glsl"
#else
#include "math.glsl"
#endif
#ifdef WHOLE_TABLE
#include "rounding.glsl"
#endif
#ifdef DOUBLE
#include "rare_f64.glsl"
#elif defined(RARE)
#include "rare.glsl"
#endif

#ifdef WHOLE_TABLE
// A driver may not fuse these with their neighbours, so a value that two kernels compute has the same bits in both.
real4 rounded_sum(real4 x, real4 y) {
    precise real4 value = x + y;
    return value;
}

real4 rounded_difference(real4 x, real4 y) {
    precise real4 value = x - y;
    return value;
}

real4 rounded_product(real4 x, real4 y) {
    precise real4 value = x * y;
    return value;
}
#endif

real4 hard_sigmoid(real4 x) {
    // A driver would make this `x / 6 + 0.5`, which loses digits near -3.
    precise real4 sixths = (x + 3) / 6;
    return at_most(at_least(sixths, 0), 1);
}

#if defined(RARE) || defined(DOUBLE)
// R's `%%` or `%/%`.
real4 divide(uint function, real4 x, real4 y) {
    real4 whole, remainder;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) whole[lane] = divide_down(x[lane], y[lane], remainder[lane]);
    if (function == FN_MOD) return remainder;
#ifdef DOUBLE
    // From 2^53 on, each step of the long division has rounded. The plain quotient is rounded once, and is whole.
    whole = mix(whole, quotient(x, y), greaterThan(abs(whole), dvec4(9007199254740992.0lf)));
#endif
    return whole;
}
#endif

real4 apply(uint function, real4 x, real4 y, real s, real t) {
    switch (function) {
        case TABLE_MARK: break;
#define ROW(name, value) case FN_##name: return value;
#include "table.glsl"
#undef ROW
    }
    real4 value = real4(NAN);
#if defined(RARE) || defined(DOUBLE)
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) value[lane] = apply_rare(function, x[lane], y[lane], s);
#endif
    return value;
}
