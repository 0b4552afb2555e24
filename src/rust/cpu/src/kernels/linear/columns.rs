//! Loops over columns without gaps.

use crate::kernels::element::Element;
use crate::simd::{Arithmetic, Lanes, Vector};

/// A sum is taken in blocks of this many terms, so that its error hardly grows with its length.
const BLOCK: usize = 1 << 10;

/// The whole vectors of a slice.
#[inline(always)]
fn vectors<T: Element, V: Vector>(x: &[T]) -> impl Iterator<Item = T::Lanes<V>> {
    // SAFETY: each chunk is a vector long.
    x.chunks_exact(T::Lanes::<V>::LANES).map(
        #[inline(always)]
        |chunk| unsafe { Lanes::load(chunk.as_ptr()) },
    )
}

#[inline(always)]
pub fn dot<T: Element, V: Vector>(x: &[T], y: &[T]) -> f64 {
    const CHAINS: usize = 4;
    let step = CHAINS * T::Lanes::<V>::LANES;
    let mut total = 0.0;
    for (x, y) in x.chunks(BLOCK).zip(y.chunks(BLOCK)) {
        let mut sums = [T::Lanes::<V>::of(0.0); CHAINS];
        for (x, y) in x.chunks_exact(step).zip(y.chunks_exact(step)) {
            for (sum, (x, y)) in sums.iter_mut().zip(vectors::<T, V>(x).zip(vectors::<T, V>(y))) {
                *sum = x.mul_add(y, *sum);
            }
        }
        let done = x.len() / step * step;
        if done > 0 {
            total += ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum().into();
        }
        for (&x, &y) in x[done..].iter().zip(&y[done..]) {
            total += x.into() * y.into();
        }
    }
    total
}

/// `y += factor * x`
#[inline(always)]
pub fn add_multiple<T: Element>(y: &mut [T], factor: f64, x: &[T]) {
    let factor = T::of(factor);
    for (y, &x) in y.iter_mut().zip(x) {
        *y = *y + factor * x;
    }
}

#[inline(always)]
pub fn divide<T: Element, V: Vector>(x: &mut [T], divisor: f64) {
    let mut chunks = x.chunks_exact_mut(T::Lanes::<V>::LANES);
    for chunk in &mut chunks {
        // SAFETY: the chunk is a vector long.
        unsafe { (T::Lanes::<V>::load(chunk.as_ptr()) / Arithmetic::of(divisor)).store(chunk.as_mut_ptr()) };
    }
    for x in chunks.into_remainder() {
        *x = T::of((*x).into() / divisor);
    }
}

/// It passes over NaN.
#[inline(always)]
pub fn largest_size<T: Element, V: Vector>(x: &[T]) -> f64 {
    let mut most = T::Lanes::<V>::of(0.0);
    for vector in vectors::<T, V>(x) {
        most = most.at_least(vector.abs());
    }
    let rest = &x[x.len() - x.len() % T::Lanes::<V>::LANES..];
    most.to_array().iter().chain(rest).fold(0.0, |most, &x| x.into().abs().max(most))
}

/// The Euclidean length, even if the squares leave the type's range.
#[inline(always)]
pub fn length<T: Element, V: Vector>(x: &[T]) -> f64 {
    let least_safe = if T::IS_DOUBLE { 1e-280 } else { 1e-25 };
    let squares = dot::<T, V>(x, x);
    if squares.is_nan() || (squares.is_finite() && squares > least_safe) {
        return squares.sqrt();
    }
    let unit = largest_size::<T, V>(x);
    if unit == 0.0 { 0.0 } else { unit * x.iter().map(|&x| (x.into() / unit).powi(2)).sum::<f64>().sqrt() }
}
