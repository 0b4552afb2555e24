//! The derivatives of the element-wise functions. Where one can be had from the result, it is, so that the function may
//! work in place.

use std::f32::consts::TAU;
use std::f64::consts::{LN_2, LN_10, PI};

use super::{Shares, Step};
use crate::Function::{self, *};
use crate::{RANK, Result, Term};

/// The highest order of [`Polygamma`] that backends have.
const MAX_ORDER: f32 = 2.0;

impl Term<'_> {
    /// The chain rule. Where the gradient is 0 it stays so, even if the slope is not finite.
    pub(super) fn chained(self, slope: Self) -> Self {
        self.zip(Chain, slope)
    }

    fn inverse(self) -> Self {
        self.constant(1.0) / self
    }
}

/// Of `x * sigmoid(u)`, where `u` has the slope `rise`.
pub(super) fn gated_slope<'a>(x: Term<'a>, u: Term<'a>, rise: Term<'a>) -> Term<'a> {
    u.apply(Sigmoid) * (x * (-u).apply(Sigmoid) * rise + 1.0)
}

impl<'a> Step<'a, '_> {
    pub(super) fn map(&self, function: Function, [s, _]: [f32; 2]) -> Result<Shares<'a>> {
        if function == Polygamma && s >= MAX_ORDER {
            return Err(self.refusal(" of this order"));
        }
        let (g, z, x, mut y) = (self.gradient, self.result(), self.input(0), self.input(self.wanted.len() - 1));
        if (0..RANK).any(|axis| ![1, z.shape()[axis]].contains(&y.shape()[axis])) {
            y = y.tiled(z.shape());
        }
        let squared = |x: Term<'a>| x.apply(Sqr);
        let is_ramp = || x.apply(Abs).is_below(3.0) * (1.0 / 6.0);
        self.each(|input| {
            let (own, other) = if input == 0 { (x, y) } else { (y, x) };
            Some(g.chained(match (function, input) {
                (Fill | Sgn | Step | Floor | Ceil | Round | RoundEven | Trunc | FloorDiv | IsNan, _)
                | (Less | LessEqual | Equal | And | Or, _)
                | (Keep, 1..) => return None,
                (Add, _) | (Sub | Mod, 0) => return Some(g),
                (Sub | Neg, _) => return Some(-g),
                (Scale, _) => return Some(g * s),
                (Keep, 0) => return Some(g.kept(y, s, 0.0)),
                (Select, _) => unreachable!("no operator selects"),
                (Mul | Chain, _) => other,
                (Div, 0) => y.inverse(),
                (Div, _) => -z / y,
                (Mod, _) => -x.zip(FloorDiv, y),
                // A tie is shared.
                (Max, _) => other.zip(Less, own) + own.zip(Equal, other) * 0.5,
                (Min, _) => own.zip(Less, other) + own.zip(Equal, other) * 0.5,
                (Pow, 0) => y.chained(x.zip(Pow, y + -1.0)),
                (Pow, _) => z.chained(x.apply(Log)),
                (Clamp, _) => x.zip(Equal, z),
                (LeakyRelu, _) => if s >= 0.0 { z } else { x }.apply(Step).affine(1.0 - s, s),
                (Abs, _) => x.apply(Sgn),
                (Sqr, _) => x * 2.0,
                (Sqrt, _) => (z * 2.0).inverse(),
                (Exp, _) => z,
                (Expm1, _) => x.apply(Exp),
                (Log, _) => x.inverse(),
                (Log1p, _) => (x + 1.0).inverse(),
                (Log2, _) => (x * x.constant(LN_2)).inverse(),
                (Log10, _) => (x * x.constant(LN_10)).inverse(),
                (Sin, _) => x.apply(Cos),
                (Cos, _) => -x.apply(Sin),
                (Tan, _) => squared(z) + 1.0,
                (SinPi, _) => x.apply(CosPi) * x.constant(PI),
                (CosPi, _) => x.apply(SinPi) * x.constant(-PI),
                (TanPi, _) => (squared(z) + 1.0) * x.constant(PI),
                (Asin, _) => (x.affine(-1.0, 1.0) * (x + 1.0)).apply(Sqrt).inverse(),
                (Acos, _) => -(x.affine(-1.0, 1.0) * (x + 1.0)).apply(Sqrt).inverse(),
                (Atan, _) => (squared(x) + 1.0).inverse(),
                (Sinh, _) => x.apply(Cosh),
                (Cosh, _) => x.apply(Sinh),
                (Tanh, _) => squared(z).affine(-1.0, 1.0),
                (Asinh, _) => (squared(x) + 1.0).apply(Sqrt).inverse(),
                (Acosh, _) => ((x + -1.0) * (x + 1.0)).apply(Sqrt).inverse(),
                (Atanh, _) => (x.affine(-1.0, 1.0) * (x + 1.0)).inverse(),
                (Gamma, _) => z * x.apply(Polygamma),
                (LogGamma, _) => x.apply(Polygamma),
                (Polygamma, _) => x.apply_with(Polygamma, [s + 1.0, 0.0]),
                (Sigmoid, _) => z * z.affine(-1.0, 1.0),
                (Softplus, _) => -(-z).apply(Expm1),
                (Relu, _) => z.apply(Step),
                (Elu, _) => z.apply_with(Clamp, [-1.0, 0.0]) + 1.0,
                (Silu, _) => gated_slope(x, x, x.constant(1.0)),
                (GeluQuick, _) => gated_slope(x, x * 1.702, x.constant(1.702)),
                (Gelu, _) => {
                    let (cubic, linear) = (0.071_354_814, 1.595_769_2);
                    gated_slope(x, x * squared(x).affine(cubic, linear), squared(x).affine(3.0 * cubic, linear))
                }
                (GeluErf, _) => {
                    // The normal distribution function is the result over `x`, away from zero.
                    let apart = x.kept(x.apply(Abs), 1e-10, 1e-10);
                    apart.apply(GeluErf) / apart + x * (squared(x) * -0.5).apply(Exp) * TAU.sqrt().recip()
                }
                (HardSigmoid, _) => is_ramp(),
                (HardSwish, _) => x.apply(HardSigmoid) + x * is_ramp(),
            }))
        })
    }
}
