//! The primitives that backends implement. Every operator is lowered to these.
//!
//! A task's shapes are valid and its output is not empty. Operands may have any strides. The output overlaps an input
//! only where [`Kernel::works_in_place`] allows it, and then element for element.
//!
//! Only the output of [`Kernel::Quantise`] is quantised, and the first input of [`Kernel::Dequantise`],
//! [`Kernel::GetRows`] and the products. Its rows are whole blocks, or for [`Kernel::MatMul`] its columns may be.
//!
//! A task with an F64 operand computes in double: see [`Task::is_double`]. A [`Kernel::Map`] may mix F64 with any other
//! type. In [`Kernel::Reduce`], [`Kernel::Scan`], [`Kernel::GetRows`], [`Kernel::Scatter`], [`Kernel::MatMul`],
//! [`Kernel::Distance`] and the steps of decompositions, all values are F64 if any is. The kernels that sort or find
//! the largest take F64 rows, and [`Kernel::Iota`] may write F64. No other kernel is given any. Only a [`Kernel::Map`]
//! is given Bool operands, and only that, [`Kernel::GetRows`] and [`Kernel::ByteMatMul`] U8 ones.

use std::ops::Range;
use std::sync::Arc;

use crate::fusion::Fusion;
use crate::nested::Nested;
use crate::panel::{Panel, Spectral};
use crate::scalar::ScalarProgram;
use crate::strips::Strips;
pub use crate::walk::MAX_INPUTS;
use crate::walk::{Broadcast, Walk};
use crate::{Custom, DType, Draws, Error, Function, Layout, Precision, RANK, Reduction, Result, Window, error};

/// The most instructions that one [`Program`] has.
pub const MAX_INSTRUCTIONS: usize = 10;
/// The most inputs that an epilogue adds to those of its kernel.
pub const MAX_EXTRAS: usize = 4;
/// The most features of a head in [`Kernel::Attention`].
pub const MAX_FEATURES: usize = 256;
/// How far the window of a [`Kernel::Convolve`] reaches beyond its first tap, at most.
pub const MAX_REACH: usize = 15;
/// The most that the window of a [`Kernel::MaxPool`] covers along an axis.
pub const MAX_POOLING: usize = 16;
/// The longest sum of a [`Kernel::ByteMatMul`], which then fits 32 bits.
pub const MAX_BYTE_DEPTH: usize = 1 << 15;
/// The length of the runs that [`Kernel::Sort`] leaves.
pub const SORT_RUN: usize = 256;

/// Where an instruction finds an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// An input of the task.
    Input(usize),
    /// The result of an earlier instruction.
    Result(usize),
}

impl Register {
    /// Its position in a file of registers that has [`MAX_INPUTS`] for the inputs, and then one for each instruction.
    #[inline]
    pub fn number(self) -> usize {
        match self {
            Self::Input(index) => index,
            Self::Result(index) => MAX_INPUTS + index,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction {
    pub function: Function,
    /// Those that the function does not use repeat the last that it does. A function without arguments has the first
    /// input, even if there is none.
    pub arguments: [Register; 3],
    /// A program that computes in F32 rounds them once, by [`DType::narrow`]. One that computes in I32 truncates them,
    /// saturating, with 0 for NaN.
    pub scalars: [f64; 2],
}

impl Instruction {
    /// `arguments` are those that the function uses.
    pub fn new(function: Function, arguments: &[Register], scalars: [f64; 2]) -> Self {
        let last = arguments.last().copied().unwrap_or(Register::Input(0));
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(last));
        Self { function, arguments, scalars }
    }
}

/// Element-wise instructions, computed in the task's [`Task::compute_type`]. The value is that of the last.
///
/// An empty program copies its one input: bit for bit between equal types, through F32 if either is one of the
/// [`DType::is_float`], and otherwise through a double. R's missing value stays one between F32 and F64.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program(pub Vec<Instruction>);

impl Program {
    /// Applies one function to the task's inputs, in their order.
    pub fn single(function: Function, scalars: [f64; 2]) -> Self {
        let inputs = [0, 1, 2].map(Register::Input);
        Self(vec![Instruction::new(function, &inputs[..function.arity()], scalars)])
    }
}

/// A function of a single row that a product applies to its second input as it reads it. Language models have one
/// before most of their products.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prologue {
    /// As [`Kernel::Norm`], without centring.
    Norm { epsilon: f32 },
    /// An element-wise function of one argument.
    Gate { function: Function, scalars: [f64; 2] },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    /// Runs a program on each element. Inputs are tiled to the output's shape.
    Map(Program),
    /// Its operands are reals or I32, and there may be more of them than a [`Walk`] has room for.
    Fused(Arc<Fusion>),
    /// Only the CPU is given it. Its operands say which bytes its tasks may touch, and its outputs may be read too.
    Strips(Arc<Strips>),
    /// Only the CPU is given it. Its inputs are the bytes that it may touch, and those that it writes are outputs too.
    Scalar(Arc<ScalarProgram>),
    /// No backend is given it, since the executor runs it.
    Nested(Arc<Nested>),
    /// See [`ggmlrs_ir::Op::Random`]. Both operands are contiguous.
    Random { draws: Draws },
    /// Writes 0, 1, 2 and so on to a contiguous vector of F32, F64 or I32. It has no inputs.
    Iota,
    /// Encodes floats as a quantised output of the same shape.
    Quantise,
    /// Decodes a quantised input to floats of the same shape.
    Dequantise,
    /// Cuts each row into as many segments as the output's rows are long, reduces each, and multiplies by `scale`.
    /// See [`Task::segment_len`].
    Reduce { reduction: Reduction, scale: f32 },
    /// A row of nothing but negative infinity gives zeros if `masked` is set, and otherwise NaN.
    SoftMax { masked: bool },
    /// The running reduction of each row. A second input cuts it into segments, and has the result at the end of each.
    Scan(Reduction),
    /// As [`Kernel::Reduce`], but gives the I32 position in the row of the last largest element. NaN is the smallest.
    /// A second input has the positions to choose among, in rising order, and is then the one that is cut.
    ArgMax,
    /// As [`Kernel::ArgMax`] with one input, but gives the element itself. Both operands are F32, F64 or I32.
    Largest,
    /// Gives the first I32 positions of each row in the order of a descending [`Kernel::Sort`], as many as the output's
    /// rows are long. A second input of the output's shape names the blocks of `block_len` elements that hold them. It
    /// is what this kernel gives for the [`Kernel::Largest`] of those blocks.
    Top { block_len: usize },
    /// Sorts each run of [`SORT_RUN`] elements of each row, keeping the order of ties, with NaN last. An I32 output
    /// gets the positions in the row. An I64 output also has a key in its high half, such that the whole sorts as
    /// unsigned. F64 rows leave no room for a key, so their runs hold only positions.
    Sort { descending: bool },
    /// Merges the I64 runs of this length in pairs. The output is as for [`Kernel::Sort`]. F64 rows are a second input.
    Merge { run: usize, descending: bool },
    /// Orders the rows by one byte of their keys, from the lowest at pass 0, as [`Kernel::Sort`] orders runs. A second
    /// input is the I64 result of the pass before. The last pass over F32 or I32 may have a further output for the
    /// sorted values, which is contiguous like the first. Only GPUs have it.
    RadixPass { pass: usize, descending: bool },
    /// Adds to the one I64 of its output the number of places where two I32 inputs are equal.
    CountEqual,
    /// Divides each row by `sqrt(mean square + epsilon)`, after taking off its mean if `centre` is set.
    Norm { centre: bool, epsilon: f32 },
    /// Inputs: the table, and one I32 or I64 index for each row of the output, as a row of one element.
    /// An index outside the table is an error when the task runs, here and below.
    GetRows,
    /// The reverse of [`Kernel::GetRows`]. Each row of the first input, in order, replaces the row of the output that
    /// its index names, or is added to that row. The error of such a sum does not grow with its length.
    Scatter { add: bool },
    /// `output[m, n] = sum over k of a[k, m] * b[k, n]`, with the inputs' batches stretched. The output is contiguous,
    /// and F32 or F64.
    MatMul(Precision),
    /// As [`Kernel::MatMul`], with `(a - b)^2` for `a * b`. No input is quantised or rounded.
    Distance,
    /// As [`Kernel::MatMul`] with the inputs `a`, `x` and `factor`, where `b = prologue(x) * factor`. That row is
    /// computed on the way, and never stored.
    MatMulWithPrologue(Prologue),
    /// See [`ggmlrs_ir::Composite::ByteMatMul`]. It sums integers, and rounds once. The first input and the output are
    /// contiguous. Only the CPU has it.
    ByteMatMul,
    /// Multiplies each row of `b` by the matrix along axis 2 of `a` that the third input names for it. The index -1
    /// gives zeros.
    PickedMatMul,
    /// Inputs: queries, keys, values, and perhaps a mask and its factor for each head. Keys and values are floats, in
    /// rows without gaps of a multiple of 16, and there is at least one. A query without any open key gives zeros.
    Attention { scale: f32, soft_cap: f32 },
    /// Inputs: images with channels, and a contiguous row of taps and channels for each filter. The output is
    /// contiguous F32.
    Convolve(Window),
    /// As [`Self::Convolve`], where each filter has only the taps for the channel of its own number. Only the CPU has
    /// it.
    Depthwise(Window),
    /// See [`ggmlrs_ir::Composite::AttentionBack`]. The keys and values have a head for each of the queries, or one for
    /// a run of those.
    AttentionBack { scale: f32 },
    /// Inputs: the cotangent of a convolution, and its F32 data with the padding. The output has a matrix of taps and
    /// channels by filters for each of several even parts of the positions. All are contiguous.
    FilterGradient(Window),
    /// The maxima of a window of at most [`MAX_POOLING`] along each axis, with strides of no more, over a stack of
    /// planes. With the cotangent of those as a second input, it gives their gradient. All are contiguous, and the
    /// output is F32.
    MaxPool(Window),
    /// See [`ggmlrs_ir::Composite::PickTaps`]. Both operands are contiguous F32. Only the CPU has it.
    PickTaps(Arc<[usize]>),
    /// Inputs: a dense matrix, and the entries, the I32 rows and the I32 starts of a [`ggmlrs_ir::Pattern`]. The output
    /// has a column for each segment. All are contiguous.
    SparseProduct,
    /// As [`ggmlrs_ir::Linear::Fourier`], of one matrix whose height has only small prime factors. The outputs are
    /// contiguous.
    Fourier,
    /// A small step of a decomposition.
    Panel(Panel),
    /// Only the CPU has it.
    Spectral(Spectral),
    /// A product, a norm or a convolution, with an epilogue: a program whose first input is that kernel's
    /// result. The program's other inputs come after the kernel's own among those of the task.
    /// The output is F32. See [`Task::split_epilogue`].
    WithEpilogue(Box<Kernel>, Program),
    /// A user's shader. It may have any number of operands, which are contiguous and aligned as tensors in a buffer
    /// are. The output holds zeros when it starts.
    Custom(Custom),
}

impl Kernel {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Fused(_) => "fused",
            Self::Strips(_) => "strips",
            Self::Scalar(_) => "scalar",
            Self::Nested(nested) => nested.name(),
            Self::Random { .. } => "random",
            Self::Iota => "iota",
            Self::Quantise => "quantise",
            Self::Dequantise => "dequantise",
            Self::Reduce { .. } => "reduce",
            Self::SoftMax { .. } => "soft_max",
            Self::Scan(_) => "cumsum",
            Self::ArgMax => "argmax",
            Self::Largest => "largest",
            Self::Top { .. } => "top_k",
            Self::Sort { .. } => "sort",
            Self::Merge { .. } => "merge",
            Self::RadixPass { .. } => "radix_pass",
            Self::CountEqual => "count_equal",
            Self::Norm { .. } => "norm",
            Self::GetRows => "get_rows",
            Self::Scatter { .. } => "scatter",
            Self::MatMul(_) | Self::MatMulWithPrologue(_) => "mul_mat",
            Self::Distance => "distance",
            Self::ByteMatMul => "byte_mul_mat",
            Self::PickedMatMul => "mul_mat_id",
            Self::Attention { .. } => "attention",
            Self::Convolve(_) => "convolve",
            Self::Depthwise(_) => "depthwise",
            Self::AttentionBack { .. } => "attention_back",
            Self::FilterGradient(_) => "filter_gradient",
            Self::MaxPool(_) => "max_pool",
            Self::PickTaps(_) => "pick_taps",
            Self::SparseProduct => "sparse_product",
            Self::Fourier => "fourier",
            Self::Panel(_) => "panel",
            Self::Spectral(_) => "spectral",
            Self::WithEpilogue(main, _) => main.name(),
            Self::Custom(_) => "custom",
        }
    }

    /// The main kernel of a [`Self::WithEpilogue`], and otherwise the kernel itself.
    pub fn without_epilogue(&self) -> &Self {
        if let Self::WithEpilogue(main, _) = self { main } else { self }
    }

    /// The number of its own inputs, if it is a kernel that may have an epilogue.
    pub fn inputs_before_epilogue(&self) -> Option<usize> {
        match self.without_epilogue() {
            Self::ByteMatMul => Some(4),
            Self::MatMulWithPrologue(_) => Some(3),
            Self::MatMul(_) | Self::Convolve(_) | Self::Depthwise(_) => Some(2),
            Self::Norm { .. } => Some(1),
            _ => None,
        }
    }

    /// Whether no GPU has it. Lowering then composes the same work from other kernels, or leaves it to the CPU.
    pub fn is_only_for_cpu(&self) -> bool {
        matches!(self.without_epilogue(), Self::Spectral(_) | Self::Depthwise(_) | Self::PickTaps(_) | Self::ByteMatMul)
    }

    pub fn works_in_place(&self) -> bool {
        matches!(self, Self::Map(_) | Self::SoftMax { .. } | Self::Norm { .. })
    }

    /// Whether what the output held before matters.
    pub fn updates_output(&self) -> bool {
        matches!(self, Self::Scatter { .. } | Self::CountEqual | Self::Panel(_) | Self::Custom(_))
    }
}

/// Elements within `place`: a numbered slot while a graph is planned, and memory when a backend compiles it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand<P> {
    pub place: P,
    /// In bytes, and a multiple of the size of a block.
    pub offset: usize,
    pub layout: Layout,
}

impl<P> Operand<P> {
    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.layout.span()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task<P> {
    pub kernel: Kernel,
    pub output: Operand<P>,
    pub inputs: Vec<Operand<P>>,
    /// Most kernels have none.
    pub further_outputs: Vec<Operand<P>>,
}

impl<P> Task<P> {
    pub fn new(kernel: Kernel, output: Operand<P>, inputs: Vec<Operand<P>>) -> Self {
        Self { kernel, output, inputs, further_outputs: Vec::new() }
    }

    /// The first output, the inputs, and any further outputs. A [`Walk`] numbers operands in this order.
    pub fn operands(&self) -> impl Iterator<Item = &Operand<P>> + Clone {
        std::iter::once(&self.output).chain(&self.inputs).chain(&self.further_outputs)
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand<P>> {
        std::iter::once(&mut self.output).chain(&mut self.inputs).chain(&mut self.further_outputs)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Operand<P>> + Clone {
        std::iter::once(&self.output).chain(&self.further_outputs)
    }

    pub fn layouts(&self) -> Vec<Layout> {
        self.operands().map(|operand| operand.layout).collect()
    }

    /// The same task with other operands.
    pub fn map_operands<Q>(&self, mut convert: impl FnMut(&Operand<P>) -> Operand<Q>) -> Task<Q> {
        Task {
            kernel: self.kernel.clone(),
            output: convert(&self.output),
            inputs: self.inputs.iter().map(&mut convert).collect(),
            further_outputs: self.further_outputs.iter().map(convert).collect(),
        }
    }

    /// The task without its epilogue, and the epilogue, if there is one, as a task that works in place on the output.
    pub fn split_epilogue(&self) -> (Self, Option<Self>)
    where
        P: Clone,
    {
        let Kernel::WithEpilogue(kernel, program) = &self.kernel else { return (self.clone(), None) };
        let count = kernel.inputs_before_epilogue().expect("only such a kernel is given an epilogue");
        let (own, extras) = self.inputs.split_at(count);
        let main = Self::new(Kernel::clone(kernel), self.output.clone(), own.to_vec());
        let inputs = std::iter::once(&self.output).chain(extras).cloned().collect();
        let epilogue = Self::new(Kernel::Map(program.clone()), self.output.clone(), inputs);
        (main, Some(epilogue))
    }

    /// The positions at which the kernel does its unit of work: an element, a row or a matrix.
    pub fn walk(&self) -> Walk {
        let layouts = self.operands().map(|operand| &operand.layout);
        match self.kernel.without_epilogue() {
            Kernel::Map(_) | Kernel::Iota => Walk::new(layouts, 0..RANK, Broadcast::Tile),
            Kernel::Quantise
            | Kernel::Dequantise
            | Kernel::Reduce { .. }
            | Kernel::SoftMax { .. }
            | Kernel::Norm { .. }
            | Kernel::Scan(_)
            | Kernel::ArgMax
            | Kernel::Largest
            | Kernel::Top { .. }
            | Kernel::Sort { .. }
            | Kernel::RadixPass { .. }
            | Kernel::Merge { .. } => Walk::new(layouts, 1..RANK, Broadcast::Tile),
            Kernel::GetRows => {
                let first_row = self.inputs[0].layout.with_extent(1, 1);
                Walk::new([&self.output.layout, &first_row, &self.inputs[1].layout], 1..RANK, Broadcast::Tile)
            }
            Kernel::CountEqual => {
                Walk::new([0, 0, 1].map(|index| &self.inputs[index].layout), 0..RANK, Broadcast::Tile)
            }
            Kernel::Scatter { .. }
            | Kernel::Attention { .. }
            | Kernel::SparseProduct
            | Kernel::Fourier
            | Kernel::Panel(_)
            | Kernel::Spectral(_) => Walk::new(layouts, 2..RANK, Broadcast::Tile),
            Kernel::Convolve(_) | Kernel::Depthwise(_) => Walk::new(layouts, 3..RANK, Broadcast::Tile),
            Kernel::MatMul(_) | Kernel::MatMulWithPrologue(_) | Kernel::Distance | Kernel::AttentionBack { .. } => {
                Walk::new(layouts, 2..RANK, Broadcast::Stretch)
            }
            Kernel::PickedMatMul => {
                let mut layouts = self.layouts();
                layouts[1] = layouts[1].with_extent(1, 1).with_extent(2, 1);
                Walk::new(&layouts, 1..RANK, Broadcast::Tile)
            }
            Kernel::Custom(_)
            | Kernel::Fused(_)
            | Kernel::Strips(_)
            | Kernel::Scalar(_)
            | Kernel::Nested(_)
            | Kernel::Random { .. }
            | Kernel::MaxPool(_)
            | Kernel::PickTaps(_)
            | Kernel::ByteMatMul
            | Kernel::FilterGradient(_)
            | Kernel::WithEpilogue(..) => Walk::new([&self.output.layout], 0..0, Broadcast::Tile),
        }
    }

    /// For a kernel that cuts rows into segments: the length of a row, and their number.
    pub fn segments(&self) -> (usize, usize) {
        let [first, last] = [0, self.inputs.len() - 1].map(|index| self.inputs[index].layout.shape[0]);
        match self.kernel {
            Kernel::Scan(_) => (first, if self.inputs.len() > 1 { last } else { 1 }),
            _ => (last, self.output.layout.shape[0]),
        }
    }

    /// The length of every segment but the last.
    pub fn segment_len(&self) -> usize {
        let (len, segments) = self.segments();
        len.div_ceil(segments)
    }

    pub fn is_double(&self) -> bool {
        self.operands().any(|operand| operand.layout.dtype == DType::F64)
    }

    /// The type that it computes in, which is F32, F64 or I32.
    ///
    /// It is F64 if any operand is. It is I32 for a program that has instructions, if all its operands are I32 or Bool
    /// and each of its functions [takes integers](Function::takes_integers).
    pub fn compute_type(&self) -> DType {
        if self.is_double() {
            return DType::F64;
        }
        let Kernel::Map(Program(instructions)) = &self.kernel else { return DType::F32 };
        let is_exact = !instructions.is_empty()
            && instructions.iter().all(|instruction| instruction.function.takes_integers())
            && self.operands().all(|operand| matches!(operand.layout.dtype, DType::I32 | DType::Bool));
        if is_exact { DType::I32 } else { DType::F32 }
    }

    /// Whether this is a copy that converts nothing.
    pub fn copies_bits(&self) -> bool {
        let moves = match &self.kernel {
            Kernel::Map(program) => program.0.is_empty(),
            kernel => matches!(kernel, Kernel::GetRows | Kernel::Scatter { add: false }),
        };
        moves && self.inputs[0].layout.dtype == self.output.layout.dtype
    }
}

/// The operators whose indices are data, and so are checked only when they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    GetRows,
    SetRows,
    GetRowsBack,
    MulMatId,
}

impl Lookup {
    pub const ALL: [Self; 4] = [Self::GetRows, Self::SetRows, Self::GetRowsBack, Self::MulMatId];

    pub fn of_scatter(add: bool) -> Self {
        if add { Self::GetRowsBack } else { Self::SetRows }
    }

    /// What every backend reports for a bad index.
    pub fn error(self, index: i64, count: usize) -> Error {
        let (function, things) = match self {
            Self::GetRows => ("get_rows", "rows"),
            Self::SetRows => ("set_rows", "rows"),
            Self::GetRowsBack => ("get_rows_back", "rows"),
            Self::MulMatId => ("mul_mat_id", "matrices"),
        };
        error!(
            Argument,
            "`ggml_{function}()` met the index {index}, which is out of range for {count} {things} counted from 0."
        )
    }

    pub fn check(self, index: i64, count: usize) -> Result<usize> {
        usize::try_from(index).ok().filter(|&position| position < count).ok_or_else(|| self.error(index, count))
    }
}
