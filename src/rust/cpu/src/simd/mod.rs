//! Vectors of F32, and the choice among instruction sets at run time.
//!
//! Generic code must be `#[inline(always)]`, closures too: it gets its instructions by being inlined into the entry
//! point of a level, and otherwise calls each one as a function.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[macro_use]
mod intrinsics;

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bytes;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;

use std::ops::{Add, Div, Mul, Neg, Sub};

pub use bytes::Bytes;

/// The most lanes of any level.
pub const MAX_LANES: usize = 16;

/// A set of kernels. Holding one proves that this processor can run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level(Instructions);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Scalar,
}

/// Code to be compiled for every level.
pub trait Generic {
    type Output;

    /// Must be `#[inline(always)]`.
    fn call<V: Vector>(self) -> Self::Output;
}

impl Level {
    /// The levels that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            (Instructions::Avx512, avx512::is_available()),
            #[cfg(target_arch = "x86_64")]
            (Instructions::Avx2, avx2::is_available()),
            #[cfg(target_arch = "aarch64")]
            (Instructions::Neon, neon::is_available()),
            (Instructions::Scalar, true),
        ];
        all.into_iter().filter_map(|(instructions, available)| available.then_some(Self(instructions))).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => "neon",
            Instructions::Scalar => "scalar",
        }
    }

    pub(crate) fn call<G: Generic>(self, code: G) -> G::Output {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: only `available` makes a level, after asking the processor.
            Instructions::Avx512 => unsafe { avx512::call(code) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Instructions::Avx2 => unsafe { avx2::call(code) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            Instructions::Neon => unsafe { neon::call(code) },
            Instructions::Scalar => code.call::<scalar::Scalar>(),
        }
    }
}

/// The types that implement this are private to their modules, so they exist only under [`Level::call`].
///
/// The unsafe functions need their pointers to be valid for a whole vector, at any alignment.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    const LANES: usize;
    /// How many vectors the processor holds at once.
    const REGISTERS: usize;
    type Mask: Copy;
    type Bytes: Bytes<Floats = Self>;

    fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// A store that passes the caches by, and so does not read its line first. It is aligned, and a [`fence`] follows.
    #[inline(always)]
    unsafe fn stream(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to) }
    }
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn store_f16(self, to: *mut u16);
    unsafe fn load_bf16(from: *const u16) -> Self;
    /// Loads a vector from each of the first `LANES` rows, at `column`, and stores the transposed square, with its
    /// rows `stride` apart.
    unsafe fn transpose(rows: &[*const f32; MAX_LANES], column: usize, to: *mut f32, stride: usize);

    /// `self * factor + addend`, fused where the level can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn copy_sign(self, sign: Self) -> Self;
    /// `2^self`, for a whole number from -126 to 127.
    fn power_of_two(self) -> Self;
    /// For a positive normal number, its mantissa from 1 up to 2 and its exponent.
    fn split_exponent(self) -> (Self, Self);

    /// Comparisons with NaN are false.
    fn less(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    /// A NaN in `self` stays; one in `bound` is passed over.
    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self::select(self.less(bound), bound, self)
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self::select(bound.less(self), bound, self)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.copy_sign(Self::splat(0.0))
    }

    /// The lanes, and then zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the array holds a vector of any level.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn from_array(lanes: [f32; MAX_LANES]) -> Self {
        // SAFETY: the array holds a vector of any level.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// For a function that has no vector form.
    #[inline(always)]
    fn map_lanes(self, function: impl Fn(f32) -> f32) -> Self {
        let mut lanes = self.to_array();
        lanes[..Self::LANES].iter_mut().for_each(|lane| *lane = function(*lane));
        Self::from_array(lanes)
    }

    /// The sum of the lanes, taken pairwise.
    #[inline(always)]
    fn sum(self) -> f32 {
        let (mut lanes, mut half) = (self.to_array(), Self::LANES / 2);
        while half > 0 {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
            half /= 2;
        }
        lanes[0]
    }
}

/// Adding this to a small float leaves the nearest whole number in the low bits of the mantissa.
pub const ROUNDER: f32 = 12_582_912.0;

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: neither instruction faults or changes anything.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
    let _ = address;
}

/// Orders [`Vector::stream`] before what follows.
#[inline(always)]
pub fn fence() {
    // SAFETY: every x86-64 processor has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}
