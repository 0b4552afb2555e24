//! For each format, its search and the packing of the result into a block of zeros. [`crate::decode`] has the layouts.

use std::array::from_fn;

use half::f16;

use super::grid::{self, Freedom, Search};
use super::levels::*;
use super::scaled::{self, Reaches, steps};
use super::{Input, plain, shifted};
use crate::bits::*;

const BYTE_LEVELS: Whole = Whole(-127.0, 127.0);
const BYTE_REACHES: &Reaches = &[steps(127.0, -0.5)];
const UNEVEN_REACHES: &Reaches = &[steps(-148.0, 7.0), steps(92.0, 7.0)];

#[inline(always)]
fn centred(input: Input<32>, centre: f32) -> (f32, [u8; 32]) {
    if input.importance.is_none() {
        return plain::centred(input.values, centre);
    }
    let reaches = [steps(-centre - 1.0, 0.25), steps(-centre + 1.0, 0.25), steps(centre - 1.75, 0.25)];
    scaled::single(Whole(-centre, centre - 1.0), &reaches, &input.bounded(), &input.weights())
}

#[inline(always)]
fn with_offset(input: Input<32>, top: f32, block: &mut [u8]) -> [u8; 32] {
    let (scale, offset, codes) = match input.importance {
        None => plain::shifted(input.values, top),
        Some(_) => shifted::single(top, &input.bounded(), &input.weights()),
    };
    put_half(block, 0, scale);
    put_half(block, 2, offset);
    codes
}

#[inline(always)]
fn signed(input: Input<32>) -> (f32, [u8; 32]) {
    if input.importance.is_none() {
        return plain::signed(input.values);
    }
    let (scale, codes) = scaled::single(BYTE_LEVELS, BYTE_REACHES, &input.bounded(), &input.weights());
    (scale, codes.map(|code| code.wrapping_sub(127)))
}

/// Bit `bit` of each code, eight to a byte.
#[inline(always)]
fn pack_bit(codes: &[u8], bit: usize, bytes: &mut [u8]) {
    for (byte, &eight) in bytes.iter_mut().zip(codes.as_chunks().0) {
        // The product moves the lowest bit of each byte into the top byte.
        let bits = (u64::from_le_bytes(eight) >> bit) & 0x0101_0101_0101_0101;
        *byte = (bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
}

fn sum(codes: &[u8]) -> i16 {
    codes.iter().map(|&code| i16::from(code as i8)).sum()
}

pub fn q4_0(input: Input<32>, block: &mut [u8; 18]) {
    let (scale, codes) = centred(input, 8.0);
    put_half(block, 0, scale);
    pack::<4, 16>(&codes, 0, &mut block[2..]);
}

pub fn q4_1(input: Input<32>, block: &mut [u8; 20]) {
    let codes = with_offset(input, 15.0, block);
    pack::<4, 16>(&codes, 0, &mut block[4..]);
}

pub fn q5_0(input: Input<32>, block: &mut [u8; 22]) {
    let (scale, codes) = centred(input, 16.0);
    put_half(block, 0, scale);
    pack_bit(&codes, 4, &mut block[2..]);
    pack::<4, 16>(&codes, 0, &mut block[6..]);
}

pub fn q5_1(input: Input<32>, block: &mut [u8; 24]) {
    let codes = with_offset(input, 31.0, block);
    pack_bit(&codes, 4, &mut block[4..]);
    pack::<4, 16>(&codes, 0, &mut block[8..]);
}

pub fn q8_0(input: Input<32>, block: &mut [u8; 34]) {
    let (scale, codes) = signed(input);
    put_half(block, 0, scale);
    put(block, 2, codes);
}

pub fn q8_1(input: Input<32>, block: &mut [u8; 36]) {
    let (scale, codes) = signed(input);
    put_half(block, 0, scale);
    put_half(block, 2, bound(scale * f32::from(sum(&codes)), -HALF_MAX, HALF_MAX));
    put(block, 4, codes);
}

pub fn q8_k(input: Input<256>, block: &mut [u8; 292]) {
    let (low, high) = range(input.values);
    let mut scale = larger(high, -low) / 127.0;
    if input.importance.is_some() {
        // The scale is an F32, so the values may be of any size until they are divided by it.
        let values = input.values.map(|value| value * inverse(scale));
        scale *= scaled::fit(BYTE_LEVELS, BYTE_REACHES, &values, &input.weights()).scale.abs();
    }
    let scale = smaller(scale, (f32::MAX / 127.0).next_down());
    put(block, 0, scale.to_le_bytes());
    let (codes, sums) = block[4..].split_at_mut(256);
    BYTE_LEVELS.encode(input.values, scale, codes);
    codes.iter_mut().for_each(|code| *code = code.wrapping_sub(127));
    for (group, codes) in codes.as_chunks::<16>().0.iter().enumerate() {
        put(sums, 2 * group, sum(codes).to_le_bytes());
    }
}

pub fn q2_k(input: Input<256>, block: &mut [u8; 84]) {
    let found = shifted::grouped::<16>(3.0, 15.0, &input.bounded(), &input.weights());
    put::<16>(block, 0, from_fn(|group| found.scales[group] | found.depths[group] << 4));
    pack::<2, 32>(&found.codes, 0, &mut block[16..]);
    put_half(block, 80, found.scale);
    put_half(block, 82, found.depth);
}

pub fn q3_k(input: Input<256>, block: &mut [u8; 110]) {
    let reaches = [[-4.7, -4.35, -4.0, -3.7, -3.4, 2.7, 3.0, 3.4]];
    let (scale, scales, codes) =
        scaled::grouped::<16>(Whole(-4.0, 3.0), &reaches, 64.0, &input.bounded(), &input.weights());
    pack::<1, 32>(&codes, 2, block);
    pack::<2, 32>(&codes, 0, &mut block[32..]);
    pack::<4, 8>(&scales, 0, &mut block[96..]);
    pack::<2, 4>(&scales, 4, &mut block[104..]);
    put_half(block, 108, scale);
}

/// Fills the 16 bytes that Q4_K and Q5_K begin with.
fn six_bit_groups(input: Input<256>, top: f32, block: &mut [u8]) -> [u8; 256] {
    let found = shifted::grouped::<8>(top, 63.0, &input.bounded(), &input.weights());
    put_half(block, 0, found.scale);
    put_half(block, 2, found.depth);
    for (which, fields) in [found.scales, found.depths].into_iter().enumerate() {
        for group in 0..4 {
            block[4 + 4 * which + group] = fields[group] | (fields[group + 4] >> 4) << 6;
            block[12 + group] |= (fields[group + 4] & 15) << (4 * which);
        }
    }
    found.codes
}

pub fn q4_k(input: Input<256>, block: &mut [u8; 144]) {
    let codes = six_bit_groups(input, 15.0, block);
    pack::<4, 32>(&codes, 0, &mut block[16..]);
}

pub fn q5_k(input: Input<256>, block: &mut [u8; 176]) {
    let codes = six_bit_groups(input, 31.0, block);
    pack::<1, 32>(&codes, 4, &mut block[16..]);
    pack::<4, 32>(&codes, 0, &mut block[48..]);
}

pub fn q6_k(input: Input<256>, block: &mut [u8; 210]) {
    let reaches = [steps(-32.75, 0.25), steps(-30.75, 0.375), steps(31.5, -0.25)];
    let (scale, scales, codes) =
        scaled::grouped::<16>(Whole(-32.0, 31.0), &reaches, 256.0, &input.bounded(), &input.weights());
    pack::<4, 64>(&codes, 0, block);
    pack::<2, 32>(&codes, 4, &mut block[128..]);
    put(block, 192, scales.map(|code| code.wrapping_sub(128)));
    put_half(block, 208, scale);
}

pub fn iq4_nl(input: Input<32>, block: &mut [u8; 18]) {
    let (scale, codes) = scaled::single(Uneven, UNEVEN_REACHES, &input.bounded(), &input.weights());
    put_half(block, 0, scale);
    pack::<4, 16>(&codes, 0, &mut block[2..]);
}

pub fn iq4_xs(input: Input<256>, block: &mut [u8; 136]) {
    let (scale, scales, codes) = scaled::grouped::<8>(Uneven, UNEVEN_REACHES, 64.0, &input.bounded(), &input.weights());
    put_half(block, 0, scale);
    pack::<2, 1>(&scales, 4, &mut block[2..]);
    pack::<4, 1>(&scales, 0, &mut block[4..]);
    pack::<4, 16>(&codes, 0, &mut block[8..]);
}

pub fn mxfp4(input: Input<32>, block: &mut [u8; 17]) {
    // This puts the extreme value between 8 and 16. With a code above 252, the last level would overflow.
    let middle = ((extreme(input.values).abs().to_bits() >> 23) as u8).clamp(4, 253) - 2;
    let inverse = inverse(power_scale(middle));
    let values = input.values.map(|value| value * inverse);
    let (factors, mut codes) = ([0.5, 1.0, 2.0], [0; 32]);
    let best = scaled::choose(Fp4, &values, &input.weights(), factors);
    block[0] = middle - 1 + best as u8;
    Fp4.encode(&values, factors[best], &mut codes);
    pack::<4, 16>(&codes, 0, &mut block[1..]);
}

pub fn nvfp4(input: Input<64>, block: &mut [u8; 36]) {
    let (values, weights, mut codes) = (input.bounded(), input.weights(), [0; 64]);
    for (group, (values, weights)) in values.chunks(16).zip(weights.chunks(16)).enumerate() {
        // The code of the scale just below that which puts the extreme value on the last level.
        let scale = extreme(values).abs() / 12.0;
        let below = if scale < e4m3_scale(8) { (scale * 1024.0) as u32 } else { (scale.to_bits() >> 20) - (119 << 3) };
        let near = [0, 1, 2, 4, 5].map(|step| (below + step).min(0x7e) as u8);
        block[group] = near[scaled::choose(Fp4, values, weights, near.map(e4m3_scale))];
        Fp4.encode(values, e4m3_scale(block[group]), &mut codes[16 * group..][..16]);
    }
    pack::<4, 8>(&codes, 0, &mut block[4..]);
}

fn ternary(input: Input<256>) -> (f32, [u8; 256]) {
    let (values, mut codes) = (input.bounded(), [0; 256]);
    let scale = to_half(scaled::ternary(&values, &input.weights()));
    Whole(-1.0, 1.0).encode(&values, scale, &mut codes);
    (scale, codes)
}

pub fn tq1_0(input: Input<256>, block: &mut [u8; 54]) {
    let (scale, codes) = ternary(input);
    let (mut numbers, mut first_byte, mut first_code) = ([0u16; 52], 0, 0);
    for (len, digits) in TRIT_RUNS {
        for power in &[81, 27, 9, 3, 1][..digits] {
            for (number, &code) in numbers[first_byte..][..len].iter_mut().zip(&codes[first_code..]) {
                *number += power * u16::from(code);
            }
            first_code += len;
        }
        first_byte += len;
    }
    put(block, 0, numbers.map(|number| (number * 256).div_ceil(243) as u8));
    put_half(block, 52, scale);
}

pub fn tq2_0(input: Input<256>, block: &mut [u8; 66]) {
    let (scale, codes) = ternary(input);
    pack::<2, 32>(&codes, 0, block);
    put_half(block, 64, scale);
}

/// The best scale for signs is the weighted mean magnitude.
pub fn q1_0(input: Input<128>, block: &mut [u8; 18]) {
    let (values, weights) = (input.bounded(), input.weights());
    let (mut sizes, mut totals) = ([0.0; 8], [0.0; 8]);
    for (values, weights) in values.as_chunks::<8>().0.iter().zip(weights.as_chunks::<8>().0) {
        for lane in 0..8 {
            sizes[lane] += weights[lane] * values[lane].abs();
            totals[lane] += weights[lane];
        }
    }
    put_half(block, 0, to_half(sizes.iter().sum::<f32>() / totals.iter().sum::<f32>()));
    pack_bit(&values.map(|value| u8::from(value >= 0.0)), 0, &mut block[2..]);
}

/// The scale is the largest magnitude, as in ggmlR, so that both give the same bytes.
pub fn q2_0(input: Input<64>, block: &mut [u8; 18]) {
    let values = input.bounded();
    let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    put_half(block, 0, to_half(largest));
    let code = |&value: &f32| if largest > 0.0 { ((value / largest).round() + 1.0) as u8 } else { 1 };
    for (byte, four) in block[2..].iter_mut().zip(values.as_chunks::<4>().0) {
        *byte = four.iter().rfold(0, |byte, value| byte << 2 | code(value));
    }
}

fn search<const D: usize, const GROUPS: usize>(
    input: Input<256>,
    grid: &'static grid::Grid<D>,
    freedom: Freedom,
    unit: f32,
) -> grid::Block {
    Search { grid, freedom, unit }.encode::<GROUPS>(&input.bounded(), &input.weights())
}

impl grid::Block {
    /// The bits of the first `N` indices from bit `lowest`.
    fn index_bits<const N: usize>(&self, lowest: u8) -> [u8; N] {
        from_fn(|number| (self.indices[number] >> lowest) as u8)
    }

    /// 7 signs for each 8 values of a group of 32, and its scale.
    fn signs_and_scale(&self, group: usize) -> [u8; 4] {
        let signs: u32 = (0..4).map(|place| u32::from(self.signs[4 * group + place] & 127) << (7 * place)).sum();
        (signs | u32::from(self.scales[group]) << 28).to_le_bytes()
    }
}

/// Four fields of 3 bits, and 4 bits above them.
fn threes(fields: &[u8], top: u8) -> [u8; 2] {
    fields[..4].iter().rev().fold(u16::from(top), |bits, &field| bits << 3 | u16::from(field)).to_le_bytes()
}

pub fn iq2_xxs(input: Input<256>, block: &mut [u8; 66]) {
    let found = search::<8, 8>(input, &grid::IQ2_XXS, Freedom::EvenSigns, 0.125);
    put_half(block, 0, found.scale);
    for (group, &indices) in found.index_bits::<32>(0).as_chunks::<4>().0.iter().enumerate() {
        put(block, 2 + 8 * group, indices);
        put(block, 6 + 8 * group, found.signs_and_scale(group));
    }
}

pub fn iq2_xs(input: Input<256>, block: &mut [u8; 74]) {
    let found = search::<8, 16>(input, &grid::IQ2_XS, Freedom::EvenSigns, 0.125);
    put_half(block, 0, found.scale);
    for (number, (index, signs)) in found.indices.into_iter().zip(found.signs).enumerate() {
        put(block, 2 + 2 * number, (index | u16::from(signs) << 9).to_le_bytes());
    }
    pack::<4, 1>(&found.scales, 0, &mut block[66..]);
}

pub fn iq2_s(input: Input<256>, block: &mut [u8; 82]) {
    let found = search::<8, 16>(input, &grid::IQ2_S, Freedom::Signs, 0.125);
    put_half(block, 0, found.scale);
    put(block, 2, found.index_bits::<32>(0));
    put(block, 34, found.signs);
    pack::<2, 1>(&found.index_bits::<32>(8), 0, &mut block[66..]);
    pack::<4, 1>(&found.scales, 0, &mut block[74..]);
}

pub fn iq3_xxs(input: Input<256>, block: &mut [u8; 98]) {
    let found = search::<4, 8>(input, &grid::IQ3_XXS, Freedom::EvenSigns, 0.25);
    put_half(block, 0, found.scale);
    put(block, 2, found.index_bits::<64>(0));
    (0..8).for_each(|group| put(block, 66 + 4 * group, found.signs_and_scale(group)));
}

pub fn iq3_s(input: Input<256>, block: &mut [u8; 110]) {
    let found = search::<4, 8>(input, &grid::IQ3_S, Freedom::Signs, 1.0);
    put_half(block, 0, found.scale);
    put(block, 2, found.index_bits::<64>(0));
    pack_bit(&found.index_bits::<64>(8), 0, &mut block[66..]);
    put(block, 74, found.signs);
    pack::<4, 1>(&found.scales[..8], 0, &mut block[106..]);
}

pub fn iq1_s(input: Input<256>, block: &mut [u8; 50]) {
    let found = search::<8, 8>(input, &grid::IQ1, Freedom::GroupShift, 1.0);
    put_half(block, 0, found.scale);
    put(block, 2, found.index_bits::<32>(0));
    for (group, high) in found.index_bits::<32>(8).chunks(4).enumerate() {
        put(block, 34 + 2 * group, threes(high, found.scales[group] | found.signs[4 * group] << 3));
    }
}

pub fn iq1_m(input: Input<256>, block: &mut [u8; 56]) {
    let found = search::<8, 16>(input, &grid::IQ1, Freedom::WordShift, 1.0);
    put(block, 0, found.index_bits::<32>(0));
    let high = found.index_bits::<32>(8);
    pack::<4, 1>(&from_fn::<_, 32, _>(|number| high[number] | found.signs[number] << 3), 0, &mut block[32..]);
    let scale = f16::from_f32(found.scale).to_bits();
    for (field, scales) in found.scales.chunks(4).enumerate() {
        put(block, 48 + 2 * field, threes(scales, (scale >> (4 * field)) as u8 & 15));
    }
}
