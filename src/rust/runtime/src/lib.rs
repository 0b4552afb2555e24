//! The engine of ggmlrs, without any device and without R.
//!
//! A [`Context`] builds [`Tensor`]s and checks their shapes. A [`Graph`] orders them. A [`Scheduler`], or
//! [`Graph::compute`] for one backend, turns the graph into a cached plan of [`Task`]s, which a [`Backend`] compiles
//! and replays.

mod allocator;
mod buffer;
mod context;
mod data;
mod device;
mod dtype;
mod error;
mod function;
mod gradient;
mod graph;
pub mod interrupt;
mod job;
mod kernel;
mod layout;
mod ledger;
mod meta;
mod ops;
mod plan;
mod postorder;
mod recipe;
mod scheduler;
mod store;
mod tensor;
mod term;
mod walk;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use allocator::GraphAllocator;
pub use buffer::{Buffer, Usage};
pub use context::Context;
pub use device::{Backend, Device, DeviceInfo, DeviceKind, Executable, Memory, MemoryBudget, same_device};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use function::Function;
pub use ggmlrs_quant::{self as quant, Format};
pub use graph::Graph;
pub use job::{Pending, cancel_jobs};
pub use kernel::{
    Instruction, Kernel, Lead, Lookup, MAX_EXTRAS, MAX_FEATURES, MAX_INPUTS, MAX_INSTRUCTIONS, MAX_REACH, Operand,
    Precision, Program, Reduction, SORT_RUN, Task, Value,
};
pub use layout::{Extents, Layout, RANK, Shape, shape_of};
pub use ledger::{Charge, allocated_bytes, live_bytes, live_bytes_on};
pub use meta::{MetaDevice, Sharding};
pub use ops::{Attention, Convolution, Custom, Filter, Gate, Op, Pairing, Resampling, Rope, Target, Window};
pub use plan::{NodeReport, Reason, Routine, Timing, Workspace, can_compute};
pub use postorder::postorder;
pub use recipe::Recipe;
pub use scheduler::Scheduler;
pub use store::Cell;
pub use tensor::{Flag, Node, Tensor};
pub use term::{Sheet, Term, around};
pub use walk::{Axis, Broadcast, MAX_OPERANDS, Walk};

/// Locks a mutex. A panic is reported as an error at the R boundary, and must not disable what it passed through.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that no other object in this process has. Never 0, and larger than all earlier ones.
pub fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
