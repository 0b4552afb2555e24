//! Forms of exponentials, logarithms and their relatives that keep their range and their digits, as do their gradients.

use super::{Map, Rewrite, Simplifier};
use crate::error::Result;
use crate::function::Function::{self, *};
use crate::graph::Value;
use crate::op::Op;
use crate::settings::Reduction;
use crate::shape::Shape;

impl Simplifier<'_> {
    /// The `x` of a value that is `exp(x)`.
    fn exponent(&self, value: Value) -> Option<Value> {
        Some(self.source(value, Exp)?.x)
    }

    /// The `x` of a value that is `1 + exp(x)`.
    fn exponent_after_one(&self, value: Value) -> Option<Value> {
        let Map { x, y, .. } = self.source(value, Add)?;
        [(x, y), (y, x)]
            .into_iter()
            .find_map(|(one, other)| self.exponent(other).filter(|_| self.number(one) == Some(1.0)))
    }

    /// The `x` of a value that is `-x`.
    pub(super) fn negated(&self, value: Value) -> Option<Value> {
        Some(self.source(value, Neg)?.x)
    }

    /// The `x` of a function that gives `1 - sigmoid(x)`.
    fn complement_of_sigmoid(&self, Map { function, scalars, x, y, .. }: Map) -> Option<Value> {
        let is_complement =
            (function == Sub && self.number(x) == Some(1.0)) || (function == Scale && scalars == [-1.0, 1.0]);
        Some(self.source(y, Sigmoid).filter(|_| is_complement)?.x)
    }

    /// The `x` of a function that gives `1 - tanh(x)^2`, as the gradient pass writes it.
    fn slope_of_tanh(&self, Map { function, scalars, x, .. }: Map) -> Option<Value> {
        let square = self.source(x, Sqr).filter(|_| function == Scale && scalars == [-1.0, 1.0])?;
        Some(self.source(square.x, Tanh)?.x)
    }

    /// `1 - tanh(t)^2`, which as written is 0 far from the origin, as `4 sigmoid(2 t) sigmoid(-2 t)`.
    fn squared_secant(&mut self, t: Value) -> Result<Value> {
        let twice = self.apply(Add, &[t, t])?;
        let factors = [self.apply(Sigmoid, &[twice])?, self.of_negated(Sigmoid, twice)?];
        let product = self.apply(Mul, &factors)?;
        let four = self.scalar(4.0, t)?;
        self.apply(Mul, &[product, four])
    }

    pub(super) fn stable_form(&mut self, map: Map) -> Rewrite {
        let Map { function, x, y, .. } = map;
        if let Some(t) = self.complement_of_sigmoid(map) {
            return self.of_negated(Sigmoid, t).map(Some);
        }
        if let Some(t) = self.slope_of_tanh(map) {
            return self.squared_secant(t).map(Some);
        }
        if let Some(t) = self.exponent(x).filter(|_| function == Log) {
            return Ok(Some(t));
        }
        let sums = self.before_reshape(x);
        if function == Log
            && let Some(t) = self.summed_exponents(sums)
        {
            let logarithms = self.log_sum_exp(t, self.builder.type_of(sums).shape)?;
            let reshape = Op::Reshape(self.builder.type_of(x).shape);
            return if sums == x { Ok(Some(logarithms)) } else { self.make(reshape, &[logarithms]).map(Some) };
        }
        if let Some(t) = self.undone(map)? {
            return Ok(Some(t));
        }
        Ok(Some(match function {
            Log1p => match (self.exponent(x), self.negated(x).and_then(|p| self.source(p, Sigmoid))) {
                (Some(t), _) => self.apply(Softplus, &[t])?,
                (_, Some(sigmoid)) => {
                    let softplus = self.apply(Softplus, &[sigmoid.x])?;
                    self.apply(Neg, &[softplus])?
                }
                _ => return Ok(None),
            },
            Log => match (self.exponent_after_one(x), self.source(x, Sigmoid)) {
                (Some(t), _) => self.apply(Softplus, &[t])?,
                (_, Some(sigmoid)) => {
                    let softplus = self.of_negated(Softplus, sigmoid.x)?;
                    self.apply(Neg, &[softplus])?
                }
                _ => return Ok(None),
            },
            Div => match self.exponent_after_one(y) {
                Some(t) if self.number(x) == Some(1.0) => self.of_negated(Sigmoid, t)?,
                Some(t) if self.exponent(x) == Some(t) => self.ratio_of_exponentials(t)?,
                _ => return Ok(None),
            },
            // The slope of a softplus is written from its result, as `-expm1(-softplus(t))`.
            Neg => {
                let softplus = self.source(x, Expm1).and_then(|expm1| self.source(self.negated(expm1.x)?, Softplus));
                let Some(softplus) = softplus else { return Ok(None) };
                self.apply(Sigmoid, &[softplus.x])?
            }
            _ => return Ok(None),
        }))
    }

    fn before_reshape(&self, value: Value) -> Value {
        let node = self.builder.node(value.node);
        if matches!(node.op, Op::Reshape(_)) { node.inputs[0] } else { value }
    }

    /// The `x` of a value that is a sum of `exp(x)`, unless something has been taken off all its terms already.
    fn summed_exponents(&self, value: Value) -> Option<Value> {
        let node = self.builder.node(value.node).clone();
        let is_sum = matches!(node.op, Op::Reduce { reduction: Reduction::Sum, .. }) && self.is_near(value);
        let t = self.exponent(*node.inputs.first().filter(|_| is_sum)?)?;
        let [terms, sums] = [t, value].map(|each| self.builder.type_of(each));
        let is_shift = |map: Map| self.builder.type_of(map.y).elements() <= sums.elements();
        (terms.dtype == sums.dtype && !terms.is_empty() && !self.source(t, Sub).is_some_and(is_shift)).then_some(t)
    }

    /// `log(sum(exp(t)))`, with the largest of `t` taken off first. An infinite one would give NaN.
    fn log_sum_exp(&mut self, t: Value, shape: Shape) -> Result<Value> {
        let dtype = self.builder.type_of(t).dtype;
        let constant = if self.is_planning { t } else { self.make(Op::StopGradient, &[t])? };
        let largest = self.make(Op::Reduce { reduction: Reduction::Max, shape, dtype }, &[constant])?;
        let [limit, zero] = [self.scalar(f64::INFINITY, t)?, self.scalar(0.0, t)?];
        let size = self.apply(Abs, &[largest])?;
        let is_finite = self.apply(Less, &[size, limit])?;
        let shift = self.apply(Select, &[is_finite, largest, zero])?;
        let shifted = self.apply(Sub, &[t, shift])?;
        let terms = self.apply(Exp, &[shifted])?;
        let sum = self.make(Op::Reduce { reduction: Reduction::Sum, shape, dtype }, &[terms])?;
        let logarithm = self.apply(Log, &[sum])?;
        self.apply(Add, &[logarithm, shift])
    }

    /// `sqrt(t)^2`, `exp(log(t))` and `abs(t)^2`, without the inner function, whose slope at 0 would hide the outer's.
    fn undone(&mut self, Map { function, x, .. }: Map) -> Rewrite {
        let inner =
            |outer: Function, inner: Function| self.source(x, inner).filter(|_| function == outer && !self.is_planning);
        if let Some(absolute) = inner(Sqr, Abs) {
            return self.apply(Sqr, &[absolute.x]).map(Some);
        }
        let Some(Map { x: t, .. }) = inner(Sqr, Sqrt).or(inner(Exp, Log)) else { return Ok(None) };
        let [zero, one, nan] = [self.scalar(0.0, t)?, self.scalar(1.0, t)?, self.scalar(f64::NAN, t)?];
        let is_negative = self.apply(Less, &[t, zero])?;
        let factor = self.apply(Select, &[is_negative, nan, one])?;
        self.apply(Mul, &[t, factor]).map(Some)
    }

    fn of_negated(&mut self, function: Function, t: Value) -> Result<Value> {
        let negated = self.negated(t).map_or_else(|| self.apply(Neg, &[t]), Ok)?;
        self.apply(function, &[negated])
    }

    /// `exp(t) / (1 + exp(t))`, which is NaN where `t` itself is infinite.
    fn ratio_of_exponentials(&mut self, t: Value) -> Result<Value> {
        let [infinity, nan] = [self.scalar(f64::INFINITY, t)?, self.scalar(f64::NAN, t)?];
        let is_finite = self.apply(Less, &[t, infinity])?;
        let is_missing = self.apply(IsNan, &[t])?;
        let is_defined = self.apply(Or, &[is_missing, is_finite])?;
        let sigmoid = self.apply(Sigmoid, &[t])?;
        self.apply(Select, &[is_defined, sigmoid, nan])
    }
}
