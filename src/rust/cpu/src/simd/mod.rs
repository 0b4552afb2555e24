//! Vectors of F32 and F64, and the choice among instruction sets at run time.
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
pub mod double;
pub mod functions;
mod lanes;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
pub mod rare;
mod scalar;

pub use bytes::Bytes;
pub use lanes::{Lanes, Real};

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
    /// Only such code may use [`Bytes::dot`], which a processor may lack at its best level.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const MULTIPLIES_BYTES: bool = false;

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

/// A level's vector of F32, which also stands for the level.
pub trait Vector: Lanes<Element = f32> {
    type Bytes: Bytes<Floats = Self>;
    type Doubles: Lanes<Element = f64>;

    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn store_f16(self, to: *mut u16);
    unsafe fn load_bf16(from: *const u16) -> Self;
}

/// Adding this to a small float leaves the nearest whole number in the low bits of the mantissa.
pub const ROUNDER: f32 = 12_582_912.0;
/// The same for a double.
const DOUBLE_ROUNDER: f64 = 6_755_399_441_055_744.0;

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

/// Orders [`Lanes::stream`] before what follows.
#[inline(always)]
pub fn fence() {
    // SAFETY: every x86-64 processor has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}
