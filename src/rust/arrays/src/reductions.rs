//! Operations along whole axes.

use ggmlrs_ir::Function::{Abs, Equal, Exp, IsNan, Log};
use ggmlrs_ir::Reduction::{self, Max, Product, Sum};
use ggmlrs_ir::{Composite, DType, Op, Result, Shape, Term, ensure, error};

use crate::array::Array;
use crate::operation::{as_integer, exceeds_integers};
use crate::record::Gradients;
use crate::session::Session;
use crate::types::{Kind, Type};

#[derive(Clone, Copy)]
struct Summary {
    /// R's.
    name: &'static str,
    reduction: Reduction,
    /// A factor on the elements and on the result, since a minimum is the maximum of the negated elements.
    sign: f64,
    least_kind: Kind,
}

const SUMMARIES: [Summary; 4] = [
    Summary { name: "sum", reduction: Sum, sign: 1.0, least_kind: Kind::Integer },
    Summary { name: "prod", reduction: Product, sign: 1.0, least_kind: Kind::Real },
    Summary { name: "max", reduction: Max, sign: 1.0, least_kind: Kind::Integer },
    Summary { name: "min", reduction: Max, sign: -1.0, least_kind: Kind::Integer },
];

fn summary_named(name: &str) -> Result<Summary> {
    let summary = SUMMARIES.into_iter().find(|summary| summary.name == name);
    summary.ok_or_else(|| error!(Unsupported, "`{name}` is not defined for arrays."))
}

/// The type in which `x` goes into a reduction whose result is `of`. Kernels widen 16-bit floats themselves.
fn operand_type(x: &Array, of: Type) -> DType {
    if x.of.kind == Kind::Real { x.of.storage() } else { of.storage() }
}

/// R's `any()`: true if an element is, or else missing if one is and that counts.
fn any(x: Term, shape: Shape, skips_missing: bool) -> Term {
    let count_true = x.replace_nan(0.0).reduce(Sum, shape);
    let mut otherwise = x.constant(0.0);
    if !skips_missing {
        otherwise = otherwise.replace_where(x.apply(IsNan).reduce(Sum, shape), f64::NAN);
    }
    otherwise.replace_where(count_true, 1.0)
}

fn is_finite(x: Term) -> Term {
    x.apply(Abs).is_below(f64::INFINITY)
}

/// A product or a running product, as `reduce` takes it. Kernels multiply some factors before others, which may
/// overflow where R's own order does not. So it is done in double, and a zero among finite factors always gives 0.
fn product<'a>(x: Term<'a>, reduce: impl Fn(Term<'a>, Reduction) -> Term<'a>) -> Term<'a> {
    let product = reduce(x.cast(DType::F64), Product);
    // It is 1 for a zero, and above that for what is not finite.
    let worst = reduce(is_finite(x).select(x.equals(0.0), x.constant(2.0)), Max);
    product.replace_where(worst.equals(1.0) * product.apply(IsNan), 0.0).with_gradient_of(product)
}

impl Session {
    /// R's `sum`, `prod`, `max`, `min`, `mean`, `any` or `all`, along each axis where `shape` has 1.
    pub fn reduce(&self, name: &str, x: &Array, shape: Shape, skips_missing: bool) -> Result<Array> {
        match name {
            "mean" => return self.mean(x, shape, skips_missing),
            "any" | "all" => {
                let x = self.cast(x, x.of.with_kind(Kind::Logical))?;
                return self.transform("any", &x, x.of, |x| match name {
                    "any" => any(x, shape, skips_missing),
                    _ => any(x.complement(), shape, skips_missing).complement(),
                });
            }
            _ => {}
        }
        let Summary { name, reduction, sign, least_kind } = summary_named(name)?;
        let of = if reduction == Max { x.of } else { x.of.accumulated() }.at_least(least_kind);
        self.operation(name, (of, x.backend().clone()), [(x, operand_type(x, of))], |[x]| {
            let x = if skips_missing { (x * sign).replace_nan(reduction.identity()) } else { x * sign };
            if reduction == Product {
                return product(x, |x, reduction| x.reduce(reduction, shape));
            }
            let result = x.reduce(reduction, shape) * sign;
            if of.kind == Kind::Integer { as_integer(result) } else { result }
        })
    }

    fn mean(&self, x: &Array, shape: Shape, skips_missing: bool) -> Result<Array> {
        let of = x.of.accumulated().fractional();
        let may_overflow = x.of.kind == Kind::Real && x.of.storage() != DType::F16;
        self.operation("mean", (of, x.backend().clone()), [(x, operand_type(x, of))], |[x]| {
            let reduced = x.shape().into_iter().zip(shape).filter(|&(_, kept)| kept == 1);
            let len: usize = reduced.map(|(extent, _)| extent).product();
            let count =
                if skips_missing { x.apply(IsNan).complement().reduce(Sum, shape) } else { x.constant(len as f64) };
            let x = if skips_missing { x.replace_nan(0.0) } else { x };
            let mean = x.reduce(Sum, shape) / count;
            if !may_overflow {
                return mean;
            }
            // The same pass adds the values up scaled down, for when their own sum overflows.
            let scale = 0.5f64.powi(40);
            let of_large = (x * scale).reduce(Sum, shape) / (count * scale);
            is_finite(mean).select(mean, of_large).with_gradient_of(mean)
        })
    }

    /// R's `cumsum` and its like, along the first axis. `name` is without the "cum".
    pub fn scan(&self, name: &str, x: &Array) -> Result<Array> {
        let Summary { name, reduction, sign, least_kind } = summary_named(name)?;
        let of = x.of.accumulated().at_least(least_kind);
        self.transform(name, x, of, |x| {
            if reduction == Product {
                return product(x, Term::scan);
            }
            let result = (x * sign).scan(reduction) * sign;
            if of.kind != Kind::Integer {
                return result;
            }
            // Once an integer has overflowed, all the later ones are missing too.
            let overflows_so_far = exceeds_integers(result).scan(Sum);
            (result + 0.0).replace_where(overflows_so_far, f64::NAN)
        })
    }

    /// The position from 1 of the first largest element. Missing ones are passed over.
    pub fn which_max(&self, x: &Array, axis: usize) -> Result<Array> {
        let result = (x.of.with_kind(Kind::Integer), x.backend().clone());
        self.operation("array_which_max", result, [(x, x.of.storage())], |[x]| {
            let is_largest = x.zip(Equal, x.replace_nan(f64::NEG_INFINITY).max_along(axis));
            let indices = x.builder().iota(x.shape()[axis]).swapped(0, axis);
            let first = -(-indices).replace_unless(is_largest, f64::NEG_INFINITY).max_along(axis);
            let position = first.cast(DType::F64) + 1.0;
            position.replace_where(position.equals(f64::INFINITY), f64::NAN)
        })
    }

    /// The `count` largest elements, largest first and missing ones last, and their positions from 1.
    pub fn top_k(&self, x: &Array, axis: usize, count: usize) -> Result<[Array; 2]> {
        let len = x.shape()[axis];
        ensure!(count <= len, Argument, "`k` is {count}, but there are only {len} elements to choose from.");
        let backend = x.backend();
        let source = self.operand(x, x.of.storage(), backend)?;
        let indices =
            self.record(backend, Gradients::Flow, [&source], |[x]| x.swapped(0, axis).then(Composite::TopK { count }))?;
        let values =
            self.record(backend, Gradients::Flow, [&indices.sibling(1)], |[values]| values.swapped(0, axis))?;
        let positions = self.record(backend, Gradients::Stop, [&indices], |[indices]| {
            indices.cast(DType::F64).swapped(0, axis) + 1.0
        })?;
        let cut_by = if self.is_watched(x) { Some("array_top_k") } else { x.cut_by };
        Ok([x.with_expression(values), Array { expression: positions, of: x.of.with_kind(Kind::Integer), cut_by }])
    }

    pub fn soft_max(&self, x: &Array, axis: usize) -> Result<Array> {
        let of = x.of.fractional();
        if of.precision != DType::F64 && axis == 0 {
            return self.transform("array_softmax", x, of, |x| x.then(Op::SoftMax { masked: false, dtype: x.dtype() }));
        }
        // Along a later axis, these passes read neighbours together, which the kernel for rows would not.
        let (x, shift) = self.with_shift(x, x.layout().with_extent(axis, 1).shape)?;
        let inputs = [&x, &shift].map(|array| (array, x.of.storage()));
        self.operation("array_softmax", (of, x.backend().clone()), inputs, |[x, shift]| {
            let weights = (x - shift).apply(Exp);
            weights / weights.sum_along(axis)
        })
    }

    /// Along each axis where `shape` has 1.
    pub fn log_sum_exp(&self, x: &Array, shape: Shape) -> Result<Array> {
        let (x, shift) = self.with_shift(x, shape)?;
        let inputs = [&x, &shift].map(|array| (array, x.of.storage()));
        self.operation("array_logsumexp", (x.of, x.backend().clone()), inputs, |[x, shift]| {
            // An infinite shift would give NaN.
            let shift = shift.replace_unless(is_finite(shift), 0.0);
            (x - shift).apply(Exp).reduce(Sum, shape).apply(Log) + shift
        })
    }

    /// `x` as reals, and their largest. Taking that off changes no result, so no gradient need flow through it.
    fn with_shift(&self, x: &Array, shape: Shape) -> Result<(Array, Array)> {
        let x = self.cast(x, x.of.accumulated().fractional())?;
        let largest = Op::Reduce { reduction: Max, shape, dtype: x.of.storage() };
        let shift =
            Array::new(self.record(x.backend(), Gradients::Stop, [&x.expression], |[x]| x.then(largest))?, x.of);
        Ok((x, shift))
    }
}
