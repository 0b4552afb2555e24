// The element-wise functions of the table in function.rs, but for the select and those of `apply_rare`. Whoever includes
// this defines ROW, which is given a function's name and its value from the arguments x and y and the scalars s and t.

#if defined(RARE) || defined(DOUBLE)
ROW(MOD, divide(FN_MOD, x, y))
ROW(FLOOR_DIV, divide(FN_FLOOR_DIV, x, y))
#endif
ROW(FILL, real4(s))
#ifdef WHOLE_TABLE
ROW(ADD, rounded_sum(x, y))
ROW(SUB, rounded_difference(x, y))
ROW(MUL, rounded_product(x, y))
ROW(SQR, rounded_product(x, x))
#else
ROW(ADD, x + y)
ROW(SUB, x - y)
ROW(MUL, x * y)
ROW(SQR, x * x)
#endif
ROW(DIV, quotient(x, y))
ROW(MAX, unless_nan(max(x, y), x, y))
ROW(SCALE, fma(x, real4(s), real4(t)))
ROW(CLAMP, at_least(at_most(x, t), s))
ROW(LEAKY_RELU, mix(x, x * s, is_negative(x)))
ROW(ABS, abs(x))
#ifdef WHOLE_TABLE
ROW(SGN, mix(x, copy_sign(real4(1), x), is_true(x)))
#else
ROW(SGN, mix(sign(x), x, is_nan(x)))
#endif
ROW(NEG, -x)
ROW(STEP, mix(real4(greaterThan(x, real4(0))), x, is_nan(x)))
ROW(SQRT, square_root(x))
#ifdef WHOLE_TABLE
ROW(FLOOR, round_to_whole(FN_FLOOR, x))
ROW(CEIL, round_to_whole(FN_CEIL, x))
ROW(ROUND, round_to_whole(FN_ROUND, x))
ROW(TRUNC, round_to_whole(FN_TRUNC, x))
ROW(ROUND_EVEN, round_to_whole(FN_ROUND_EVEN, x))
#else
// Products and norms round only floats, and must stay small, so they leave it to the driver.
ROW(FLOOR, floor(x))
ROW(CEIL, ceil(x))
ROW(ROUND, copy_sign(floor(abs(x) + 0.49999997), x))
ROW(TRUNC, trunc(x))
#endif
ROW(RELU, at_least(x, 0))
ROW(HARDSIGMOID, hard_sigmoid(x))
ROW(HARDSWISH, x * hard_sigmoid(x))
#ifdef WHOLE_TABLE
ROW(MIN, unless_nan(min(x, y), x, y))
ROW(LESS, unless_nan(real4(lessThan(x, y)), x, y))
ROW(LESS_EQUAL, unless_nan(real4(lessThanEqual(x, y)), x, y))
ROW(EQUAL, unless_nan(real4(equal(x, y)), x, y))
ROW(AND, unless_false(unless_false(unless_nan(real4(1), x, y), x), y))
ROW(OR, unless_true(unless_true(unless_nan(real4(0), x, y), x), y))
ROW(IS_NAN, real4(is_nan(x)))
ROW(CHAIN, unless_false(mix(unless_false(rounded_product(x, y), y), x, is_nan(x)), x))
ROW(PNORM, normal_cdf(x))
ROW(LOG1P, log_of_one_plus(x))
#endif
ROW(EXP, exponential(x))
ROW(LOG, logarithm(x))
ROW(SIN, sinusoid(x, 0))
ROW(COS, sinusoid(x, 1))
ROW(TANH, hyperbolic_tangent(x))
ROW(SIGMOID, times_sigmoid(real4(1), x))
ROW(ELU, mix(x, exp_m1(x), is_negative(x)))
ROW(SILU, times_sigmoid(x, x))
ROW(GELU_ERF, x * normal_cdf(x))
#ifdef DOUBLE
ROW(EXPM1, exp_m1(x))
ROW(SOFTPLUS, at_least(x, 0) + log_of_one_plus(exponential(-abs(x))))
ROW(GELU, times_sigmoid(x, x * (x * x * 0.07135481627260025lf + 1.5957691216057308lf)))
ROW(GELU_QUICK, times_sigmoid(x, x * 1.702lf))
#else
ROW(EXPM1, mix(exp_m1(x), exponential(x), greaterThan(x, vec4(20))))
ROW(SOFTPLUS, at_least(x, 0) + log_1p(exponential(-abs(x))))
ROW(GELU, times_sigmoid(x, x * (x * x * 0.071354814 + 1.5957692)))
ROW(GELU_QUICK, times_sigmoid(x, x * 1.702))
#endif
