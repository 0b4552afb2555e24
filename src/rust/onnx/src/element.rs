//! The types of elements that are supported.

use ggmlrs_ir::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Real(DType),
    Integer { bits: u32, is_signed: bool },
    Bool,
    Text,
}

const fn signed(bits: u32) -> Element {
    Element::Integer { bits, is_signed: true }
}

const fn unsigned(bits: u32) -> Element {
    Element::Integer { bits, is_signed: false }
}

/// With the code of each.
const ELEMENTS: [(i32, Element); 16] = [
    (1, Element::Real(DType::F32)),
    (2, unsigned(8)),
    (3, signed(8)),
    (4, unsigned(16)),
    (5, signed(16)),
    (6, signed(32)),
    (7, signed(64)),
    (8, Element::Text),
    (9, Element::Bool),
    (10, Element::Real(DType::F16)),
    (11, Element::Real(DType::F64)),
    (12, unsigned(32)),
    (13, unsigned(64)),
    (16, Element::Real(DType::BF16)),
    (21, unsigned(4)),
    (22, signed(4)),
];

impl Element {
    pub const INT64: Self = signed(64);

    pub fn from_code(code: i32) -> Option<Self> {
        ELEMENTS.iter().find(|row| row.0 == code).map(|row| row.1)
    }

    pub fn code(self) -> i32 {
        ELEMENTS.iter().find(|row| row.1 == self).expect("each has a code").0
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Real(dtype) => 8 * dtype.size(),
            Self::Integer { bits, .. } => bits as usize,
            Self::Bool | Self::Text => 8,
        }
    }

    /// From little-endian bytes. Of two elements in a byte, the first has the low bits.
    pub(crate) fn decode(self, bytes: &[u8], values: &mut [f64]) {
        let (bits, is_signed) = match self {
            Self::Real(dtype) => return dtype.decode(bytes, values),
            Self::Integer { bits, is_signed } => (bits as usize, is_signed),
            Self::Bool | Self::Text => (8, false),
        };
        for (position, value) in values.iter_mut().enumerate() {
            let mut word = [0; 8];
            let len = bits.div_ceil(8);
            word[..len].copy_from_slice(&bytes[position * bits / 8..][..len]);
            let at_top = u64::from_le_bytes(word) >> (position * bits % 8) << (64 - bits);
            *value = if is_signed { (at_top as i64 >> (64 - bits)) as f64 } else { (at_top >> (64 - bits)) as f64 };
        }
    }
}
