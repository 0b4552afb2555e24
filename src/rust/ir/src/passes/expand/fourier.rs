//! The discrete Fourier transform, as shorter ones, and in the end as products with small matrices.
//!
//! A length is split into factors as Cooley and Tukey did. One with a large prime factor becomes a convolution of a
//! length that has none, as Bluestein did.

use std::f64::consts::TAU;
use std::ops::Mul;

use crate::linear::Linear;
use crate::shape::RANK;
use crate::term::Term;

/// The lengths that are transformed in one step: up to `len`, with no prime factor above `prime`.
#[derive(Clone, Copy)]
pub struct Reach {
    pub len: usize,
    pub prime: usize,
}

impl Reach {
    /// That of one product.
    pub const OF_PRODUCT: Self = Self { len: 48, prime: 48 };

    pub fn covers(self, len: usize) -> bool {
        len <= self.len && prime_factors(len).all(|prime| prime <= self.prime)
    }

    /// The factor to split off, which is about as large as the later ones will be. There is none if all are too large.
    fn radix(self, len: usize) -> Option<usize> {
        let even = (len as f64).powf(1.0 / (len as f64).log(self.len as f64).ceil());
        let distance = |factor: &usize| ((*factor as f64 / even).ln().abs() * 1e6) as u64;
        (2..=self.len).filter(|&factor| len.is_multiple_of(factor) && self.covers(factor)).min_by_key(distance)
    }
}

/// Up to this length, a product is cheaper than a convolution.
const MAX_PRODUCT_OF_PRIMES: usize = 256;

/// In ascending order.
pub fn prime_factors(mut number: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let factor = (2..=number).find(|&factor| number.is_multiple_of(factor))?;
        number /= factor;
        Some(factor)
    })
}

#[derive(Clone, Copy)]
struct Complex<'a> {
    real: Term<'a>,
    imaginary: Term<'a>,
}

impl<'a> Complex<'a> {
    fn map(self, change: impl Fn(Term<'a>) -> Term<'a>) -> Self {
        Self { real: change(self.real), imaginary: change(self.imaginary) }
    }

    fn conjugate(self) -> Self {
        Self { imaginary: -self.imaginary, ..self }
    }

    /// A vector in its type of `exp(-2 π i steps / whole)`, with the `steps` of each element.
    fn roots(self, len: usize, whole: usize, steps: impl Fn(usize) -> usize) -> Self {
        let part = |function: fn([f64; 2]) -> f64| {
            self.real.builder().table(self.real.dtype(), len, |at| function(turned(steps(at) % whole, whole)))
        };
        Self { real: part(|[cosine, _]| cosine), imaginary: part(|[_, sine]| -sine) }
    }

    /// Of each column, as a row.
    fn transformed(self) -> Self {
        let real = self.real.then_with(Linear::Fourier, self.imaginary);
        Self { real, imaginary: real.sibling(1) }
    }

    /// As [`Term::cross`].
    fn cross(self, other: Self) -> Self {
        Self {
            real: self.real.cross(other.real) - self.imaginary.cross(other.imaginary),
            imaginary: self.real.cross(other.imaginary) + self.imaginary.cross(other.real),
        }
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self {
            real: self.real * other.real - self.imaginary * other.imaginary,
            imaginary: self.real * other.imaginary + self.imaginary * other.real,
        }
    }
}

/// The cosine and the sine of `steps / whole` of a turn. Quarter turns are exact.
pub fn turned(steps: usize, whole: usize) -> [f64; 2] {
    let quarters = (4 * steps + whole / 2) / whole;
    let rest = (4.0 * steps as f64 - (quarters * whole) as f64) / (4.0 * whole as f64);
    let (sine, cosine) = (TAU * rest).sin_cos();
    [[cosine, sine], [-sine, cosine], [-cosine, -sine], [sine, -cosine]][quarters % 4]
}

/// The results of [`Linear::Fourier`], from transforms that are within `reach` or nearer to it, or else from products.
pub fn simpler<'a>(real: Term<'a>, imaginary: Term<'a>, reach: Reach) -> Vec<Term<'a>> {
    let x = Complex { real, imaginary };
    let [len, columns, ..] = real.shape();
    let matrices = real.tensor_type().elements() / (len * columns);
    let z = if real.tensor_type().rank() > 2 {
        let rows = x.map(|part| part.reshaped([len, columns * matrices])).transformed();
        let shape = real.transposed().shape();
        rows.map(|part| part.reshaped([columns, matrices, len]).swapped(1, 2).reshaped(shape))
    } else {
        match reach.radix(len).filter(|_| !reach.covers(len)) {
            Some(radix) => by_factors(x, radix),
            None if len <= MAX_PRODUCT_OF_PRIMES => x.cross(roots_by_pairs(x, len, len, len)),
            None => by_convolution(x),
        }
    };
    vec![z.real, z.imaginary]
}

/// A matrix whose element `i, j` is `i j` steps of a turn of `whole` steps.
fn roots_by_pairs(like: Complex, rows: usize, columns: usize, whole: usize) -> Complex {
    like.roots(rows * columns, whole, |at| at / rows * (at % rows)).map(|part| part.reshaped([rows, columns]))
}

fn by_factors(x: Complex, radix: usize) -> Complex {
    let [len, columns, ..] = x.real.shape();
    let rest = len / radix;
    let strands = x.map(|part| part.reshaped([rest, radix, columns]).transposed().reshaped([radix, rest * columns]));
    let twiddles = roots_by_pairs(x, rest, radix, len).map(|part| part.reshaped([rest, 1, radix]));
    let halfway = strands.transformed().map(|part| part.reshaped([rest, columns, radix])) * twiddles;
    halfway.map(|part| part.reshaped([rest, columns * radix])).transformed().map(|part| part.reshaped([columns, len]))
}

/// Since `2 j k = j² + k² - (j - k)²`, the transform is a convolution with a chirp, between two products with it.
fn by_convolution(x: Complex) -> Complex {
    let len = x.real.shape()[0];
    let padded_len = (2 * len - 1).next_power_of_two();
    let chirp = x.roots(len, 2 * len, |at| at * at);
    // The middle of the filter meets no position that is kept.
    let filter = x.roots(padded_len, 2 * len, |at| at.min(padded_len - at).pow(2)).conjugate();
    let padded = (x * chirp).map(|part| part.padded([0; RANK], part.shape_with(0, padded_len), 0.0));
    let spectrum = (padded.transformed() * filter.transformed()).map(Term::transposed);
    let convolved = spectrum.conjugate().transformed().conjugate();
    convolved.map(|part| part.slice(1, 0, len) * (padded_len as f64).recip()) * chirp.map(Term::transposed)
}
