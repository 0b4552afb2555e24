//! Rounding the rows of `b` to bytes.

use super::RUN;
use super::formats::Unpack;
use crate::simd::{Bytes, MAX_LANES, ROUNDER, Vector};

/// One run of a row of `b` in each group, with what the formats need of it.
#[derive(Clone, Copy)]
pub struct Rounded<V: Vector> {
    pub values: [V::Bytes; 2],
    pub scale: V,
    /// What takes the code of zero off each lane's sum, for each scale of a run.
    pub starts: [V::Bytes; 2],
    /// Minus the sum of each lane's values.
    pub sum: V,
}

/// What rounding needs to know of a format. It is a value, so that all formats share one copy of the code.
#[derive(Clone, Copy)]
pub struct Coding {
    zero: u8,
    two_scales: bool,
    order: &'static [usize; 8],
}

impl Coding {
    #[inline(always)]
    pub fn of<F: Unpack>() -> Self {
        Self { zero: F::ZERO, two_scales: F::TWO_SCALES, order: &F::ORDER }
    }
}

/// Whether the codes of a format with this code of zero are multiplied as signed.
#[inline(always)]
pub fn is_signed<V: Vector>(zero: u8) -> bool {
    zero == 128 && !V::Bytes::FULL_RANGE
}

/// Rounds the runs of a row that make up one step. Those beyond its end are zeros.
#[inline(always)]
pub fn round<V: Vector>(coding: Coding, row: &[f32], step: usize) -> Rounded<V> {
    let mut bytes = [[0u8; RUN]; MAX_LANES / 4];
    let mut scales = [0u32; MAX_LANES / 4];
    for group in 0..V::Bytes::GROUPS {
        let position = step * V::Bytes::GROUPS + group;
        let Some(run) = row.as_chunks::<RUN>().0.get(position / 8 * 8 + coding.order[position % 8]) else { continue };
        // By their bits, NaN is the largest of all, and so reaches the result.
        let mut largest = 0;
        for value in run {
            largest = largest.max(value.abs().to_bits());
        }
        let factor = (127.0 / f32::from_bits(largest)).min(f32::MAX);
        for (byte, value) in bytes[group].iter_mut().zip(run) {
            *byte = (value * factor + ROUNDER).to_bits() as u8;
        }
        scales[group] = if largest == 0 { 0 } else { (1.0 / factor).to_bits() };
        if largest >= f32::INFINITY.to_bits() {
            (bytes[group], scales[group]) = ([0; RUN], f32::NAN.to_bits());
        }
    }
    // SAFETY: each group has two halves of 16.
    let values = unsafe {
        [V::Bytes::gather(|group| bytes[group].as_ptr()), V::Bytes::gather(|group| bytes[group][16..].as_ptr())]
    };
    let mut lanes = [0.0; MAX_LANES];
    for (lane, scale) in lanes.iter_mut().enumerate() {
        *scale = f32::from_bits(scales[lane / 4]);
    }
    let scale = V::from_array(lanes);
    let none = V::Bytes::splat(0);
    let ones = V::Bytes::splat(0x0101_0101);
    let zero = V::Bytes::splat(u32::from_ne_bytes([coding.zero; 4]));
    let starts = match coding.two_scales {
        _ if coding.zero == 0 || is_signed::<V>(coding.zero) => [none; 2],
        true => [none.dot([zero], [values[0]], false).negated(), none.dot([zero], [values[1]], false).negated()],
        false => [none.dot([zero; 2], values, false).negated(), none],
    };
    Rounded { values, scale, starts, sum: -(none.dot([ones; 2], values, false).to_floats() * scale) }
}
