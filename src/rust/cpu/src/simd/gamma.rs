//! The logarithm of the gamma function and its derivative, on vectors of doubles.
//!
//! A small argument is stepped up to where the asymptotic series hold. The steps leave an absolute error of about
//! 1e-14, which near the zeros of [`log_gamma`] is good enough only for floats.

use super::double;
use super::functions::polynomial;
use super::lanes::Lanes;
use super::rare::{self, ASYMPTOTIC, BERNOULLI};

/// `log(2 pi) / 2`
const HALF_LOG_TURN: f64 = 0.918_938_533_204_672_8;

/// `B(n) / n` for even n, or that over `n - 1`, from the highest n down.
const fn terms(are_for_log_gamma: bool) -> [f64; BERNOULLI.len()] {
    let mut terms = BERNOULLI;
    let mut index = 0;
    while index < terms.len() {
        let n = 2.0 * (index + 1) as f64;
        terms[terms.len() - 1 - index] = BERNOULLI[index] / if are_for_log_gamma { n * (n - 1.0) } else { n };
        index += 1;
    }
    terms
}

/// Where `x` ends, the product of the numbers that it passed on the way, and the derivative of that product.
#[inline(always)]
fn step_up<V: Lanes<Element = f64>>(x: V) -> [V; 3] {
    let mut product = x;
    let mut slope = V::of(1.0);
    for step in 1..ASYMPTOTIC as u32 {
        let factor = x + V::of(step.into());
        slope = slope.mul_add(factor, product);
        product = product * factor;
    }
    let is_small = x.less(V::of(ASYMPTOTIC));
    [
        V::select(is_small, x + V::of(ASYMPTOTIC), x),
        V::select(is_small, product, V::of(1.0)),
        V::select(is_small, slope, V::of(0.0)),
    ]
}

/// `value` where `x` is finite and above 0, and elsewhere the `function` of each lane.
#[inline(always)]
fn where_positive<V: Lanes<Element = f64>>(x: V, value: V, function: fn(f64) -> f64) -> V {
    let zero = V::of(0.0);
    let one = V::of(1.0);
    let is_other = V::select(zero.less(x), V::select(x.less(V::of(f64::INFINITY)), zero, one), one);
    if is_other.sum() == 0.0 {
        return value;
    }
    V::select(is_other.equal(zero), value, V::select(x.equal(x), x.map_lanes(function), x))
}

#[inline(always)]
pub fn log_gamma<V: Lanes<Element = f64>>(x: V) -> V {
    let [z, product, _] = step_up(x);
    let inverse = V::of(1.0) / z;
    let series = inverse.mul_add(polynomial(inverse * inverse, const { terms(true) }), V::of(HALF_LOG_TURN));
    let value = (z - V::of(0.5)).mul_add(double::log(z), -z) - double::log(product) + series;
    let is_root = (x - V::of(1.5)).abs().equal(V::of(0.5));
    where_positive(x, V::select(is_root, V::of(0.0), value), rare::log_gamma)
}

#[inline(always)]
pub fn digamma<V: Lanes<Element = f64>>(x: V) -> V {
    let [z, product, slope] = step_up(x);
    let inverse = V::of(1.0) / z;
    let series = inverse * inverse.mul_add(polynomial(inverse * inverse, const { terms(false) }), V::of(0.5));
    where_positive(x, double::log(z) - slope / product - series, rare::digamma)
}
