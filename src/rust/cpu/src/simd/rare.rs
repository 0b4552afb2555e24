//! The functions that are worked out a double at a time, with R's values at zeros, poles and infinities.

use std::f64::consts::PI;

use super::library::{self, cos, fma, lgamma, log, round, sin, tan, tgamma};

pub fn pow(x: f64, y: f64) -> f64 {
    match () {
        () if y == 2.0 => x * x,
        () if x == 1.0 || y == 0.0 => 1.0,
        // The fraction of an infinity is NaN.
        () if x < 0.0 && y.fract() != 0.0 => f64::NAN,
        () if x == 0.0 || (x.is_infinite() && y < 0.0) => library::pow(x.abs(), y),
        () => library::pow(x, y),
    }
}

/// The floor of the exact quotient, and the remainder that goes with it.
#[inline]
pub fn divide(x: f64, y: f64) -> (f64, f64) {
    let ratio = x / y;
    let (quotient, rest) = match () {
        () if y.is_infinite() && x.is_finite() => (0.0, x),
        () if ratio.abs() < 2.0 / f64::EPSILON => (ratio.floor(), fma(-ratio.floor(), y, x)),
        // The quotient is too large for a step of 1 to show.
        () => return (ratio, if x % y != 0.0 && (x < 0.0) != (y < 0.0) { x % y + y } else { x % y + 0.0 }),
    };
    // The ratio may have been rounded up to a whole number. Adding zero makes a zero positive.
    if rest != 0.0 && (rest < 0.0) != (y < 0.0) { (quotient - 1.0, rest + y) } else { (quotient + 0.0, rest + 0.0) }
}

/// `x` less the nearest multiple of `period`, which is exact for a power of two.
fn reduce(x: f64, period: f64) -> f64 {
    x - period * round(x / period)
}

pub fn sin_pi(x: f64) -> f64 {
    let r = reduce(x, 2.0);
    sin(PI * if r.abs() > 0.5 { r.signum() - r } else { r })
}

pub fn cos_pi(x: f64) -> f64 {
    let r = reduce(x, 2.0).abs();
    if r <= 0.25 { cos(PI * r) } else { sin(PI * (0.5 - r)) }
}

pub fn tan_pi(x: f64) -> f64 {
    let r = reduce(x, 1.0);
    match r.abs() {
        0.5 => f64::NAN,
        0.25 => r.signum(),
        size if size < 0.25 => tan(PI * r),
        size => r.signum() / tan(PI * (0.5 - size)),
    }
}

/// R counts negative infinity among them.
fn is_pole(x: f64) -> bool {
    x <= 0.0 && x == x.floor()
}

pub fn gamma(x: f64) -> f64 {
    match () {
        () if is_pole(x) => f64::NAN,
        // These factorials fit a double, and some C libraries miss them by a bit.
        () if x <= 23.0 && x == x.floor() => (2..x as u8).map(f64::from).product(),
        () => tgamma(x),
    }
}

pub fn log_gamma(x: f64) -> f64 {
    if is_pole(x) { f64::INFINITY } else { lgamma(x) }
}

/// The Bernoulli numbers from the 2nd to the 16th.
pub const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

/// From here on, the asymptotic series are exact in a double.
pub const ASYMPTOTIC: f64 = 12.0;

/// Steps `x` up to [`ASYMPTOTIC`]. Gives where it ends, and the sum of `1 / x^power` on the way, smallest first.
fn step_up(x: f64, power: i32) -> (f64, f64) {
    let steps = (ASYMPTOTIC - x).ceil().max(0.0);
    (x + steps, (0..steps as u8).rev().map(|step| (x + f64::from(step)).recip().powi(power)).sum())
}

/// The sum of `B(n) weight(n) / x^n` over even n from 2.
fn bernoulli_series(x: f64, weight: impl Fn(f64) -> f64) -> f64 {
    let square = (x * x).recip();
    BERNOULLI.iter().enumerate().rfold(0.0, |sum, (index, b)| (sum + b * weight(2.0 * (index + 1) as f64)) * square)
}

pub fn digamma(x: f64) -> f64 {
    if x <= 0.0 {
        return if is_pole(x) { f64::NAN } else { digamma(1.0 - x) - PI * cos_pi(x) / sin_pi(x) };
    }
    let (x, passed) = step_up(x, 1);
    log(x) - passed - (0.5 / x + bernoulli_series(x, f64::recip))
}

pub fn trigamma(x: f64) -> f64 {
    if x <= 0.0 {
        return if is_pole(x) { f64::INFINITY } else { (PI / sin_pi(x)).powi(2) - trigamma(1.0 - x) };
    }
    let (x, passed) = step_up(x, 2);
    (1.0 + 0.5 / x + bernoulli_series(x, |_| 1.0)) / x + passed
}

pub fn tetragamma(x: f64) -> f64 {
    if x <= 0.0 {
        return if is_pole(x) { f64::NAN } else { tetragamma(1.0 - x) - 2.0 * cos_pi(x) * (PI / sin_pi(x)).powi(3) };
    }
    let (x, passed) = step_up(x, 3);
    -(1.0 + 1.0 / x + bernoulli_series(x, |n| n + 1.0)) / x / x - 2.0 * passed
}
