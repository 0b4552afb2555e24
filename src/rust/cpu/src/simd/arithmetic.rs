//! What can be computed with each lane on its own, in F32 or F64.

use std::ops::{Add, Div, Mul, Neg, Sub};

use ggmlrs_runtime::DType;

/// F32 or F64.
pub trait Real: Copy + Send + Sync + 'static + Into<f64> + Add<Output = Self> + Mul<Output = Self> {
    const IS_DOUBLE: bool;

    /// The nearest value.
    fn of(value: f64) -> Self;

    /// As [`Self::of`], but R's missing value stays one.
    fn of_scalar(value: f64) -> Self;
}

impl Real for f32 {
    const IS_DOUBLE: bool = false;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn of_scalar(value: f64) -> Self {
        DType::narrow(value)
    }
}

impl Real for f64 {
    const IS_DOUBLE: bool = true;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn of_scalar(value: f64) -> Self {
        value
    }
}

/// The types that implement this are private to their modules, so they exist only under [`crate::Level::call`].
pub trait Arithmetic:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// Whether [`Self::mul_add`] rounds only once.
    const FUSES: bool = true;
    type Mask: Copy;
    type Element: Real;

    fn splat(value: Self::Element) -> Self;

    /// `self * factor + addend`, fused where the level can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn copy_sign(self, sign: Self) -> Self;
    /// `2^self`, for a whole number that is the exponent of a normal number.
    fn power_of_two(self) -> Self;
    /// For a positive normal number, its mantissa from 1 up to 2 and its exponent.
    fn split_exponent(self) -> (Self, Self);

    /// Comparisons with NaN are false.
    fn less(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    /// A constant, rounded to the element.
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::splat(Real::of(value))
    }

    /// `(1 + self) * 2^n`, for a whole `n` from -126 to 128 and a normal or infinite result.
    #[inline(always)]
    fn one_plus_scaled(self, n: Self) -> Self {
        // 128 is one more than a float's exponent can be.
        let held = n.at_most(Self::of(127.0));
        let scale = held.power_of_two();
        self.mul_add(scale, scale) * (n - held + Self::of(1.0))
    }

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
        self.copy_sign(Self::of(0.0))
    }
}
