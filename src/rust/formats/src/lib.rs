//! Files of tensors: GGUF, safetensors and, for reading, PyTorch's checkpoints.
//!
//! A file is trusted with nothing. Each count is checked against the bytes that are left before anything is allocated
//! for it, and tensors share bytes only within a limit, so memory stays in proportion to the file. Data is read and
//! never mapped, so what happens to a file later cannot reach the tensors.

#![forbid(unsafe_code)]

mod convert;
mod error;
mod gguf;
mod header;
mod index;
mod json;
mod parse;
mod read;
mod recognise;
mod replace;
mod safetensors;
mod torch;
mod value;
mod widen;
mod write;

pub use convert::Source;
pub use error::{Error, Result, quoted};
pub use header::{Entry, FileFormat, Header, Metadata};
pub use index::SPLIT_KEYS;
pub use read::Model;
pub use replace::Replacement;
pub use torch::StorageView;
pub use value::{Items, Kind, MAX_DEPTH, Number, Value};
pub use write::{Item, write};

/// Is told the fraction that is done, every few milliseconds. An error from it ends the work.
pub type Progress<'a> = &'a mut dyn FnMut(f64) -> ggmlrs_runtime::Result<()>;
