//! The one-pass rounding that defines Q4_0, Q4_1, Q5_0, Q5_1, Q8_0 and Q8_1. Each step is in F32 and in this order, and
//! codes come from the scale before it is rounded to F16.

use super::levels::*;

/// Leaves alone whatever rounds to a finite F16.
#[inline(always)]
fn saturate(value: f32) -> f32 {
    if value.abs() < HALF_MAX + 16.0 { value } else { HALF_MAX.copysign(value) }
}

/// The extreme value gets the level `-centre`. Gives the scale and the codes.
#[inline(always)]
pub fn centred(values: &[f32; 32], centre: f32) -> (f32, [u8; 32]) {
    let scale = saturate(extreme(values) / -centre);
    let inverse = inverse(scale);
    (scale, codes(values, |value| floor(bound(value * inverse + (centre + 0.5), 0.0, 2.0 * centre - 1.0))))
}

/// The least value gets the level 0, and the greatest `top`. Gives the scale, the offset and the codes.
#[inline(always)]
pub fn shifted(values: &[f32; 32], top: f32) -> (f32, f32, [u8; 32]) {
    let (low, high) = range(values);
    let low = saturate(low);
    let scale = saturate((high - low) / top);
    let inverse = inverse(scale);
    (scale, low, codes(values, |value| floor(bound((value - low) * inverse + 0.5, 0.0, top))))
}

/// The greatest magnitude gets the level 127, and ties go away from zero.
#[inline(always)]
pub fn signed(values: &[f32; 32]) -> (f32, [u8; 32]) {
    let (low, high) = range(values);
    let scale = saturate(larger(high, -low).abs() / 127.0);
    let inverse = inverse(scale);
    let level = |value: f32| {
        let size = smaller((value * inverse).abs(), 127.0);
        (round(size) + if size - round(size) == 0.5 { 1.0 } else { 0.0 }).copysign(value)
    };
    (scale, codes(values, level))
}

#[inline(always)]
fn codes(values: &[f32; 32], level: impl Fn(f32) -> f32) -> [u8; 32] {
    let mut codes = [0; 32];
    codes.iter_mut().zip(values).for_each(|(code, &value)| *code = byte(level(value)));
    codes
}
