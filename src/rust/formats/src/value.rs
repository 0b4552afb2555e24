//! Metadata values, with the types of GGUF.

use std::fmt;

/// How deep arrays may lie in one another.
pub const MAX_DEPTH: usize = 16;

/// A type of fixed size. The discriminants are GGUF's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    /// The nearest double.
    pub fn real(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }

    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Whole(whole) => Some(whole),
            Self::Real(real) => (real.fract() == 0.0).then_some(real as i128),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(whole) => whole.fmt(formatter),
            Self::Real(real) => write!(formatter, "{real:?}"),
        }
    }
}

impl Kind {
    pub const ALL: [Self; 11] = {
        use Kind::*;
        [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64, Bool]
    };

    fn row(self) -> (&'static str, usize) {
        match self {
            Self::U8 => ("u8", 1),
            Self::I8 => ("i8", 1),
            Self::U16 => ("u16", 2),
            Self::I16 => ("i16", 2),
            Self::U32 => ("u32", 4),
            Self::I32 => ("i32", 4),
            Self::U64 => ("u64", 8),
            Self::I64 => ("i64", 8),
            Self::F32 => ("f32", 4),
            Self::F64 => ("f64", 8),
            Self::Bool => ("bool", 1),
        }
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn size(self) -> usize {
        self.row().1
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The numbers in little-endian bytes.
    pub fn decode(self, bytes: &[u8]) -> impl ExactSizeIterator<Item = Number> + Clone {
        bytes.chunks_exact(self.size()).map(move |bytes| {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let spare = 64 - 8 * self.size();
            match self {
                Self::F32 => Number::Real(f32::from_bits(bits as u32).into()),
                Self::F64 => Number::Real(f64::from_bits(bits)),
                _ if self.is_signed() => Number::Whole(((bits << spare) as i64 >> spare).into()),
                _ => Number::Whole(bits.into()),
            }
        })
    }

    /// The numbers as items of this type, or the first that it cannot hold. Only the floats round.
    pub fn encode(self, numbers: impl IntoIterator<Item = Number>) -> Result<Items, Number> {
        let width = if self == Self::Bool { 1 } else { 8 * self.size() };
        let range = if self.is_signed() { -(1i128 << (width - 1))..1 << (width - 1) } else { 0..1 << width };
        let mut bytes = Vec::new();
        for number in numbers {
            let real = number.real();
            let bits = match self {
                Self::F32 => ((real as f32).is_finite() == real.is_finite()).then(|| (real as f32).to_bits().into()),
                Self::F64 => Some(real.to_bits()),
                _ => number.whole().filter(|whole| range.contains(whole)).map(|whole| whole as u64),
            };
            bytes.extend(&bits.ok_or(number)?.to_le_bytes()[..self.size()]);
        }
        Ok(Items::Numbers(self, bytes))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Items {
    /// As they lie in a file.
    Numbers(Kind, Vec<u8>),
    /// They should be UTF-8, but some vocabularies hold other bytes.
    Strings(Vec<Vec<u8>>),
    /// Each has a type of its own.
    Arrays(Vec<Items>),
}

impl Items {
    pub fn count(&self) -> usize {
        match self {
            Self::Numbers(kind, bytes) => bytes.len() / kind.size(),
            Self::Strings(strings) => strings.len(),
            Self::Arrays(arrays) => arrays.len(),
        }
    }

    /// The name of the type of one item.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Numbers(kind, _) => kind.name(),
            Self::Strings(_) => "string",
            Self::Arrays(_) => "array",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub items: Items,
    /// Otherwise it is one number or one string.
    pub is_array: bool,
}

impl Value {
    pub fn text(text: impl Into<Vec<u8>>) -> Self {
        Self { items: Items::Strings(vec![text.into()]), is_array: false }
    }

    /// Such as `u32`, or `string[]` for an array.
    pub fn type_name(&self) -> String {
        format!("{}{}", self.items.type_name(), if self.is_array { "[]" } else { "" })
    }

    /// The value, if it is one whole number that is not negative.
    pub fn as_count(&self) -> Option<u64> {
        let (Items::Numbers(kind, bytes), false) = (&self.items, self.is_array) else { return None };
        kind.decode(bytes).next()?.whole()?.try_into().ok()
    }
}
