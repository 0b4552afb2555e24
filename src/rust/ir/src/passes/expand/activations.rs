//! Gated activations.

use crate::function::Function;
use crate::settings::Gate;
use crate::term::Term;

/// The bound of [`Gate::BoundedSilu`].
const LIMIT: f64 = 7.0;

pub fn glu<'a>(gate: Gate, swapped: bool, inputs: &[Term<'a>]) -> Term<'a> {
    let (gated, linear) = match *inputs {
        [gated, linear] => (gated, linear),
        _ => {
            let width = inputs[0].shape()[0] / 2;
            let [first, second] = [0, width].map(|start| inputs[0].slice(0, start, width));
            if swapped { (second, first) } else { (first, second) }
        }
    };
    match gate {
        Gate::Relu => gated.apply(Function::Relu) * linear,
        Gate::Gelu => gated.apply(Function::Gelu) * linear,
        Gate::Silu => gated.apply(Function::Silu) * linear,
        Gate::GeluErf => gated.apply(Function::GeluErf) * linear,
        Gate::GeluQuick => gated.apply(Function::GeluQuick) * linear,
        Gate::BoundedSilu => {
            gated.clamp(f64::NEG_INFINITY, LIMIT).apply(Function::GeluQuick) * (linear.clamp(-LIMIT, LIMIT) + 1.0)
        }
    }
}

/// The derivative of `x * sigmoid(u)` by `x`, given `u` and `x * du/dx`.
pub fn gated_slope<'a>(u: Term<'a>, x_times_rise: Term<'a>) -> Term<'a> {
    u.apply(Function::Sigmoid) * ((-u).apply(Function::Sigmoid) * x_times_rise + 1.0)
}

pub fn silu_back<'a>(gradient: Term<'a>, x: Term<'a>) -> Term<'a> {
    gated_slope(x, x) * gradient
}
