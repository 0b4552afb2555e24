//! Operators, and the rules that check their operands when a node is built.

mod custom;
mod elementwise;
mod products;
mod rows;
mod views;

pub use custom::Custom;

use crate::{Context, Function, Layout, Result, Tensor, ensure};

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
    Dup,
    Cont,
    /// Writes its first input over its second.
    Cpy,
    Repeat,
    Concat {
        axis: usize,
    },
    Sum,
    SumRows,
    Mean,
    SoftMax,
    Norm {
        epsilon: f32,
    },
    RmsNorm {
        epsilon: f32,
    },
    GetRows,
    MulMat,
    Custom(Custom),
}

impl Op {
    /// ggml's name for the operator.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Leaf => "NONE",
            Self::View => "VIEW",
            Self::Reshape => "RESHAPE",
            Self::Permute => "PERMUTE",
            Self::Transpose => "TRANSPOSE",
            Self::Map { function, .. } => function.name(),
            Self::Dup => "DUP",
            Self::Cont => "CONT",
            Self::Cpy => "CPY",
            Self::Repeat => "REPEAT",
            Self::Concat { .. } => "CONCAT",
            Self::Sum => "SUM",
            Self::SumRows => "SUM_ROWS",
            Self::Mean => "MEAN",
            Self::SoftMax => "SOFT_MAX",
            Self::Norm { .. } => "NORM",
            Self::RmsNorm { .. } => "RMS_NORM",
            Self::GetRows => "GET_ROWS",
            Self::MulMat => "MUL_MAT",
            Self::Custom(_) => "CUSTOM",
        }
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
        "`{argument}` must be F32, F16 or BF16, not {dtype}. Convert it with `ggml_cpy()` first."
    );
    Ok(())
}

fn check_writable(argument: &str, tensor: &Tensor) -> Result<()> {
    ensure!(
        !tensor.layout().may_self_overlap(),
        Argument,
        "`{argument}` cannot be written: it is a view whose elements overlap, with the strides {:?}.",
        tensor.layout().strides
    );
    Ok(())
}
