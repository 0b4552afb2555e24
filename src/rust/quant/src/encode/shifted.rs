//! Searches for the scale and the offset of values that are stored as `scale × level + offset`, with levels from 0 to
//! `top`. The method is that of [`super::scaled`], with two unknowns.

use std::array::from_fn;

use super::levels::*;
use super::scaled::{self, least, steps};

/// How far trials move the first and the last level in from the ends of the values, in levels.
const INSETS: [f32; 4] = [0.0, -0.35, 0.35, 0.7];

#[derive(Clone, Copy, Default)]
struct Line {
    scale: f32,
    offset: f32,
    /// As in [`scaled::Fit`].
    stiffness: f32,
    error: f32,
}

/// Weighted sums for each trial: of residual², residual × level, residual, level², and level.
#[inline(always)]
fn trials(top: f32, values: &[f32], weights: &[f32], scales: [f32; 4], offsets: [f32; 4]) -> [[f32; 4]; 5] {
    let inverses = scales.map(inverse);
    let [mut errors, mut slopes, mut residuals, mut squares, mut levels] = [[0.0; 4]; 5];
    for (&value, &weight) in values.iter().zip(weights) {
        for lane in 0..4 {
            let level = Whole(0.0, top).nearest((value - offsets[lane]) * inverses[lane]);
            let residual = value - offsets[lane] - scales[lane] * level;
            errors[lane] += weight * residual * residual;
            slopes[lane] += weight * residual * level;
            residuals[lane] += weight * residual;
            squares[lane] += weight * level * level;
            levels[lane] += weight * level;
        }
    }
    [errors, slopes, residuals, squares, levels]
}

#[inline(never)]
fn errors(top: f32, values: &[f32], weights: &[f32], scales: [f32; 4], offsets: [f32; 4]) -> [f32; 4] {
    trials(top, values, weights, scales, offsets)[0]
}

#[inline(never)]
fn sums(top: f32, values: &[f32], weights: &[f32], scales: [f32; 4], offsets: [f32; 4]) -> [[f32; 4]; 5] {
    trials(top, values, weights, scales, offsets)
}

/// The offset is at most `ceiling`.
fn fit(top: f32, ceiling: f32, values: &[f32], weights: &[f32]) -> Line {
    let total: f32 = weights.iter().sum();
    let improve = |best: Line, scales: [f32; 4], offsets: [f32; 4]| {
        let [errors, slopes, residuals, squares, levels] = sums(top, values, weights, scales, offsets);
        let lines: [Line; 4] = from_fn(|lane| {
            let (slope, residual, square, level) = (slopes[lane], residuals[lane], squares[lane], levels[lane]);
            // Where nearly all the weight is on one level, the offset cannot be told from the scale.
            let determinant = square * total - level * level;
            let is_sound = determinant > 1e-4 * square * total;
            let rise = if is_sound { (square * residual - level * slope) / determinant } else { 0.0 };
            let rise = smaller(rise, ceiling - offsets[lane]);
            let growth = (slope - rise * level) * inverse(square);
            let error = errors[lane] - rise * (2.0 * residual - rise * total) - growth * (slope - rise * level);
            Line { scale: scales[lane] + growth, offset: offsets[lane] + rise, stiffness: square, error }
        });
        let line = lines[least(&lines.map(|line| line.error))];
        if line.error < best.error { line } else { best }
    };

    let (low, high) = range(values);
    let low = bound(low, -HALF_MAX * if ceiling > 0.0 { 1.0 } else { 63.0 }, ceiling);
    let mut best = Line { error: f32::INFINITY, ..Line::default() };
    for below in INSETS {
        let scales = INSETS.map(|above| larger(high - low, 0.0) / (top + below + above));
        best = improve(best, scales, scales.map(|scale| smaller(low + below * scale, ceiling)));
    }
    for nudge in [0.2, 0.1] {
        // Each trial holds one end of the levels, and moves the other.
        let step = nudge * best.scale;
        let scales = [1.0, -1.0, 1.0, -1.0].map(|sign| best.scale + sign * step / top);
        best = improve(best, scales, [0.0, 0.0, -step, step].map(|rise| smaller(best.offset + rise, ceiling)));
    }
    best
}

fn encode(top: f32, values: &[f32], scale: f32, offset: f32, codes: &mut [u8]) {
    let inverse = inverse(scale);
    codes.iter_mut().zip(values).for_each(|(code, value)| *code = Whole(0.0, top).code((value - offset) * inverse));
}

/// A block with an F16 scale and an F16 offset.
pub fn single(top: f32, values: &[f32; 32], weights: &[f32; 32]) -> (f32, f32, [u8; 32]) {
    let line = fit(top, HALF_MAX, values, weights);
    let (scale, offset, mut codes) = (to_half(line.scale), to_half(line.offset), [0; 32]);
    encode(top, values, scale, offset, &mut codes);
    (scale, offset, codes)
}

/// A block whose groups each have a multiple of its scale, and lie a multiple of its depth below zero.
pub struct Grouped<const GROUPS: usize> {
    pub scale: f32,
    pub depth: f32,
    pub scales: [u8; GROUPS],
    pub depths: [u8; GROUPS],
    pub codes: [u8; 256],
}

/// The multiples go from 0 to `most`.
pub fn grouped<const GROUPS: usize>(top: f32, most: f32, values: &[f32; 256], weights: &[f32; 256]) -> Grouped<GROUPS> {
    let (len, multiples) = (256 / GROUPS, Whole(0.0, most));
    let group = |group: usize| (&values[group * len..][..len], &weights[group * len..][..len]);
    let lines: [Line; GROUPS] = from_fn(|number| fit(top, 0.0, group(number).0, group(number).1));
    let common = |fits| to_half_outwards(scaled::common::<GROUPS>(multiples, steps(most + 0.5, -0.25), &fits));
    let scale = common(lines.map(|line| scaled::Fit { scale: larger(line.scale, 0.0), stiffness: line.stiffness }));
    let depth = common(from_fn(|at| scaled::Fit { scale: -lines[at].offset, stiffness: group(at).1.iter().sum() }));

    let mut block = Grouped { scale, depth, scales: [0; GROUPS], depths: [0; GROUPS], codes: [0; 256] };
    for (number, line) in lines.iter().enumerate() {
        let (values, weights) = group(number);
        let near = |wanted: f32| [-0.5, 0.5, -1.5, 1.5].map(|step| multiples.nearest(wanted + step));
        let scales = near(line.scale * inverse(scale));
        // The levels turn about their middle as the scale changes.
        let depths = scales.map(|own| near((0.5 * top * (scale * own - line.scale) - line.offset) * inverse(depth)));
        let errors: [_; 4] =
            from_fn(|at| errors(top, values, weights, [scale * scales[at]; 4], depths[at].map(|own| -depth * own)));
        let best = least(errors.as_flattened());
        let (own_scale, own_depth) = (scales[best / 4], depths[best / 4][best % 4]);
        (block.scales[number], block.depths[number]) = (byte(own_scale), byte(own_depth));
        encode(top, values, scale * own_scale, -depth * own_depth, &mut block.codes[number * len..][..len]);
    }
    block
}
