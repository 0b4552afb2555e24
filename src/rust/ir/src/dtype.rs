//! Element types, and their conversion from and to doubles.

use std::fmt;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::Format;
use crate::quant::MAX_BLOCK_LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32,
    F16,
    BF16,
    F64,
    I8,
    I16,
    I32,
    I64,
    /// One byte that is 0 or 1. ggml has no such type, so it is not among [`Self::all`], and users never meet it.
    Bool,
    /// An unsigned byte, which ggml lacks too. Kernels only copy it, or read it as a number.
    U8,
    Quantised(Format),
}

/// Values converted at a time where a conversion needs a buffer in between: whole blocks of any type.
const BATCH: usize = MAX_BLOCK_LEN;

impl DType {
    /// The types that ggml has.
    pub fn all() -> impl Iterator<Item = Self> {
        let plain = [Self::F32, Self::F16, Self::BF16, Self::F64, Self::I8, Self::I16, Self::I32, Self::I64];
        plain.into_iter().chain(Format::ALL.iter().copied().map(Self::Quantised))
    }

    pub fn from_code(code: u32) -> Option<Self> {
        Self::all().find(|dtype| dtype.code() == code)
    }

    /// ggml's code and name, and the bytes of a block.
    #[inline]
    fn row(self) -> (u32, &'static str, usize) {
        match self {
            Self::F32 => (0, "f32", 4),
            Self::F16 => (1, "f16", 2),
            Self::BF16 => (30, "bf16", 2),
            Self::F64 => (28, "f64", 8),
            Self::I8 => (24, "i8", 1),
            Self::I16 => (25, "i16", 2),
            Self::I32 => (26, "i32", 4),
            Self::I64 => (27, "i64", 8),
            // No type of ggml has this code. It only tells shaders the type, and they read both in one way.
            Self::Bool => (255, "bool", 1),
            Self::U8 => (255, "u8", 1),
            Self::Quantised(format) => (format as u32, format.name(), format.block_bytes()),
        }
    }

    pub fn code(self) -> u32 {
        self.row().0
    }

    pub fn name(self) -> &'static str {
        self.row().1
    }

    /// The bytes of a block. Unless the type is quantised, a block is one element.
    #[inline]
    pub fn size(self) -> usize {
        self.row().2
    }

    #[inline]
    pub fn format(self) -> Option<Format> {
        if let Self::Quantised(format) = self { Some(format) } else { None }
    }

    #[inline]
    pub fn is_quantised(self) -> bool {
        self.format().is_some()
    }

    #[inline]
    pub fn block_len(self) -> usize {
        self.format().map_or(1, Format::block_len)
    }

    /// The bytes of the blocks that hold this many elements. Saturates.
    pub fn bytes_of(self, elements: usize) -> usize {
        elements.div_ceil(self.block_len()).saturating_mul(self.size())
    }

    /// The elements in this many bytes of whole blocks. Saturates.
    pub fn elements_in(self, bytes: usize) -> usize {
        (bytes / self.size()).saturating_mul(self.block_len())
    }

    /// The stride of neighbouring elements. Strides count bytes, but elements if the type is quantised: those have no
    /// bytes of their own.
    #[inline]
    pub fn step(self) -> usize {
        if self.is_quantised() { 1 } else { self.size() }
    }

    /// The bytes that a stride covers.
    pub fn stride_bytes(self, stride: usize) -> usize {
        if self.is_quantised() { self.bytes_of(stride) } else { stride }
    }

    /// The stride that covers this many bytes of whole blocks.
    pub fn stride_of(self, bytes: usize) -> usize {
        if self.is_quantised() { self.elements_in(bytes) } else { bytes }
    }

    /// Whether all arithmetic takes it. Some takes F64, and integers can be stored, moved and converted.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    /// A float, or F64.
    pub fn is_real(self) -> bool {
        self.is_float() || self == Self::F64
    }

    /// The type in which values of this one are added up.
    pub fn accumulator(self) -> Self {
        if self == Self::F64 { self } else { Self::F32 }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// A number as a [`Self::Bool`]: true unless it is 0 or NaN.
    #[inline]
    pub fn is_true(value: f64) -> bool {
        value.abs() > 0.0
    }

    /// Rounds whole blocks of `values` to this type. Integers are truncated, and saturate.
    pub fn encode(self, values: &[f64], bytes: &mut [u8]) {
        match self {
            Self::F32 => {
                for (values, bytes) in values.chunks(BATCH).zip(bytes.chunks_mut(4 * BATCH)) {
                    // The processor's own conversion is several times as fast, and is right for all but NaN.
                    encode_each(values, bytes, |value| (value as f32).to_le_bytes());
                    if has_nan(bytes) {
                        encode_each(values, bytes, |value| Self::narrow(value).to_le_bytes());
                    }
                }
            }
            Self::F64 => encode_each(values, bytes, f64::to_le_bytes),
            Self::Bool => encode_each(values, bytes, |value| [Self::is_true(value).into()]),
            Self::U8 => encode_each(values, bytes, |value| [value as u8]),
            Self::I8 => encode_each(values, bytes, |value| (value as i8).to_le_bytes()),
            Self::I16 => encode_each(values, bytes, |value| (value as i16).to_le_bytes()),
            Self::I64 => encode_each(values, bytes, |value| (value as i64).to_le_bytes()),
            Self::I32 => encode_each(values, bytes, |value| (value as i32).to_le_bytes()),
            Self::BF16 => encode_each(values, bytes, |value| bf16::from_f32(value as f32).to_le_bytes()),
            Self::F16 => {
                let mut halves = [f16::ZERO; BATCH];
                for (values, bytes) in values.chunks(BATCH).zip(bytes.chunks_mut(2 * BATCH)) {
                    let halves = &mut halves[..values.len()];
                    halves.convert_from_f64_slice(values);
                    encode_each(halves, bytes, f16::to_le_bytes);
                }
            }
            Self::Quantised(format) => {
                let mut floats = [0.0; BATCH];
                for (values, bytes) in values.chunks(BATCH).zip(bytes.chunks_mut(self.bytes_of(BATCH))) {
                    floats.iter_mut().zip(values).for_each(|(float, &value)| *float = value as f32);
                    format.encode(&floats[..values.len()], None, bytes);
                }
            }
        }
    }

    /// The value that an element of a plain type would hold for `value`.
    pub fn round(self, value: f64) -> f64 {
        let mut bytes = [0; size_of::<f64>()];
        let mut rounded = [0.0];
        self.encode(&[value], &mut bytes[..self.size()]);
        self.decode(&bytes[..self.size()], &mut rounded);
        rounded[0]
    }

    pub fn decode(self, bytes: &[u8], values: &mut [f64]) {
        match self {
            Self::F32 => {
                for (values, bytes) in values.chunks_mut(BATCH).zip(bytes.chunks(4 * BATCH)) {
                    match has_nan(bytes) {
                        true => decode_each(bytes, values, |bytes| Self::widen(f32::from_le_bytes(bytes))),
                        false => decode_each(bytes, values, |bytes| f32::from_le_bytes(bytes).into()),
                    }
                }
            }
            Self::F64 => decode_each(bytes, values, f64::from_le_bytes),
            Self::Bool | Self::U8 => decode_each(bytes, values, |[byte]| byte.into()),
            Self::I8 => decode_each(bytes, values, |bytes| i8::from_le_bytes(bytes).into()),
            Self::I16 => decode_each(bytes, values, |bytes| i16::from_le_bytes(bytes).into()),
            Self::I64 => decode_each(bytes, values, |bytes| i64::from_le_bytes(bytes) as f64),
            Self::I32 => decode_each(bytes, values, |bytes| i32::from_le_bytes(bytes).into()),
            Self::BF16 => decode_each(bytes, values, |bytes| bf16::from_le_bytes(bytes).to_f32().into()),
            Self::F16 => {
                let mut halves = [f16::ZERO; BATCH];
                for (values, bytes) in values.chunks_mut(BATCH).zip(bytes.chunks(2 * BATCH)) {
                    let halves = &mut halves[..values.len()];
                    decode_each(bytes, halves, f16::from_le_bytes);
                    halves.convert_to_f64_slice(values);
                }
            }
            Self::Quantised(format) => {
                let mut floats = [0.0; BATCH];
                for (values, bytes) in values.chunks_mut(BATCH).zip(bytes.chunks(self.bytes_of(BATCH))) {
                    format.decode(bytes, &mut floats[..values.len()]);
                    values.iter_mut().zip(floats).for_each(|(value, float)| *value = float.into());
                }
            }
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Whether these floats have one. It looks at all of them, so that it can use vectors.
fn has_nan(bytes: &[u8]) -> bool {
    bytes.as_chunks().0.iter().fold(false, |found, &float| found | f32::from_le_bytes(float).is_nan())
}

fn encode_each<T: Copy, const N: usize>(values: &[T], bytes: &mut [u8], encode: impl Fn(T) -> [u8; N]) {
    for (slot, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
        *slot = encode(value);
    }
}

fn decode_each<T, const N: usize>(bytes: &[u8], values: &mut [T], decode: impl Fn([u8; N]) -> T) {
    for (value, &slot) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = decode(slot);
    }
}

/// The low bits of a NaN that survive as F32. A hardware conversion keeps the high ones, but it is the low ones that
/// tell a missing value from an ordinary NaN.
const PAYLOAD: u32 = 0xFFFF;

impl DType {
    #[inline]
    pub fn narrow(value: f64) -> f32 {
        if value.is_nan() {
            f32::from_bits(f32::NAN.to_bits() | (value.to_bits() as u32 & PAYLOAD))
        } else {
            value as f32
        }
    }

    #[inline]
    pub fn widen(value: f32) -> f64 {
        if value.is_nan() {
            f64::from_bits(f64::NAN.to_bits() | u64::from(value.to_bits() & PAYLOAD))
        } else {
            value.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(dtype: DType, value: f64) -> f64 {
        let (mut bytes, mut back) = (vec![0; dtype.size()], [0.0]);
        dtype.encode(&[value], &mut bytes);
        dtype.decode(&bytes, &mut back);
        back[0]
    }

    #[test]
    fn values_round_to_the_nearest_of_the_type() {
        let cases = [
            (DType::F32, 16_777_217.0, 16_777_216.0),
            (DType::F16, 2049.5, 2050.0),
            (DType::F16, 65_520.0, f64::INFINITY),
            (DType::BF16, 259.0, 260.0),
            (DType::I32, -7.9, -7.0),
            (DType::Bool, -1e-310, 1.0),
            (DType::Bool, -0.0, 0.0),
            (DType::Bool, f64::NAN, 0.0),
        ];
        for (dtype, value, want) in cases {
            assert_eq!(round_trip(dtype, value), want, "{dtype} {value}");
        }
    }

    #[test]
    fn no_code_names_a_boolean() {
        assert_eq!(DType::from_code(DType::Bool.code()), None);
    }

    #[test]
    fn a_nan_keeps_its_low_bits_in_f32() {
        let missing = f64::from_bits(0x7FF0_0000_0000_07A2);
        assert!(round_trip(DType::F32, missing).is_nan());
        assert_eq!(round_trip(DType::F32, missing).to_bits() as u32, 0x7A2);
        assert!(round_trip(DType::F16, missing).is_nan() && round_trip(DType::BF16, missing).is_nan());
    }
}
