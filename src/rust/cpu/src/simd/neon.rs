//! NEON with dot products, as on Apple silicon and on Cortex-A55 and later.
//!
//! The oldest Rust that builds this has no stable intrinsics for F16 or for dot products, so those are assembly.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Sub};

use super::arithmetic::Arithmetic;
use super::bytes::Bytes;
use super::lanes::{DOUBLE_ROUNDER, Lanes, MAX_LANES, ROUNDER};
use super::vector::{Generic, Vector};

pub(super) fn is_available() -> bool {
    is_aarch64_feature_detected!("dotprod")
}

#[target_feature(enable = "neon,dotprod")]
pub(super) fn call<G: Generic>(code: G) -> G::Output {
    code.call::<Neon>()
}

#[inline(never)]
#[target_feature(enable = "neon,dotprod")]
fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
    code()
}

#[inline]
#[target_feature(enable = "neon")]
fn widen(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: it only converts a register.
    unsafe { asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) };
    floats
}

#[inline]
#[target_feature(enable = "neon")]
fn narrow(floats: float32x4_t) -> uint16x4_t {
    let halves;
    // SAFETY: it only converts a register.
    unsafe { asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) floats, options(pure, nomem, nostack)) };
    halves
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn signed_dot(mut sum: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
    // SAFETY: it only works on registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack))
    };
    sum
}

#[derive(Clone, Copy)]
struct Neon(float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Neg for Neon {
    type Output = Self;

    intrinsics! { fn neg(self) -> Self { Self(vnegq_f32(self.0)) } }
}

impl Arithmetic for Neon {
    type Mask = uint32x4_t;
    type Element = f32;

    intrinsics! {
        fn splat(value: f32) -> Self { Self(vdupq_n_f32(value)) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f32(self.0)) }
        fn copy_sign(self, sign: Self) -> Self { Self(vbslq_f32(vdupq_n_u32(1 << 31), sign.0, self.0)) }
        fn power_of_two(self) -> Self {
            let biased = vreinterpretq_u32_f32(vaddq_f32(self.0, vdupq_n_f32(ROUNDER + 127.0)));
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(biased)))
        }
        fn split_exponent(self) -> (Self, Self) {
            let biased = vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(self.0)));
            (Self(vbslq_f32(vdupq_n_u32(0x007F_FFFF), self.0, vdupq_n_f32(1.0))), Self(biased) - Self::splat(127.0))
        }

        fn less(self, other: Self) -> uint32x4_t { vcltq_f32(self.0, other.0) }
        fn equal(self, other: Self) -> uint32x4_t { vceqq_f32(self.0, other.0) }
        fn select(mask: uint32x4_t, yes: Self, no: Self) -> Self { Self(vbslq_f32(mask, yes.0, no.0)) }
    }
}

impl Lanes for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    intrinsics! {
        @unsafe fn load(from: *const f32) -> Self { Self(vld1q_f32(from)) }
        @unsafe fn store(self, to: *mut f32) { vst1q_f32(to, self.0) }
        @unsafe fn transpose(rows: &[*const f32; MAX_LANES], column: usize, to: *mut f32, stride: usize) {
            let [a, b, c, d] = [0, 1, 2, 3].map(|row| vld1q_f32(rows[row].add(column)));
            let low = (vzip1q_f32(a, c), vzip1q_f32(b, d));
            let high = (vzip2q_f32(a, c), vzip2q_f32(b, d));
            for (row, (left, right)) in [(0, low), (2, high)] {
                vst1q_f32(to.add(row * stride), vzip1q_f32(left, right));
                vst1q_f32(to.add((row + 1) * stride), vzip2q_f32(left, right));
            }
        }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }
    }
}

impl Vector for Neon {
    type Bytes = NeonBytes;
    type Doubles = NeonDoubles;

    #[inline(always)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        // SAFETY: a level's type exists only under its `call`.
        unsafe { out_of_line(code) }
    }

    intrinsics! {
        @unsafe fn load_f16(from: *const u16) -> Self { Self(widen(vld1_u16(from))) }
        @unsafe fn store_f16(self, to: *mut u16) { vst1_u16(to, narrow(self.0)) }
        @unsafe fn load_bf16(from: *const u16) -> Self { Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from)))) }
    }
}

#[derive(Clone, Copy)]
struct NeonDoubles(float64x2_t);

operators!(NeonDoubles: Add add vaddq_f64, Sub sub vsubq_f64, Mul mul vmulq_f64, Div div vdivq_f64);

impl Neg for NeonDoubles {
    type Output = Self;

    intrinsics! { fn neg(self) -> Self { Self(vnegq_f64(self.0)) } }
}

impl Arithmetic for NeonDoubles {
    type Mask = uint64x2_t;
    type Element = f64;

    intrinsics! {
        fn splat(value: f64) -> Self { Self(vdupq_n_f64(value)) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f64(addend.0, self.0, factor.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f64(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f64(self.0)) }
        fn copy_sign(self, sign: Self) -> Self { Self(vbslq_f64(vdupq_n_u64(1 << 63), sign.0, self.0)) }
        fn power_of_two(self) -> Self {
            let biased = vreinterpretq_u64_f64(vaddq_f64(self.0, vdupq_n_f64(DOUBLE_ROUNDER + 1023.0)));
            Self(vreinterpretq_f64_u64(vshlq_n_u64::<52>(biased)))
        }
        fn split_exponent(self) -> (Self, Self) {
            let biased = vcvtq_f64_u64(vshrq_n_u64::<52>(vreinterpretq_u64_f64(self.0)));
            (Self(vbslq_f64(vdupq_n_u64((1 << 52) - 1), self.0, vdupq_n_f64(1.0))), Self(biased) - Self::splat(1023.0))
        }

        fn less(self, other: Self) -> uint64x2_t { vcltq_f64(self.0, other.0) }
        fn equal(self, other: Self) -> uint64x2_t { vceqq_f64(self.0, other.0) }
        fn select(mask: uint64x2_t, yes: Self, no: Self) -> Self { Self(vbslq_f64(mask, yes.0, no.0)) }
    }
}

impl Lanes for NeonDoubles {
    const LANES: usize = 2;
    const REGISTERS: usize = 32;

    intrinsics! {
        @unsafe fn load(from: *const f64) -> Self { Self(vld1q_f64(from)) }
        @unsafe fn store(self, to: *mut f64) { vst1q_f64(to, self.0) }
        @unsafe fn transpose(rows: &[*const f64; MAX_LANES], column: usize, to: *mut f64, stride: usize) {
            let a = vld1q_f64(rows[0].add(column));
            let b = vld1q_f64(rows[1].add(column));
            vst1q_f64(to, vzip1q_f64(a, b));
            vst1q_f64(to.add(stride), vzip2q_f64(a, b));
        }
        fn sum(self) -> f64 { vaddvq_f64(self.0) }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct NeonBytes(uint32x4_t);

operators!(NeonBytes: BitAnd bitand vandq_u32, BitOr bitor vorrq_u32, BitXor bitxor veorq_u32);

impl Bytes for NeonBytes {
    type Floats = Neon;
    const GROUPS: usize = 1;
    const FULL_RANGE: bool = false;

    #[inline(always)]
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R {
        // SAFETY: a level's type exists only under its `call`.
        unsafe { out_of_line(code) }
    }

    intrinsics! {
        fn splat(word: u32) -> Self { Self(vdupq_n_u32(word)) }
        fn splat_pair(words: u64) -> Self { Self(vreinterpretq_u32_u64(vdupq_n_u64(words))) }
        fn words(word: impl Fn(usize) -> u32) -> Self { Self(vdupq_n_u32(word(0))) }
        fn halves(half: impl Fn(usize) -> u16) -> Neon { Neon(widen(vdup_n_u16(half(0)))) }
        fn splat_half(half: u16) -> Neon { Neon(widen(vdup_n_u16(half))) }
        @unsafe fn gather(from: impl Fn(usize) -> *const u8) -> Self { Self(vreinterpretq_u32_u8(vld1q_u8(from(0)))) }

        fn shift_right(self, counts: Self) -> Self { Self(vshlq_u32(self.0, vnegq_s32(vreinterpretq_s32_u32(counts.0)))) }
        fn shift_left(self, counts: Self) -> Self { Self(vshlq_u32(self.0, vreinterpretq_s32_u32(counts.0))) }
        fn pick(self, indices: Self) -> Self {
            Self(vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(self.0), vreinterpretq_u8_u32(indices.0))))
        }
        fn where_set(self, bits: Self, value: Self) -> Self {
            Self(vreinterpretq_u32_u8(vtstq_u8(vreinterpretq_u8_u32(self.0), vreinterpretq_u8_u32(bits.0)))) & value
        }
        fn to_floats(self) -> Neon { Neon(vcvtq_f32_s32(vreinterpretq_s32_u32(self.0))) }
        fn negated(self) -> Self { Self(vsubq_u32(vdupq_n_u32(0), self.0)) }

        fn dot<const N>(self, codes: [Self; N], values: [Self; N], _: bool) -> Self {
            let mut sum = self.0;
            for index in 0..N {
                sum = signed_dot(sum, codes[index].0, values[index].0);
            }
            Self(sum)
        }
    }
}
