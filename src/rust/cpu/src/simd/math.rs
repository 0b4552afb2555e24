//! Series for F32. `exp` flushes results below 2^-126 to zero.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use super::double::Doubles;
use super::functions::{Loop, Series, polynomial, unless_nan};
use super::lanes::{Lanes, MAX_LANES, ROUNDER};
use super::vector::Vector;

pub struct Singles;

impl<V: Vector> Series<V> for Singles {
    const LARGE: f64 = 20.0;

    #[inline(always)]
    fn exp(x: V) -> V {
        exp(x)
    }

    #[inline(always)]
    fn exp_m1(x: V) -> V {
        exp_m1(x)
    }

    #[inline(always)]
    fn log(x: V) -> V {
        log(x)
    }

    #[inline(always)]
    fn log_1p(x: V) -> V {
        log_1p(x)
    }

    #[inline(always)]
    fn tanh(x: V) -> V {
        tanh(x)
    }

    #[inline(always)]
    fn normal_cdf(x: V) -> V {
        normal_cdf(x)
    }

    #[inline(always)]
    fn sin(x: V) -> V {
        x.map_lanes(f32::sin)
    }

    #[inline(always)]
    fn cos(x: V) -> V {
        x.map_lanes(f32::cos)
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
fn reduce_exp<V: Vector>(x: V) -> (V, V) {
    // The high part of ln 2 has so few bits that its product with n is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let n = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER)) - V::splat(ROUNDER);
    let r = n.mul_add(V::splat(-LN_2_LOW), n.mul_add(V::splat(-LN_2_HIGH), x));
    let series = polynomial(r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    (n, (r * r).mul_add(series, r))
}

#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    let (lowest, one) = (V::splat(-87.336), V::splat(1.0));
    let (n, q) = reduce_exp(x.at_least(lowest).at_most(V::splat(89.0)));
    // n can be 128, which is one more than a float's exponent.
    let held = n.at_most(V::splat(127.0));
    let scale = held.power_of_two();
    V::select(x.less(lowest), V::splat(0.0), q.mul_add(scale, scale) * (n - held + one))
}

/// `exp(x) - 1`, for x up to 20.
#[inline(always)]
fn exp_m1<V: Vector>(x: V) -> V {
    let (n, q) = reduce_exp(x.at_least(V::splat(-20.0)).at_most(V::splat(20.0)));
    let scale = n.power_of_two();
    q.mul_add(scale, scale - V::splat(1.0))
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let e = exp_m1((x + x).abs());
    (e / (e + V::splat(2.0))).copy_sign(x)
}

/// `log(1 + u)` for u from -0.5 to 1, as the series of `2 atanh(u / (2 + u))`.
#[inline(always)]
fn log_1p<V: Vector>(u: V) -> V {
    let s = u / (u + V::splat(2.0));
    s * polynomial(s * s, [2.0 / 15.0, 2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0])
}

#[inline(always)]
fn log<V: Vector>(x: V) -> V {
    let (zero, one, infinity) = (V::splat(0.0), V::splat(1.0), V::splat(f32::INFINITY));
    let subnormal = x.less(V::splat(f32::MIN_POSITIVE));
    let (mantissa, exponent) = V::select(subnormal, x * V::splat(8_388_608.0), x).split_exponent();
    let high = V::splat(SQRT_2).less(mantissa);
    let exponent = exponent + V::select(high, one, zero) - V::select(subnormal, V::splat(23.0), zero);
    let value = exponent.mul_add(V::splat(LN_2), log_1p(V::select(high, mantissa * V::splat(0.5), mantissa) - one));
    let value = V::select(x.less(zero), V::splat(f32::NAN), V::select(x.less(infinity), value, x));
    V::select(x.equal(zero), -infinity, value)
}

/// As [`super::rare::pow`]. In doubles, `exp(y log |x|)` has digits to spare.
#[inline(always)]
fn pow<V: Vector>(x: V, y: V) -> V {
    let (zero, one, half) = (V::splat(0.0), V::splat(1.0), y * V::splat(0.5));
    let (bases, exponents) = (x.abs().to_array(), y.to_array());
    let (mut bases, exponents): ([f64; MAX_LANES], [f64; MAX_LANES]) = (bases.map(f64::from), exponents.map(f64::from));
    for first in [0, V::LANES / 2] {
        // SAFETY: two vectors of doubles have as many lanes as one of floats.
        unsafe {
            let (base, exponent) =
                (V::Doubles::load(bases.as_ptr().add(first)), V::Doubles::load(exponents.as_ptr().add(first)));
            Doubles::exp(exponent * Doubles::log(base)).store(bases.as_mut_ptr().add(first));
        }
    }
    let size = V::from_array(bases.map(|size| size as f32));
    let signed = V::select(half.equal(half.floor()), size, zero - size);
    let of_negative = V::select((y - y.floor()).equal(zero), signed, V::splat(f32::NAN));
    let value = unless_nan(x, y, V::select(x.less(zero), of_negative, size));
    V::select(x.equal(one), one, V::select(y.equal(zero), one, value))
}

/// By `erfc(z) = t exp(P(t) - z^2)` with `t = 1 / (1 + z / 2)`. P is a least-squares fit at Chebyshev points, within
/// 6e-8 for z up to 10, so the lower tail keeps its relative accuracy.
#[inline(always)]
fn normal_cdf<V: Vector>(x: V) -> V {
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
    let (half, one) = (V::splat(0.5), V::splat(1.0));
    let t = one / x.abs().mul_add(V::splat(0.5 * FRAC_1_SQRT_2), one);
    let tail = half * t * exp((-half * x).mul_add(x, polynomial(t, P)));
    V::select(x.less(V::splat(0.0)), tail, one - tail)
}

#[cfg(test)]
mod tests {
    use ggmlrs_runtime::Function;

    use super::*;
    use crate::simd::functions::with_function;
    use crate::simd::{Generic, Level};

    struct Evaluate<'a>(Function, f32, &'a mut f32);

    impl<V: Vector> Loop<V> for Evaluate<'_> {
        #[inline(always)]
        fn run(self, function: impl Fn(V, V, V) -> V) {
            let x = V::splat(self.1);
            *self.2 = function(x, x, x).to_array()[0];
        }

        fn run_rare(self, _: fn(f64, f64) -> f64) {
            unreachable!("no case is rare");
        }
    }

    impl Generic for Evaluate<'_> {
        type Output = ();

        #[inline(always)]
        fn call<V: Vector>(self) {
            with_function::<V, Singles>(self.0, [0.0; 2], self);
        }
    }

    #[test]
    fn functions_are_within_four_ulp_over_all_floats() {
        type Exact = fn(f64) -> f64;
        let cases: [(Function, Exact); 12] = [
            (Function::Log1p, f64::ln_1p),
            (Function::RoundEven, f64::round_ties_even),
            (Function::Expm1, f64::exp_m1),
            (Function::Trunc, f64::trunc),
            (Function::Exp, f64::exp),
            (Function::Log, f64::ln),
            (Function::Tanh, f64::tanh),
            (Function::Round, f64::round),
            (Function::Ceil, f64::ceil),
            (Function::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
            (Function::Elu, |x| if x < 0.0 { x.exp_m1() } else { x }),
            (Function::Softplus, |x| if x > 40.0 { x } else { x.exp().ln_1p() }),
        ];
        let specials = [0.0, -0.0, 0.5, 1.0, 88.7, 88.8, 8_388_609.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY];
        for level in Level::available() {
            for (function, exact) in cases {
                for x in (0..=u32::MAX).step_by(20_011).map(f32::from_bits).chain(specials) {
                    let (mut got, want) = (0.0, exact(x.into()) as f32);
                    level.call(Evaluate(function, x, &mut got));
                    let allowed = 4.0 * f32::EPSILON * want.abs().min(f32::MAX) + 1.001 * f32::MIN_POSITIVE;
                    let close = got == want || (got.is_nan() && want.is_nan()) || (got - want).abs() <= allowed;
                    assert!(close, "{level:?} {function:?}({x:e}) is {got:e}, not {want:e}");
                }
            }
        }
    }
}
