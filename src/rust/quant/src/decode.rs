//! Blocks to values. A function for each format gives its layout, as offsets in bytes.

use std::array::from_fn;

use half::f16;

use crate::bits::*;
use crate::{Format, codebooks};

pub static IQ1_WORDS: [[f32; 8]; 2048] = expand(&codebooks::IQ1_S, &IQ1_LEVELS);
pub static IQ2_XXS_WORDS: [[f32; 8]; 256] = expand(&codebooks::IQ2_XXS, &IQ2_LEVELS);
pub static IQ2_XS_WORDS: [[f32; 8]; 512] = expand(&codebooks::IQ2_XS, &IQ2_LEVELS);
pub static IQ2_S_WORDS: [[f32; 8]; 1024] = expand(&codebooks::IQ2_S, &IQ2_LEVELS);
pub static IQ3_XXS_WORDS: [[f32; 4]; 256] = expand(&codebooks::IQ3_XXS, &IQ3_XXS_LEVELS);
pub static IQ3_S_WORDS: [[f32; 4]; 512] = expand(&codebooks::IQ3_S, &IQ3_S_LEVELS);

/// For each byte, -1 where it has a bit and 1 elsewhere.
static SIGNS: [[f32; 8]; 256] = {
    let (mut signs, mut at) = ([[1.0; 8]; 256], 0);
    while at < 256 * 8 {
        if (at / 8) >> (at % 8) & 1 == 1 {
            signs[at / 8][at % 8] = -1.0;
        }
        at += 1;
    }
    signs
};

impl Format {
    /// Decodes whole blocks.
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        assert!(self.fits(values.len(), bytes.len()), "values and bytes are not the same whole blocks");
        match self {
            Self::Q4_0 => each(bytes, values, q4_0),
            Self::Q4_1 => each(bytes, values, q4_1),
            Self::Q5_0 => each(bytes, values, q5_0),
            Self::Q5_1 => each(bytes, values, q5_1),
            Self::Q8_0 => each(bytes, values, q8_0),
            Self::Q8_1 => each(bytes, values, q8_1),
            Self::Q2_K => each(bytes, values, q2_k),
            Self::Q3_K => each(bytes, values, q3_k),
            Self::Q4_K => each(bytes, values, q4_k),
            Self::Q5_K => each(bytes, values, q5_k),
            Self::Q6_K => each(bytes, values, q6_k),
            Self::Q8_K => each(bytes, values, q8_k),
            Self::IQ2_XXS => each(bytes, values, iq2_xxs),
            Self::IQ2_XS => each(bytes, values, iq2_xs),
            Self::IQ2_S => each(bytes, values, iq2_s),
            Self::IQ3_XXS => each(bytes, values, iq3_xxs),
            Self::IQ3_S => each(bytes, values, iq3_s),
            Self::IQ1_S => each(bytes, values, iq1_s),
            Self::IQ1_M => each(bytes, values, iq1_m),
            Self::IQ4_NL => each(bytes, values, iq4_nl),
            Self::IQ4_XS => each(bytes, values, iq4_xs),
            Self::TQ1_0 => each(bytes, values, tq1_0),
            Self::TQ2_0 => each(bytes, values, tq2_0),
            Self::MXFP4 => each(bytes, values, mxfp4),
            Self::NVFP4 => each(bytes, values, nvfp4),
            Self::Q1_0 => each(bytes, values, q1_0),
            Self::Q2_0 => each(bytes, values, q2_0),
        }
    }
}

fn each<const BYTES: usize, const LEN: usize>(
    bytes: &[u8],
    values: &mut [f32],
    decode: impl Fn(&[u8; BYTES], &mut [f32; LEN]),
) {
    bytes.as_chunks().0.iter().zip(values.as_chunks_mut().0).for_each(|(block, values)| decode(block, values));
}

/// Inlined and unrolled, this loop is vectorised badly, and takes twice as long.
#[inline(never)]
fn fill(values: &mut [f32], codes: &[u8], value: impl Fn(u8) -> f32) {
    values.iter_mut().zip(codes).for_each(|(slot, &code)| *slot = value(code));
}

/// `value` gives the function of a code for each group of `GROUP` values.
#[inline(always)]
fn fill_groups<const GROUP: usize, F: Fn(u8) -> f32>(values: &mut [f32], codes: &[u8], value: impl Fn(usize) -> F) {
    let groups = values.as_chunks_mut::<GROUP>().0.iter_mut().zip(codes.as_chunks::<GROUP>().0);
    groups.enumerate().for_each(|(group, (values, codes))| fill(values, codes, value(group)));
}

/// Puts `high` above the lowest `bits` bits.
#[inline(always)]
fn join<const N: usize>(mut low: [u8; N], high: [u8; N], bits: u8) -> [u8; N] {
    low.iter_mut().zip(&high).for_each(|(low, high)| *low |= high << bits);
    low
}

#[inline(always)]
fn centred(code: u8, centre: i32) -> f32 {
    (i32::from(code) - centre) as f32
}

#[inline(always)]
fn signed(code: u8) -> f32 {
    (code as i8).into()
}

/// The two values that a byte of 4-bit codes stands for lie half of `values` apart.
#[inline(always)]
fn look_up(values: &mut [f32], bytes: &[u8], levels: &[i8; 16], scale: f32) {
    let levels = levels.map(|level| scale * f32::from(level));
    let (low, high) = values.split_at_mut(values.len() / 2);
    for ((low, high), byte) in low.iter_mut().zip(high).zip(bytes) {
        (*low, *high) = (levels[usize::from(byte & 15)], levels[usize::from(byte >> 4)]);
    }
}

fn q4_0(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(values, &unpack::<4, 16, 32>(&block[2..]), |code| scale * centred(code, 8));
}

fn q4_1(block: &[u8; 20], values: &mut [f32; 32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    fill(values, &unpack::<4, 16, 32>(&block[4..]), |code| scale * f32::from(code) + offset);
}

/// 32 fifth bits, then the low four bits.
#[inline(always)]
fn five_bits(bytes: &[u8]) -> [u8; 32] {
    let mut codes = [0; 32];
    for (number, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
        const ONES: u64 = 0x0101_0101_0101_0101;
        let low = u64::from_le_bytes(bytes[4..].as_chunks().0[number % 2]) >> (number / 2 * 4);
        // The product copies a byte, the mask keeps another bit of each copy, and the sum carries that to the top.
        let high = ((u64::from(bytes[number]) * ONES) & 0x8040_2010_0804_0201) + 0x7f * ONES;
        *codes = (low & (15 * ONES) | (high >> 3) & (16 * ONES)).to_le_bytes();
    }
    codes
}

fn q5_0(block: &[u8; 22], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(values, &five_bits(&block[2..]), |code| scale * centred(code, 16));
}

fn q5_1(block: &[u8; 24], values: &mut [f32; 32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    fill(values, &five_bits(&block[4..]), |code| scale * f32::from(code) + offset);
}

fn q8_0(block: &[u8; 34], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(values, &block[2..], |code| scale * signed(code));
}

/// The sum of the values, at 2, is for dot products.
fn q8_1(block: &[u8; 36], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(values, &block[4..], |code| scale * signed(code));
}

/// The sums of each 16 codes, at 260, are for dot products.
fn q8_k(block: &[u8; 292], values: &mut [f32; 256]) {
    let scale = f32::from_bits(u32_at(block, 0));
    fill(values, &block[4..260], |code| scale * signed(code));
}

fn q2_k(block: &[u8; 84], values: &mut [f32; 256]) {
    let (scale, depth) = (half_at(block, 80), half_at(block, 82));
    fill_groups::<16, _>(values, &unpack::<2, 32, 256>(&block[16..]), |group| {
        let (scale, depth) = (scale * f32::from(block[group] & 15), depth * f32::from(block[group] >> 4));
        move |code| scale * f32::from(code) - depth
    });
}

fn q3_k(block: &[u8; 110], values: &mut [f32; 256]) {
    let codes = join(unpack::<2, 32, 256>(&block[32..]), unpack::<1, 32, 256>(block), 2);
    let (scale, scales) =
        (half_at(block, 108), join(unpack::<4, 8, 16>(&block[96..]), unpack::<2, 4, 16>(&block[104..]), 4));
    fill_groups::<16, _>(values, &codes, |group| {
        let scale = scale * centred(scales[group], 32);
        move |code| scale * centred(code, 4)
    });
}

/// Q4_K and Q5_K begin alike: two halves, then 6 bits for the scale and for the depth of each group. Those of the
/// last four groups have their low bits in the last four bytes, and their high bits above the first four groups'.
#[inline(always)]
fn six_bit_groups(block: &[u8], codes: &[u8; 256], values: &mut [f32; 256]) {
    let (scale, depth, packed) = (half_at(block, 0), half_at(block, 2), &block[4..16]);
    let field = |group: usize, which: usize| match group {
        ..4 => packed[4 * which + group] & 63,
        _ => (packed[group + 4] >> (4 * which)) & 15 | (packed[4 * which + group - 4] >> 6) << 4,
    };
    fill_groups::<32, _>(values, codes, |group| {
        let (scale, depth) = (scale * f32::from(field(group, 0)), depth * f32::from(field(group, 1)));
        move |code| scale * f32::from(code) - depth
    });
}

fn q4_k(block: &[u8; 144], values: &mut [f32; 256]) {
    six_bit_groups(block, &unpack::<4, 32, 256>(&block[16..]), values);
}

fn q5_k(block: &[u8; 176], values: &mut [f32; 256]) {
    six_bit_groups(block, &join(unpack::<4, 32, 256>(&block[48..]), unpack::<1, 32, 256>(&block[16..]), 4), values);
}

fn q6_k(block: &[u8; 210], values: &mut [f32; 256]) {
    let (scale, codes) =
        (half_at(block, 208), join(unpack::<4, 64, 256>(block), unpack::<2, 32, 256>(&block[128..]), 4));
    fill_groups::<16, _>(values, &codes, |group| {
        let scale = scale * signed(block[192 + group]);
        move |code| scale * centred(code, 32)
    });
}

fn iq4_nl(block: &[u8; 18], values: &mut [f32; 32]) {
    look_up(values, &block[2..], &codebooks::IQ4_NL, half_at(block, 0));
}

fn iq4_xs(block: &[u8; 136], values: &mut [f32; 256]) {
    let (scale, scales) = (half_at(block, 0), join(unpack::<4, 1, 8>(&block[4..]), unpack::<2, 1, 8>(&block[2..]), 4));
    for (group, values) in values.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        look_up(values, &block[8 + 16 * group..][..16], &codebooks::IQ4_NL, scale * centred(scales[group], 32));
    }
}

fn mxfp4(block: &[u8; 17], values: &mut [f32; 32]) {
    look_up(values, &block[1..], &FP4, power_scale(block[0]));
}

fn nvfp4(block: &[u8; 36], values: &mut [f32; 64]) {
    for (group, values) in values.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        look_up(values, &block[4 + 8 * group..][..8], &FP4, e4m3_scale(block[group]));
    }
}

/// A byte is a fraction of 256 whose digits in base 3 are the codes.
fn tq1_0(block: &[u8; 54], values: &mut [f32; 256]) {
    let (mut codes, mut first_byte, mut first_code) = ([0; 256], 0, 0);
    for (len, digits) in TRIT_RUNS {
        for power in &[1, 3, 9, 27, 81][..digits] {
            for (code, byte) in codes[first_code..][..len].iter_mut().zip(&block[first_byte..]) {
                *code = ((u16::from(byte.wrapping_mul(*power)) * 3) >> 8) as u8;
            }
            first_code += len;
        }
        first_byte += len;
    }
    let scale = half_at(block, 52);
    fill(values, &codes, |code| scale * centred(code, 1));
}

fn tq2_0(block: &[u8; 66], values: &mut [f32; 256]) {
    let scale = half_at(block, 64);
    fill(values, &unpack::<2, 32, 256>(block), |code| scale * centred(code, 1));
}

fn q1_0(block: &[u8; 18], values: &mut [f32; 128]) {
    let scale = half_at(block, 0);
    for (values, &byte) in values.as_chunks_mut().0.iter_mut().zip(&block[2..]) {
        *values = SIGNS[usize::from(!byte)].map(|sign| scale * sign);
    }
}

fn q2_0(block: &[u8; 18], values: &mut [f32; 64]) {
    let scale = half_at(block, 0);
    for (values, &byte) in values.as_chunks_mut::<4>().0.iter_mut().zip(&block[2..]) {
        *values = from_fn(|at| scale * (f32::from(byte >> (2 * at) & 3) - 1.0));
    }
}

/// `parts` gives the scale, the codeword and the signs of each 8 values.
#[inline(always)]
fn fill_words(values: &mut [f32; 256], parts: impl Fn(usize) -> (f32, [f32; 8], u8)) {
    for (number, values) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let (scale, word, signs) = parts(number);
        let signs = &SIGNS[usize::from(signs)];
        *values = from_fn(|at| scale * word[at] * signs[at]);
    }
}

/// The eighth sign makes the number of minus signs even.
#[inline(always)]
fn even_signs(seven: u32) -> u8 {
    let seven = seven as u8 & 127;
    seven | (seven.count_ones() as u8) << 7
}

#[inline(always)]
fn odd(code: impl Into<u32>) -> f32 {
    (2 * code.into() as i32 + 1) as f32
}

#[inline(always)]
fn pair(word: impl Fn(usize) -> [f32; 4]) -> [f32; 8] {
    let halves = [word(0), word(1)];
    from_fn(|at| halves[at / 4][at % 4])
}

/// Each 32 values have 4 bytes of indices, then 32 bits: 7 signs for each codeword, and a scale.
fn iq2_xxs(block: &[u8; 66], values: &mut [f32; 256]) {
    let scale = half_at(block, 0) / 8.0;
    fill_words(values, |number| {
        let (group, place) = (2 + number / 4 * 8, number % 4);
        let rest = u32_at(block, group + 4);
        (scale * odd(rest >> 28), IQ2_XXS_WORDS[usize::from(block[group + place])], even_signs(rest >> (7 * place)))
    });
}

fn iq2_xs(block: &[u8; 74], values: &mut [f32; 256]) {
    let (scale, scales) = (half_at(block, 0) / 8.0, unpack::<4, 1, 16>(&block[66..]));
    fill_words(values, |number| {
        let code = u16_at(block, 2 + 2 * number);
        (scale * odd(scales[number / 2]), IQ2_XS_WORDS[usize::from(code & 511)], even_signs((code >> 9).into()))
    });
}

fn iq2_s(block: &[u8; 82], values: &mut [f32; 256]) {
    let (scale, scales) = (half_at(block, 0) / 8.0, unpack::<4, 1, 16>(&block[74..]));
    fill_words(values, |number| {
        let high = (block[66 + number / 4] >> (number % 4 * 2)) & 3;
        let index = usize::from(block[2 + number]) | usize::from(high) << 8;
        (scale * odd(scales[number / 2]), IQ2_S_WORDS[index], block[34 + number])
    });
}

fn iq3_xxs(block: &[u8; 98], values: &mut [f32; 256]) {
    let scale = half_at(block, 0) / 4.0;
    fill_words(values, |number| {
        let rest = u32_at(block, 66 + number / 4 * 4);
        let word = pair(|half| IQ3_XXS_WORDS[usize::from(block[2 + 2 * number + half])]);
        (scale * odd(rest >> 28), word, even_signs(rest >> (number % 4 * 7)))
    });
}

fn iq3_s(block: &[u8; 110], values: &mut [f32; 256]) {
    let (scale, scales) = (half_at(block, 0), unpack::<4, 1, 8>(&block[106..]));
    fill_words(values, |number| {
        let high = usize::from(block[66 + number / 4] >> (number % 4 * 2));
        let word = pair(|half| IQ3_S_WORDS[usize::from(block[2 + 2 * number + half]) | ((high >> half) & 1) << 8]);
        (scale * odd(scales[number / 4]), word, block[74 + number])
    });
}

#[inline(always)]
fn shifted_word(low: u8, high: u16, down: bool) -> [f32; 8] {
    let shift = [IQ1_SHIFT, -IQ1_SHIFT][usize::from(down)];
    IQ1_WORDS[usize::from(low) | usize::from(high & 7) << 8].map(|level| level + shift)
}

/// Each 32 values have 16 bits: 3 high bits for each index, 3 of scale, and the direction of the shift.
fn iq1_s(block: &[u8; 50], values: &mut [f32; 256]) {
    let scale = half_at(block, 0);
    fill_words(values, |number| {
        let rest = u16_at(block, 34 + number / 4 * 2);
        (scale * odd((rest >> 12) & 7), shifted_word(block[2 + number], rest >> (number % 4 * 3), rest >> 15 == 1), 0)
    });
}

/// The last 4 fields of 16 bits each hold 4 scales of 3 bits, and a quarter of the block's scale.
fn iq1_m(block: &[u8; 56], values: &mut [f32; 256]) {
    let fields: [u16; 4] = from_fn(|field| u16_at(block, 48 + 2 * field));
    let scale = f16::from_bits((0..4).map(|field| (fields[field] >> 12) << (4 * field)).sum()).to_f32_const();
    fill_words(values, |number| {
        let high = u16::from(block[32 + number / 2] >> (number % 2 * 4));
        let code = (fields[number / 8] >> (number / 2 % 4 * 3)) & 7;
        (scale * odd(code), shifted_word(block[number], high, high & 8 != 0), 0)
    });
}
