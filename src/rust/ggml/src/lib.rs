//! ggml's mutable tensors, as a client of the graph and the executor.
//!
//! A [`Context`] makes [`Tensor`]s, each of which holds an operator of the graph, a layout and perhaps storage. A
//! [`TensorGraph`] lists tensors in the order of their writes. To compute or differentiate one, this crate takes a
//! snapshot of it as an immutable graph. A [`Scheduler`], or [`TensorGraph::compute`] for one backend, keeps the plan
//! of that snapshot for as long as the tensors stay as they are.

#![forbid(unsafe_code)]

mod allocator;
mod backward;
mod buffer;
mod cached;
pub mod codes;
mod composed;
mod context;
mod epoch;
pub mod estimates;
mod formula;
mod gradient;
mod graph;
mod graph_memory;
mod meta;
pub mod modes;
mod operators;
mod planning;
mod scheduler;
mod sharded;
mod snapshot;
mod tensor;
mod tensor_order;
mod views;

pub use allocator::GraphAllocator;
pub use buffer::Buffer;
pub use cached::{NodeReport, Timing};
pub use composed::{Distribution, Recurrence, Volume};
pub use context::Context;
pub use formula::formula_of;
pub use graph::TensorGraph;
pub use meta::{MetaDevice, Sharding};
pub use operators::Target;
pub use scheduler::Scheduler;
pub use snapshot::{can_compute, is_worth_offloading};
pub use tensor::{Flag, Tensor, TensorNode};
