//! ggml's operators that differ from the graph's: by what they accept, by their names, or by writing in place.
//!
//! Any other is [`Context::apply`] of the graph's operator.

use ggmlrs_ir::check::{self, Named};
use ggmlrs_ir::{
    Composite, Convolution, DType, Function, Literal, Op, Precision, RANK, Reduction, Resampling, Result, Shape,
    Window, ensure,
};

use crate::context::Context;
use crate::tensor::Tensor;

/// Where an operator whose result has its first operand's type puts that result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    New,
    InPlace,
}

pub(crate) fn named<'a>(name: &'a str, tensor: &Tensor) -> Named<'a> {
    (name, tensor.tensor_type())
}

/// Gives `result` the name that ggml would: that of its source, and how it came from that.
pub(crate) fn named_after(result: Tensor, source: &Tensor, how: &str) -> Tensor {
    result.set_name(&format!("{} ({how})", source.name()));
    result
}

pub(crate) fn check_whole_blocks(name: &str, tensor: &Tensor) -> Result<()> {
    ensure!(
        tensor.layout().has_whole_blocks(),
        Argument,
        "`{name}` is a permuted {} tensor, so its rows are not whole blocks. Convert it with `ggml_cast()` first.",
        tensor.layout().dtype
    );
    Ok(())
}

fn check_writable(name: &str, tensor: &Tensor) -> Result<()> {
    check_whole_blocks(name, tensor)?;
    ensure!(
        !tensor.layout().may_self_overlap(),
        Argument,
        "`{name}` cannot be written: it is a view whose elements overlap, with the strides {:?}.",
        tensor.layout().byte_strides()
    );
    Ok(())
}

impl Context {
    /// An operator whose result has the type of its first input, and may be written over that.
    pub fn apply_to(&self, target: Target, op: impl Into<Op>, inputs: &[&Tensor]) -> Result<Tensor> {
        let op = op.into();
        self.apply_to_as(op.name(), target, op, inputs)
    }

    fn apply_to_as(&self, operator: &'static str, target: Target, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
        if target == Target::New {
            return self.apply_as(operator, op, inputs);
        }
        check_writable("a", inputs[0])?;
        let result = self.apply_as(operator, Op::Overwrite { op: Box::new(op), target: 0 }, inputs)?;
        Ok(named_after(result, inputs[0], "view"))
    }

    /// A function of one tensor, with the scalars that its row in the table of functions describes.
    pub fn unary(&self, function: Function, a: &Tensor, scalars: [f32; 2], target: Target) -> Result<Tensor> {
        check::float(named("a", a))?;
        self.apply_to(target, Op::map(function, scalars.map(f64::from), a.layout().dtype), &[a])
    }

    /// A function of two tensors, with `b` tiled to the shape of `a`.
    pub fn binary(&self, function: Function, a: &Tensor, b: &Tensor, target: Target) -> Result<Tensor> {
        check::floats(&[named("a", a), named("b", b)])?;
        check::tiles(named("b", b), named("a", a))?;
        self.apply_to(target, Op::map(function, [0.0; 2], a.layout().dtype), &[a, b])
    }

    pub fn add1(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check::floats(&[named("a", a), named("b", b)])?;
        check::shapes(b.layout().elements() == 1, &[named("b", b)], "it must have one element")?;
        self.apply_as("ADD1", Op::map(Function::Add, [0.0; 2], a.layout().dtype), &[a, b])
    }

    pub fn cast(&self, a: &Tensor, dtype: DType) -> Result<Tensor> {
        Ok(named_after(self.apply(Op::Convert(dtype), &[a])?, a, "copy"))
    }

    pub fn dup(&self, a: &Tensor, target: Target) -> Result<Tensor> {
        check_whole_blocks("a", a)?;
        self.apply_to_as("DUP", target, Op::Convert(a.layout().dtype), &[a])
    }

    pub fn cont(&self, a: &Tensor) -> Result<Tensor> {
        check_whole_blocks("a", a)?;
        Ok(named_after(self.apply_as("CONT", Op::Convert(a.layout().dtype), &[a])?, a, "cont"))
    }

    /// Writes the elements of `a`, in order, over those of `b`. The result is a view of `b`.
    pub fn cpy(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_writable("b", b)?;
        let result = self.apply(Op::Overwrite { op: Box::new(Op::Convert(b.layout().dtype)), target: 1 }, &[a, b])?;
        if b.name().is_empty() {
            return Ok(named_after(result, a, "copy"));
        }
        Ok(named_after(result, b, &format!("copy of {}", a.name())))
    }

    pub fn concat(&self, a: &Tensor, b: &Tensor, axis: usize) -> Result<Tensor> {
        check_whole_blocks("a", a)?;
        check_whole_blocks("b", b)?;
        self.apply(Op::Concat { axis }, &[a, b])
    }

    /// Adds zeros before the start of each axis, and after its end.
    pub fn pad(&self, a: &Tensor, before: [usize; 4], after: [usize; 4]) -> Result<Tensor> {
        let [start, after] = [before, after].map(|[x, y, z, w]| [x, y, z, w, 0]);
        let shape = std::array::from_fn(|axis| start[axis] + a.layout().shape[axis] + after[axis]);
        self.apply(Op::Pad { start, shape, value: Literal(0.0) }, &[a])
    }

    pub fn sum(&self, a: &Tensor) -> Result<Tensor> {
        self.sum_as("SUM", a, [1; RANK])
    }

    pub fn sum_rows(&self, a: &Tensor) -> Result<Tensor> {
        self.sum_as("SUM_ROWS", a, a.layout().with_extent(0, 1).shape)
    }

    fn sum_as(&self, operator: &'static str, a: &Tensor, shape: Shape) -> Result<Tensor> {
        check::float(named("a", a))?;
        self.apply_as(operator, Op::Reduce { reduction: Reduction::Sum, shape, dtype: a.layout().dtype }, &[a])
    }

    /// The rows of `a` that `b` numbers. Those of floats and quantised types come as F32.
    pub fn get_rows(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let dtype = a.layout().dtype;
        self.apply(Op::GetRows(if dtype.is_float() || dtype.is_quantised() { DType::F32 } else { dtype }), &[a, b])
    }

    /// Writes each row of `b` over the row of `a` that `c` numbers. The result is a view of `a`.
    pub fn set_rows(&self, a: &Tensor, b: &Tensor, c: &Tensor) -> Result<Tensor> {
        check_writable("a", a)?;
        Ok(named_after(self.apply(Op::Overwrite { op: Box::new(Op::SetRows), target: 2 }, &[b, c, a])?, a, "view"))
    }

    /// `a` is the kernel, which gives the window its size.
    pub fn convolve(&self, kind: Convolution, a: &Tensor, b: &Tensor, window: Window) -> Result<Tensor> {
        self.apply(Op::Convolve(kind, Box::new(window.sized_as(a.tensor_type())?), Precision::Mixed), &[a, b])
    }

    /// Of the kernel `a`, only the shape matters.
    pub fn im2col(&self, a: &Tensor, b: &Tensor, window: Window, dtype: DType) -> Result<Tensor> {
        let op = Op::Im2col(Box::new(window.sized_as(a.tensor_type())?), dtype);
        op.result_types(&[b.tensor_type()])?;
        let channels_match = a.layout().shape[window.axes] == b.layout().shape[window.axes];
        check::shapes(channels_match, &[named("a", a), named("b", b)], "their channels must match")?;
        self.apply(op, &[b])
    }

    /// Makes the first two axes `factor` times as long.
    pub fn upscale(&self, a: &Tensor, factor: usize, resampling: Resampling) -> Result<Tensor> {
        let mut shape = a.layout().shape;
        shape[..2].iter_mut().for_each(|extent| *extent = extent.saturating_mul(factor));
        self.apply(Composite::Interpolate(resampling, shape), &[a])
    }

    /// From `start` up to `stop`, without it. The count is worked out in F32, as in ggml.
    pub fn arange(&self, start: f32, stop: f32, step: f32) -> Result<Tensor> {
        let count = ((stop - start) / step).ceil();
        ensure!(
            count.is_finite() && step.is_finite() && (stop - start) * step.signum() >= 0.0,
            Argument,
            "a `step` of {step} does not lead from the `start` {start} to the `stop` {stop}."
        );
        self.apply(Composite::Arange { start, step, len: count as usize }, &[])
    }

    pub fn get_rel_pos(&self, a: &Tensor, queries: usize, keys: usize) -> Result<Tensor> {
        ensure!(queries == keys, Argument, "`qh` is {queries} and `kh` is {keys}, but they must be equal.");
        self.apply(Composite::GetRelPos { side: keys }, &[a])
    }
}
