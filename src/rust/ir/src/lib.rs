//! The graph that every client of the engine builds. It knows no memory, no device and no R.
//!
//! A [`Builder`] adds [`Node`]s, each of which applies an [`Op`] to earlier [`Value`]s, and checks them by the
//! operator's shape rule. It gives an immutable [`Graph`]. Formulas are written with [`Term`]s, which are values that
//! know their builder. The [`passes`] add to a graph: they expand composite operators, take gradients and batch.

#![forbid(unsafe_code)]

mod builder;
pub mod check;
mod control;
mod convolutions;
mod dtype;
mod error;
mod function;
mod graph;
mod layout;
mod linear;
mod matrices;
mod op;
pub mod passes;
mod postorder;
pub mod room;
mod rules;
mod settings;
mod shape;
mod term;
mod views;

pub use builder::Builder;
pub use control::{Control, Fold, GradientRule, HostFunction};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use function::Function;
pub use ggmlrs_quant::{self as quant, Format};
pub use graph::{Describe, Description, Graph, Node, Value};
pub use layout::Layout;
pub use linear::{Linear, MAX_SEGMENT, Pattern, Side};
pub use op::{Composite, Op};
pub use postorder::postorder;
pub use settings::{
    Attention, Convolution, Custom, Draws, Filter, Gate, Literal, Pairing, Positions, Precision, Reduction, Resampling,
    Rope, Table, Window,
};
pub use shape::{Extents, RANK, Shape, TensorType, around, element_strides, is_small_part, shape_of, with_extent};
pub use term::Term;
