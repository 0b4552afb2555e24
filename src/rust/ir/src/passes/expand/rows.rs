//! Softmax, attention and normalisations.

use crate::builder::Builder;
use crate::dtype::DType;
use crate::function::Function::{Exp, Log, Sqrt, Tanh};
use crate::op::Op;
use crate::settings::{Attention, Precision, Reduction};
use crate::shape::RANK;
use crate::term::Term;

/// ALiBi's factor on the mask for one of `heads`.
pub fn alibi_slope(max_bias: f32, head: usize, heads: usize) -> f64 {
    let power_of_two = 1 << heads.ilog2();
    let steps = if head < power_of_two { head as f64 + 1.0 } else { (head - power_of_two) as f64 + 0.5 };
    // It stays above 0, so that a closed key stays closed.
    (-f64::from(max_bias) * steps / power_of_two as f64).exp2().max(f32::MIN_POSITIVE.into())
}

/// The slope of each head, along axis 2. There are none without a bias.
pub fn alibi_slopes(builder: &Builder, max_bias: f32, heads: usize) -> Option<Term<'_>> {
    let slope = |head: usize| alibi_slope(max_bias, head, heads);
    (max_bias > 0.0).then(|| builder.table(DType::F32, heads, slope).reshaped([1, 1, heads]))
}

/// Adds to scores the rows of a mask that they need, times the slopes of their heads.
fn with_mask<'a>(scores: Term<'a>, mask: Option<Term<'a>>, slopes: Option<Term<'a>>) -> Term<'a> {
    let Some(mask) = mask else { return scores };
    let mask = mask.slice(1, 0, scores.shape()[1].min(mask.shape()[1]));
    scores + slopes.map_or(mask, |slopes| mask * slopes)
}

pub fn scaled_scores<'a>(x: Term<'a>, mask: Option<Term<'a>>, scale: f32, max_bias: f32) -> Term<'a> {
    let slopes = alibi_slopes(x.builder(), max_bias, x.shape()[2]);
    with_mask(x * f64::from(scale), mask, slopes)
}

pub fn scaled_soft_max<'a>(x: Term<'a>, mask: Option<Term<'a>>, scale: f32, max_bias: f32) -> Term<'a> {
    scaled_scores(x, mask, scale, max_bias).then(Op::SoftMax { masked: false, dtype: x.dtype() })
}

/// Attention, with the axes of the queries. It holds all its scores at once, so lowering applies it to blocks of
/// queries, and only where a backend has no kernel for the whole.
pub fn attention<'a>(
    [q, k, v]: [Term<'a>; 3],
    mask: Option<Term<'a>>,
    slopes: Option<Term<'a>>,
    settings: Attention,
    precision: Precision,
) -> Term<'a> {
    v.transposed().matmul(attention_weights(scores([q, k], mask, slopes, settings, precision)), precision)
}

/// What attention takes the softmax of.
pub fn scores<'a>(
    [q, k]: [Term<'a>; 2],
    mask: Option<Term<'a>>,
    slopes: Option<Term<'a>>,
    settings: Attention,
    precision: Precision,
) -> Term<'a> {
    let products = k.matmul(q, precision);
    let scores = match settings.soft_cap {
        0.0 => products * f64::from(settings.scale),
        cap => (products * f64::from(settings.scale / cap)).apply(Tanh) * f64::from(cap),
    };
    with_mask(scores, mask, slopes)
}

fn attention_weights(scores: Term) -> Term {
    match scores.dtype() {
        DType::F64 => soft_max_in_passes(scores, true),
        _ => scores.then(Op::SoftMax { masked: true, dtype: DType::F32 }),
    }
}

/// The three parts of [`crate::Composite::AttentionBack`]. As [`attention`], it holds all its scores.
pub fn attention_back<'a>(inputs: &[Term<'a>], scale: f32) -> [Term<'a>; 3] {
    let [q, k, v, g] = [inputs[0], inputs[1], inputs[2], inputs[3]];
    let weights = attention_weights(with_mask(k.exact_matmul(q) * f64::from(scale), inputs.get(4).copied(), None));
    let of_products = soft_max_back(v.exact_matmul(g), weights, scale);
    [
        k.transposed().exact_matmul(of_products),
        q.transposed().exact_matmul(of_products.transposed()),
        g.transposed().exact_matmul(weights.transposed()),
    ]
}

/// [`Op::SoftMax`] as reductions, which can spread one very long row over a whole device.
pub fn soft_max_in_passes(x: Term, masked: bool) -> Term {
    // With these bounds, a row of nothing but negative infinity has the weights 0, and they are divided by 1.
    let at_least = |x, least: f32| if masked { Term::clamp(x, least.into(), f64::INFINITY) } else { x };
    let weights = (x - at_least(x.max_along(0), f32::MIN)).apply(Exp);
    weights / at_least(weights.sum_along(0), 1.0)
}

/// [`Op::Norm`] as reductions, which can spread one very long row over a whole device.
pub fn norm_in_passes(x: Term, centre: bool, epsilon: f32) -> Term {
    let x = if centre { x - x.mean_along(0) } else { x };
    x / mean_square(x, epsilon).apply(Sqrt)
}

pub fn mean_square(x: Term, epsilon: f32) -> Term {
    x.squared().sum_along(0).affine(1.0 / x.shape()[0] as f64, epsilon.into())
}

pub fn soft_max_back<'a>(gradient: Term<'a>, weights: Term<'a>, scale: f32) -> Term<'a> {
    (gradient - (gradient * weights).sum_along(0)) * f64::from(scale) * weights
}

pub fn rms_norm_back<'a>(gradient: Term<'a>, x: Term<'a>, epsilon: f32) -> Term<'a> {
    let variance = mean_square(x, epsilon);
    (gradient - x * ((x * gradient).mean_along(0) / variance)) / variance.apply(Sqrt)
}

pub fn l2_norm(x: Term, epsilon: f32) -> Term {
    x / x.squared().sum_along(0).apply(Sqrt).clamp(epsilon.into(), f64::INFINITY)
}

pub fn group_norm(x: Term, groups: usize, epsilon: f32) -> Term {
    let [width, height, channels, images, batches] = x.shape();
    let image_len = width * height * channels;
    let group_len = width * height * channels.div_ceil(groups);
    let images = x.reshaped([image_len, images * batches]);
    let normalised = |start: usize, count: usize, len: usize| {
        let rows = images.slice(0, start, count * len).reshaped([len, count, images.rows()]);
        rows.then(Op::Norm { centre: true, epsilon }).reshaped(images.shape_with(0, count * len))
    };
    let full_groups = normalised(0, image_len / group_len, group_len);
    match image_len % group_len {
        0 => full_groups,
        rest => Term::concat(&[full_groups, normalised(image_len - rest, 1, rest)], 0),
    }
}

pub fn cross_entropy<'a>(logits: Term<'a>, labels: Term<'a>) -> Term<'a> {
    // The shift only guards against overflow. It changes no result, so no gradient need flow through it.
    let shifted = logits - logits.max_along(0).stop_gradient();
    let surprise = shifted.apply(Exp).sum_along(0).apply(Log) - shifted;
    (surprise * labels).reduce(Reduction::Sum, [1; RANK]) * (1.0 / logits.rows() as f64)
}
