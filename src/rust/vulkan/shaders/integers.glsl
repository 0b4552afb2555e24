// Elements and functions for a program that computes in I32. Its operands are I32 or booleans. Arithmetic wraps around.

#define real int
#define real4 ivec4
#define raw4 uvec4
#define decode(type, bits) ivec4(bits)
#define encode(type, values) (type == TYPE_BOOL ? uvec4(is_true(values)) : uvec4(values))

bvec4 is_true(ivec4 x) {
    return notEqual(x, ivec4(0));
}

// The functions of `Function::takes_integers`, but for the select, which the program makes itself.
ivec4 apply(uint function, ivec4 x, ivec4 y, int s, int t) {
    switch (function) {
        case FN_ADD: return x + y;
        case FN_SUB: return x - y;
        case FN_MUL: return x * y;
        case FN_NEG: return -x;
        case FN_ABS: return mix(x, -x, lessThan(x, ivec4(0)));
        case FN_SGN: return sign(x);
        case FN_MIN: return min(x, y);
        case FN_MAX: return max(x, y);
        case FN_LESS: return ivec4(lessThan(x, y));
        case FN_LESS_EQUAL: return ivec4(lessThanEqual(x, y));
        case FN_EQUAL: return ivec4(equal(x, y));
        case FN_AND: return ivec4(is_true(x)) & ivec4(is_true(y));
        case FN_OR: return ivec4(is_true(x | y));
        case FN_FILL: return ivec4(s);
    }
    return ivec4(0);
}
