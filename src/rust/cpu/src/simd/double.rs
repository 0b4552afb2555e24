//! Series for F64. `exp` and `log` are within an ulp, subnormal numbers included.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use super::arithmetic::Arithmetic;
use super::functions::{Loop, Series, log_1p, polynomial};
use super::lanes::{DOUBLE_ROUNDER, Lanes};
use super::sines::sinusoid;
use super::twins::Twins;
use super::{gamma, pairs, rare};

/// So few bits of ln 2 that its product with an exponent is exact.
pub const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xFFF_FFFF);
/// The rest, with what `LN_2` itself lacks.
pub const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;

/// `1 / 13!` down to `1 / 2!`.
const EXP_TERMS: [f64; 12] = {
    let mut terms = [0.0; 12];
    let mut factorial = 1.0;
    let mut power = 2;
    while power <= 13 {
        factorial *= power as f64;
        terms[13 - power] = 1.0 / factorial;
        power += 1;
    }
    terms
};

/// `2 / 21`, `2 / 19` and so on to `2 / 3`.
const LOG_TERMS: [f64; 10] = {
    let mut terms = [0.0; 10];
    let mut index = 0;
    while index < 10 {
        terms[index] = 2.0 / (21 - 2 * index) as f64;
        index += 1;
    }
    terms
};

/// For a number of less than 2^51 in size.
#[inline(always)]
pub fn nearest_whole<V: Arithmetic<Element = f64>>(x: V) -> V {
    x + V::of(DOUBLE_ROUNDER) - V::of(DOUBLE_ROUNDER)
}

/// `(n, head, tail)` such that `exp(x + extra) = 2^n * (1 + head + tail)`, by the Taylor series on at most half of
/// `ln 2`. The head is exact, and `extra` is tiny.
#[inline(always)]
pub fn reduce_exp<V: Arithmetic<Element = f64>>(x: V, extra: V) -> (V, V, V) {
    let n = x.mul_add(V::of(LOG2_E), V::of(DOUBLE_ROUNDER)) - V::of(DOUBLE_ROUNDER);
    let head = n.mul_add(V::of(-LN_2_HIGH), x);
    let low = n.mul_add(V::of(-LN_2_LOW), extra);
    let r = head + low;
    (n, head, (r * r).mul_add(polynomial(r, EXP_TERMS), low))
}

/// `x * 2^n`. Two factors reach the exponents that no normal number has.
#[inline(always)]
pub fn scaled<V: Arithmetic<Element = f64>>(x: V, n: V) -> V {
    let half = n.mul_add(V::of(0.5), V::of(DOUBLE_ROUNDER)) - V::of(DOUBLE_ROUNDER);
    x * half.power_of_two() * (n - half).power_of_two()
}

/// `(n, f)` such that a finite `x` above 0 is `2^n * (1 + f)`, with `1 + f` within a factor of `sqrt(2)` of 1.
#[inline(always)]
pub fn reduce_log<V: Arithmetic<Element = f64>>(x: V) -> (V, V) {
    let zero = V::of(0.0);
    let one = V::of(1.0);
    let subnormal = x.less(V::of(f64::MIN_POSITIVE));
    let (mantissa, exponent) = V::select(subnormal, x * V::of(1.0 / f64::EPSILON), x).split_exponent();
    let high = V::of(SQRT_2).less(mantissa);
    let exponent = exponent + V::select(high, one, zero) - V::select(subnormal, V::of(52.0), zero);
    (exponent, V::select(high, mantissa * V::of(0.5), mantissa) - one)
}

#[inline(always)]
pub fn exp<V: Arithmetic<Element = f64>>(x: V) -> V {
    let (n, head, tail) = reduce_exp(x.at_least(V::of(-746.0)).at_most(V::of(710.0)), V::of(0.0));
    scaled(head + tail + V::of(1.0), n)
}

#[inline(always)]
fn exp_m1<V: Arithmetic<Element = f64>>(x: V) -> V {
    let (n, head, tail) = reduce_exp(x.at_least(V::of(-40.0)).at_most(V::of(40.0)), V::of(0.0));
    let scale = n.power_of_two();
    tail.mul_add(scale, head.mul_add(scale, scale - V::of(1.0))).copy_sign(x)
}

/// `log(1 + f)` is `2 atanh(s)` with `s = f / (2 + f)`. Its first term `2 s` is `f - s f`, whose larger part is
/// exact.
#[inline(always)]
pub fn log<V: Arithmetic<Element = f64>>(x: V) -> V {
    let zero = V::of(0.0);
    let infinity = V::of(f64::INFINITY);
    let (exponent, f) = reduce_log(x);
    let s = f / (f + V::of(2.0));
    let small = s.mul_add((s * s).mul_add(polynomial(s * s, LOG_TERMS), -f), exponent * V::of(LN_2_LOW));
    let value = exponent.mul_add(V::of(LN_2_HIGH), f) + small;
    let value = V::select(x.less(zero), V::of(f64::NAN), V::select(x.less(infinity), value, x));
    V::select(x.equal(zero), -infinity, value)
}

pub struct Doubles;

impl<V: Lanes<Element = f64>> Series<V> for Doubles {
    const LARGE: f64 = 40.0;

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
    fn log_1p(u: Twins<V>) -> Twins<V> {
        log_1p(u, log(u + Twins::of(1.0)))
    }

    #[inline(always)]
    fn tanh(x: Twins<V>) -> Twins<V> {
        let e = exp_m1((x + x).abs());
        (e / (e + Twins::of(2.0))).copy_sign(x)
    }

    #[inline(always)]
    fn normal_cdf(x: Twins<V>) -> Twins<V> {
        let of_one = |x: f64| 0.5 * super::library::erfc(-FRAC_1_SQRT_2 * x);
        Twins(x.0.map_lanes(of_one), x.1.map_lanes(of_one))
    }

    #[inline(always)]
    fn sin(x: V) -> V {
        sinusoid::<V, false>(x)
    }

    #[inline(always)]
    fn cos(x: V) -> V {
        sinusoid::<V, true>(x)
    }

    #[inline(always)]
    fn run_log_gamma(each: impl Loop<V>) {
        each.run_rare(|x, _| rare::log_gamma(x));
    }

    #[inline(always)]
    fn digamma(x: V) -> V {
        gamma::digamma(x)
    }

    #[inline(always)]
    fn run_pow(each: impl Loop<V>) {
        if const { !V::FUSES } {
            return each.run_rare(rare::pow);
        }
        each.run(
            #[inline(always)]
            |x, y, _| pairs::pow(x, y),
        );
    }
}
