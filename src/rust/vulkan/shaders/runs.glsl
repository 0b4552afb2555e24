// What the products of quantised rows with a few others share: the prologue of those others, and the product of one
// run of 32 values. With BYTES, the others are rounded to bytes. The kernel has `prologue` among its parameters, and
// its own constants have ids up to 12.

// The function of a gate, or one of these.
layout(constant_id = 13) const uint PROLOGUE = 256;
const uint NO_PROLOGUE = 256, NORM_PROLOGUE = 257;
#define FIRST_BLOCK_ID 14
#include "blocks.glsl"
#include "epilogue.glsl"
#ifdef BYTES
#include "bytes.glsl"
#endif

const uint BLOCK_RUNS = BLOCK_LEN / 32;

// A norm's division is left until the sums are known.
vec4 after_prologue(vec4 values, vec4 factors) {
    if (PROLOGUE < NO_PROLOGUE) values = apply(PROLOGUE, values, values, record.prologue[0], record.prologue[1]);
    return values * factors;
}

float inverse_norm(float sum_of_squares, uint runs) {
    return inversesqrt(sum_of_squares / (32 * runs) + record.prologue[0]);
}

// A run of a narrow row. `totals` are the sums of its halves, or of the whole where they share their scale.
struct Run {
#ifdef BYTES
    int codes[8];
    float scale;
#else
    vec4 values[8];
#endif
    vec2 totals;
};

vec2 totals_by_scale(vec2 halves) {
    return TWO_SCALES ? halves : vec2(halves.x + halves.y, 0);
}

Wide load_if_wide(Block block, uint run) {
    const uvec4 NONE[2] = {uvec4(0), uvec4(0)};
    return IS_WIDE ? load_wide(block, run) : Wide(uvec4(0), NONE, NONE);
}

// The product of a block's run with another. `wide` is what `load_if_wide` gave for it.
float multiply(Block block, Wide wide, uint number, Run run) {
    float sum = 0, part = 0;
    int whole = 0;
    [[unroll]] for (uint index = 0; index < 8; ++index) {
        Quad quad = IS_WIDE ? unpack_wide(wide, number, index) : unpack(block, number, index);
        float total = run.totals[TWO_SCALES ? index / 4 : 0];
#ifdef BYTES
        whole += dotPacked4x8EXT(int(quad.zero == 128 ? quad.codes ^ 0x80808080u : quad.codes), run.codes[index]);
        part = quad.zero == 0 || quad.zero == 128 ? float(whole) : float(whole) - quad.zero * total;
#else
        vec4 x = run.values[index], level = quad.levels;
        part = fma(level.w, x.w, fma(level.z, x.z, fma(level.y, x.y, fma(level.x, x.x, part))));
#endif
        if (index == 7 || (TWO_SCALES && index == 3)) {
            float term = HAS_OFFSET ? quad.scale * part - quad.offset * total : quad.scale * part;
            sum = TWO_SCALES && index == 7 ? sum + term : term;
            part = 0;
            whole = 0;
        }
    }
#ifdef BYTES
    return sum * run.scale;
#else
    return sum;
#endif
}
