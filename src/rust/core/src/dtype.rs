//! Element types, and their conversion from and to doubles.

use std::fmt;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

/// The discriminants are ggml's type codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32 = 0,
    F16 = 1,
    I8 = 24,
    I16 = 25,
    I32 = 26,
    I64 = 27,
    F64 = 28,
    BF16 = 30,
}

/// Values converted at a time where a conversion needs a buffer in between.
const BATCH: usize = 256;

impl DType {
    pub const ALL: [Self; 8] = [Self::F32, Self::F16, Self::I8, Self::I16, Self::I32, Self::I64, Self::F64, Self::BF16];

    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.code() == code)
    }

    pub fn code(self) -> u32 {
        self as u32
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F64 => "f64",
            Self::BF16 => "bf16",
        }
    }

    /// Bytes for each element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::F16 | Self::BF16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Whether arithmetic takes it. The other types can be stored, moved and converted.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::F64
    }

    /// Rounds `values` to this type. Integers are truncated, and saturate.
    pub fn encode(self, values: &[f64], bytes: &mut [u8]) {
        match self {
            Self::F32 => encode_each(values, bytes, |value| narrow(value).to_le_bytes()),
            Self::F64 => encode_each(values, bytes, f64::to_le_bytes),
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
        }
    }

    pub fn decode(self, bytes: &[u8], values: &mut [f64]) {
        match self {
            Self::F32 => decode_each(bytes, values, |bytes| widen(f32::from_le_bytes(bytes))),
            Self::F64 => decode_each(bytes, values, f64::from_le_bytes),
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
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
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

fn narrow(value: f64) -> f32 {
    if value.is_nan() { f32::from_bits(f32::NAN.to_bits() | (value.to_bits() as u32 & PAYLOAD)) } else { value as f32 }
}

fn widen(value: f32) -> f64 {
    if value.is_nan() {
        f64::from_bits(f64::NAN.to_bits() | u64::from(value.to_bits() & PAYLOAD))
    } else {
        value.into()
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
        ];
        for (dtype, value, want) in cases {
            assert_eq!(round_trip(dtype, value), want, "{dtype} {value}");
        }
    }

    #[test]
    fn a_nan_keeps_its_low_bits_in_f32() {
        let missing = f64::from_bits(0x7FF0_0000_0000_07A2);
        assert!(round_trip(DType::F32, missing).is_nan());
        assert_eq!(round_trip(DType::F32, missing).to_bits() as u32, 0x7A2);
        assert!(round_trip(DType::F16, missing).is_nan() && round_trip(DType::BF16, missing).is_nan());
    }
}
