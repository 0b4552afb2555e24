//! The sets of levels that values are rounded to.
//!
//! The build assumes no CPU feature, and on x86-64 `round()`, `min()` and `as` then keep a loop from being vectorised.
//! So rounding is an addition, and bounds are comparisons. Those come last: before arithmetic with constants, the
//! compiler turns them into slower selections.

use half::f16;

use crate::codebooks::IQ4_NL;

/// A sum with this has no fraction, and has the other term in its low bits.
const ROUNDER: f32 = (3 << 22) as f32;

pub const HALF_MAX: f32 = 65504.0;

#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
pub fn smaller(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// NaN gives `low`.
#[inline(always)]
pub fn bound(value: f32, low: f32, high: f32) -> f32 {
    smaller(larger(value, low), high)
}

/// Ties go to even. A magnitude above 2^22 only stays large.
#[inline(always)]
pub fn round(value: f32) -> f32 {
    (value + ROUNDER) - ROUNDER
}

#[inline(always)]
pub fn floor(value: f32) -> f32 {
    let nearest = round(value);
    nearest - if nearest > value { 1.0 } else { 0.0 }
}

/// The nearest whole number, modulo 256.
#[inline(always)]
pub fn byte(value: f32) -> u8 {
    (value + ROUNDER).to_bits() as u8
}

/// Zero where the inverse could overflow.
#[inline(always)]
pub fn inverse(value: f32) -> f32 {
    if value.abs() >= f32::MIN_POSITIVE { 1.0 / value } else { 0.0 }
}

/// The nearest finite F16.
pub fn to_half(value: f32) -> f32 {
    f16::from_f32(bound(value, -HALF_MAX, HALF_MAX)).to_f32_const()
}

/// For the scale of a block's scales, which is often subnormal. Rounding that down would clip the largest group.
pub fn to_half_outwards(value: f32) -> f32 {
    let (half, step) = (to_half(value), f16::MIN_POSITIVE_SUBNORMAL.to_f32_const());
    if half.abs() < value.abs() && half.abs() < 256.0 * step { half + step.copysign(value) } else { half }
}

#[inline(always)]
pub fn total(lanes: [f32; 4]) -> f32 {
    (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
}

/// The least and the greatest of a multiple of 4 values.
#[inline(always)]
pub fn range(values: &[f32]) -> (f32, f32) {
    let (mut low, mut high) = ([f32::INFINITY; 4], [f32::NEG_INFINITY; 4]);
    for values in values.as_chunks::<4>().0 {
        for lane in 0..4 {
            (low[lane], high[lane]) = (smaller(low[lane], values[lane]), larger(high[lane], values[lane]));
        }
    }
    let fold = |lanes: [f32; 4], pick: fn(f32, f32) -> f32| pick(pick(lanes[0], lanes[2]), pick(lanes[1], lanes[3]));
    (fold(low, smaller), fold(high, larger))
}

/// The first value of the greatest magnitude.
#[inline(always)]
pub fn extreme(values: &[f32]) -> f32 {
    let (low, high) = range(values);
    if high == -low {
        return values.iter().copied().find(|value| value.abs() == high).unwrap_or(high);
    }
    // The sign is as good as random, so a branch would be mispredicted.
    larger(high, -low).copysign(high + low)
}

pub trait Levels: Copy {
    fn nearest(self, value: f32) -> f32;

    /// What a block stores for the nearest level.
    fn code(self, value: f32) -> u8;

    #[inline(always)]
    fn encode(self, values: &[f32], scale: f32, codes: &mut [u8]) {
        let inverse = inverse(scale);
        codes.iter_mut().zip(values).for_each(|(code, value)| *code = self.code(value * inverse));
    }
}

/// The whole numbers from the first to the second. Codes count from the first.
#[derive(Clone, Copy)]
pub struct Whole(pub f32, pub f32);

impl Levels for Whole {
    #[inline(always)]
    fn nearest(self, value: f32) -> f32 {
        bound(round(value), self.0, self.1)
    }

    #[inline(always)]
    fn code(self, value: f32) -> u8 {
        byte(self.nearest(value) - self.0)
    }
}

/// The odd numbers from 1, of which the last has this code.
#[derive(Clone, Copy)]
pub struct Odd(pub f32);

impl Levels for Odd {
    #[inline(always)]
    fn nearest(self, value: f32) -> f32 {
        2.0 * Whole(0.0, self.0).nearest(0.5 * value - 0.5) + 1.0
    }

    #[inline(always)]
    fn code(self, value: f32) -> u8 {
        Whole(0.0, self.0).code(0.5 * value - 0.5)
    }
}

/// [`crate::bits::FP4`].
#[derive(Clone, Copy)]
pub struct Fp4;

impl Levels for Fp4 {
    #[inline(always)]
    fn nearest(self, value: f32) -> f32 {
        let size = value.abs();
        // A sum with this keeps one bit after the leading one, and no fraction.
        let rounder = larger(f32::from_bits(size.to_bits() & 0x7f80_0000) * (1 << 22) as f32, (1 << 23) as f32);
        smaller((size + rounder) - rounder, 12.0).copysign(value)
    }

    #[inline(always)]
    fn code(self, value: f32) -> u8 {
        let level = self.nearest(value);
        let index = smaller(level.abs(), smaller(0.5 * level.abs() + 2.0, 0.25 * level.abs() + 4.0));
        byte(index + if level < 0.0 { 8.0 } else { 0.0 })
    }
}

/// [`IQ4_NL`].
#[derive(Clone, Copy)]
pub struct Uneven;

impl Uneven {
    /// The code and the level for each half unit from -128. Levels are whole, so no boundary lies inside one.
    const TABLE: ([u8; 512], [f32; 512]) = {
        let (mut table, mut at, mut code) = (([0; 512], [0.0; 512]), 0, 0);
        while at < 512 {
            if code < 15 && at as i32 - 256 >= IQ4_NL[code] as i32 + IQ4_NL[code + 1] as i32 {
                code += 1;
            }
            (table.0[at], table.1[at]) = (code as u8, IQ4_NL[code] as f32);
            at += 1;
        }
        table
    };

    #[inline(always)]
    fn cell(value: f32) -> usize {
        (bound(2.0 * value + 255.5, 0.0, 511.0) + ROUNDER).to_bits() as usize % 512
    }
}

impl Levels for Uneven {
    #[inline(always)]
    fn nearest(self, value: f32) -> f32 {
        Self::TABLE.1[Self::cell(value)]
    }

    #[inline(always)]
    fn code(self, value: f32) -> u8 {
        Self::TABLE.0[Self::cell(value)]
    }
}
