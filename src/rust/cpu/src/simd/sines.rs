//! Sines and cosines of doubles.

use std::f64::consts::FRAC_2_PI;

use super::double::nearest_whole;
use super::functions::polynomial;
use super::lanes::Lanes;
use super::library;
use super::pairs::exact_sum;

/// Half of pi. The first three parts have 33 bits each, so their products with a count below [`LARGE`] are exact.
const QUARTER_TURN: [f64; 4] =
    [1.570_796_326_734_125_6, 6.077_100_506_303_966e-11, 2.022_266_248_711_166_5e-21, 8.478_427_660_368_9e-32];
/// Angles from here on are left to the C library.
const LARGE: f64 = 1_048_576.0;

/// The terms of Taylor's series after the first, with the highest power first. That is `top`.
const fn terms(top: usize) -> [f64; 8] {
    let mut terms = [0.0; 8];
    let mut factorial = 1.0;
    let mut power = 2;
    while power <= top {
        factorial *= power as f64;
        if (top - power).is_multiple_of(2) {
            terms[(top - power) / 2] = if (power / 2).is_multiple_of(2) { 1.0 } else { -1.0 } / factorial;
        }
        power += 1;
    }
    terms
}

/// The sine, or the cosine.
#[inline(always)]
pub fn sinusoid<V: Lanes<Element = f64>, const COSINE: bool>(x: V) -> V {
    let zero = V::of(0.0);
    let one = V::of(1.0);
    let count = nearest_whole(x * V::of(FRAC_2_PI));
    let second = exact_sum(count.mul_add(V::of(-QUARTER_TURN[0]), x), count * V::of(-QUARTER_TURN[1]));
    let third = exact_sum(second.high, count * V::of(-QUARTER_TURN[2]));
    let r = third.high;
    let low = count.mul_add(V::of(-QUARTER_TURN[3]), second.low + third.low);

    // The low part of the angle counts by the slope.
    let z = r * r;
    let sine = r + (r * z).mul_add(polynomial(z, const { terms(17) }), z.mul_add(V::of(-0.5), one) * low);
    let cosine = one + z.mul_add(polynomial(z, const { terms(16) }), -r * low);
    let turns = if COSINE { count + one } else { count } * V::of(0.25);
    let fraction = turns - turns.floor();
    let size = V::select((fraction + fraction).floor().equal(fraction + fraction), sine, cosine);
    let value = V::select(fraction.less(V::of(0.5)), size, -size);
    let value = if COSINE { value } else { V::select(x.equal(zero), x, value) };

    let is_small = x.abs().less(V::of(LARGE));
    if V::select(is_small, zero, one).sum() == 0.0 {
        return value;
    }
    V::select(is_small, value, x.map_lanes(|x| if COSINE { library::cos(x) } else { library::sin(x) }))
}
