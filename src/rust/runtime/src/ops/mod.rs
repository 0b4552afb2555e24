//! Operators, and the rules that check their operands when a node is built.

mod custom;
mod elementwise;
mod indexed;
mod positions;
mod products;
mod regions;
mod rows;
mod views;
mod windows;

pub use custom::Custom;
pub use elementwise::Gate;
pub use positions::{Pairing, Rope};
pub use products::Attention;
pub use windows::{Convolution, Filter, Resampling, Window};

use std::ops::Range;

use crate::{Context, DType, Function, Layout, RANK, Reduction, Result, Shape, Tensor, ensure, error};

/// The constructors say what each does, and what its inputs are.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Data that no operator computes.
    Leaf,
    View,
    Reshape,
    Permute,
    Transpose,

    Map {
        function: Function,
        scalars: [f32; 2],
    },
    Add1,
    Glu {
        gate: Gate,
        swapped: bool,
    },
    SiluBack,
    Dup,
    Cont,
    /// Writes its first input over its second, or else into bytes of its own.
    Cpy,
    Repeat,
    RepeatBack,

    Concat {
        axis: usize,
    },
    Set {
        strides: Shape,
        offset: usize,
        add: bool,
    },
    Spread {
        strides: Shape,
        first: usize,
    },
    Pad,
    PadReflect {
        before: usize,
    },
    Roll {
        shifts: [i32; 4],
    },
    Diag,
    DiagMask {
        past: usize,
        infinite: bool,
    },
    Tri {
        upper: bool,
        diagonal: bool,
    },
    WinPart,
    WinUnpart,

    Sum,
    SumRows,
    Mean,
    Reduce(Reduction),
    Scan(Reduction),
    SoftMax {
        scale: f32,
        max_bias: f32,
    },
    SoftMaxBack {
        scale: f32,
    },
    Norm {
        epsilon: f32,
    },
    RmsNorm {
        epsilon: f32,
    },
    RmsNormBack {
        epsilon: f32,
    },
    L2Norm {
        epsilon: f32,
    },
    GroupNorm {
        groups: usize,
        epsilon: f32,
    },
    CrossEntropy,

    GetRows,
    GetRowsBack,
    SetRows,
    ArgMax,
    ArgSort {
        descending: bool,
    },
    TopK,
    CountEqual,

    MulMat,
    MulMatId,
    OutProd,
    Distance,
    Attention(Attention),

    Im2col(Box<Window>),
    Convolve(Convolution, Box<Window>),
    Pool(Reduction, Box<Window>),
    Interpolate(Resampling),
    InterpolateBack(Resampling),

    Arange {
        start: f32,
        step: f32,
    },
    TimestepEmbedding {
        max_period: f32,
    },
    Rope(Box<Rope>),
    GetRelPos,
    AddRelPos,

    Custom(Custom),
}

impl Op {
    /// ggml's name for the operator.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Leaf => "NONE",
            Self::Map { function, .. } => function.name(),
            Self::Glu { gate, .. } => gate.name(),
            Self::View => "VIEW",
            Self::Reshape => "RESHAPE",
            Self::Permute => "PERMUTE",
            Self::Transpose => "TRANSPOSE",
            Self::Add1 => "ADD1",
            Self::SiluBack => "SILU_BACK",
            Self::Dup => "DUP",
            Self::Cont => "CONT",
            Self::Cpy => "CPY",
            Self::Repeat => "REPEAT",
            Self::RepeatBack => "REPEAT_BACK",
            Self::Concat { .. } => "CONCAT",
            Self::Set { add: false, .. } => "SET",
            Self::Set { add: true, .. } => "ACC",
            Self::Spread { .. } => "VIEW_BACK",
            Self::Pad => "PAD",
            Self::PadReflect { .. } => "PAD_REFLECT_1D",
            Self::Roll { .. } => "ROLL",
            Self::Diag => "DIAG",
            Self::DiagMask { infinite: true, .. } => "DIAG_MASK_INF",
            Self::DiagMask { infinite: false, .. } => "DIAG_MASK_ZERO",
            Self::Tri { .. } => "TRI",
            Self::WinPart => "WIN_PART",
            Self::WinUnpart => "WIN_UNPART",
            Self::Sum => "SUM",
            Self::SumRows => "SUM_ROWS",
            Self::Mean => "MEAN",
            Self::Reduce(Reduction::Sum) => "REDUCE_SUM",
            Self::Reduce(Reduction::Max) => "REDUCE_MAX",
            Self::Reduce(Reduction::Product) => "REDUCE_PRODUCT",
            Self::Scan(Reduction::Sum) => "CUMSUM",
            Self::Scan(Reduction::Max) => "CUMMAX",
            Self::Scan(Reduction::Product) => "CUMPROD",
            Self::SoftMax { .. } => "SOFT_MAX",
            Self::SoftMaxBack { .. } => "SOFT_MAX_BACK",
            Self::Norm { .. } => "NORM",
            Self::RmsNorm { .. } => "RMS_NORM",
            Self::RmsNormBack { .. } => "RMS_NORM_BACK",
            Self::L2Norm { .. } => "L2_NORM",
            Self::GroupNorm { .. } => "GROUP_NORM",
            Self::CrossEntropy => "CROSS_ENTROPY_LOSS",
            Self::GetRows => "GET_ROWS",
            Self::GetRowsBack => "GET_ROWS_BACK",
            Self::SetRows => "SET_ROWS",
            Self::ArgMax => "ARGMAX",
            Self::ArgSort { .. } => "ARGSORT",
            Self::TopK => "TOP_K",
            Self::CountEqual => "COUNT_EQUAL",
            Self::MulMat => "MUL_MAT",
            Self::MulMatId => "MUL_MAT_ID",
            Self::OutProd => "OUT_PROD",
            Self::Distance => "DISTANCE",
            Self::Attention(_) => "FLASH_ATTN_EXT",
            Self::Im2col(_) => "IM2COL",
            Self::Convolve(Convolution::Dense, _) => "CONV_2D",
            Self::Convolve(Convolution::Depthwise, _) => "CONV_2D_DW",
            Self::Convolve(Convolution::Transposed, window) if window.axes == 1 => "CONV_TRANSPOSE_1D",
            Self::Convolve(Convolution::Transposed, _) => "CONV_TRANSPOSE_2D",
            Self::Pool(_, window) if window.axes == 1 => "POOL_1D",
            Self::Pool(..) => "POOL_2D",
            Self::Interpolate(_) => "UPSCALE",
            Self::InterpolateBack(_) => "UPSCALE_BACK",
            Self::Arange { .. } => "ARANGE",
            Self::TimestepEmbedding { .. } => "TIMESTEP_EMBEDDING",
            Self::Rope(rope) if rope.backward => "ROPE_BACK",
            Self::Rope(_) => "ROPE",
            Self::GetRelPos => "GET_REL_POS",
            Self::AddRelPos => "ADD_REL_POS",
            Self::Custom(_) => "CUSTOM",
        }
    }

    /// Refuses quantised inputs, unless its constructor says for itself which may be.
    pub(crate) fn check_inputs(&self, inputs: &[&Tensor]) -> Result<()> {
        let moves = matches!(self, Self::Dup | Self::Cont | Self::Cpy | Self::Concat { .. });
        let multiplies = matches!(self, Self::MulMat | Self::MulMatId | Self::OutProd | Self::Attention(_));
        if self.is_view() || moves || multiplies || matches!(self, Self::GetRows | Self::SetRows | Self::Custom(_)) {
            return Ok(());
        }
        ["a", "b", "c"].into_iter().zip(inputs).try_for_each(|(argument, input)| check_plain(argument, input))
    }

    /// Whether it only shows its input's bytes, and computes nothing.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::View | Self::Reshape | Self::Permute | Self::Transpose)
    }
}

/// Where an operator whose result has its first operand's shape puts that result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    New,
    InPlace,
}

impl Context {
    /// A result of this shape, with the type of the first input.
    fn shaped(&self, op: Op, inputs: &[&Tensor], shape: Shape) -> Result<Tensor> {
        op.check_inputs(inputs)?;
        self.node(Layout::new(inputs[0].layout().dtype, shape)?, op, inputs)
    }

    /// A result with the type and shape of the first input.
    fn like_first(&self, op: Op, inputs: &[&Tensor], target: Target) -> Result<Tensor> {
        let first = inputs[0];
        match target {
            Target::New => self.node(Layout::packed(first.layout().dtype, first.layout().shape), op, inputs),
            Target::InPlace => {
                check_writable("a", first)?;
                Ok(named_after(self.alias(*first.layout(), op, inputs, first, 0)?, first, "view"))
            }
        }
    }
}

fn named_after(result: Tensor, source: &Tensor, how: &str) -> Tensor {
    result.set_name(&format!("{} ({how})", source.name()));
    result
}

fn check_float(argument: &str, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.layout().dtype;
    ensure!(
        dtype.is_float(),
        Argument,
        "`{argument}` must be F32, F16 or BF16, not {dtype}. Convert it with `ggml_cast()` first."
    );
    Ok(())
}

/// For an operator that also takes F64.
fn check_real(argument: &str, tensor: &Tensor) -> Result<()> {
    if tensor.layout().dtype == DType::F64 { Ok(()) } else { check_float(argument, tensor) }
}

fn check_plain(argument: &str, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.layout().dtype;
    ensure!(
        !dtype.is_quantised(),
        Argument,
        "`{argument}` is {dtype}, but this operator takes no quantised type. Convert it with `ggml_cast()` first."
    );
    Ok(())
}

/// Checks operands that may be floats or quantised.
fn check_reals(operands: &[Named]) -> Result<()> {
    let mut plain = operands.iter().filter(|(_, tensor)| !tensor.layout().dtype.is_quantised());
    plain.try_for_each(|(argument, tensor)| check_float(argument, tensor))
}

fn check_whole_blocks((argument, tensor): Named) -> Result<()> {
    ensure!(
        tensor.layout().has_whole_blocks(),
        Argument,
        "`{argument}` is a permuted {} tensor, so its rows are not whole blocks. Convert it with `ggml_cast()` first.",
        tensor.layout().dtype
    );
    Ok(())
}

fn check_writable(argument: &str, tensor: &Tensor) -> Result<()> {
    check_whole_blocks((argument, tensor))?;
    ensure!(
        !tensor.layout().may_self_overlap(),
        Argument,
        "`{argument}` cannot be written: it is a view whose elements overlap, with the strides {:?}.",
        tensor.layout().byte_strides()
    );
    Ok(())
}

/// An operand, with the name that the user knows it by.
type Named<'a> = (&'a str, &'a Tensor);

fn check_floats(operands: &[Named]) -> Result<()> {
    operands.iter().try_for_each(|(argument, tensor)| check_float(argument, tensor))
}

/// Fails unless `holds`, with the operands' shapes and the rule that they break.
fn check_shapes(holds: bool, operands: &[Named], rule: impl std::fmt::Display) -> Result<()> {
    if holds {
        return Ok(());
    }
    let shapes: Vec<_> =
        operands.iter().map(|(name, tensor)| format!("`{name}` is {}", tensor.layout().extents())).collect();
    Err(error!(Shape, "{}, but {rule}.", shapes.join(" and ")))
}

/// Checks two floating-point operands of one shape.
fn check_twins(a: &Tensor, b: &Tensor) -> Result<()> {
    let operands = [("a", a), ("b", b)];
    check_floats(&operands)?;
    check_shapes(a.layout().shape == b.layout().shape, &operands, "they must have the same shape")
}

/// Whether each of these extents of `part` divides that of `whole`.
fn divides(part: &Shape, whole: &Shape, axes: Range<usize>) -> bool {
    axes.into_iter().all(|axis| whole[axis].is_multiple_of(part[axis]))
}

/// Whether each extent of `part`, from the axis `first` on, is 1 or that of `whole`.
fn broadcasts(part: &Shape, whole: &Shape, first: usize) -> bool {
    (first..RANK).all(|axis| part[axis] == 1 || part[axis] == whole[axis])
}

fn check_at_least<T: PartialOrd + std::fmt::Display>(argument: &str, value: T, least: T) -> Result<()> {
    ensure!(value >= least, Argument, "`{argument}` must be at least {least}, not {value}.");
    Ok(())
}
