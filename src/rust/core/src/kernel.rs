//! The primitives that backends implement. Every operator is lowered to these.
//!
//! A task's shapes are valid and its output is not empty. Operands may have any strides. The output overlaps an input
//! only where [`Kernel::works_in_place`] allows it, and then element for element.

use std::ops::Range;

use crate::{Broadcast, Custom, Function, Layout, RANK, Walk};

/// The most inputs that one task has.
pub const MAX_INPUTS: usize = 6;
/// The most instructions that one [`Program`] has.
pub const MAX_INSTRUCTIONS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Input(usize),
    /// The result of an earlier instruction.
    Result(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction {
    pub function: Function,
    /// A function of one tensor has the same value twice. One of none has the first input, even if there is none.
    pub arguments: [Value; 2],
    pub scalars: [f32; 2],
}

/// Element-wise instructions, computed in F32. The value is that of the last.
///
/// An empty program copies its one input: bit for bit between equal types, and through F32 between others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program(pub Vec<Instruction>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    /// NaN may be passed over.
    Max,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    /// Runs a program on each element. Inputs are tiled to the output's shape.
    Map(Program),
    /// Cuts each row into as many segments as the output's rows are long, reduces each, and multiplies by `scale`.
    /// See [`Task::segment_len`].
    Reduce {
        reduction: Reduction,
        scale: f32,
    },
    SoftMax,
    /// Divides each row by `sqrt(mean square + epsilon)`, after taking off its mean if `centre` is set.
    Norm {
        centre: bool,
        epsilon: f32,
    },
    /// Inputs: the table, and one I32 index for each row of the output, as a row of one element.
    /// An index outside the table is an error when the task runs.
    GetRows,
    /// `output[m, n] = sum over k of a[k, m] * b[k, n]`, with the batches of `a` stretched. The output is contiguous F32.
    MatMul,
    /// Its operands are contiguous, aligned as tensors in a buffer are, and of any number. The output holds zeros.
    Custom(Custom),
}

impl Kernel {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce { .. } => "reduce",
            Self::SoftMax => "soft_max",
            Self::Norm { .. } => "norm",
            Self::GetRows => "get_rows",
            Self::MatMul => "mul_mat",
            Self::Custom(_) => "custom",
        }
    }

    pub fn works_in_place(&self) -> bool {
        match self {
            Self::Map(_) | Self::SoftMax | Self::Norm { .. } => true,
            Self::Reduce { .. } | Self::GetRows | Self::MatMul | Self::Custom(_) => false,
        }
    }
}

/// Elements within `place`: a numbered slot while a graph is planned, and memory when a backend compiles it.
#[derive(Clone, Copy, Debug)]
pub struct Operand<P> {
    pub place: P,
    /// In bytes, and a multiple of the element size.
    pub offset: usize,
    pub layout: Layout,
}

impl<P> Operand<P> {
    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.layout.span()
    }
}

#[derive(Clone, Debug)]
pub struct Task<P> {
    pub kernel: Kernel,
    pub output: Operand<P>,
    pub inputs: Vec<Operand<P>>,
}

impl<P> Task<P> {
    /// The output, then the inputs. A [`Walk`] numbers operands in this order.
    pub fn operands(&self) -> impl Iterator<Item = &Operand<P>> + Clone {
        std::iter::once(&self.output).chain(&self.inputs)
    }

    pub fn layouts(&self) -> Vec<Layout> {
        self.operands().map(|operand| operand.layout).collect()
    }

    /// The same task with other operands.
    pub fn map_operands<Q>(&self, mut convert: impl FnMut(&Operand<P>) -> Operand<Q>) -> Task<Q> {
        Task {
            kernel: self.kernel.clone(),
            output: convert(&self.output),
            inputs: self.inputs.iter().map(convert).collect(),
        }
    }

    /// The positions at which the kernel does its unit of work: an element, a row or a matrix.
    pub fn walk(&self) -> Walk {
        let layouts = self.operands().map(|operand| &operand.layout);
        match self.kernel {
            Kernel::Map(_) => Walk::new(layouts, 0..RANK, Broadcast::Tile),
            Kernel::Reduce { .. } | Kernel::SoftMax | Kernel::Norm { .. } => {
                Walk::new(layouts, 1..RANK, Broadcast::Tile)
            }
            Kernel::GetRows => {
                let first_row = self.inputs[0].layout.with_extent(1, 1);
                Walk::new([&self.output.layout, &first_row, &self.inputs[1].layout], 1..RANK, Broadcast::Tile)
            }
            Kernel::MatMul => Walk::new(layouts, 2..RANK, Broadcast::Stretch),
            Kernel::Custom(_) => Walk::new([&self.output.layout], 0..0, Broadcast::Tile),
        }
    }

    /// For [`Kernel::Reduce`], the length of every segment but the last.
    pub fn segment_len(&self) -> usize {
        self.inputs[0].layout.shape[0].div_ceil(self.output.layout.shape[0])
    }

    /// Whether this is a copy that converts nothing.
    pub fn copies_bits(&self) -> bool {
        let moves = match &self.kernel {
            Kernel::Map(program) => program.0.is_empty(),
            kernel => *kernel == Kernel::GetRows,
        };
        moves && self.inputs[0].layout.dtype == self.output.layout.dtype
    }
}

impl crate::Error {
    /// What every backend reports when [`Kernel::GetRows`] meets a bad index.
    pub fn bad_row(index: i32, rows: usize) -> Self {
        crate::error!(
            Argument,
            "`ggml_get_rows()` met the index {index}, which is out of range for {rows} rows counted from 0."
        )
    }
}
