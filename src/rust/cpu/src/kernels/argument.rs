//! The arguments of an element-wise function, over one block.

use crate::simd::Real;

/// The elements of a value. Those of one that is not wide repeat its first vector.
#[derive(Clone, Copy)]
pub struct Argument {
    pub start: *const u8,
    /// It is applied to each index, and is 0 unless the value is wide.
    pub mask: usize,
}

impl Argument {
    #[inline(always)]
    pub fn wide<T>(start: *const T) -> Self {
        Self { start: start.cast(), mask: !0 }
    }

    #[inline(always)]
    pub fn at<T>(self, index: usize) -> *const T {
        self.start.cast::<T>().wrapping_add(index & self.mask)
    }
}

/// Where an argument that is NaN makes the result NaN, the result is that argument. So R's missing value stays one.
///
/// # Safety
/// The arguments and the result have `len` elements.
#[inline(never)]
pub unsafe fn apply_rare<T: Real>(function: fn(f64, f64) -> f64, x: Argument, y: Argument, result: *mut T, len: usize) {
    for index in 0..len {
        // SAFETY: the caller's promise.
        unsafe {
            let arguments: [T; 2] = [*x.at(index), *y.at(index)];
            let value = function(arguments[0].into(), arguments[1].into());
            let cause = arguments.into_iter().find(|&argument| value.is_nan() && argument.into().is_nan());
            *result.add(index) = cause.unwrap_or(T::of(value));
        }
    }
}
