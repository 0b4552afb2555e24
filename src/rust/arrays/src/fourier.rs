//! The discrete Fourier transform, as products with small matrices. So it runs on every backend, and has a gradient.
//!
//! A length is split into factors as Cooley and Tukey did. One with a large prime factor becomes a convolution of a
//! length that has none, as Bluestein did.

use std::f64::consts::TAU;
use std::ops::Mul;

use ggmlrs_ir::{RANK, Result, Term};

use crate::array::Array;
use crate::session::Session;

/// A transform up to this length is one product.
const MAX_DIRECT: usize = 48;
/// That is cheaper than a convolution for a prime up to here.
const MAX_DIRECT_PRIME: usize = 256;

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
fn turned(steps: usize, whole: usize) -> [f64; 2] {
    let quarters = (4 * steps + whole / 2) / whole;
    let rest = (4.0 * steps as f64 - (quarters * whole) as f64) / (4.0 * whole as f64);
    let (sine, cosine) = (TAU * rest).sin_cos();
    [[cosine, sine], [-sine, cosine], [-cosine, -sine], [sine, -cosine]][quarters % 4]
}

/// The factor to split off, which is about as large as the later ones will be. There is none if all are too large.
fn radix(len: usize) -> Option<usize> {
    if len <= MAX_DIRECT {
        return Some(len);
    }
    let even = (len as f64).powf(1.0 / (len as f64).log(MAX_DIRECT as f64).ceil());
    let divides = |factor: &usize| len.is_multiple_of(*factor);
    let distance = |factor: &usize| ((*factor as f64 / even).ln().abs() * 1e6) as u64;
    (2..=MAX_DIRECT).filter(divides).min_by_key(distance).or_else(|| (MAX_DIRECT..=MAX_DIRECT_PRIME).find(divides))
}

/// Of each column of a matrix.
fn transform(x: Complex) -> Complex {
    let [len, columns, ..] = x.real.shape();
    let Some(radix) = radix(len) else { return by_convolution(x) };
    let matrix =
        x.roots(radix * radix, radix, |at| at / radix * (at % radix)).map(|part| part.reshaped([radix, radix]));
    if radix == len {
        return matrix.cross(x);
    }
    let rest = len / radix;
    let strands = x.map(|part| part.reshaped([rest, radix, columns]).transposed().reshaped([radix, rest * columns]));
    let twiddles = x.roots(len, len, |at| at / radix * (at % radix)).map(|part| part.reshaped([radix, rest]));
    let halfway = matrix.cross(strands).map(|part| part.reshaped([radix, rest, columns])) * twiddles;
    let whole = transform(halfway.map(|part| part.transposed().reshaped([rest, radix * columns])));
    whole.map(|part| part.reshaped([rest, radix, columns]).transposed().reshaped([len, columns]))
}

/// Since `2 j k = j² + k² - (j - k)²`, the transform is a convolution with a chirp, between two products with it.
fn by_convolution(x: Complex) -> Complex {
    let len = x.real.shape()[0];
    let padded_len = (2 * len - 1).next_power_of_two();
    let chirp = x.roots(len, 2 * len, |at| at * at);
    // The middle of the filter meets no position that is kept.
    let filter = x.roots(padded_len, 2 * len, |at| at.min(padded_len - at).pow(2)).conjugate();
    let padded = (x * chirp).map(|part| part.padded([0; RANK], part.shape_with(0, padded_len), 0.0));
    let convolved = transform((transform(padded) * transform(filter)).conjugate()).conjugate();
    convolved.map(|part| part.slice(0, 0, len) * (padded_len as f64).recip()) * chirp
}

impl Session {
    /// The forward transform along the first `axes` axes, of real and imaginary parts of one shape. The result has the
    /// real part of each element in its first column, and the imaginary part in its second.
    pub fn fourier(&self, real: &Array, imaginary: &Array, axes: usize) -> Result<Array> {
        let (common, backend) = Array::common(&[real, imaginary]);
        let of = common.accumulated().fractional();
        self.operation("fft", (of, backend), [(real, of.precision), (imaginary, of.precision)], |[real, imaginary]| {
            let shape = real.shape();
            let count = real.tensor_type().elements();
            let block: usize = shape[..axes].iter().product();
            let mut z = Complex { real, imaginary };
            // Each round moves its axis behind the others, so after the last all are in place again.
            for len in shape.into_iter().take(axes).filter(|&len| len > 1 && count > 0) {
                z = transform(z.map(|part| part.reshaped([len, count / len])));
                z = z.map(|part| part.reshaped([len, block / len, count / block]).transposed());
            }
            Term::concat(&[z.real, z.imaginary].map(|part| part.reshaped([count])), 1)
        })
    }
}
