//! What operators carry beside their inputs.

mod rope;
mod window;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use rope::{Pairing, Rope};
pub use window::{Convolution, Filter, Resampling, Window};

/// What [`crate::Op::Random`] makes of its generator's words. The uniform number of a word is the middle of one of 2^23
/// equal parts of the interval from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Draws {
    /// Each is below 2^24.
    WholeNumbers,
    /// By Box and Muller. Two uniform numbers give a radius and an angle, and those two normal numbers.
    Normal,
    /// Uniform numbers, as ggmlR has them. The key is the bits of the row, and this is the counter's third word.
    Stream(u32),
}

use crate::function::Function;
use crate::shape::{Shape, TensorType};

/// A number in a graph. Literals compare by their bits, since they may be NaN or a zero of either sign.
#[derive(Clone, Copy, Debug, Default)]
pub struct Literal(pub f64);

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

/// A vector that was worked out on the host, such as the indices of a resampling.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub of: TensorType,
    pub bytes: Arc<Vec<u8>>,
}

/// Picks elements of a value by where they stand when all are listed in order. The element at `index` of `shape` is
/// the one at `first + sum(index * strides)`, so an element may be picked more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Positions {
    pub shape: Shape,
    pub strides: Shape,
    pub first: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    /// NaN if any element is.
    Max,
    Product,
}

impl Reduction {
    /// What joins two elements.
    pub fn function(self) -> Function {
        match self {
            Self::Sum => Function::Add,
            Self::Max => Function::Max,
            Self::Product => Function::Mul,
        }
    }

    /// The result for no elements.
    pub fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Product => 1.0,
        }
    }
}

/// How far a product may round its inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    Exact,
    /// An F32 input may be rounded to the type of a 16-bit one, or to F16 or bytes beside a quantised one.
    #[default]
    Mixed,
    /// As `Mixed`, and two F32 inputs may be rounded to F16. If both have one 16-bit type, the products of its gradient
    /// are in that type too.
    Rounded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// The factor on the scores.
    pub scale: f32,
    /// Unless it is 0, each head scales the mask by its slope from ALiBi.
    pub max_bias: f32,
    /// Unless it is 0, scores are squashed to this size by `tanh`.
    pub soft_cap: f32,
}

/// The activation of a gated linear unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Relu,
    Gelu,
    Silu,
    /// That of gpt-oss, which also bounds both operands and adds 1 to the second.
    BoundedSilu,
    GeluErf,
    GeluQuick,
}

impl Gate {
    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "REGLU",
            Self::Gelu => "GEGLU",
            Self::Silu => "SWIGLU",
            Self::BoundedSilu => "SWIGLU_OAI",
            Self::GeluErf => "GEGLU_ERF",
            Self::GeluQuick => "GEGLU_QUICK",
        }
    }
}

/// A kernel from outside the engine, which only the backend that defines it can recognise.
#[derive(Clone)]
pub struct Custom(pub Arc<dyn Any + Send + Sync>);

impl fmt::Debug for Custom {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Custom")
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
