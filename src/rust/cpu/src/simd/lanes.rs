//! What vectors of F32 and of F64 have in common.

use std::ops::{Add, Div, Mul, Neg, Sub};

use ggmlrs_runtime::DType;

/// The most lanes of any level.
pub const MAX_LANES: usize = 16;

/// Adding this to a small float leaves the nearest whole number in the low bits of the mantissa.
pub const ROUNDER: f32 = 12_582_912.0;
/// The same for a double.
pub const DOUBLE_ROUNDER: f64 = 6_755_399_441_055_744.0;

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
///
/// The unsafe functions need their pointers to be valid for a whole vector, at any alignment.
pub trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    const LANES: usize;
    /// How many vectors the processor holds at once.
    const REGISTERS: usize;
    /// Whether [`Self::mul_add`] rounds only once.
    const FUSES: bool = true;
    type Mask: Copy;
    type Element: Real;

    fn splat(value: Self::Element) -> Self;
    unsafe fn load(from: *const Self::Element) -> Self;
    unsafe fn store(self, to: *mut Self::Element);
    /// A store that passes the caches by, and so does not read its line first. It is aligned, and a [`super::fence`]
    /// follows.
    #[inline(always)]
    unsafe fn stream(self, to: *mut Self::Element) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to) }
    }
    /// Loads a vector from each of the first `LANES` rows, at `column`, and stores the transposed square, with its
    /// rows `stride` apart.
    unsafe fn transpose(rows: &[*const Self::Element; MAX_LANES], column: usize, to: *mut Self::Element, stride: usize);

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

    /// The lanes, and then zeros.
    #[inline(always)]
    fn to_array(self) -> [Self::Element; MAX_LANES] {
        let mut lanes = [Self::Element::of(0.0); MAX_LANES];
        // SAFETY: the array holds a vector of any level.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn from_array(lanes: [Self::Element; MAX_LANES]) -> Self {
        // SAFETY: the array holds a vector of any level.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// For a function that has no vector form.
    #[inline(always)]
    fn map_lanes(self, function: impl Fn(Self::Element) -> Self::Element) -> Self {
        let mut lanes = self.to_array();
        lanes[..Self::LANES].iter_mut().for_each(|lane| *lane = function(*lane));
        Self::from_array(lanes)
    }

    /// The sum of the lanes, taken pairwise.
    #[inline(always)]
    fn sum(self) -> Self::Element {
        let mut lanes = self.to_array();
        let mut half = Self::LANES / 2;
        while half > 0 {
            for lane in 0..half {
                lanes[lane] = lanes[lane] + lanes[lane + half];
            }
            half /= 2;
        }
        lanes[0]
    }
}
