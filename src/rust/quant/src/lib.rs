//! The quantised formats, byte for byte those of ggml. A block of elements shares its scales.

#![forbid(unsafe_code)]

mod bits;
pub mod codebooks;
mod decode;
mod encode;
mod parallel;

use std::sync::OnceLock;

pub use bits::{FP4, IQ2_LEVELS, IQ3_S_LEVELS, IQ3_XXS_LEVELS, e4m3_scale, power_scale};

macro_rules! formats {
    ($($format:ident = $code:literal, $name:literal, $len:literal, $bytes:literal;)*) => {
        /// The discriminants are ggml's type codes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types, reason = "these are the formats' names")]
        pub enum Format { $($format = $code,)* }

        impl Format {
            pub const ALL: &[Self] = &[$(Self::$format),*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$format => $name,)* }
            }

            /// The elements of a block: a power of two from 32 to [`MAX_BLOCK_LEN`].
            pub const fn block_len(self) -> usize {
                match self { $(Self::$format => $len,)* }
            }

            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$format => $bytes,)* }
            }
        }
    };
}

pub const MAX_BLOCK_LEN: usize = 256;

formats! {
    Q4_0 = 2, "q4_0", 32, 18;
    Q4_1 = 3, "q4_1", 32, 20;
    Q5_0 = 6, "q5_0", 32, 22;
    Q5_1 = 7, "q5_1", 32, 24;
    Q8_0 = 8, "q8_0", 32, 34;
    Q8_1 = 9, "q8_1", 32, 36;
    Q2_K = 10, "q2_K", 256, 84;
    Q3_K = 11, "q3_K", 256, 110;
    Q4_K = 12, "q4_K", 256, 144;
    Q5_K = 13, "q5_K", 256, 176;
    Q6_K = 14, "q6_K", 256, 210;
    Q8_K = 15, "q8_K", 256, 292;
    IQ2_XXS = 16, "iq2_xxs", 256, 66;
    IQ2_XS = 17, "iq2_xs", 256, 74;
    IQ3_XXS = 18, "iq3_xxs", 256, 98;
    IQ1_S = 19, "iq1_s", 256, 50;
    IQ4_NL = 20, "iq4_nl", 32, 18;
    IQ3_S = 21, "iq3_s", 256, 110;
    IQ2_S = 22, "iq2_s", 256, 82;
    IQ4_XS = 23, "iq4_xs", 256, 136;
    IQ1_M = 29, "iq1_m", 256, 56;
    TQ1_0 = 34, "tq1_0", 256, 54;
    TQ2_0 = 35, "tq2_0", 256, 66;
    MXFP4 = 39, "mxfp4", 32, 17;
    NVFP4 = 40, "nvfp4", 64, 36;
    Q1_0 = 41, "q1_0", 128, 18;
    Q2_0 = 42, "q2_0", 64, 18;
}

impl Format {
    /// Whether these are the lengths of the same whole blocks.
    fn fits(self, values: usize, bytes: usize) -> bool {
        values.is_multiple_of(self.block_len()) && values / self.block_len() * self.block_bytes() == bytes
    }
}

impl Format {
    /// Whether a value is finite, and not so large that it would saturate.
    pub fn holds(self, value: f64) -> bool {
        static RANGES: [OnceLock<[f32; 2]>; 64] = [const { OnceLock::new() }; 64];
        let saturated = |value: f32| {
            let (mut bytes, mut values) = (vec![0; self.block_bytes()], vec![value; self.block_len()]);
            self.encode(&values, None, &mut bytes);
            self.decode(&bytes, &mut values);
            values[0]
        };
        // Every format reaches this far.
        value.abs() <= 2048.0 || {
            let [low, high] = RANGES[self as usize].get_or_init(|| [-1e36, 1e36].map(saturated));
            (*low..=*high).contains(&(value as f32))
        }
    }
}
