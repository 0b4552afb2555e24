// The functions and reductions of a fusion, for values of the type `real4`. NAMED adds that type to a name.

// Each function stands alone, so that a driver inlines only those that are used. The scalars are the first two of `st`.
#define ROW(name, value) \
    real4 NAMED(apply_##name)(const real4 x, const real4 y, const real4 st) { real s = st.x, t = st.y; return value; }
#include "table.glsl"
#undef ROW

real4 NAMED(rare)(const uint function, const real4 x, const real4 y, const real4 st) {
    real4 value = x;
    [[unroll]] for (uint lane = 0; lane < LANES; ++lane) value[lane] = apply_rare(function, x[lane], y[lane], st.x);
    return value;
}

real4 NAMED(select)(const real4 test, const real4 x, const real4 y) {
    return mix(y, x, is_true(test));
}

// R's missing value is a NaN with a payload, which the arithmetic of some devices drops. So where a value that went into
// a result is NaN, it replaces the result.
real4 NAMED(keep_nan)(const real4 result, const real4 source) {
    return mix(result, source, is_nan(source));
}

// A reduction is by FN_ADD or FN_MAX. A sum keeps runs of 32 terms apart from its total, so that the error hardly grows
// with the length.
struct NAMED(Total) {
    real4 run, earlier;
};

real4 NAMED(identity)(uint function) {
    return real4(function == FN_MAX ? -INFINITY : 0);
}

real4 NAMED(join)(uint function, real4 x, real4 y) {
    precise real4 sum = x + y;
    return function == FN_MAX ? unless_nan(max(x, y), x, y) : sum;
}

NAMED(Total) NAMED(empty)(const uint function) {
    return NAMED(Total)(NAMED(identity)(function), NAMED(identity)(function));
}

NAMED(Total) NAMED(add_term)(const uint function, const NAMED(Total) old, const real4 values) {
    real4 own = JOINS_LANES ? mix(NAMED(identity)(function), values, exists) : values;
    NAMED(Total) total = NAMED(Total)(NAMED(join)(function, old.run, own), old.earlier);
    if (function == FN_ADD && term / TEAM % 32 == 0) total = NAMED(Total)(real4(0), total.earlier + total.run);
    return total;
}

shared real4 NAMED(shares)[GROUP_SIZE];

// Joins the totals of the team in pairs. Its first member gets the result.
real4 NAMED(finish)(const uint function, const NAMED(Total) total) {
    real4 value = NAMED(join)(function, total.run, total.earlier);
    uint self = gl_LocalInvocationID.x, spacing = JOINS_LANES ? 1 : TEAMS;
    [[unroll]] for (uint half_team = TEAM / 2; half_team > 0; half_team /= 2) {
        // Each member writes its share only once, so no later write can come before a read of it.
        if (member >= half_team && member < 2 * half_team) NAMED(shares)[self] = value;
        barrier();
        if (member < half_team) value = NAMED(join)(function, value, NAMED(shares)[self + half_team * spacing]);
    }
    if (TEAM > 1) barrier();
    if (JOINS_LANES) {
        value = NAMED(join)(function, value, value.zwxy);
        value = NAMED(join)(function, value, value.yxwz);
    }
    return value;
}

void NAMED(mention_reals)() {
    real4 x = NAMED(scalars)(0);
#define ROW(name, value) x = NAMED(apply_##name)(x, x, x);
#include "table.glsl"
#undef ROW
    x = NAMED(keep_nan)(NAMED(rare)(0, x, x, x), NAMED(select)(x, x, x));
    NAMED(finish)(0, NAMED(add_term)(0, NAMED(empty)(0), x));
}
