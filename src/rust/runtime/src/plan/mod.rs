//! Turns a graph into a plan: all that a run needs but addresses.
//!
//! The passes are [`lower`], [`place`], [`fuse`], [`split`], [`order`] and [`memory`], in that order. They work on
//! tasks whose operands lie in numbered slots. A slot is a port, a table, an intermediate, or the copy of part of
//! another slot on another device.

mod arena;
mod fuse;
mod lower;
pub(crate) mod memory;
mod order;
mod place;
mod report;
mod request;
pub(crate) mod split;
pub(crate) mod tasks;
pub(crate) mod view;

use std::sync::Arc;

use ggmlrs_ir::Graph;
pub use place::Reason;
pub use report::{NodePlacement, SplitReport};
pub use request::{Affinity, Port, Request, Shard, Shards};

use self::memory::ScratchPlan;
use self::place::Placement;
use self::split::Split;
use self::tasks::Slots;
use crate::allocation::Allocation;
use crate::device::{Backend, Device};
use crate::pool::Pool;
use crate::{Result, room};

/// What the passes after lowering may need for each task, at most.
const BYTES_PER_TASK: usize = 1 << 10;

/// The passes that change only the speed. Tests compare the results with each and without it.
#[derive(Clone, Copy, Debug)]
pub struct Passes {
    pub inline: bool,
    pub join: bool,
    pub strips: bool,
}

impl Passes {
    pub const ALL: Self = Self { inline: true, join: true, strips: true };
    pub const NONE: Self = Self { inline: false, join: false, strips: false };
}

/// The ports of a plan are the graph's inputs, and then its outputs. They are numbered in that order. No two share
/// memory, so no value may be an output twice, or be both an input and an output.
pub struct Plan {
    pub(crate) slots: Slots,
    pub(crate) splits: Vec<Split>,
    pub(crate) scratch: ScratchPlan,
    placement: Placement,
}

impl Plan {
    pub fn new(graph: &Graph, request: &Request) -> Result<Self> {
        Self::with_passes(graph, request, Passes::ALL)
    }

    pub fn with_passes(graph: &Graph, request: &Request, passes: Passes) -> Result<Self> {
        let mut lowered = lower::lower(graph, request)?;
        room::check(lowered.tasks.len(), BYTES_PER_TASK)?;
        // Where pins say what runs together, producers are inlined first. An intermediate that is never stored then
        // does not have to fit its device.
        let is_pinned = lowered.tasks.iter().all(|planned| (request.pin)(planned.node).is_some());
        if passes.inline && is_pinned {
            lowered.tasks.iter_mut().for_each(|planned| planned.backend = (request.pin)(planned.node).unwrap_or(0));
            lowered.tasks = fuse::inline(lowered.tasks, &mut lowered.slots, request.backends);
        }
        let placement = place::place(&mut lowered, graph, request)?;
        let (mut tasks, mut slots) = (lowered.tasks, lowered.slots);
        if passes.inline && !is_pinned {
            tasks = fuse::inline(tasks, &mut slots, &placement.backends);
        }
        let tasks = fuse::fuse(tasks, &mut slots, &placement, passes);
        let mut splits = split::split(tasks, &mut slots, &placement, request.stepwise);
        order::order(&mut splits, &slots);
        let scratch = memory::plan(&splits, &slots);
        Ok(Self { slots, splits, scratch, placement })
    }

    pub(crate) fn backend(&self, split: &Split) -> &Arc<dyn Backend> {
        &self.placement.backends[split.backend]
    }

    /// The device on which a port's memory must lie.
    pub fn port_device(&self, port: usize) -> &Arc<dyn Device> {
        &self.slots.devices[self.slots.device_of(port)]
    }

    pub fn port_bytes(&self, port: usize) -> usize {
        self.slots[port].bytes
    }

    /// The bytes that its intermediates take, on all devices.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch.sizes.iter().flatten().sum()
    }

    /// How many kernels a run launches.
    pub fn task_count(&self) -> usize {
        self.splits.iter().map(|split| split.tasks.len()).sum()
    }

    /// Makes the pool's scratch memory large enough, and gives the allocations of each device.
    pub fn reserve_scratch(&self, pool: &Pool) -> Result<Vec<Vec<Arc<Allocation>>>> {
        let on_device = |(device, sizes): (_, &Vec<usize>)| {
            sizes.iter().enumerate().map(|(number, &bytes)| pool.scratch(device, number, bytes)).collect()
        };
        self.slots.devices.iter().zip(&self.scratch.sizes).map(on_device).collect()
    }
}

/// Whether `backend` has the kernels for the whole of a graph.
pub fn can_run(graph: &Graph, backend: &Arc<dyn Backend>) -> bool {
    let ports = vec![Port::default(); graph.inputs().count() + graph.outputs().len()];
    lower::lower(graph, &Request::new(std::slice::from_ref(backend), &ports)).is_ok_and(|lowered| {
        lowered.tasks.iter().all(|planned| backend.supports(&planned.task.kernel, &planned.task.layouts()))
    })
}
