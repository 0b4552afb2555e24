//! The level that every processor has: plain Rust on 16 bytes of lanes, which the compiler may vectorise.

use std::array::from_fn;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Sub};

use half::f16;

use super::arithmetic::Arithmetic;
use super::bytes::Bytes;
use super::lanes::{DOUBLE_ROUNDER, Lanes, MAX_LANES, ROUNDER};
use super::vector::Vector;

const LANES: usize = 4;

macro_rules! operators {
    ($vector:ty: $($name:ident $method:ident),*) => {$(
        impl $name for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(from_fn(|lane| self.0[lane].$method(other.0[lane])))
            }
        }
    )*};
}

macro_rules! lanes {
    ($vector:ident, $real:ident, $lanes:expr, $rounder:ident) => {
        #[derive(Clone, Copy)]
        pub(super) struct $vector([$real; $lanes]);

        operators!($vector: Add add, Sub sub, Mul mul, Div div);

        impl Neg for $vector {
            type Output = Self;

            #[inline(always)]
            fn neg(self) -> Self {
                Self(self.0.map($real::neg))
            }
        }

        impl Arithmetic for $vector {
            const FUSES: bool = false;
            type Mask = [bool; $lanes];
            type Element = $real;

            #[inline(always)]
            fn splat(value: $real) -> Self {
                Self([value; $lanes])
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                self * factor + addend
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                Self(self.0.map($real::sqrt))
            }

            #[inline(always)]
            fn floor(self) -> Self {
                Self(self.0.map($real::floor))
            }

            #[inline(always)]
            fn copy_sign(self, sign: Self) -> Self {
                Self(from_fn(|lane| self.0[lane].copysign(sign.0[lane])))
            }

            #[inline(always)]
            fn power_of_two(self) -> Self {
                let biased = self.0.map(|exponent| (exponent + ($rounder + ($real::MAX_EXP - 1) as $real)).to_bits());
                Self(biased.map(|bits| $real::from_bits(bits << ($real::MANTISSA_DIGITS - 1))))
            }

            #[inline(always)]
            fn split_exponent(self) -> (Self, Self) {
                let bits = self.0.map($real::to_bits);
                let shift = $real::MANTISSA_DIGITS - 1;
                (
                    Self(bits.map(|bits| $real::from_bits(bits & ((1 << shift) - 1) | $real::to_bits(1.0)))),
                    Self(bits.map(|bits| ((bits >> shift) as i32 - ($real::MAX_EXP - 1)) as $real)),
                )
            }

            #[inline(always)]
            fn less(self, other: Self) -> Self::Mask {
                from_fn(|lane| self.0[lane] < other.0[lane])
            }

            #[inline(always)]
            fn equal(self, other: Self) -> Self::Mask {
                from_fn(|lane| self.0[lane] == other.0[lane])
            }

            #[inline(always)]
            fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
                Self(from_fn(|lane| if mask[lane] { yes.0[lane] } else { no.0[lane] }))
            }
        }

        impl Lanes for $vector {
            const LANES: usize = $lanes;
            const REGISTERS: usize = 16;

            #[inline(always)]
            unsafe fn load(from: *const $real) -> Self {
                // SAFETY: the caller's promise.
                Self(unsafe { from.cast::<[$real; $lanes]>().read_unaligned() })
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $real) {
                // SAFETY: the caller's promise.
                unsafe { to.cast::<[$real; $lanes]>().write_unaligned(self.0) }
            }

            #[inline(always)]
            unsafe fn transpose(rows: &[*const $real; MAX_LANES], column: usize, to: *mut $real, stride: usize) {
                for lane in 0..$lanes {
                    // SAFETY: the caller's promise.
                    unsafe { Self(from_fn(|row| rows[row].add(column + lane).read_unaligned())).store(to.add(lane * stride)) }
                }
            }
        }
    };
}

lanes!(Scalar, f32, LANES, ROUNDER);
lanes!(ScalarDoubles, f64, LANES / 2, DOUBLE_ROUNDER);

impl Vector for Scalar {
    type Bytes = ScalarBytes;
    type Doubles = ScalarDoubles;

    #[inline(never)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[f16; LANES]>().read_unaligned() }.map(f16::to_f32))
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[f16; LANES]>().write_unaligned(self.0.map(f16::from_f32)) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[u16; LANES]>().read_unaligned() }.map(|bits| f32::from_bits(u32::from(bits) << 16)))
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(super) struct ScalarBytes([u8; 4 * LANES]);

operators!(ScalarBytes: BitAnd bitand, BitOr bitor, BitXor bitxor);

impl ScalarBytes {
    #[inline]
    fn lane(self, lane: usize) -> u32 {
        u32::from_le_bytes(self.0.as_chunks().0[lane])
    }

    #[inline]
    fn from_lanes(lane: impl Fn(usize) -> u32) -> Self {
        let lanes: [_; LANES] = from_fn(|index| lane(index).to_le_bytes());
        Self(from_fn(|index| lanes.as_flattened()[index]))
    }
}

impl Bytes for ScalarBytes {
    type Floats = Scalar;
    const GROUPS: usize = 1;
    const FULL_RANGE: bool = true;

    #[inline(never)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline]
    fn splat(word: u32) -> Self {
        Self::from_lanes(|_| word)
    }

    #[inline]
    fn splat_pair(words: u64) -> Self {
        Self::from_lanes(|lane| (words >> (32 * (lane % 2))) as u32)
    }

    #[inline]
    fn words(word: impl Fn(usize) -> u32) -> Self {
        Self::splat(word(0))
    }

    #[inline]
    fn halves(half: impl Fn(usize) -> u16) -> Scalar {
        Self::splat_half(half(0))
    }

    #[inline]
    fn splat_half(half: u16) -> Scalar {
        Scalar::splat(f16::from_bits(half).to_f32())
    }

    #[inline]
    unsafe fn gather(from: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { *from(0).cast() })
    }

    #[inline]
    fn shift_right(self, counts: Self) -> Self {
        Self::from_lanes(|lane| self.lane(lane) >> counts.lane(lane))
    }

    #[inline]
    fn shift_left(self, counts: Self) -> Self {
        Self::from_lanes(|lane| self.lane(lane) << counts.lane(lane))
    }

    #[inline]
    fn pick(self, indices: Self) -> Self {
        Self(indices.0.map(|index| self.0.get(usize::from(index)).copied().unwrap_or(0)))
    }

    #[inline]
    fn where_set(self, bits: Self, value: Self) -> Self {
        Self((self & bits).0.map(|byte| if byte == 0 { 0 } else { u8::MAX })) & value
    }

    #[inline]
    fn to_floats(self) -> Scalar {
        Scalar(from_fn(|lane| self.lane(lane) as i32 as f32))
    }

    #[inline]
    fn negated(self) -> Self {
        Self::from_lanes(|lane| self.lane(lane).wrapping_neg())
    }

    #[inline]
    fn dot<const N: usize>(self, codes: [Self; N], values: [Self; N], _: bool) -> Self {
        let product = |part: usize, byte: usize| i32::from(codes[part].0[byte]) * i32::from(values[part].0[byte] as i8);
        let sums: [i32; 4 * LANES] = from_fn(|byte| (0..N).map(|part| product(part, byte)).sum());
        Self::from_lanes(|lane| self.lane(lane).wrapping_add_signed(sums[4 * lane..][..4].iter().sum()))
    }
}
