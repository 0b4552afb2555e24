//! The gradients of attention by its queries, keys and values, which never hold all the scores.

use super::products::sum_runs;
use crate::op::Composite;
use crate::settings::Attention;
use crate::term::Term;

/// Any other attention, and any whose mask has a gradient, is differentiated through its formula.
pub fn has_rule(settings: Attention, inputs: &[Term]) -> bool {
    let queries = inputs[0].shape();
    let is_plain = |x: &Term| x.dtype().is_float() && x.shape()[4] == 1 && !x.tensor_type().is_empty();
    settings.max_bias == 0.0
        && settings.soft_cap == 0.0
        && inputs.iter().all(is_plain)
        && inputs[1].shape()[3] == queries[3]
        && inputs.get(3).is_none_or(|mask| (2..4).all(|axis| [1, queries[axis]].contains(&mask.shape()[axis])))
}

pub fn shares<'a>(scale: f32, inputs: &[Term<'a>], g: Term<'a>) -> Vec<(usize, Term<'a>)> {
    // Further features of zeros change no product.
    let width = inputs[0].shape()[0].max(inputs[2].shape()[0]);
    let widened = |x: Term<'a>| x.padded([0; 5], x.shape_with(0, width), 0.0);
    let mut operands = [inputs[0], inputs[1], inputs[2], g.swapped(1, 2)].map(widened).to_vec();
    operands.extend(inputs.get(3).map(|mask| mask.slice(1, 0, inputs[0].shape()[1])));
    let all = g.builder().apply(Composite::AttentionBack { scale }, &operands);

    let mut start = 0;
    let share = |(position, input): (usize, &Term<'a>)| {
        let [features, len, ..] = input.shape();
        let rows = all.slice(1, start, len).slice(0, 0, features);
        start += len;
        (position, sum_runs(rows, input.shape()))
    };
    inputs[..3].iter().enumerate().map(share).collect()
}
