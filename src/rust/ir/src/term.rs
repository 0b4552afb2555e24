//! The notation in which expansions, gradients and the operations of arrays are written.
//!
//! Arithmetic on terms broadcasts. It gives F64 if an operand is F64, and otherwise F32. A step that fails is recorded
//! by the builder, which then adds nothing more. So a formula needs no `?`, and whoever finishes the graph gets the
//! error.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

use crate::builder::Builder;
use crate::control::GradientRule;
use crate::dtype::DType;
use crate::function::Function;
use crate::graph::{Graph, Value};
use crate::op::{Composite, Op};
use crate::settings::{Literal, Positions, Precision, Reduction, Table};
use crate::shape::{RANK, Shape, TensorType, shape_of, with_extent};
use crate::{Result, ensure, room};

/// F32 counts exactly up to here.
pub(crate) const EXACT_COUNT: usize = 1 << 24;

/// The most elements of a table.
const MAX_TABLE: usize = 1 << 26;

/// A value, with the builder that made it.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    builder: &'a Builder,
    value: Value,
    of: TensorType,
}

impl Graph {
    /// The graph of a formula, which is given a term for each of these types and gives the outputs.
    pub fn of_formula(
        inputs: impl IntoIterator<Item = TensorType>,
        formula: impl for<'a> FnOnce(&'a Builder, &[Term<'a>]) -> Vec<Term<'a>>,
    ) -> Result<Self> {
        let builder = Builder::new();
        let inputs = builder.inputs(&mut inputs.into_iter())?;
        let outputs = values_of(&formula(&builder, &inputs));
        builder.finish(outputs)
    }

    /// As [`Self::of_formula`], for a formula that may fail. Nodes that no output needs are left out.
    pub fn try_formula(
        inputs: impl IntoIterator<Item = TensorType>,
        formula: impl for<'a> FnOnce(&'a Builder, &[Term<'a>]) -> Result<Vec<Term<'a>>>,
    ) -> Result<Self> {
        let builder = Builder::new();
        let inputs = builder.inputs(&mut inputs.into_iter())?;
        let outputs = values_of(&formula(&builder, &inputs)?);
        Ok(builder.finish(outputs)?.pruned(&[])?.0)
    }
}

pub(crate) fn values_of(terms: &[Term]) -> Vec<Value> {
    terms.iter().map(|term| term.value).collect()
}

impl Builder {
    pub fn term(&self, value: Value) -> Term<'_> {
        Term { builder: self, value, of: self.type_of(value) }
    }

    /// The first result of an operator.
    pub fn apply<'a>(&'a self, op: impl Into<Op>, inputs: &[Term<'a>]) -> Term<'a> {
        self.apply_op(op.into(), inputs)
    }

    /// It is not generic, so that it is compiled once for the thousands of places that call it.
    #[inline(never)]
    fn apply_op<'a>(&'a self, op: Op, inputs: &[Term<'a>]) -> Term<'a> {
        match self.attempt(|| self.add(op, &values_of(inputs))) {
            Some(value) => self.term(value),
            None => inputs.first().copied().unwrap_or_else(|| self.failed_term()),
        }
    }

    /// All the results of an operator.
    pub fn apply_all<'a>(&'a self, op: impl Into<Op>, inputs: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        self.check()?;
        let Value { node, .. } = self.add(op.into(), &values_of(inputs))?;
        let count = self.node(node).types.len();
        Ok((0..count).map(|result| self.term(Value { node, result })).collect())
    }

    /// As [`Self::inline`], on terms.
    pub fn call<'a>(&'a self, graph: &Graph, arguments: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        self.check()?;
        Ok(self.inline(graph, &values_of(arguments))?.into_iter().map(|value| self.term(value)).collect())
    }

    /// Stands for a result that could not be built. It is never part of a finished graph.
    fn failed_term(&self) -> Term<'_> {
        Term { builder: self, value: Value::of(0), of: TensorType::new(DType::F32, [1; RANK]) }
    }

    pub fn input(&self, of: TensorType) -> Term<'_> {
        self.apply(Op::Input(of), &[])
    }

    fn inputs(&self, types: &mut dyn Iterator<Item = TensorType>) -> Result<Vec<Term<'_>>> {
        let inputs = types.map(|of| self.input(of)).collect();
        self.check().map(|()| inputs)
    }

    /// `value`, rounded to the type, in every element.
    pub fn constant(&self, of: TensorType, value: f64) -> Term<'_> {
        self.apply(Op::Constant(Literal(of.dtype.round(value)), of), &[])
    }

    /// The vector 0, 1, 2 and so on, in a real type that holds it exactly.
    pub fn iota(&self, len: usize) -> Term<'_> {
        let dtype = if len <= EXACT_COUNT { DType::F32 } else { DType::F64 };
        self.apply(Op::Iota { dtype, len }, &[])
    }

    /// A vector that depends only on shapes and settings, from the value of each of its elements.
    pub fn table(&self, dtype: DType, len: usize, element: impl Fn(usize) -> f64) -> Term<'_> {
        let table = self.attempt(|| Table::new(dtype, len, element));
        table.map_or_else(|| self.failed_term(), |table| self.apply(Op::Table(table), &[]))
    }

    /// A table of `len` indices along an axis of this extent.
    pub fn indices(&self, extent: usize, len: usize, index: impl Fn(usize) -> usize) -> Term<'_> {
        let dtype = if i32::try_from(extent).is_ok() { DType::I32 } else { DType::I64 };
        self.table(dtype, len, |position| index(position) as f64)
    }
}

impl Table {
    pub fn new(dtype: DType, len: usize, element: impl Fn(usize) -> f64) -> Result<Self> {
        ensure!(
            len <= MAX_TABLE,
            Unsupported,
            "it needs {len} indices, but the limit is {MAX_TABLE}. Compute it in parts."
        );
        let mut bytes = room::zeroed(dtype.bytes_of(len))?;
        for (position, slot) in bytes.chunks_exact_mut(dtype.size()).enumerate() {
            dtype.encode(&[element(position)], slot);
        }
        Ok(Self { of: TensorType::new(dtype, shape_of([len])), bytes: Arc::new(bytes) })
    }
}

impl<'a> Term<'a> {
    pub fn value(self) -> Value {
        self.value
    }

    pub fn builder(self) -> &'a Builder {
        self.builder
    }

    pub fn tensor_type(self) -> TensorType {
        self.of
    }

    pub fn shape(self) -> Shape {
        self.of.shape
    }

    pub fn dtype(self) -> DType {
        self.of.dtype
    }

    /// The number of its rows, over all later axes.
    pub fn rows(self) -> usize {
        self.of.rows()
    }

    /// Its shape, with one extent changed.
    pub fn shape_with(self, axis: usize, extent: usize) -> Shape {
        with_extent(self.shape(), axis, extent)
    }

    /// Another result of the same node.
    pub fn sibling(self, result: usize) -> Self {
        self.builder.check().map_or(self, |()| self.builder.term(Value { result, ..self.value }))
    }

    /// An operator whose one input is this.
    pub fn then(self, op: impl Into<Op>) -> Self {
        self.builder.apply(op, &[self])
    }

    /// An operator whose inputs are this and `other`.
    pub fn then_with(self, op: impl Into<Op>, other: Self) -> Self {
        self.builder.apply(op, &[self, other])
    }

    /// A constant of this shape, in the type of this term's arithmetic.
    pub fn full(self, shape: Shape, value: f64) -> Self {
        self.builder.constant(TensorType::new(self.dtype().accumulator(), shape), value)
    }

    /// A constant of one element, in the type of this term's arithmetic.
    pub fn constant(self, value: f64) -> Self {
        self.full([1; RANK], value)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.then(Op::Convert(dtype)) }
    }

    /// The same values in memory of their own.
    pub fn copied(self) -> Self {
        self.then(Op::Convert(self.dtype()))
    }

    pub fn stop_gradient(self) -> Self {
        self.then(Op::StopGradient)
    }

    /// Its own values, with the gradient of `other`, which is a simpler formula for the same.
    pub fn with_gradient_of(self, other: Self) -> Self {
        let formula = Graph::of_formula([self.of, self.of.cotangent()], |_, inputs| vec![inputs[1]]).ok();
        self.stop_gradient().then_with(Op::WithGradient(Arc::new(GradientRule { targets: 1, formula })), other)
    }
}

/// Element-wise functions.
impl Term<'_> {
    fn common_dtype(self, other: Self) -> DType {
        if other.dtype() == DType::F64 { DType::F64 } else { self.dtype().accumulator() }
    }

    pub fn apply(self, function: Function) -> Self {
        self.apply_with(function, [0.0; 2])
    }

    pub fn apply_with(self, function: Function, scalars: [f64; 2]) -> Self {
        self.then(Op::map(function, scalars, self.dtype().accumulator()))
    }

    /// A product in which an exact zero wins, as the chain rule needs. See [`Function::Chain`].
    pub fn chain(self, slope: Self) -> Self {
        self.zip(Function::Chain, slope)
    }

    pub fn zip(self, function: Function, other: Self) -> Self {
        self.then_with(Op::map(function, [0.0; 2], self.common_dtype(other)), other)
    }

    /// `self * factor + addend`
    pub fn affine(self, factor: f64, addend: f64) -> Self {
        self.apply_with(Function::Scale, [factor, addend])
    }

    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.apply_with(Function::Clamp, [low, high])
    }

    pub fn squared(self) -> Self {
        self.apply(Function::Sqr)
    }

    pub fn reciprocal(self) -> Self {
        self.constant(1.0) / self
    }

    /// 1 or 0, or NaN where it is NaN. So are [`Self::is_below`] and [`Self::complement`].
    pub fn equals(self, value: f64) -> Self {
        self.zip(Function::Equal, self.constant(value))
    }

    pub fn is_below(self, value: f64) -> Self {
        self.zip(Function::Less, self.constant(value))
    }

    /// `1 - self`, which for a condition is its opposite.
    pub fn complement(self) -> Self {
        self.affine(-1.0, 1.0)
    }

    /// `if_true` where this condition holds, and `otherwise` elsewhere. A condition holds unless it is 0 or NaN.
    pub fn select(self, if_true: Self, otherwise: Self) -> Self {
        let op = Op::map(Function::Select, [0.0; 2], if_true.common_dtype(otherwise));
        self.builder.apply(op, &[self, if_true, otherwise])
    }

    /// Itself, with `value` where `condition` holds.
    pub fn replace_where(self, condition: Self, value: f64) -> Self {
        condition.select(self.constant(value), self)
    }

    /// Itself, with `value` where `condition` does not hold.
    pub fn replace_unless(self, condition: Self, value: f64) -> Self {
        condition.select(self, self.constant(value))
    }

    pub fn replace_nan(self, value: f64) -> Self {
        self.replace_where(self.apply(Function::IsNan), value)
    }
}

/// Reductions and products.
impl Term<'_> {
    /// Reduces along each axis where `shape` has 1.
    pub fn reduce(self, reduction: Reduction, shape: Shape) -> Self {
        let dtype = self.dtype().accumulator();
        if self.shape() == shape { self } else { self.then(Op::Reduce { reduction, shape, dtype }) }
    }

    pub fn sum_along(self, axis: usize) -> Self {
        self.reduce(Reduction::Sum, self.shape_with(axis, 1))
    }

    pub fn max_along(self, axis: usize) -> Self {
        self.reduce(Reduction::Max, self.shape_with(axis, 1))
    }

    pub fn mean_along(self, axis: usize) -> Self {
        self.sum_along(axis) / self.constant(self.shape()[axis] as f64)
    }

    pub fn scan(self, reduction: Reduction) -> Self {
        self.then(Op::Scan(reduction))
    }

    /// See [`Op::MatMul`].
    pub fn matmul(self, other: Self, precision: Precision) -> Self {
        self.then_with(Op::MatMul(precision), other)
    }
}

/// Picking and moving elements. Each gives the term itself where it would change nothing.
impl Term<'_> {
    pub fn reshaped<const N: usize>(self, extents: [usize; N]) -> Self {
        let shape = shape_of(extents);
        if self.shape() == shape { self } else { self.then(Op::Reshape(shape)) }
    }

    /// Moves axis `i` to position `to[i]`.
    pub fn permuted(self, to: Shape) -> Self {
        if to.is_sorted() { self } else { self.then(Op::Permute(to)) }
    }

    pub fn swapped(self, a: usize, b: usize) -> Self {
        let mut to = std::array::from_fn(|axis| axis);
        to.swap(a, b);
        self.permuted(to)
    }

    pub fn transposed(self) -> Self {
        self.swapped(0, 1)
    }

    pub fn tiled(self, shape: Shape) -> Self {
        if self.shape() == shape { self } else { self.then(Op::Tile(shape)) }
    }

    /// The part of this shape that begins at `start`.
    pub fn cropped(self, start: Shape, shape: Shape) -> Self {
        if self.shape() == shape { self } else { self.then(Op::Slice { start, shape }) }
    }

    /// `len` positions from `start` along an axis.
    pub fn slice(self, axis: usize, start: usize, len: usize) -> Self {
        self.cropped(with_extent([0; RANK], axis, start), self.shape_with(axis, len))
    }

    /// Itself at `start` within this shape, and `value` around it.
    pub fn padded(self, start: Shape, shape: Shape, value: f64) -> Self {
        if self.shape() == shape { self } else { self.then(Op::Pad { start, shape, value: Literal(value) }) }
    }

    /// Itself, with `part` in place of what begins at `start`.
    pub fn update_slice(self, start: Shape, part: Self) -> Self {
        self.then_with(Op::UpdateSlice { start }, part)
    }

    pub fn strided(self, positions: Positions) -> Self {
        self.then(Op::Strided(positions))
    }

    /// Zeros of this shape, with its elements added at `positions`.
    pub fn spread(self, positions: Positions, shape: Shape) -> Self {
        self.then(Op::Spread { positions, shape })
    }

    pub fn concat(parts: &[Self], axis: usize) -> Self {
        if let [only] = parts { *only } else { parts[0].builder.apply(Op::Concat { axis }, parts) }
    }

    pub fn gather(self, axis: usize, indices: Self) -> Self {
        self.then_with(Composite::Gather { axis }, indices)
    }

    pub fn scatter_add(self, axis: usize, indices: Self, len: usize) -> Self {
        self.then_with(Composite::ScatterAdd { axis, len }, indices)
    }

    /// Itself, with `parts` at these indices along an axis.
    pub fn update(self, axis: usize, indices: Self, parts: Self) -> Self {
        self.builder.apply(Composite::Update { axis }, &[self, indices, parts])
    }

    pub fn get_rows(self, indices: Self) -> Self {
        self.then_with(Op::GetRows(self.dtype()), indices)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.zip(Function::$name, other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl Add<f64> for Term<'_> {
    type Output = Self;

    fn add(self, addend: f64) -> Self {
        self.affine(1.0, addend)
    }
}

impl Sub<f64> for Term<'_> {
    type Output = Self;

    fn sub(self, subtrahend: f64) -> Self {
        self.affine(1.0, -subtrahend)
    }
}

impl Mul<f64> for Term<'_> {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        // Adding a negative zero changes nothing, not even the sign of a zero.
        if factor == 1.0 { self } else { self.affine(factor, -0.0) }
    }
}

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Function::Neg)
    }
}
