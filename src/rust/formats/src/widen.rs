//! The types of safetensors that the engine lacks, and that one of its own holds exactly.

use ggmlrs_runtime::DType;

#[derive(Debug)]
pub struct Widening {
    pub name: &'static str,
    /// The bytes of an element in the file.
    pub size: usize,
    pub dtype: DType,
    /// From the bits of an element to those of `dtype`.
    convert: fn(u64) -> u64,
}

const fn widening(name: &'static str, size: usize, dtype: DType, convert: fn(u64) -> u64) -> Widening {
    Widening { name, size, dtype, convert }
}

pub const WIDENINGS: &[Widening] = &[
    widening("BOOL", 1, DType::I8, |bits| (bits != 0).into()),
    widening("U8", 1, DType::I16, |bits| bits),
    widening("U16", 2, DType::I32, |bits| bits),
    widening("U32", 4, DType::I64, |bits| bits),
    widening("U64", 8, DType::I64, |bits| bits),
    widening("F8_E5M2", 1, DType::F16, |bits| bits << 8),
    widening("F8_E4M3", 1, DType::F16, half_of_e4m3),
    // A power of two, whose least is subnormal.
    widening("F8_E8M0", 1, DType::BF16, |bits| match bits {
        0 => 0x40,
        0xFF => 0x7FC0,
        _ => bits << 7,
    }),
];

/// The exponent's bias is 7, against 15 in F16. There is one NaN of each sign, and no infinity.
fn half_of_e4m3(bits: u64) -> u64 {
    let magnitude = match bits & 0x7F {
        0 => 0,
        0x7F => 0x7E00,
        subnormal @ ..8 => (u64::from(5 + subnormal.ilog2()) << 10) + (subnormal << (10 - subnormal.ilog2())),
        normal => (normal << 7) + (8 << 10),
    };
    (bits & 0x80) << 8 | magnitude
}

impl Widening {
    /// False if a value does not fit, which only a U64 from 2^63 up can do.
    pub fn apply(&self, stored: &[u8], wide: &mut [u8]) -> bool {
        stored.chunks_exact(self.size).zip(wide.chunks_exact_mut(self.dtype.size())).all(|(stored, wide)| {
            let bits = (self.convert)(stored.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
            wide.copy_from_slice(&bits.to_le_bytes()[..wide.len()]);
            bits >> 63 == 0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_eight_bit_float_keeps_its_value() {
        fn float(bits: i32, fraction_bits: i32, bias: i32) -> f64 {
            let (exponent, fraction) = ((bits & 0x7F) >> fraction_bits, bits % (1 << fraction_bits));
            let significand = f64::from(fraction) / 2f64.powi(fraction_bits) + f64::from(exponent.min(1));
            significand * 2f64.powi(exponent.max(1) - bias) * if bits < 0x80 { 1.0 } else { -1.0 }
        }
        let definition = |name, bits| match (name, bits & 0x7F) {
            ("F8_E4M3", 0x7F) | ("F8_E5M2", 0x7D..) => f64::NAN,
            ("F8_E4M3", _) => float(bits, 3, 7),
            ("F8_E5M2", 0x7C) => float(bits, 2, 15) * f64::INFINITY,
            ("F8_E5M2", _) => float(bits, 2, 15),
            _ if bits == 0xFF => f64::NAN,
            _ => 2f64.powi(bits - 127),
        };
        for widening in WIDENINGS.iter().filter(|widening| widening.name.starts_with("F8")) {
            for bits in 0..=u8::MAX {
                let (mut wide, mut got, want) = ([0; 2], [0.0], definition(widening.name, bits.into()));
                assert!(widening.apply(&[bits], &mut wide));
                widening.dtype.decode(&wide, &mut got);
                assert!(got[0] == want || (got[0].is_nan() && want.is_nan()), "{} {bits:#x}", widening.name);
            }
        }
    }
}
