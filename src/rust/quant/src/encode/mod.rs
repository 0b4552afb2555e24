//! Values to blocks. Apart from the [`plain`] rounding, each encoder seeks the least weighted sum of squared errors.

mod formats;
mod grid;
mod levels;
mod plain;
mod scaled;
mod shifted;

use self::formats::*;
use self::levels::{bound, inverse, range};
use crate::Format;
use crate::bits::{put, put_half};

/// No format with an F16 scale holds more than the first, or tells less than the second from zero. Between them, the
/// sums of a search neither overflow nor become subnormal, which is slow.
const LARGEST: f32 = 1e9;
const SMALLEST: f32 = 1e-10;

/// The least weight, beside the block's greatest. A value of no importance is thus still stored as well as is free.
const LEAST_WEIGHT: f32 = 1e-6;

/// The values of one block, and their importance. Only NVFP4 is given values that are not finite.
#[derive(Clone, Copy)]
struct Input<'a, const N: usize> {
    values: &'a [f32; N],
    importance: Option<&'a [f32; N]>,
}

impl<const N: usize> Input<'_, N> {
    fn bounded(self) -> [f32; N] {
        let mut values = *self.values;
        for value in &mut values {
            *value = if value.abs() >= SMALLEST { bound(*value, -LARGEST, LARGEST) } else { 0.0 };
        }
        values
    }

    fn weights(self) -> [f32; N] {
        let Some(&(mut weights)) = self.importance else { return [1.0; N] };
        weights.iter_mut().for_each(|weight| *weight = bound(*weight, f32::MIN_POSITIVE, 1.0 / f32::MIN_POSITIVE));
        let inverse = inverse(range(&weights).1);
        weights.iter_mut().for_each(|weight| *weight = bound(*weight * inverse, LEAST_WEIGHT, 1.0));
        weights
    }
}

impl Format {
    /// Encodes whole blocks, each by itself. `importance` has a weight for each value.
    ///
    /// Finite values give finite ones, and saturate. A block with any other decodes as NaN, with two exceptions that
    /// have no NaN: MXFP4's decodes as infinity, and NVFP4 saturates infinities and stores NaN as zero.
    pub fn encode(self, values: &[f32], importance: Option<&[f32]>, bytes: &mut [u8]) {
        assert!(self.fits(values.len(), bytes.len()), "values and bytes are not the same whole blocks");
        assert!(importance.is_none_or(|weights| weights.len() == values.len()), "each value needs a weight");
        bytes.fill(0);
        let job = Job { format: self, values, importance, bytes };
        match self {
            Self::Q4_0 => job.run(q4_0),
            Self::Q4_1 => job.run(q4_1),
            Self::Q5_0 => job.run(q5_0),
            Self::Q5_1 => job.run(q5_1),
            Self::Q8_0 => job.run(q8_0),
            Self::Q8_1 => job.run(q8_1),
            Self::Q2_K => job.run(q2_k),
            Self::Q3_K => job.run(q3_k),
            Self::Q4_K => job.run(q4_k),
            Self::Q5_K => job.run(q5_k),
            Self::Q6_K => job.run(q6_k),
            Self::Q8_K => job.run(q8_k),
            Self::IQ2_XXS => job.run(iq2_xxs),
            Self::IQ2_XS => job.run(iq2_xs),
            Self::IQ2_S => job.run(iq2_s),
            Self::IQ3_XXS => job.run(iq3_xxs),
            Self::IQ3_S => job.run(iq3_s),
            Self::IQ1_S => job.run(iq1_s),
            Self::IQ1_M => job.run(iq1_m),
            Self::IQ4_NL => job.run(iq4_nl),
            Self::IQ4_XS => job.run(iq4_xs),
            Self::TQ1_0 => job.run(tq1_0),
            Self::TQ2_0 => job.run(tq2_0),
            Self::MXFP4 => job.run(mxfp4),
            Self::NVFP4 => job.run(nvfp4),
            Self::Q1_0 => job.run(q1_0),
            Self::Q2_0 => job.run(q2_0),
        }
    }

    /// Gives a block of zero bytes a scale that is not a number.
    #[cold]
    fn spoil(self, block: &mut [u8]) {
        match self {
            Self::Q8_1 => [0, 2].into_iter().for_each(|at| put_half(block, at, f32::NAN)),
            Self::Q8_K => put(block, 0, f32::NAN.to_le_bytes()),
            Self::Q2_K => put_half(block, 80, f32::NAN),
            Self::Q3_K | Self::Q6_K | Self::TQ1_0 | Self::TQ2_0 => put_half(block, block.len() - 2, f32::NAN),
            Self::IQ1_M => put(block, 53, [0xe0, 0, 0x70]),
            // The scale is E8M0's NaN, which ggml reads as 2^127. The largest level then overflows.
            Self::MXFP4 => {
                block.fill(0x77);
                block[0] = 0xff;
            }
            _ => put_half(block, 0, f32::NAN),
        }
    }
}

struct Job<'a> {
    format: Format,
    values: &'a [f32],
    importance: Option<&'a [f32]>,
    bytes: &'a mut [u8],
}

impl Job<'_> {
    #[inline(never)]
    fn run<const LEN: usize, const BYTES: usize>(self, encode: impl Fn(Input<LEN>, &mut [u8; BYTES])) {
        let blocks = self.values.as_chunks::<LEN>().0.iter().zip(self.bytes.as_chunks_mut().0);
        for (number, (values, block)) in blocks.enumerate() {
            let importance = self.importance.map(|weights| &weights.as_chunks().0[number]);
            if self.format == Format::NVFP4 || all_finite(values) {
                encode(Input { values, importance }, block);
            } else {
                self.format.spoil(block);
            }
        }
    }
}

/// Only an exponent of all ones carries into the sign.
#[inline(always)]
fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(0, |carries, value| carries | ((value.to_bits() & 0x7f80_0000) + 0x0080_0000)) >> 31 == 0
}
