//! The derivatives of the element-wise functions. Where one can be had from the result, it is, so that the function may
//! work in place.

use std::collections::VecDeque;
use std::f64::consts::{LN_2, LN_10, PI, TAU};

use super::share::{Share, Visit};
use crate::function::Function::{self, *};
use crate::op::Op;
use crate::passes::expand::gated_slope;
use crate::shape::broadcasts;
use crate::term::Term;

/// The highest order of [`Polygamma`] that backends have.
const MAX_ORDER: f64 = 2.0;

/// The share of one input of a function whose first scalar is `s`.
pub fn share<'a>(visit: &Visit<'a, '_>, function: Function, s: f64, input: usize) -> Share<'a> {
    let (g, z) = (visit.g, visit.result);
    // A formula of several inputs needs each to broadcast, so one that is tiled is written out.
    let operand = |position: usize| {
        let x = visit.inputs[position];
        if broadcasts(&x.shape(), &z.shape(), 0) { x } else { x.tiled(z.shape()) }
    };
    Ok(Some(match (function, input) {
        (Fill | Sgn | Step | Floor | Ceil | Round | RoundEven | Trunc | FloorDiv | IsNan, _) => return Ok(None),
        (Less | LessEqual | Equal | And | Or, _) | (Select, 0) => return Ok(None),
        (Select, 1) => g.replace_unless(operand(0), 0.0),
        (Select, _) => g.replace_where(operand(0), 0.0),
        (Add, _) | (Sub | Mod, 0) => g,
        (Sub | Neg, _) => -g,
        (Scale, _) => g * s,
        // In this order no intermediate leaves the type's range unless the share of the numerator does.
        (Div, 1) => -g.chain(operand(1).reciprocal()).chain(z),
        // Beside a zero the other factor has no effect, even if what follows it is NaN.
        (Chain, _) => {
            let other = operand(1 - input);
            g.replace_where(other.equals(0.0) * g.apply(IsNan), 0.0).chain(other)
        }
        _ if function.arity() == 2 => g.chain(binary_slope(function, input, [operand(0), operand(1)], z)),
        _ => g.chain(unary_slope(function, s, operand(0), z)),
    }))
}

/// The derivative of `z = function(x, y)` by one of its inputs.
fn binary_slope<'a>(function: Function, input: usize, [x, y]: [Term<'a>; 2], z: Term<'a>) -> Term<'a> {
    let (own, other) = if input == 0 { (x, y) } else { (y, x) };
    match (function, input) {
        (Mul, _) => other,
        (Div, _) => y.reciprocal(),
        (Mod, _) => -x.zip(FloorDiv, y),
        // A tie is shared.
        (Max, _) => other.zip(Less, own) + own.zip(Equal, other) * 0.5,
        (Min, _) => own.zip(Less, other) + own.zip(Equal, other) * 0.5,
        (Pow, 0) => y.chain(x.zip(Pow, y - 1.0)),
        (Pow, _) => z.chain(x.apply(Log)),
        _ => unreachable!("{function:?} has no slope"),
    }
}

/// The derivative of `z = function(x)`.
fn unary_slope<'a>(function: Function, s: f64, x: Term<'a>, z: Term<'a>) -> Term<'a> {
    // This keeps its digits near 1, where `1 - x^2` would lose them.
    let one_minus_square = || x.complement() * (x + 1.0);
    // `1 + x^2` might overflow, so this gives a factor `s` and `s^2 (1 + x^2)`.
    let shrunk_square = || {
        let shrink = x.apply(Abs).clamp(1.0, f64::INFINITY).reciprocal().stop_gradient();
        (shrink, (shrink.chain(x).squared() + shrink.squared()).replace_where(shrink.equals(0.0), 1.0))
    };
    let hard_sigmoid_slope = || x.apply(Abs).is_below(3.0) * (1.0 / 6.0);
    match function {
        Clamp => x.zip(Equal, z),
        LeakyRelu => {
            let has_sign_of_x = if s >= 0.0 { z } else { x };
            has_sign_of_x.apply(Step).affine(1.0 - s, s)
        }
        Abs => x.apply(Sgn),
        Sqr => x * 2.0,
        // The root of a sum that has overflowed must not pass for flat, so this is NaN at infinity.
        Sqrt => (z * 2.0).reciprocal() + (z * 0.0).stop_gradient(),
        Exp => z,
        Expm1 => x.apply(Exp),
        Log => slope_of_logarithm(x),
        Log1p => slope_of_logarithm(x + 1.0),
        Log2 => slope_of_logarithm(x) * LN_2.recip(),
        Log10 => slope_of_logarithm(x) * LN_10.recip(),
        Sin => x.apply(Cos),
        Cos => -x.apply(Sin),
        Tan => z.squared() + 1.0,
        SinPi => x.apply(CosPi) * PI,
        CosPi => x.apply(SinPi) * -PI,
        TanPi => (z.squared() + 1.0) * PI,
        Asin => one_minus_square().apply(Sqrt).reciprocal(),
        Acos => -one_minus_square().apply(Sqrt).reciprocal(),
        Atan => {
            let (shrink, square) = shrunk_square();
            shrink.squared() / square
        }
        Sinh => x.apply(Cosh),
        Cosh => x.apply(Sinh),
        Tanh => z.squared().complement(),
        Asinh => {
            let (shrink, square) = shrunk_square();
            shrink / square.apply(Sqrt)
        }
        Acosh => (x - 1.0).apply(Sqrt).reciprocal() / (x + 1.0).apply(Sqrt),
        Atanh => one_minus_square().reciprocal(),
        Gamma => z * x.apply(Polygamma),
        LogGamma => x.apply(Polygamma),
        Polygamma if s < MAX_ORDER => x.apply_with(Polygamma, [s + 1.0, 0.0]),
        Polygamma => pentagamma(x),
        NormalCdf => normal_density(x),
        Sigmoid => z * z.complement(),
        Softplus => -(-z).apply(Expm1),
        Relu => z.apply(Step),
        Elu => z.clamp(-1.0, 0.0) + 1.0,
        Silu => gated_slope(x, x),
        GeluQuick => {
            let u = x * 1.702;
            gated_slope(u, u)
        }
        Gelu => {
            // It is `x * sigmoid(u)`, with `u = LINEAR * x + CUBIC * x^3`.
            const LINEAR: f64 = 1.595_769_121_605_731;
            const CUBIC: f64 = 0.044_715 * LINEAR;
            gated_slope(x * x.squared().affine(CUBIC, LINEAR), x * x.squared().affine(3.0 * CUBIC, LINEAR))
        }
        GeluErf => x.apply(NormalCdf) + x * normal_density(x),
        HardSigmoid => hard_sigmoid_slope(),
        HardSwish => x.apply(HardSigmoid) + x * hard_sigmoid_slope(),
        // They are listed so that a new function does not compile until it has a slope.
        Fill | Sgn | Step | Floor | Ceil | Round | RoundEven | Trunc | IsNan | Neg | Scale | Select | Add | Sub
        | Mul | Div | Mod | FloorDiv | Pow | Max | Min | Chain | Less | LessEqual | Equal | And | Or => {
            unreachable!("the slope of {function:?} is given above")
        }
    }
}

/// Where `x` has left the type's range, the slope would be 0 or infinite, and the chain rule would make a finite, wrong
/// gradient of that. So it is NaN at infinity, and also at 0 if that may be an underflow, as in a sum of densities.
fn slope_of_logarithm(x: Term) -> Term {
    let lowest = x.constant(0.0).zip(if may_underflow(x) { Less } else { LessEqual }, x);
    x.reciprocal() * (lowest * x.is_below(f64::INFINITY)).select(x.constant(1.0), x.constant(f64::NAN))
}

/// Whether an exponential is among the nodes shortly before `x`.
fn may_underflow(x: Term) -> bool {
    const MAX_NODES: usize = 48;
    let mut queue = VecDeque::from([x.value().node]);
    let next = || {
        let node = x.builder().node(queue.pop_front()?);
        queue.extend(node.inputs.iter().map(|input| input.node));
        Some(matches!(node.op, Op::Map { function: Exp | Sigmoid | NormalCdf, .. }))
    };
    std::iter::from_fn(next).take(MAX_NODES).any(|is_exponential| is_exponential)
}

fn normal_density(x: Term) -> Term {
    (x.squared() * -0.5).apply(Exp) * TAU.sqrt().recip()
}

/// The third derivative of digamma. It steps up to where the asymptotic series holds, and reflects what is below zero.
fn pentagamma(x: Term) -> Term {
    const STEPS: u32 = 12;
    /// The series in `1 / x^2`, from the highest power down. The terms are `B(n) (n + 1) (n + 2)` for even n.
    const SERIES: [f64; 7] = [280.0, -691.0 / 15.0, 10.0, -3.0, 4.0 / 3.0, -1.0, 2.0];
    let is_negative = x.is_below(0.0);
    let above = is_negative.select(x.complement(), x);
    let r = (above + f64::from(STEPS)).reciprocal();
    let series = SERIES.into_iter().fold(x.constant(0.0), |sum, term| sum * r.squared() + term);
    let far = r * r.squared() * (r * (r * series + 3.0) + 2.0);
    let passed = |step: u32| (above + f64::from(step)).reciprocal().squared().squared() * 6.0;
    let value = (0..STEPS).rev().map(passed).fold(far, |sum, term| sum + term);
    let both_sides = x.apply(CosPi).squared().affine(4.0, 2.0) * (x.constant(PI) / x.apply(SinPi)).squared().squared();
    is_negative.select(both_sides - value, value)
}
