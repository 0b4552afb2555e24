// The element-wise functions of the table in function.rs, from which the FN_ codes come.
// `has_double` in src/kernels/map.rs lists those that there are in double.
//
// Only a kernel that defines WHOLE_TABLE has them all. With just ten more in its epilogue, even unused, a product on
// cooperative matrices took ten times as long on an H100. So run the benchmarks there after adding to the others.

// src/prune.rs finds a switch over functions by this case, and drops the cases that a pipeline does not use.
#define TABLE_MARK 0xFFFF

#ifdef DOUBLE
#include "arithmetic.glsl"
#else
#include "math.glsl"
#endif
#ifdef WHOLE_TABLE
#include "rounding.glsl"
#endif
#ifdef RARE
#include "rare.glsl"
#endif

real4 hard_sigmoid(real4 x) {
    return at_most(at_least((x + 3) / 6, 0), 1);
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
#if defined(RARE) || defined(DOUBLE)
        case FN_MOD: case FN_FLOOR_DIV: return divide(function, x, y);
#endif
        case FN_FILL: return real4(s);
        case FN_ADD: return x + y;
        case FN_SUB: return x - y;
        case FN_MUL: return x * y;
        case FN_DIV: return quotient(x, y);
        case FN_MAX: return unless_nan(max(x, y), x, y);
        case FN_SCALE: return fma(x, real4(s), real4(t));
        case FN_CLAMP: return at_least(at_most(x, t), s);
        case FN_LEAKY_RELU: return mix(x, x * s, is_negative(x));
        case FN_ABS: return abs(x);
#ifdef WHOLE_TABLE
        case FN_SGN: return mix(x, copy_sign(real4(1), x), is_true(x));
#else
        case FN_SGN: return mix(sign(x), x, is_nan(x));
#endif
        case FN_NEG: return -x;
        case FN_STEP: return mix(real4(greaterThan(x, real4(0))), x, is_nan(x));
        case FN_SQR: return x * x;
        case FN_SQRT: return square_root(x);
#ifdef WHOLE_TABLE
        case FN_FLOOR: case FN_CEIL: case FN_ROUND: case FN_TRUNC: case FN_ROUND_EVEN:
            return round_to_whole(function, x);
#else
        // Products and norms round only floats, and must stay small, so they leave it to the driver.
        case FN_FLOOR: return floor(x);
        case FN_CEIL: return ceil(x);
        case FN_ROUND: return copy_sign(floor(abs(x) + 0.49999997), x);
        case FN_TRUNC: return trunc(x);
#endif
        case FN_RELU: return at_least(x, 0);
        case FN_HARDSIGMOID: return hard_sigmoid(x);
        case FN_HARDSWISH: return x * hard_sigmoid(x);
#ifdef WHOLE_TABLE
        case FN_MIN: return unless_nan(min(x, y), x, y);
        case FN_LESS: return unless_nan(real4(lessThan(x, y)), x, y);
        case FN_LESS_EQUAL: return unless_nan(real4(lessThanEqual(x, y)), x, y);
        case FN_EQUAL: return unless_nan(real4(equal(x, y)), x, y);
        case FN_AND: return unless_false(unless_false(unless_nan(real4(1), x, y), x), y);
        case FN_OR: return unless_true(unless_true(unless_nan(real4(0), x, y), x), y);
        case FN_IS_NAN: return real4(is_nan(x));
        case FN_CHAIN: return unless_false(x * y, x);
#ifndef DOUBLE
        case FN_LOG1P: return log_of_one_plus(x);
#endif
#endif
#ifndef DOUBLE
        case FN_EXP: return exponential(x);
        case FN_EXPM1: return mix(exp_m1(x), exponential(x), greaterThan(x, vec4(20)));
        case FN_LOG: return logarithm(x);
        case FN_SIN: return sinusoid(x, 0);
        case FN_COS: return sinusoid(x, 1);
        case FN_TANH: return hyperbolic_tangent(x);
        case FN_SIGMOID: return times_sigmoid(vec4(1), x);
        case FN_SOFTPLUS: return at_least(x, 0) + log_1p(exponential(-abs(x)));
        case FN_ELU: return mix(x, exp_m1(x), is_negative(x));
        case FN_SILU: return times_sigmoid(x, x);
        case FN_GELU: return times_sigmoid(x, x * (x * x * 0.071354814 + 1.5957692));
        case FN_GELU_ERF: return x * normal_cdf(x);
        case FN_GELU_QUICK: return times_sigmoid(x, x * 1.702);
#endif
    }
    real4 value = real4(NAN);
#ifdef RARE
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) value[lane] = apply_rare(function, x[lane], y[lane], s);
#endif
    return value;
}
