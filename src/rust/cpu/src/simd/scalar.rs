//! The level that every processor has: plain Rust on four lanes, which the compiler may vectorise.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Neg, Sub};

use half::f16;

use super::{MAX_LANES, ROUNDER, Vector};

const LANES: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Scalar([f32; LANES]);

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Scalar {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(from_fn(|lane| self.0[lane].$method(other.0[lane])))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Scalar {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0.map(f32::neg))
    }
}

impl Vector for Scalar {
    const LANES: usize = LANES;
    const REGISTERS: usize = 16;
    type Mask = [bool; LANES];

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[f32; LANES]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[f32; LANES]>().write_unaligned(self.0) }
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

    #[inline(always)]
    unsafe fn transpose(rows: &[*const f32; MAX_LANES], column: usize, to: *mut f32, stride: usize) {
        for lane in 0..LANES {
            // SAFETY: the caller's promise.
            unsafe { Self(from_fn(|row| rows[row].add(column + lane).read_unaligned())).store(to.add(lane * stride)) }
        }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.map(f32::sqrt))
    }

    #[inline(always)]
    fn floor(self) -> Self {
        Self(self.0.map(f32::floor))
    }

    #[inline(always)]
    fn copy_sign(self, sign: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].copysign(sign.0[lane])))
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        Self(self.0.map(|exponent| f32::from_bits((exponent + (ROUNDER + 127.0)).to_bits() << 23)))
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let bits = self.0.map(f32::to_bits);
        (
            Self(bits.map(|bits| f32::from_bits(bits & 0x007F_FFFF | 0x3F80_0000))),
            Self(bits.map(|bits| (bits >> 23) as f32 - 127.0)),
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
