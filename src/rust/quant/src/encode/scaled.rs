//! Searches for the scale of values that are stored as `scale × level`.
//!
//! A trial rounds the values with one scale, and least squares then give the best scale for those levels. Trials run
//! side by side, one in each SIMD lane, so no sum crosses lanes.

use std::array::from_fn;

use super::levels::*;

/// Where trials put a group's extreme value, in units of the scale. Beyond the last level, it is clipped.
pub type Reaches = [[f32; 8]];

pub const fn steps(first: f32, step: f32) -> [f32; 8] {
    let (mut reaches, mut at) = ([0.0; 8], 0);
    while at < 8 {
        reaches[at] = first + step * at as f32;
        at += 1;
    }
    reaches
}

#[derive(Clone, Copy, Default)]
pub struct Fit {
    pub scale: f32,
    /// What moving the scale adds to the error, for each unit squared.
    pub stiffness: f32,
}

/// Weighted sums for each trial: of residual², residual × level, and level².
#[inline(never)]
fn trials(levels: impl Levels, values: &[f32], weights: &[f32], scales: [f32; 8]) -> [[f32; 8]; 3] {
    let inverses = scales.map(inverse);
    let [mut errors, mut slopes, mut squares] = [[0.0; 8]; 3];
    for (&value, &weight) in values.iter().zip(weights) {
        for lane in 0..8 {
            let level = levels.nearest(value * inverses[lane]);
            let residual = value - scales[lane] * level;
            errors[lane] += weight * residual * residual;
            slopes[lane] += weight * residual * level;
            squares[lane] += weight * level * level;
        }
    }
    [errors, slopes, squares]
}

/// The position of the least of up to 16 errors. Their bits rise as they do, so this needs no branch.
#[inline(always)]
pub fn least(errors: &[f32]) -> usize {
    let keys = errors.iter().zip(0..).map(|(&error, at)| larger(error, 0.0).to_bits() & !15 | at);
    keys.min().unwrap_or(0) as usize % 16
}

/// Which of `scales` has the least error as it is.
pub fn choose<const N: usize>(levels: impl Levels, values: &[f32], weights: &[f32], scales: [f32; N]) -> usize {
    least(&scales.map(|scale| total(errors(levels, values, weights, scale))))
}

/// A few trials would leave lanes idle, so here each lane has a quarter of the values.
#[inline(never)]
fn errors(levels: impl Levels, values: &[f32], weights: &[f32], scale: f32) -> [f32; 4] {
    let (inverse, mut errors) = (inverse(scale), [0.0; 4]);
    for (values, weights) in values.as_chunks::<4>().0.iter().zip(weights.as_chunks::<4>().0) {
        for lane in 0..4 {
            let residual = values[lane] - scale * levels.nearest(values[lane] * inverse);
            errors[lane] += weights[lane] * residual * residual;
        }
    }
    errors
}

pub fn fit(levels: impl Levels, reaches: &Reaches, values: &[f32], weights: &[f32]) -> Fit {
    let (extreme, mut best, mut best_error) = (extreme(values), Fit::default(), f32::INFINITY);
    for reaches in reaches {
        let scales = reaches.map(|reach| extreme / reach);
        let [errors, slopes, squares] = trials(levels, values, weights, scales);
        let moves: [f32; 8] = from_fn(|lane| slopes[lane] * inverse(squares[lane]));
        let errors: [f32; 8] = from_fn(|lane| errors[lane] - moves[lane] * slopes[lane]);
        let lane = least(&errors);
        if errors[lane] < best_error {
            (best, best_error) = (Fit { scale: scales[lane] + moves[lane], stiffness: squares[lane] }, errors[lane]);
        }
    }
    best
}

/// [`fit`] for the levels -1, 0 and 1, where a trial is only a threshold and its best scale a mean.
pub fn ternary(values: &[f32], weights: &[f32]) -> f32 {
    let extreme = extreme(values).abs();
    let thresholds = [0.5, 0.3, 0.23, 0.185, 0.15, 0.12, 0.08, 0.05].map(|share| share * extreme);
    let [sizes, totals] = sums_above(thresholds, values, weights);
    let means: [f32; 8] = from_fn(|lane| sizes[lane] * inverse(totals[lane]));
    let gain = |lane: &usize| (means[*lane] * sizes[*lane]).to_bits();
    means[(0..8).max_by_key(gain).unwrap_or(0)]
}

/// The sums of weight × magnitude, and of weight, over the values beyond each threshold.
#[inline(never)]
fn sums_above(thresholds: [f32; 8], values: &[f32], weights: &[f32]) -> [[f32; 8]; 2] {
    let [mut sizes, mut totals] = [[0.0; 8]; 2];
    for (&value, &weight) in values.iter().zip(weights) {
        for lane in 0..8 {
            let weight = if value.abs() > thresholds[lane] { weight } else { 0.0 };
            sizes[lane] += weight * value.abs();
            totals[lane] += weight;
        }
    }
    [sizes, totals]
}

/// A block with one F16 scale.
pub fn single<const N: usize>(
    levels: impl Levels,
    reaches: &Reaches,
    values: &[f32; N],
    weights: &[f32; N],
) -> (f32, [u8; N]) {
    let (scale, mut codes) = (to_half(fit(levels, reaches, values, weights).scale), [0; N]);
    levels.encode(values, scale, &mut codes);
    (scale, codes)
}

/// The scale of a block's scales. It is one more fit, with their stiffnesses for weights.
pub fn common<const GROUPS: usize>(multiples: impl Levels, reaches: [f32; 8], fits: &[Fit; GROUPS]) -> f32 {
    fit(multiples, &[reaches], &fits.map(|fit| fit.scale), &fits.map(|fit| fit.stiffness)).scale
}

/// A block whose groups each have a multiple of its F16 scale, from `-count / 2`. Gives that scale, the codes of the
/// multiples and those of the values.
pub fn grouped<const GROUPS: usize>(
    levels: impl Levels,
    reaches: &Reaches,
    count: f32,
    values: &[f32; 256],
    weights: &[f32; 256],
) -> (f32, [u8; GROUPS], [u8; 256]) {
    let (len, multiples) = (256 / GROUPS, Whole(-count / 2.0, count / 2.0 - 1.0));
    let group = |group: usize| (&values[group * len..][..len], &weights[group * len..][..len]);
    let fits: [Fit; GROUPS] = from_fn(|number| fit(levels, reaches, group(number).0, group(number).1));
    let scale = to_half_outwards(common(multiples, steps(multiples.0, 0.375), &fits));
    let mut codes = [0; 256];
    let scales = from_fn(|number| {
        let ((values, weights), wanted) = (group(number), fits[number].scale * inverse(scale));
        let near = [0.0, -1.0, 1.0].map(|step| multiples.nearest(wanted + step));
        let multiple = near[choose(levels, values, weights, near.map(|multiple| scale * multiple))];
        levels.encode(values, scale * multiple, &mut codes[number * len..][..len]);
        multiples.code(multiple)
    });
    (scale, scales, codes)
}
