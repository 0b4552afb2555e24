//! The scalar types of shaders, and their conversion from and to doubles.

use std::fmt;

use ggmlrs_runtime::{DType, Result, ensure};

/// With the size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Float(usize),
    Signed(usize),
    Unsigned(usize),
    Bool,
}

impl fmt::Display for Scalar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(size) => write!(formatter, "f{}", 8 * size),
            Self::Signed(size) => write!(formatter, "i{}", 8 * size),
            Self::Unsigned(size) => write!(formatter, "u{}", 8 * size),
            Self::Bool => formatter.write_str("bool"),
        }
    }
}

impl Scalar {
    /// The types that a manager's tensors can have.
    pub const OF_TENSORS: [Self; 4] = [Self::Float(4), Self::Float(8), Self::Signed(4), Self::Unsigned(4)];

    pub fn size(self) -> usize {
        match self {
            Self::Float(size) | Self::Signed(size) | Self::Unsigned(size) => size,
            Self::Bool => 4,
        }
    }

    /// Fails, naming `argument`, unless this type can hold every value. Floats are rounded, and integers never.
    pub(crate) fn check(self, argument: &str, values: &[f64]) -> Result<()> {
        let count = 2f64.powi(8 * self.size() as i32);
        let range = match self {
            Self::Float(_) => return Ok(()),
            Self::Signed(_) => -count / 2.0..count / 2.0,
            Self::Unsigned(_) => 0.0..count,
            Self::Bool => 0.0..2.0,
        };
        for &value in values {
            ensure!(
                range.contains(&value) && value.fract() == 0.0,
                Argument,
                "`{argument}` has the value {}, but {self} holds whole numbers from {} to {}.",
                if value.is_nan() { "NA".into() } else { value.to_string() },
                range.start,
                range.end as i128 - 1
            );
        }
        Ok(())
    }

    /// The values have passed [`Self::check`].
    pub(crate) fn encode(self, values: &[f64], bytes: &mut [u8]) {
        let slots = bytes.chunks_exact_mut(self.size()).zip(values);
        match self {
            Self::Float(2) => DType::F16.encode(values, bytes),
            Self::Float(4) => DType::F32.encode(values, bytes),
            Self::Float(_) => slots.for_each(|(slot, value)| slot.copy_from_slice(&value.to_le_bytes())),
            _ => slots.for_each(|(slot, &value)| slot.copy_from_slice(&(value as i128).to_le_bytes()[..self.size()])),
        }
    }

    /// For the types of tensors.
    pub(crate) fn decode(self, bytes: &[u8], values: &mut [f64]) {
        let slots = values.iter_mut();
        match self {
            Self::Float(4) => DType::F32.decode(bytes, values),
            Self::Float(_) => {
                slots.zip(bytes.as_chunks().0).for_each(|(slot, &bytes)| *slot = f64::from_le_bytes(bytes))
            }
            Self::Signed(_) => DType::I32.decode(bytes, values),
            _ => slots.zip(bytes.as_chunks().0).for_each(|(slot, &bytes)| *slot = u32::from_le_bytes(bytes).into()),
        }
    }
}
