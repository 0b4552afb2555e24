//! Operators in terms of simpler ones, for their gradients.

use std::f32::consts::LN_2;

use super::slopes::gated_slope;
use crate::Function::{Clamp, Cos, Exp, Sin, Sqr, Sqrt, Tanh};
use crate::{Attention, DType, Gate, RANK, Shape, Target, Term};

pub(super) fn glu<'a>(gate: Gate, swapped: bool, inputs: &[Term<'a>]) -> Term<'a> {
    let width = inputs[0].shape()[0] / 2;
    let half = |second: bool| inputs[0].slice(0, usize::from(second != swapped) * width, width);
    let [mut opener, mut value] = inputs.try_into().unwrap_or_else(|_| [false, true].map(half));
    if gate == Gate::BoundedSilu {
        value = value.apply_with(Clamp, [-Gate::LIMIT, Gate::LIMIT]) + 1.0;
        opener = opener.apply_with(Clamp, [f32::NEG_INFINITY, Gate::LIMIT]);
    }
    opener.apply(gate.function()) * value
}

pub(super) fn silu_back<'a>(inputs: &[Term<'a>]) -> Term<'a> {
    inputs[0] * gated_slope(inputs[1], inputs[1], inputs[1].constant(1.0))
}

pub(super) fn soft_max_back<'a>(scale: f32, inputs: &[Term<'a>]) -> Term<'a> {
    (inputs[0] - (inputs[0] * inputs[1]).sum_along(0)) * inputs[1] * scale
}

pub(super) fn rms_norm_back<'a>(epsilon: f32, inputs: &[Term<'a>]) -> Term<'a> {
    let (g, x) = (inputs[0], inputs[1]);
    let variance = x.apply(Sqr).mean_along(0) + epsilon;
    (g - x * ((x * g).mean_along(0) / variance)) / variance.apply(Sqrt)
}

pub(super) fn l2_norm(epsilon: f32, x: Term) -> Term {
    x / x.apply(Sqr).sum_along(0).apply(Sqrt).apply_with(Clamp, [epsilon, f32::INFINITY])
}

pub(super) fn group_norm(groups: usize, epsilon: f32, x: Term) -> Term {
    let [width, height, channels, images, batches] = x.shape();
    let (image, group) = (width * height * channels, width * height * channels.div_ceil(groups));
    let (x, whole) = (x.reshaped([image, images * batches]), image - image % group);
    let normed = |start: usize, len: usize, group: usize| {
        let rows = x.slice(0, start, len).reshaped([group, len / group, images * batches]);
        rows.then(|context, rows| context.norm(rows, true, epsilon, Target::New)).reshaped(x.shape_with(0, len))
    };
    let most = normed(0, whole, group);
    if whole == image { most } else { most.joined(0, normed(whole, image - whole, image - whole)) }
}

/// Times ALiBi's slope for each head, along axis 2.
pub(super) fn sloped(scores: Term, max_bias: f32) -> Term {
    if max_bias == 0.0 {
        return scores;
    }
    let (heads, whole) = (scores.shape()[2], 1 << scores.shape()[2].ilog2());
    let steps = (scores.counted(whole) + 1.0).joined(0, scores.counted(heads - whole) + 0.5);
    scores * (steps * (-max_bias * LN_2 / whole as f32)).apply(Exp).swapped(0, 2)
}

/// It holds all the scores at once.
pub(super) fn attention<'a>(Attention { scale, max_bias, soft_cap }: Attention, inputs: &[Term<'a>]) -> Term<'a> {
    let (mut scores, mut scale) = (inputs[1].product(inputs[0]), scale);
    if soft_cap != 0.0 {
        (scores, scale) = ((scores * (scale / soft_cap)).apply(Tanh), soft_cap);
    }
    // A query without any open key gives zeros, where a soft-max would give NaN.
    let mask = inputs.get(3).map(|mask| mask.slice(1, 0, scores.shape()[1]).cast(DType::F32));
    let opened = mask.map(|mask| mask.kept(mask.max_along(0), f32::MIN, 0.0).tensor());
    let weights =
        scores.then(|context, scores| context.soft_max(scores, opened.as_ref(), scale, max_bias, Target::New));
    let mixed = inputs[2].transposed().product(weights);
    mask.map_or(mixed, |mask| mixed.kept(mask.max_along(0).tiled(mixed.shape_with(0, 1)), f32::MIN, 0.0)).swapped(1, 2)
}

pub(super) fn timestep_embedding(max_period: f32, timesteps: Term, shape: Shape) -> Term {
    let half = shape[0] / 2;
    let frequencies = (timesteps.counted(half) * (-max_period.ln() / half.max(1) as f32)).apply(Exp);
    let angles = frequencies * timesteps.reshaped([1, shape[1], shape[2], shape[3], shape[4]]);
    angles.apply(Cos).joined(0, angles.apply(Sin)).padded([0; RANK], shape)
}

pub(super) fn add_rel_pos<'a>(inputs: &[Term<'a>]) -> Term<'a> {
    let (side, queries) = (inputs[1].shape()[0], inputs[0].layout().rows());
    inputs[0].reshaped([side, side, queries])
        + inputs[1].reshaped([side, 1, queries])
        + inputs[2].reshaped([1, side, queries])
}
