//! Numbers with about twice the digits of a double, and the power of doubles that needs them.

use super::double::{LN_2_HIGH, LN_2_LOW, nearest_whole, reduce_exp, reduce_log, scaled};
use super::functions::polynomial;
use super::lanes::Lanes;
use super::rare;

#[derive(Clone, Copy)]
pub struct Pair<V> {
    pub high: V,
    pub low: V,
}

/// The rounded sum, and what the rounding lost.
#[inline(always)]
pub fn exact_sum<V: Lanes>(a: V, b: V) -> Pair<V> {
    let high = a + b;
    let from_b = high - a;
    Pair { high, low: (a - (high - from_b)) + (b - from_b) }
}

impl<V: Lanes<Element = f64>> Pair<V> {
    #[inline(always)]
    fn of(high: V) -> Self {
        Self { high, low: V::of(0.0) }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let sum = exact_sum(self.high, other.high);
        exact_sum(sum.high, sum.low + (self.low + other.low))
    }

    /// The level must fuse its multiplications with additions.
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let high = self.high * other.high;
        let lost = self.high.mul_add(other.high, -high);
        Self { high, low: self.high.mul_add(other.low, self.low.mul_add(other.high, lost)) }
    }
}

/// `2 / 27`, `2 / 25` and so on to `2 / 5`.
const LATER_LOG_TERMS: [f64; 12] = {
    let mut terms = [0.0; 12];
    let mut index = 0;
    while index < 12 {
        terms[index] = 2.0 / (27 - 2 * index) as f64;
        index += 1;
    }
    terms
};

/// The logarithm of a finite number above 0, to 64 bits. It is the series of `2 atanh(s)` with `s = f / (2 + f)`, whose
/// first two terms are held in pairs.
#[inline(always)]
fn log<V: Lanes<Element = f64>>(x: V) -> Pair<V> {
    let (exponent, f) = reduce_log(x);
    let divisor = exact_sum(V::of(2.0), f);
    let inverse = V::of(1.0) / divisor.high;
    let high = f * inverse;
    let s = Pair { high, low: (-high).mul_add(divisor.low, (-high).mul_add(divisor.high, f)) * inverse };
    let z = s.times(s);
    // Two thirds lack a third of 2^-53 as a double.
    let two_thirds = Pair { high: V::of(2.0 / 3.0), low: V::of(f64::EPSILON / 6.0) };
    let rough_z = z.high + z.low;
    let factor = two_thirds.plus(Pair::of(rough_z * polynomial(rough_z, LATER_LOG_TERMS)));
    let near_one = Pair { high: s.high + s.high, low: s.low + s.low }.plus(s.times(z).times(factor));
    Pair { high: exponent * V::of(LN_2_HIGH), low: exponent * V::of(LN_2_LOW) }.plus(near_one)
}

/// As [`rare::pow`], to which it leaves zeros, infinities and NaN. The error of `y log |x|` is the relative error of
/// the result, so that is held in a pair.
#[inline(always)]
pub fn pow<V: Lanes<Element = f64>>(x: V, y: V) -> V {
    let zero = V::of(0.0);
    let one = V::of(1.0);
    let exponent = log(x.abs()).times(Pair::of(y));
    let in_range = exponent.high.abs().less(V::of(800.0));
    let high = exponent.high.at_least(V::of(-800.0)).at_most(V::of(800.0));
    let (n, head, tail) = reduce_exp(high, V::select(in_range, exponent.low, zero));
    let near_one = exact_sum(one, head);
    let size = scaled(near_one.high + (near_one.low + tail), n);

    let half = y * V::of(0.5);
    let signed = V::select(nearest_whole(half).equal(half), size, -size);
    let value = V::select(x.less(zero), V::select(y.floor().equal(y), signed, V::of(f64::NAN)), size);
    let value = V::select(y.equal(V::of(2.0)), x * x, value);
    let is_special = V::select(zero.less(x.abs()), V::select(x.abs().less(V::of(f64::INFINITY)), zero, one), one);
    let is_special = V::select(y.abs().less(V::of(1e15)), is_special, one);
    if is_special.sum() == 0.0 {
        return value;
    }
    let (mut lanes, [x, y, is_special]) = (value.to_array(), [x.to_array(), y.to_array(), is_special.to_array()]);
    for lane in (0..V::LANES).filter(|&lane| is_special[lane] != 0.0) {
        lanes[lane] = rare::pow(x[lane], y[lane]);
    }
    V::from_array(lanes)
}
