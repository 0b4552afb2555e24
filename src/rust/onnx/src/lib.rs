//! ONNX files. Reading gives a file's messages and the values of its tensors, from which R builds a function of arrays.
//! Writing turns a graph into such messages.
//!
//! A file is trusted with nothing. Its weights are passed over while it is parsed, and are then read a piece at a time,
//! so loading holds no second copy of them.

#![forbid(unsafe_code)]

mod cursor;
mod element;
mod export;
pub mod proto;
mod read;

pub use element::Element;
pub use export::{Port, Source, Traced, write};
pub use read::{OnnxFile, Values};
