//! Runs graphs on devices. It knows devices only through traits, and does not know R.
//!
//! A [`Plan`] turns a graph into [`Task`]s, and decides where each runs and where its results lie. An [`Executor`]
//! binds a plan's ports to memory, has each [`Backend`] compile its tasks, and replays them. A [`Pool`] keeps memory
//! between runs.
//!
//! The types that backends share with graphs are exported here too, so that a backend depends on this crate alone.

mod allocation;
mod claims;
mod data;
mod device;
mod executor;
pub mod fusion;
mod gaps;
pub mod interrupt;
mod job;
mod kernel;
mod ledger;
mod nested;
pub mod panel;
mod plan;
mod pool;
pub mod scalar;
pub mod strips;
mod sync;
mod walk;
pub mod warnings;

pub use allocation::{Allocation, Location, Usage, allocate_together, allocation_changes};
pub use claims::Access;
pub use data::{Elements, Opened};
pub use device::{Backend, Device, DeviceInfo, DeviceKind, Executable, Memory, MemoryBudget, same_device};
pub use executor::{Executor, Pinned, StageTimes, Step, TaskReport, TransferReport, Work, run_once};
pub use gaps::{Gap, Gaps};
pub use ggmlrs_ir::passes::expand::bytes::PANEL_ROWS as BYTE_PANEL_ROWS;
pub use ggmlrs_ir::{
    Custom, DType, Draws, Error, ErrorKind, Extents, Format, Function, Layout, Precision, RANK, Reduction, Result,
    Shape, Window, ensure, error, is_small_part, quant, room, shape_of,
};
pub use job::{Job, Pending, cancel_jobs};
pub use kernel::{
    Instruction, Kernel, Lookup, MAX_EXTRAS, MAX_FEATURES, MAX_INPUTS, MAX_INSTRUCTIONS, MAX_REACH, Operand, Program,
    Prologue, Register, SORT_RUN, Task,
};
pub use ledger::{ALLOCATIONS, Account, COMPILATIONS, Charge, GPU_BYTES, HOST_BYTES, Tally, live_bytes_on};
pub use plan::{Affinity, NodePlacement, Plan, Port, Reason, Request, Shard, Shards, SplitReport, can_run};
pub use pool::{Cell, Pool, PoolUsage};
pub use sync::{fresh_id, lock};
pub use walk::{Axis, Broadcast, MAX_OPERANDS, Walk};
