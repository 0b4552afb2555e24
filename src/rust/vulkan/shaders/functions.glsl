// The element-wise functions of core/src/function.rs, from which the FN_ codes come.

#include "math.glsl"

vec4 hard_sigmoid(vec4 x) {
    return at_most(at_least((x + 3) / 6, 0), 1);
}

vec4 apply(uint function, vec4 x, vec4 y, float s, float t) {
    switch (function) {
        case FN_FILL: return vec4(s);
        case FN_ADD: return x + y;
        case FN_SUB: return x - y;
        case FN_MUL: return x * y;
        case FN_DIV: return x / y;
        case FN_MAX: return mix(mix(max(x, y), y, is_nan(y)), x, is_nan(x));
        case FN_KEEP: return mix(x, vec4(t), lessThan(y, vec4(s)));
        case FN_SCALE: return fma(x, vec4(s), vec4(t));
        case FN_CLAMP: return at_least(at_most(x, t), s);
        case FN_LEAKY_RELU: return mix(x, x * s, is_negative(x));
        case FN_ABS: return abs(x);
        case FN_SGN: return mix(sign(x), x, is_nan(x));
        case FN_NEG: return -x;
        case FN_STEP: return mix(vec4(greaterThan(x, vec4(0))), x, is_nan(x));
        case FN_SQR: return x * x;
        case FN_SQRT: return square_root(x);
        case FN_FLOOR: return floor(x);
        case FN_CEIL: return ceil(x);
        case FN_ROUND: return copy_sign(floor(abs(x) + 0.49999997), x);
        case FN_TRUNC: return trunc(x);
        case FN_EXP: return exponential(x);
        case FN_EXPM1: return mix(exp_m1(x), exponential(x), greaterThan(x, vec4(20)));
        case FN_LOG: return logarithm(x);
        case FN_SIN: return sinusoid(x, 0);
        case FN_COS: return sinusoid(x, 1);
        case FN_TANH: return hyperbolic_tangent(x);
        case FN_SIGMOID: return times_sigmoid(vec4(1), x);
        case FN_SOFTPLUS: return at_least(x, 0) + log_1p(exponential(-abs(x)));
        case FN_RELU: return at_least(x, 0);
        case FN_ELU: return mix(x, exp_m1(x), is_negative(x));
        case FN_SILU: return times_sigmoid(x, x);
        case FN_GELU: return times_sigmoid(x, x * (x * x * 0.071354814 + 1.5957692));
        case FN_GELU_ERF: return x * normal_cdf(x);
        case FN_GELU_QUICK: return times_sigmoid(x, x * 1.702);
        case FN_HARDSIGMOID: return hard_sigmoid(x);
        case FN_HARDSWISH: return x * hard_sigmoid(x);
    }
    return vec4(NAN);
}
