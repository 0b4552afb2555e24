//! Operations along whole axes.

use ggmlrs_runtime::Function::{Abs, Equal, Exp, IsNan, Log};
use ggmlrs_runtime::Reduction::{self, Max, Product, Sum};
use ggmlrs_runtime::{Context, DType, Result, Shape, Target, Tensor, Term, ensure, error};

use crate::array::bounded;
use crate::expression::Flow;
use crate::{Array, Kind, Session};

/// By R's name: the reduction, a factor on the elements and the result, and the least kind of that.
const REDUCTIONS: &[(&str, Reduction, f32, Kind)] = &[
    ("sum", Sum, 1.0, Kind::Integer),
    ("prod", Product, 1.0, Kind::Real),
    ("max", Max, 1.0, Kind::Integer),
    ("min", Max, -1.0, Kind::Integer),
];

fn row_of(name: &str) -> Result<(&'static str, Reduction, f32, Kind)> {
    let row = REDUCTIONS.iter().find(|row| row.0 == name);
    row.copied().ok_or_else(|| error!(Unsupported, "`{name}` is not defined for arrays."))
}

impl Session {
    /// R's `sum`, `prod`, `max`, `min`, `mean`, `any` or `all`, along each axis where `shape` has 1.
    pub fn reduce(&self, name: &str, x: &Array, shape: Shape, skips_missing: bool) -> Result<Array> {
        match name {
            "mean" => return self.mean(x, shape, skips_missing),
            "any" | "all" => return self.any(name == "all", x, shape, skips_missing),
            _ => {}
        }
        let (name, reduction, sign, kind) = row_of(name)?;
        let of = if reduction == Max { x.of } else { x.of.accumulated() }.at_least(kind);
        let dtype = if x.of.kind == Kind::Real { x.of } else { of }.storage();
        self.derive(name, (of, x.home().clone()), [(x, dtype)], |[x]| {
            let x = if skips_missing { (x * sign).filled(reduction.identity() as f32) } else { x * sign };
            let result = x.reduce(reduction, shape) * sign;
            if of.kind == Kind::Integer { bounded(result) } else { result }
        })
    }

    fn mean(&self, x: &Array, shape: Shape, skips_missing: bool) -> Result<Array> {
        let of = x.of.accumulated().with_kind(Kind::Real);
        let dtype = if x.of.kind == Kind::Real { x.of } else { of }.storage();
        self.derive("mean", (of, x.home().clone()), [(x, dtype)], |[x]| {
            if skips_missing {
                return x.filled(0.0).reduce(Sum, shape) / x.apply(IsNan).affine(-1.0, 1.0).reduce(Sum, shape);
            }
            let extents = x.shape().into_iter().zip(shape).filter(|&(_, kept)| kept == 1);
            x.reduce(Sum, shape) / x.constant(extents.map(|(extent, _)| extent as f64).product())
        })
    }

    /// A missing value counts as a half, which only a true one outweighs.
    fn any(&self, is_all: bool, x: &Array, shape: Shape, skips_missing: bool) -> Result<Array> {
        let x = self.cast(x, x.of.with_kind(Kind::Logical))?;
        self.transform("any", &x, x.of, |x| {
            let flipped = |x| if is_all { Term::affine(x, -1.0, 1.0) } else { x };
            let best = flipped(x).filled(if skips_missing { 0.0 } else { 0.5 }).reduce(Max, shape);
            let best = best.kept(best, 0.0, 0.0);
            flipped(best.kept((best + -0.5).apply(Abs), 0.25, f32::NAN))
        })
    }

    /// R's `cumsum` and its like, along the first axis. `name` is without the "cum".
    pub fn scan(&self, name: &str, x: &Array) -> Result<Array> {
        let (name, reduction, sign, kind) = row_of(name)?;
        let of = x.of.accumulated().at_least(kind);
        self.transform(name, x, of, |x| {
            let result = (x * sign).scan(reduction) * sign;
            // Once an integer has overflowed, all the later ones are missing too.
            if of.kind == Kind::Integer { result + (bounded(result) * 0.0).scan(Sum) } else { result }
        })
    }

    /// The position from 1 of the first largest element. Missing ones are passed over.
    pub fn which_max(&self, x: &Array, axis: usize) -> Result<Array> {
        let of = (x.of.with_kind(Kind::Integer), x.home().clone());
        self.derive("array_which_max", of, [(x, x.of.storage())], |[x]| {
            let wins = x.zip(Equal, x.filled(f32::NEG_INFINITY).max_along(axis)).filled(0.0);
            let first =
                (-x.counted(x.shape()[axis])).swapped(0, axis).kept(wins, 0.5, f32::NEG_INFINITY).max_along(axis);
            first.cast(DType::F64).affine(-1.0, 1.0).kept(first, f32::MIN, f32::NAN)
        })
    }

    /// The `count` largest elements, largest first and missing ones last, and their positions from 1.
    pub fn top_k(&self, x: &Array, axis: usize, count: usize) -> Result<[Array; 2]> {
        let len = x.shape()[axis];
        ensure!(count <= len, Argument, "`k` is {count}, but there are only {len} elements to choose from.");
        let (of, dtype) = ((x.of.with_kind(Kind::Integer), x.home().clone()), x.of.storage());
        let source = self.operand(x, dtype, x.home())?;
        let order = self.lift(x.home(), Flow::Stopped, [&source], |[x]| {
            x.swapped(0, axis).then(|context, rows| context.top_k(rows, count))
        })?;
        let values = self.lift(x.home(), Flow::Open, [&source, &order], |[x, order]| {
            let rows = order.layout().rows();
            let (table, indices) = (x.swapped(0, axis).reshaped([1, len, rows]), order.reshaped([count, rows]));
            let picked = table.then(|context, table| context.get_rows(table, &indices.tensor()));
            picked.cast(dtype).reshaped(order.shape()).swapped(0, axis)
        })?;
        let cut_by = if self.is_watched(x) { Some("array_top_k") } else { x.cut_by };
        let positions =
            self.lift(&of.1, Flow::Stopped, [&order], |[order]| order.cast(DType::F64).swapped(0, axis) + 1.0)?;
        Ok([Array { expression: values, ..x.clone() }, Array { expression: positions, of: of.0, cut_by }])
    }

    pub fn soft_max(&self, x: &Array, axis: usize) -> Result<Array> {
        let of = x.of.with_kind(Kind::Real);
        if of.precision != DType::F64 && axis == 0 {
            let whole_rows = |context: &Context, rows: &Tensor| context.soft_max(rows, None, 1.0, 0.0, Target::New);
            return self.transform("array_softmax", x, of, |x| x.then(whole_rows));
        }
        // Along a later axis, these passes read neighbours together, which the kernel for rows would not.
        let (x, shift) = self.with_shift(x, x.layout().with_extent(axis, 1).shape)?;
        let inputs = [&x, &shift].map(|array| (array, x.of.storage()));
        self.derive("array_softmax", (of, x.home().clone()), inputs, |[x, shift]| {
            let weights = (x - shift).apply(Exp);
            weights / weights.sum_along(axis)
        })
    }

    /// Along each axis where `shape` has 1.
    pub fn log_sum_exp(&self, x: &Array, shape: Shape) -> Result<Array> {
        let (x, shift) = self.with_shift(x, shape)?;
        let inputs = [&x, &shift].map(|array| (array, x.of.storage()));
        self.derive("array_logsumexp", (x.of, x.home().clone()), inputs, |[x, shift]| {
            // An infinite one would give NaN.
            let shift = shift.kept(-(shift * 0.0).apply(IsNan), -0.5, 0.0);
            (x - shift).apply(Exp).reduce(Sum, shape).apply(Log) + shift
        })
    }

    /// It as reals, and their largest. Taking that off changes no result, so no gradient need flow through it.
    fn with_shift(&self, x: &Array, shape: Shape) -> Result<(Array, Array)> {
        let x = self.cast(x, x.of.accumulated().with_kind(Kind::Real))?;
        let largest = self
            .lift(x.home(), Flow::Stopped, [&x.expression], |[x]| x.then(|context, x| context.reduce(Max, x, shape)))?;
        let shift = Array::new(largest, x.of);
        Ok((x, shift))
    }
}
