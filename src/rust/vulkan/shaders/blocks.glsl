// Decoding the first input, which is quantised. The crate of the formats has their layouts.
// The kernel has `codebook` among its parameters: the address of the format's table, if it has one.

layout(buffer_reference, std430, buffer_reference_align = 4) restrict readonly buffer Words { uint words[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer Pairs { uvec2 pairs[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Vectors { uvec4 vectors[]; };

// These follow the kernel's own constants.
layout(constant_id = FIRST_BLOCK_ID) const uint BLOCK_LEN = 32;
layout(constant_id = FIRST_BLOCK_ID + 1) const uint BLOCK_BYTES = 18;

// A block starts `skew` bytes after an aligned word. Every word that is read holds some of the block.
struct Block {
    uvec2 address;
    uint skew;
};

Block block_at(uvec2 start, uint number) {
    uint low, high, carry;
    umulExtended(number, BLOCK_BYTES, high, low);
    low = uaddCarry(start.x, low, carry);
    uint skew = BLOCK_BYTES % 4 == 0 ? 0 : low & (BLOCK_BYTES % 2 == 0 ? 2 : 3);
    return Block(uvec2(low - skew, start.y + high + carry), skew);
}

// The word that starts `rest` bytes after `4 * index`. `rest` is a constant, and even unless blocks are odd.
// Compilers share the loads of neighbouring words.
uint word(Block block, uint index, uint rest) {
    Words words = Words(block.address);
    uint skew = block.skew + rest;
    if (BLOCK_BYTES % 4 == 0) return words.words[index];
    if (BLOCK_BYTES % 2 != 0) {
        uint low = words.words[index + skew / 4], high = words.words[index + (skew + 3) / 4];
        return low >> 8 * (skew % 4) | high << (32 - 8 * (skew % 4)) % 32;
    }
    uint low = words.words[index], high = words.words[index + 1];
    return skew == 2 ? low >> 16 | high << 16 : rest == 0 ? low : high;
}

// As `word`, for the index `2 * pairs + part`, in fewer loads. The block goes on for 8 bytes more.
uint paired_word(Block block, uint pairs, uint part) {
    Pairs from = Pairs(block.address & uvec2(~7u, ~0u));
    uvec4 four = uvec4(from.pairs[pairs + part / 2], from.pairs[pairs + part / 2 + 1]);
    uvec3 three = part % 2 == 0 ? four.xyz : four.yzw;
    uvec2 two = (block.address.x & 4) == 0 ? three.xy : three.yz;
    return block.skew == 0 ? two.x : two.x >> 16 | two.y << 16;
}

uint bits(uint value, uint first, uint count) {
    return bitfieldExtract(value, int(first), int(count));
}

// `count` bits from bit `first` of the byte or the pair of bytes at `at`.
uint field(Block block, uint at, uint first, uint count) {
    return bits(Words(block.address).words[(at + block.skew) / 4], (at + block.skew) % 4 * 8 + first, count);
}

float half_at(Block block, uint at) {
    return unpackHalf2x16(field(block, at, 0, 16)).x;
}

// Field `index` of a list that starts at byte `at`.
uint listed(Block block, uint at, uint index, uint count) {
    return field(block, at + index * count / 8, index * count % 8, count);
}

uvec4 bytes_of(uint bytes) {
    return uvec4(bytes & 255, bits(bytes, 8, 8), bits(bytes, 16, 8), bytes >> 24);
}

// Each byte less `zero`. Most devices convert an integer more slowly than they do this.
vec4 levels(uint bytes, float zero) {
    precise vec4 values = uintBitsToFloat(bytes_of(bytes) | 0x4B000000) - (8388608 + zero);
    return values;
}

// The low `count` bits of each byte, after a shift.
uint sliced(uint bytes, uint shift, uint count) {
    return bytes >> shift & ((1u << count) - 1) * 0x01010101;
}

// Four bits, as the low bits of four bytes.
uint spread(uint flags) {
    return (flags & 15) * 0x00204081 & 0x01010101;
}

// For a table of floats.
vec4 looked_up(uint bytes) {
    Words table = Words(record.codebook);
    uvec4 at = bytes_of(bytes);
    return uintBitsToFloat(uvec4(table.words[at.x], table.words[at.y], table.words[at.z], table.words[at.w]));
}

// For a table of bytes: four of them, with a sign for each.
vec4 grid(uint index, uint signs) {
    return uintBitsToFloat(floatBitsToUint(levels(Words(record.codebook).words[index], 0))
        | bytes_of(spread(signs)) << 31);
}

// Four of eight signs, of which the last makes their number even.
uint even_signs(uint seven, uint quad) {
    return (seven | (bitCount(seven) & 1) << 7) >> quad % 2 * 4;
}

// A value is `scale * level - offset`. Each 16 elements share the last two.
struct Quad {
    vec4 levels;
    float scale, offset;
    // The levels are these bytes less `zero`, unless that is negative.
    uint codes;
    float zero;
};

Quad coded(uint codes, float zero, float scale, float offset) {
    return Quad(levels(codes, zero), scale, offset, codes, zero);
}

Quad scaled(vec4 levels, float scale) {
    return Quad(levels, scale, 0, 0, -1);
}

const bool HAS_OFFSET = TYPE_1 == TYPE_Q4_1 || TYPE_1 == TYPE_Q5_1 || TYPE_1 == TYPE_Q2_K || TYPE_1 == TYPE_Q4_K
    || TYPE_1 == TYPE_Q5_K;
const bool TWO_SCALES = TYPE_1 == TYPE_Q2_K || TYPE_1 == TYPE_Q3_K || TYPE_1 == TYPE_Q6_K || TYPE_1 == TYPE_IQ2_XS
    || TYPE_1 == TYPE_IQ2_S || TYPE_1 == TYPE_IQ1_M || TYPE_1 == TYPE_NVFP4;

// What an even run and the next need of a block of Q4_K or Q5_K, which are made of aligned vectors.
struct Wide {
    uvec4 head, codes[2], fifths[2];
};

const bool IS_WIDE = TYPE_1 == TYPE_Q4_K || TYPE_1 == TYPE_Q5_K;

Wide load_wide(Block block, uint run) {
    Vectors from = Vectors(block.address);
    uint first = (TYPE_1 == TYPE_Q4_K ? 1 : 3) + run / 2 * 2;
    return Wide(from.vectors[0], uvec4[](from.vectors[first], from.vectors[first + 1]),
        uvec4[](from.vectors[1], from.vectors[2]));
}

Quad unpack_wide(Wide wide, uint run, uint quad) {
    uint codes = sliced((quad < 4 ? wide.codes[0] : wide.codes[1])[quad % 4], run % 2 * 4, 4);
    if (TYPE_1 == TYPE_Q5_K) codes |= sliced((quad < 4 ? wide.fifths[0] : wide.fifths[1])[quad % 4], run, 1) << 4;
    uvec3 own = wide.head.yzw >> run % 4 * 8;
    uvec2 six = run < 4 ? own.xy & 63 : uvec2(own.z, own.z >> 4) & 15 | own.xy >> 2 & 48;
    vec2 both = unpackHalf2x16(wide.head.x) * vec2(six);
    return coded(codes, 0, both.x, both.y);
}

// Quad `quad` of the block's run `run`. A run is 32 elements.
Quad unpack(Block b, uint run, uint quad) {
    // Where 16 bytes hold a run, their low halves come first.
    uint part = quad % 4, side = quad / 4, eighth = 4 * run + quad / 2;
    switch (TYPE_1) {
    case TYPE_Q4_0:
        return coded(sliced(word(b, part, 2), 4 * side, 4), 8, half_at(b, 0), 0);
    case TYPE_Q4_1:
        return coded(sliced(word(b, 1 + part, 0), 4 * side, 4), 0, half_at(b, 0), -half_at(b, 2));
    case TYPE_Q5_0: {
        uint codes = sliced(word(b, 1 + part, 2), 4 * side, 4) | spread(word(b, 0, 2) >> 4 * quad) << 4;
        return coded(codes, 16, half_at(b, 0), 0);
    }
    case TYPE_Q5_1: {
        uint codes = sliced(word(b, 2 + part, 0), 4 * side, 4) | spread(word(b, 1, 0) >> 4 * quad) << 4;
        return coded(codes, 0, half_at(b, 0), -half_at(b, 2));
    }
    case TYPE_Q8_0:
        return coded(word(b, quad, 2) ^ 0x80808080u, 128, half_at(b, 0), 0);
    case TYPE_Q8_1:
        return coded(word(b, 1 + quad, 0) ^ 0x80808080u, 128, half_at(b, 0), 0);
    case TYPE_Q8_K:
        return coded(word(b, 1 + 8 * run + quad, 0) ^ 0x80808080u, 128, uintBitsToFloat(word(b, 0, 0)), 0);
    case TYPE_Q2_K: {
        uint codes = sliced(word(b, 4 + run / 4 * 8 + quad, 0), run % 4 * 2, 2), both = listed(b, 0, 2 * run + side, 8);
        return coded(codes, 0, half_at(b, 80) * float(both & 15), half_at(b, 82) * float(both >> 4));
    }
    case TYPE_Q3_K: {
        uint codes = sliced(word(b, 8 + run / 4 * 8 + quad, 0), run % 4 * 2, 2) | sliced(word(b, quad, 0), run, 1) << 2;
        uint own = 2 * run + side;
        uint scale = field(b, 96 + own % 8, own / 8 * 4, 4) | field(b, 104 + own % 4, own / 4 * 2, 2) << 4;
        return coded(codes, 4, half_at(b, 108) * (float(scale) - 32), 0);
    }
    case TYPE_Q4_K:
    case TYPE_Q5_K:
        return unpack_wide(load_wide(b, run), run, quad);
    case TYPE_Q6_K: {
        uint low = sliced(paired_word(b, run / 4 * 8 + run % 2 * 4, quad), run % 4 / 2 * 4, 4);
        uint high = sliced(paired_word(b, 16 + run / 4 * 4, quad), run % 4 * 2, 2);
        float scale = float(bitfieldExtract(int(field(b, 192 + 2 * run, 0, 16)), int(8 * side), 8));
        return coded(low | high << 4, 32, half_at(b, 208) * scale, 0);
    }
    case TYPE_IQ4_NL:
        return scaled(looked_up(sliced(word(b, part, 2), 4 * side, 4)), half_at(b, 0));
    case TYPE_IQ4_XS: {
        uint scale = bits(word(b, 1, 0), 4 * run, 4) | bits(word(b, 0, 0), 16 + 2 * run, 2) << 4;
        return scaled(looked_up(sliced(word(b, 2 + 4 * run + part, 0), 4 * side, 4)),
            half_at(b, 0) * (float(scale) - 32));
    }
    case TYPE_MXFP4:
    case TYPE_NVFP4: {
        // The table has the 16 levels, and then the scale for each byte.
        bool mx = TYPE_1 == TYPE_MXFP4;
        uint codes = mx ? sliced(word(b, part, 1), 4 * side, 4)
            : sliced(word(b, 1 + 4 * run + 2 * side + part % 2, 0), part / 2 * 4, 4);
        uint scale = Words(record.codebook).words[16 + listed(b, 0, mx ? 0 : 2 * run + side, 8)];
        return scaled(looked_up(codes), uintBitsToFloat(scale));
    }
    case TYPE_Q1_0:
        return coded(spread(listed(b, 2, 8 * run + quad, 4)) << 1, 1, half_at(b, 0), 0);
    case TYPE_Q2_0: {
        uint pairs = listed(b, 2, 8 * run + quad, 8);
        return coded((pairs | pairs << 6 | pairs << 12 | pairs << 18) & 0x03030303, 1, half_at(b, 0), 0);
    }
    case TYPE_TQ1_0: {
        // Digits in base 3 of 32 bytes, then of 16, then of 4.
        uint at = 8 * run + quad, digit = at < 40 ? at / 8 : at < 60 ? (at - 40) / 4 : at - 60;
        uint power = digit == 4 ? 81 : bits(0x1B090301, 8 * digit, 8);
        uvec4 fractions = bytes_of(word(b, at < 40 ? at % 8 : at < 60 ? 8 + at % 4 : 12, 0)) * power & 255;
        return scaled(vec4(fractions * 3 >> 8) - 1, half_at(b, 52));
    }
    case TYPE_TQ2_0:
        return coded(sliced(word(b, run / 4 * 8 + quad, 0), run % 4 * 2, 2), 1, half_at(b, 64), 0);
    case TYPE_IQ2_XXS: {
        uint rest = word(b, 2 * run + 1, 2), index = bits(word(b, 2 * run, 2), quad / 2 * 8, 8);
        vec4 values = grid(2 * index + quad % 2, even_signs(bits(rest, quad / 2 * 7, 7), quad));
        return scaled(values, half_at(b, 0) * (0.125 + 0.25 * float(rest >> 28)));
    }
    case TYPE_IQ2_XS: {
        uint both = field(b, 2 + 2 * eighth, 0, 16);
        vec4 values = grid(2 * (both & 511) + quad % 2, even_signs(both >> 9, quad));
        return scaled(values, half_at(b, 0) * (0.125 + 0.25 * float(listed(b, 66, 2 * run + side, 4))));
    }
    case TYPE_IQ2_S: {
        uint index = listed(b, 2, eighth, 8) | listed(b, 66, eighth, 2) << 8;
        vec4 values = grid(2 * index + quad % 2, listed(b, 34, 8 * run + quad, 4));
        return scaled(values, half_at(b, 0) * (0.125 + 0.25 * float(listed(b, 74, 2 * run + side, 4))));
    }
    case TYPE_IQ3_XXS: {
        uint rest = word(b, 16 + run, 2);
        vec4 values = grid(listed(b, 2, 8 * run + quad, 8), even_signs(bits(rest, quad / 2 * 7, 7), quad));
        return scaled(values, half_at(b, 0) * (0.25 + 0.5 * float(rest >> 28)));
    }
    case TYPE_IQ3_S: {
        uint at = 8 * run + quad;
        vec4 values = grid(listed(b, 2, at, 8) | listed(b, 66, at, 1) << 8, listed(b, 74, at, 4));
        return scaled(values, half_at(b, 0) * float(1 + 2 * listed(b, 106, run, 4)));
    }
    case TYPE_IQ1_S: {
        uint rest = field(b, 34 + 2 * run, 0, 16), index = listed(b, 2, eighth, 8) | bits(rest, quad / 2 * 3, 3) << 8;
        vec4 values = grid(2 * index + quad % 2, 0) - (rest >> 15 == 0 ? 0.875 : 1.125);
        return scaled(values, half_at(b, 0) * float(1 + 2 * bits(rest, 12, 3)));
    }
    case TYPE_IQ1_M: {
        uint rest = listed(b, 32, eighth, 4), index = listed(b, 0, eighth, 8) | (rest & 7) << 8;
        uint low = word(b, 12, 0), high = word(b, 13, 0);
        uint unit = bits(low, 12, 4) | low >> 28 << 4 | bits(high, 12, 4) << 8 | high >> 28 << 12;
        uint scale = field(b, 48 + run / 2 * 2, (run % 2 * 2 + side) * 3, 3);
        vec4 values = grid(2 * index + quad % 2, 0) - (rest < 8 ? 0.875 : 1.125);
        return scaled(values, unpackHalf2x16(unit).x * float(1 + 2 * scale));
    }
    }
    return scaled(vec4(NAN), NAN);
}

// The aligned four from an element on.
vec4 decode_quad(uint index) {
    Quad quad = unpack(block_at(record.addresses[1], index / BLOCK_LEN), index % BLOCK_LEN / 32, index % 32 / 4);
    return HAS_OFFSET ? quad.scale * quad.levels - quad.offset : quad.scale * quad.levels;
}
