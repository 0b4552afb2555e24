//! Element-wise functions that have a cheaper form: those of constants, identities, and small powers.

use super::{Map, Rewrite, Simplifier};
use crate::dtype::DType;
use crate::error::Result;
use crate::function::Function::*;
use crate::graph::Value;
use crate::op::Op;
use crate::shape::TensorType;

/// Each factor of a power may add half an ulp to its error, so higher ones keep their own kernel.
const MAX_POWER: f64 = 8.0;

/// Whether `x^exponent` is rewritten as products, a root and a reciprocal.
pub fn is_small_power(exponent: f64) -> bool {
    exponent != 0.0 && exponent.abs() <= MAX_POWER && (2.0 * exponent).fract() == 0.0
}

/// Whether it is a power of two, and both it and its reciprocal are normal floats.
fn has_exact_reciprocal(number: f64) -> bool {
    let has_no_fraction = number.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    has_no_fraction && [number, number.recip()].iter().all(|&value| (value as f32).is_normal())
}

impl Simplifier<'_> {
    pub(super) fn cheaper_form(&mut self, map: Map) -> Rewrite {
        let Map { function, scalars, x, y, .. } = map;
        let [left, right] = [x, y].map(|value| self.number(value));
        if let Some(number) = left.zip(right).and_then(|(x, y)| folded(map, x, y)) {
            return self.scalar(number, x).map(Some);
        }
        Ok(Some(match (function, left, right) {
            (Mul | Div, _, Some(1.0)) => x,
            (Mul | Chain, Some(1.0), _) => y,
            (Mul, _, Some(-1.0)) => self.apply(Neg, &[x])?,
            (Mul, Some(-1.0), _) => self.apply(Neg, &[y])?,
            (Div, _, Some(divisor)) if has_exact_reciprocal(divisor) => {
                let factor = self.scalar(divisor.recip(), x)?;
                self.apply(Mul, &[x, factor])?
            }
            (Chain, Some(factor), _) if factor != 0.0 && factor.is_finite() => self.apply(Mul, &[x, y])?,
            (Scale, ..) if scalars.map(f64::to_bits) == [1.0, -0.0].map(f64::to_bits) => x,
            (Pow, _, Some(exponent)) if is_small_power(exponent) => self.power(x, exponent)?,
            (Sqr, ..) => return Ok(self.source(x, Sqrt).map(|root| root.x).filter(|&under| self.has_no_sign(under))),
            (Neg, ..) => return Ok(self.negated(x)),
            (Add | Sub, ..) => {
                let Some(other) = self.negated(y) else { return Ok(None) };
                self.apply(if function == Add { Sub } else { Add }, &[x, other])?
            }
            _ => return Ok(None),
        }))
    }

    /// Whether no element is below zero, or is a negative zero.
    fn has_no_sign(&self, value: Value) -> bool {
        let op = &self.builder.node(value.node).op;
        self.is_near(value) && matches!(op, Op::Distance | Op::Map { function: Sqr | Abs | Exp, .. })
    }

    /// `where(x == 0, 0, x)` changes only a gradient and the sign of a zero.
    pub(super) fn without_guard(&self, op: &Op, inputs: &[Value], of: TensorType) -> Option<Value> {
        let (Op::Map { function: Select, .. }, &[test, yes, no]) = (op, inputs) else { return None };
        let test = self.builder.node(test.node);
        let is_zero = |value: Value| self.number(value).is_some_and(|number| number.to_bits() == 0);
        let is_guard =
            matches!(test.op, Op::Map { function: Equal, .. }) && test.inputs[0] == no && is_zero(test.inputs[1]);
        (is_guard && is_zero(yes) && self.has_no_sign(no) && self.builder.type_of(no) == of).then_some(no)
    }

    /// For a [small](is_small_power) exponent. As in R, a power of either zero is never negative.
    fn power(&mut self, x: Value, exponent: f64) -> Result<Value> {
        let is_even = exponent % 2.0 == 0.0;
        let zero = self.scalar(0.0, x)?;
        let base = if is_even { x } else { self.apply(Add, &[x, zero])? };
        let whole = exponent.abs() as u32;
        let root = if exponent.fract() == 0.0 { None } else { Some(self.apply(Sqrt, &[base])?) };
        let mut factors = Vec::from_iter(root);
        if whole > 0 {
            factors.push(base);
        }
        // The reciprocals come first, since a power may overflow where its own does not.
        if exponent < 0.0 {
            let one = self.scalar(1.0, x)?;
            factors = factors.into_iter().map(|factor| self.apply(Div, &[one, factor])).collect::<Result<_>>()?;
        }
        if whole > 0 {
            let last = factors.len() - 1;
            factors[last] = self.whole_power(factors[last], whole)?;
        }
        if let [only] = factors[..] { Ok(only) } else { self.apply(Mul, &factors) }
    }

    fn whole_power(&mut self, x: Value, exponent: u32) -> Result<Value> {
        if exponent == 1 {
            return Ok(x);
        }
        let half = self.whole_power(x, exponent / 2)?;
        let square = self.apply(Sqr, &[half])?;
        if exponent.is_multiple_of(2) { Ok(square) } else { self.apply(Mul, &[square, x]) }
    }
}

/// The value of a function of two numbers, if every backend would give just that.
fn folded(Map { function, scalars: [s, t], dtype, .. }: Map, x: f64, y: f64) -> Option<f64> {
    let value = match function {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Chain if x != 0.0 => x * y,
        Div => x / y,
        Neg => -x,
        Sqr => x * x,
        // On Windows, `mul_add` may round twice.
        Scale if dtype == DType::F64 => libm::fma(x, s, t),
        Scale => libm::fmaf(x as f32, s as f32, t as f32).into(),
        _ => return None,
    };
    (!value.is_nan()).then_some(value)
}
