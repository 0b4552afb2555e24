//! Series for F32. `exp` flushes results below 2^-126 to zero.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use super::arithmetic::Arithmetic;
use super::double::{self, Doubles};
use super::functions::{Loop, Series, polynomial, unless_nan};
use super::gamma;
use super::lanes::{Lanes, MAX_LANES, ROUNDER};
use super::twins::Twins;
use super::vector::Vector;

pub struct Singles;

#[allow(clippy::redundant_closure, reason = "only a closure can be told to be inlined where it is called")]
impl<V: Vector> Series<V> for Singles {
    const LARGE: f64 = 20.0;

    #[inline(always)]
    fn exp(x: Twins<V>) -> Twins<V> {
        exp(x)
    }

    #[inline(always)]
    fn exp_m1(x: Twins<V>) -> Twins<V> {
        exp_m1(x)
    }

    #[inline(always)]
    fn log(x: Twins<V>) -> Twins<V> {
        log(x)
    }

    #[inline(always)]
    fn log_1p(x: Twins<V>) -> Twins<V> {
        log_1p(x)
    }

    #[inline(always)]
    fn tanh(x: Twins<V>) -> Twins<V> {
        tanh(x)
    }

    #[inline(always)]
    fn normal_cdf(x: Twins<V>) -> Twins<V> {
        normal_cdf(x)
    }

    #[inline(always)]
    fn sin(x: V) -> V {
        of_one_in_doubles(
            x,
            #[inline(always)]
            |x| Doubles::sin(x),
        )
    }

    #[inline(always)]
    fn cos(x: V) -> V {
        of_one_in_doubles(
            x,
            #[inline(always)]
            |x| Doubles::cos(x),
        )
    }

    #[inline(always)]
    fn run_log_gamma(each: impl Loop<V>) {
        each.run(
            #[inline(always)]
            |x, _, _| {
                of_one_in_doubles(
                    x,
                    #[inline(always)]
                    |x| gamma::log_gamma(x),
                )
            },
        );
    }

    #[inline(always)]
    fn digamma(x: V) -> V {
        of_one_in_doubles(
            x,
            #[inline(always)]
            |x| gamma::digamma(x),
        )
    }

    #[inline(always)]
    fn run_pow(each: impl Loop<V>) {
        each.run(
            #[inline(always)]
            |x, y, _| pow(x, y),
        );
    }
}

/// `(n, q)` such that `exp(x) = 2^n * (1 + q)`, by the Taylor series on at most half of `ln 2`.
#[inline(always)]
fn reduce_exp<V: Arithmetic<Element = f32>>(x: V) -> (V, V) {
    // The high part of ln 2 has so few bits that its product with n is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let n = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER)) - V::splat(ROUNDER);
    let r = n.mul_add(V::splat(-LN_2_LOW), n.mul_add(V::splat(-LN_2_HIGH), x));
    let series = polynomial(r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    (n, (r * r).mul_add(series, r))
}

#[inline(always)]
pub fn exp<V: Arithmetic<Element = f32>>(x: V) -> V {
    let lowest = V::splat(-87.336);
    let (n, q) = reduce_exp(x.at_least(lowest).at_most(V::splat(89.0)));
    V::select(x.less(lowest), V::splat(0.0), q.one_plus_scaled(n))
}

/// `exp(x) - 1`, for x up to 20.
#[inline(always)]
fn exp_m1<V: Arithmetic<Element = f32>>(x: V) -> V {
    let (n, q) = reduce_exp(x.at_least(V::splat(-20.0)).at_most(V::splat(20.0)));
    let scale = n.power_of_two();
    q.mul_add(scale, scale - V::splat(1.0))
}

#[inline(always)]
pub fn tanh<V: Arithmetic<Element = f32>>(x: V) -> V {
    let e = exp_m1((x + x).abs());
    (e / (e + V::splat(2.0))).copy_sign(x)
}

/// `log(1 + u)` for u from -0.5 to 1, as the series of `2 atanh(u / (2 + u))`.
#[inline(always)]
fn log_1p<V: Arithmetic<Element = f32>>(u: V) -> V {
    let s = u / (u + V::splat(2.0));
    s * polynomial(s * s, [2.0 / 15.0, 2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0])
}

#[inline(always)]
pub fn log<V: Arithmetic<Element = f32>>(x: V) -> V {
    let zero = V::splat(0.0);
    let one = V::splat(1.0);
    let infinity = V::splat(f32::INFINITY);
    let subnormal = x.less(V::splat(f32::MIN_POSITIVE));
    let (mantissa, exponent) = V::select(subnormal, x * V::splat(8_388_608.0), x).split_exponent();
    let high = V::splat(SQRT_2).less(mantissa);
    let exponent = exponent + V::select(high, one, zero) - V::select(subnormal, V::splat(23.0), zero);
    let value = exponent.mul_add(V::splat(LN_2), log_1p(V::select(high, mantissa * V::splat(0.5), mantissa) - one));
    let value = V::select(x.less(zero), V::splat(f32::NAN), V::select(x.less(infinity), value, x));
    V::select(x.equal(zero), -infinity, value)
}

/// A function of doubles, rounded to floats.
#[inline(always)]
fn in_doubles<V: Vector>(x: V, y: V, function: impl Fn(V::Doubles, V::Doubles) -> V::Doubles) -> V {
    let mut xs: [f64; MAX_LANES] = x.to_array().map(f64::from);
    let ys: [f64; MAX_LANES] = y.to_array().map(f64::from);
    for first in [0, V::LANES / 2] {
        // SAFETY: two vectors of doubles have as many lanes as one of floats.
        unsafe {
            let value = function(Lanes::load(xs.as_ptr().add(first)), Lanes::load(ys.as_ptr().add(first)));
            value.store(xs.as_mut_ptr().add(first));
        }
    }
    V::from_array(xs.map(|value| value as f32))
}

/// As [`in_doubles`], and a NaN stays as it is.
#[inline(always)]
fn of_one_in_doubles<V: Vector>(x: V, function: impl Fn(V::Doubles) -> V::Doubles) -> V {
    V::select(
        x.equal(x),
        in_doubles(
            x,
            x,
            #[inline(always)]
            |x, _| function(x),
        ),
        x,
    )
}

/// As [`super::rare::pow`]. In doubles, `exp(y log |x|)` has digits to spare.
#[inline(always)]
fn pow<V: Vector>(x: V, y: V) -> V {
    let zero = V::splat(0.0);
    let one = V::splat(1.0);
    let half = y * V::splat(0.5);
    let size = in_doubles(
        x.abs(),
        y,
        #[inline(always)]
        |base, exponent| double::exp(exponent * double::log(base)),
    );
    let signed = V::select(half.equal(half.floor()), size, zero - size);
    let of_negative = V::select((y - y.floor()).equal(zero), signed, V::splat(f32::NAN));
    let value = unless_nan(x, y, V::select(x.less(zero), of_negative, size));
    V::select(x.equal(one), one, V::select(y.equal(zero), one, value))
}

/// By `erfc(z) = t exp(P(t) - z^2)` with `t = 1 / (1 + z / 2)`. P is a least-squares fit at Chebyshev points, within
/// 6e-8 for z up to 10, so the lower tail keeps its relative accuracy.
#[inline(always)]
fn normal_cdf<V: Arithmetic<Element = f32>>(x: V) -> V {
    const P: [f32; 10] = [
        0.148_042_93,
        -0.697_814_64,
        1.196_782_7,
        -0.749_634,
        -0.036_084_354,
        -0.022_222_301,
        0.042_589_024,
        0.384_971_6,
        0.998_826_6,
        -1.265_457_5,
    ];
    let half = V::splat(0.5);
    let one = V::splat(1.0);
    let t = one / x.abs().mul_add(V::splat(0.5 * FRAC_1_SQRT_2), one);
    let tail = half * t * exp((-half * x).mul_add(x, polynomial(t, P)));
    V::select(x.less(V::splat(0.0)), tail, one - tail)
}
