//! Two vectors that go through a formula side by side.
//!
//! Each step of a series waits for the one before, and the processor looks too little ahead to find the next vector's
//! work meanwhile. With twins, every instruction is followed by one that does not depend on it.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::arithmetic::Arithmetic;
use super::lanes::Lanes;

#[derive(Clone, Copy)]
pub struct Twins<V>(pub V, pub V);

impl<V: Lanes> Twins<V> {
    /// # Safety
    /// There are two vectors at that address.
    #[inline(always)]
    pub unsafe fn load(from: *const V::Element) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self(V::load(from), V::load(from.add(V::LANES))) }
    }

    /// # Safety
    /// As for [`Self::load`].
    #[inline(always)]
    pub unsafe fn store(self, to: *mut V::Element) {
        // SAFETY: the caller's promise.
        unsafe {
            self.0.store(to);
            self.1.store(to.add(V::LANES));
        }
    }
}

/// Applies a function to `len` elements, rounded up to whole vectors. `load` gives the vector at an index.
///
/// # Safety
/// `result` has room for those vectors.
#[inline(always)]
pub unsafe fn map_twins<V: Lanes>(
    load: impl Fn(usize) -> V,
    result: *mut V::Element,
    len: usize,
    function: impl Fn(Twins<V>) -> Twins<V>,
) {
    let vectors = len.div_ceil(V::LANES);
    for pair in 0..vectors.div_ceil(2) {
        // An odd one at the end is its own twin.
        let first = 2 * pair * V::LANES;
        let second = (2 * pair + 1).min(vectors - 1) * V::LANES;
        let values = function(Twins(load(first), load(second)));
        // SAFETY: the caller's promise.
        unsafe {
            values.0.store(result.add(first));
            values.1.store(result.add(second));
        }
    }
}

macro_rules! operators_of_twins {
    ($($name:ident $method:ident),*) => {$(
        impl<V: Arithmetic> $name for Twins<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0), self.1.$method(other.1))
            }
        }
    )*};
}

operators_of_twins!(Add add, Sub sub, Mul mul, Div div);

impl<V: Arithmetic> Neg for Twins<V> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0.neg(), self.1.neg())
    }
}

impl<V: Arithmetic> Arithmetic for Twins<V> {
    const FUSES: bool = V::FUSES;
    type Mask = [V::Mask; 2];
    type Element = V::Element;

    #[inline(always)]
    fn splat(value: V::Element) -> Self {
        Self(V::splat(value), V::splat(value))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0.mul_add(factor.0, addend.0), self.1.mul_add(factor.1, addend.1))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.sqrt(), self.1.sqrt())
    }

    #[inline(always)]
    fn floor(self) -> Self {
        Self(self.0.floor(), self.1.floor())
    }

    #[inline(always)]
    fn copy_sign(self, sign: Self) -> Self {
        Self(self.0.copy_sign(sign.0), self.1.copy_sign(sign.1))
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        Self(self.0.power_of_two(), self.1.power_of_two())
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let (first, second) = (self.0.split_exponent(), self.1.split_exponent());
        (Self(first.0, second.0), Self(first.1, second.1))
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self::Mask {
        [self.0.less(other.0), self.1.less(other.1)]
    }

    #[inline(always)]
    fn equal(self, other: Self) -> Self::Mask {
        [self.0.equal(other.0), self.1.equal(other.1)]
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(V::select(mask[0], yes.0, no.0), V::select(mask[1], yes.1, no.1))
    }

    #[inline(always)]
    fn one_plus_scaled(self, n: Self) -> Self {
        Self(self.0.one_plus_scaled(n.0), self.1.one_plus_scaled(n.1))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self(self.0.at_least(bound.0), self.1.at_least(bound.1))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(self.0.at_most(bound.0), self.1.at_most(bound.1))
    }
}
