//! Vectors of F32 and F64, and the choice among instruction sets at run time.
//!
//! Generic code must be `#[inline(always)]`, closures too: it gets its instructions by being inlined into the entry
//! point of a level, and otherwise calls each one as a function. Code that is large and used in several places goes
//! through [`Vector::out_of_line`], so that it is compiled only once for each level.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[macro_use]
mod intrinsics;

mod arithmetic;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bytes;
pub mod double;
pub mod functions;
mod gamma;
mod lanes;
mod level;
mod library;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pairs;
pub mod rare;
mod scalar;
mod sines;
pub mod single;
mod twins;
mod vector;

pub use arithmetic::{Arithmetic, Real};
pub use bytes::Bytes;
pub use lanes::{Lanes, MAX_LANES, ROUNDER, copy_short, transpose_part};
pub use level::Level;
pub use twins::{Twins, map_twins};
pub use vector::{Generic, Vector};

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

/// As [`prefetch`], into the second-level cache only, for what is not needed at once.
#[inline(always)]
pub fn prefetch_far(address: *const u8) {
    // SAFETY: neither instruction faults or changes anything.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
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
