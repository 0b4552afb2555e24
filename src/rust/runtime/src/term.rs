//! A short notation for composing operators, in which gradients and arrays are written.
//!
//! Arithmetic broadcasts, and gives F32, or F64 if an operand is. A step that fails spoils its [`Sheet`], which then
//! builds nothing more, so a formula needs no `?`.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

use crate::Function::{self, Equal, Keep, Less, Scale};
use crate::{Context, DType, Device, Error, Flag, Layout, RANK, Reduction, Result, Shape, Tensor, shape_of};

/// F32 counts exactly up to here.
const EXACT_COUNT: usize = 1 << 24;

/// Where terms are built. Its tensors have no storage.
pub struct Sheet {
    context: Context,
    tensors: RefCell<Vec<Tensor>>,
    failure: RefCell<Option<Error>>,
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    sheet: &'a Sheet,
    index: usize,
}

impl Sheet {
    pub fn new(host: Arc<dyn Device>) -> Self {
        Self { context: Context::new(host, 0, true), tensors: RefCell::default(), failure: RefCell::default() }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn term(&self, tensor: &Tensor) -> Term<'_> {
        let mut tensors = self.tensors.borrow_mut();
        tensors.push(tensor.clone());
        Term { sheet: self, index: tensors.len() - 1 }
    }

    /// The first failure, if there was any.
    pub fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }
}

/// The elements before and after an axis.
pub fn around(shape: &Shape, axis: usize) -> [usize; 2] {
    [&shape[..axis], &shape[axis + 1..]].map(|extents| extents.iter().product())
}

impl<'a> Term<'a> {
    /// It is meaningless once the sheet has failed.
    pub fn tensor(self) -> Tensor {
        self.sheet.tensors.borrow()[self.index].clone()
    }

    pub fn layout(self) -> Layout {
        *self.sheet.tensors.borrow()[self.index].layout()
    }

    pub fn shape(self) -> Shape {
        self.layout().shape
    }

    pub fn dtype(self) -> DType {
        self.layout().dtype
    }

    /// Its shape, with one extent changed.
    pub fn shape_with(self, axis: usize, extent: usize) -> Shape {
        self.layout().with_extent(axis, extent).shape
    }

    /// Any operator of the context.
    pub fn then(self, build: impl FnOnce(&Context, &Tensor) -> Result<Tensor>) -> Self {
        match self.sheet.check().and_then(|()| build(&self.sheet.context, &self.tensor())) {
            Ok(tensor) => self.sheet.term(&tensor),
            Err(error) => {
                self.sheet.failure.replace(Some(error));
                self
            }
        }
    }

    /// A constant, in the type that its sums have.
    pub fn full(self, shape: Shape, value: f32) -> Self {
        self.then(|context, x| context.full(x.layout().dtype.accumulator(), shape, value))
    }

    /// One element. An operator's scalars are F32, and three of those make a double.
    pub fn constant(self, value: f64) -> Self {
        let (mut sum, mut rest) = (self.full([1; RANK], value as f32), value - f64::from(value as f32));
        while self.dtype() == DType::F64 && rest.abs() >= f32::MIN_POSITIVE.into() {
            (sum, rest) = (sum + rest as f32, rest - f64::from(rest as f32));
        }
        sum
    }

    /// The vector 0, 1, 2 and so on, in a type that holds it exactly.
    pub fn counted(self, len: usize) -> Self {
        let dtype = if len <= EXACT_COUNT { DType::F32 } else { DType::F64 };
        self.then(|context, _| context.full(dtype, shape_of([len]), 1.0)).scan(Reduction::Sum) + -1.0
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.then(|context, x| context.cast(x, dtype)) }
    }

    pub fn apply_with(self, function: Function, scalars: [f32; 2]) -> Self {
        self.then(|context, x| context.map(function, scalars, x.layout().dtype.accumulator(), &[x]))
    }

    pub fn apply(self, function: Function) -> Self {
        self.apply_with(function, [0.0; 2])
    }

    fn zip_with(self, function: Function, scalars: [f32; 2], other: Self) -> Self {
        let dtype = if other.dtype() == DType::F64 { DType::F64 } else { self.dtype().accumulator() };
        self.then(|context, x| context.map(function, scalars, dtype, &[x, &other.tensor()]))
    }

    pub fn zip(self, function: Function, other: Self) -> Self {
        self.zip_with(function, [0.0; 2], other)
    }

    /// `self * factor + addend`
    pub fn affine(self, factor: f32, addend: f32) -> Self {
        self.apply_with(Scale, [factor, addend])
    }

    /// Itself where `test` is NaN or at least `least`, and `other` elsewhere.
    pub fn kept(self, test: Self, least: f32, other: f32) -> Self {
        self.zip_with(Keep, [least, other], test)
    }

    /// With `value` for each NaN.
    pub fn filled(self, value: f32) -> Self {
        self.kept(-self.apply(Function::IsNan), -0.5, value)
    }

    pub fn equals(self, value: f32) -> Self {
        self.zip(Equal, self.constant(value.into()))
    }

    pub fn is_below(self, value: f32) -> Self {
        self.zip(Less, self.constant(value.into()))
    }

    pub fn reduce(self, reduction: Reduction, shape: Shape) -> Self {
        if self.shape() == shape { self } else { self.then(|context, x| context.reduce(reduction, x, shape)) }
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
        self.then(|context, x| context.scan(reduction, x))
    }

    pub fn tiled(self, shape: Shape) -> Self {
        self.then(|context, x| context.tiled(x, shape))
    }

    /// As [`Context::mul_mat`]. Nothing is rounded, since small gradients would vanish in F16.
    pub fn product(self, other: Self) -> Self {
        self.then(|context, a| context.mul_mat(a, &other.tensor()).inspect(|product| product.set_flag(Flag::Exact)))
    }

    pub fn packed(self) -> Self {
        if self.layout().is_contiguous() { self } else { self.then(Context::cont) }
    }

    pub fn reshaped<const N: usize>(self, extents: [usize; N]) -> Self {
        let shape = shape_of(extents);
        if self.shape() == shape { self } else { self.packed().then(|context, x| context.reshape(x, shape)) }
    }

    /// Moves axis `i` to position `to[i]`.
    pub fn permuted(self, to: Shape) -> Self {
        self.then(|context, x| context.permute(x, to))
    }

    pub fn swapped(self, a: usize, b: usize) -> Self {
        let mut to = std::array::from_fn(|axis| axis);
        to.swap(a, b);
        if a == b { self } else { self.permuted(to) }
    }

    pub fn transposed(self) -> Self {
        self.swapped(0, 1)
    }

    /// Some of its elements, by their positions in order. `strides` and `first` count elements.
    pub fn strided(self, shape: Shape, strides: Shape, first: usize) -> Self {
        self.packed().then(|context, x| context.strided(x, shape, strides, first))
    }

    /// The reverse of [`Self::strided`]: zeros of `shape`, with its elements added at those positions.
    pub fn spread(self, shape: Shape, strides: Shape, first: usize) -> Self {
        self.then(|context, x| context.spread(x, shape, strides, first))
    }

    /// The part of this shape that begins at `start`.
    pub fn cropped(self, start: Shape, shape: Shape) -> Self {
        let (strides, first) = position_in(&self.shape(), &start);
        if self.shape() == shape { self } else { self.strided(shape, strides, first) }
    }

    /// Zeros of this shape, with it at `start`.
    pub fn padded(self, start: Shape, shape: Shape) -> Self {
        let (strides, first) = position_in(&shape, &start);
        if self.shape() == shape { self } else { self.spread(shape, strides, first) }
    }

    pub fn slice(self, axis: usize, start: usize, len: usize) -> Self {
        self.cropped(std::array::from_fn(|other| if other == axis { start } else { 0 }), self.shape_with(axis, len))
    }

    pub fn joined(self, axis: usize, other: Self) -> Self {
        self.then(|context, x| context.concat(x, &other.tensor(), axis))
    }

    /// The positions along an axis that a vector of indices names.
    pub fn gather(self, axis: usize, indices: Self) -> Self {
        self.by_rows(axis, indices, indices.shape()[0], |context, rows, indices| context.get_rows(rows, indices))
    }

    /// The reverse of [`Self::gather`], into zeros with the extent `len`.
    pub fn scatter(self, axis: usize, indices: Self, len: usize) -> Self {
        self.by_rows(axis, indices, len, |context, rows, indices| {
            let table = context.tensor(rows.layout().dtype, rows.layout().with_extent(1, len).shape)?;
            context.get_rows_back(rows, indices, &table)
        })
    }

    /// Has `look_up` turn rows, which `axis` numbers, into `len` others.
    fn by_rows(
        self,
        axis: usize,
        indices: Self,
        len: usize,
        look_up: impl FnOnce(&Context, &Tensor, &Tensor) -> Result<Tensor>,
    ) -> Self {
        let [inner, outer] = around(&self.shape(), axis);
        // Rows of one element are slow, so the later axes become the rows.
        let arranged = |rows: Self| if inner == 1 { rows.swapped(0, 2) } else { rows };
        let (rows, indices) = (arranged(self.reshaped([inner, self.shape()[axis], outer])), indices.cast(DType::I32));
        let indices = indices.strided(indices.shape_with(1, rows.shape()[2]), [1, 0, 0, 0, 0], 0);
        arranged(rows.then(|context, rows| look_up(context, rows, &indices.tensor())))
            .reshaped(self.shape_with(axis, len))
    }
}

/// The strides of a contiguous shape, and the position of one element, all in elements.
fn position_in(shape: &Shape, index: &Shape) -> (Shape, usize) {
    let strides = Layout::packed(DType::I8, *shape).strides;
    (strides, strides.iter().zip(index).map(|(stride, index)| stride * index).sum())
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

impl Add<f32> for Term<'_> {
    type Output = Self;

    fn add(self, addend: f32) -> Self {
        self.affine(1.0, addend)
    }
}

impl Mul<f32> for Term<'_> {
    type Output = Self;

    fn mul(self, factor: f32) -> Self {
        if factor == 1.0 { self } else { self.affine(factor, -0.0) }
    }
}

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Function::Neg)
    }
}
