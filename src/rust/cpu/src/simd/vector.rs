//! What a level offers to the kernels that are compiled for it.

use super::bytes::Bytes;
use super::lanes::Lanes;

/// A level's vector of F32, which also stands for the level.
pub trait Vector: Lanes<Element = f32> {
    type Bytes: Bytes<Floats = Self>;
    type Doubles: Lanes<Element = f64>;

    /// Runs `code` in a function of its own that has the instructions of this level. All callers of the function that
    /// holds the closure then share one copy of it. The closure must be `#[inline(always)]`.
    fn out_of_line<R>(code: impl FnOnce() -> R) -> R;

    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn store_f16(self, to: *mut u16);
    unsafe fn load_bf16(from: *const u16) -> Self;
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
