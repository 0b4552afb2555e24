//! Turns a graph into a plan: all that a run needs but addresses.
//!
//! The passes are [`lower`], [`scalars`], [`place`], [`fuse`], [`split`], [`hoist`], [`order`] and [`memory`], in that
//! order. They work on tasks whose operands lie in numbered slots. A slot is a port, a table, an intermediate, or the
//! copy of part of another slot on another device.

mod arena;
mod fuse;
mod hoist;
mod lower;
pub(crate) mod memory;
mod order;
mod place;
mod report;
mod request;
mod scalars;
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
use self::tasks::{PlannedTask, SlotKind, Slots};
use crate::allocation::Allocation;
use crate::device::{Backend, Device, DeviceKind};
use crate::kernel::{Kernel, Task};
use crate::pool::Pool;
use crate::{Result, room};

/// What the passes after lowering may need for each task, at most.
const BYTES_PER_TASK: usize = 1 << 10;

/// The most tasks of the steps of a loop that a GPU is given at once.
const TASKS_AT_ONCE: usize = 256;

/// The passes that change only the speed. Tests compare the results with each and without it.
#[derive(Clone, Copy, Debug)]
pub struct Passes {
    pub scalars: bool,
    pub inline: bool,
    pub join: bool,
    pub strips: bool,
}

impl Passes {
    pub const ALL: Self = Self { scalars: true, inline: true, join: true, strips: true };
    pub const NONE: Self = Self { scalars: false, inline: false, join: false, strips: false };
}

/// The ports of a plan are the graph's inputs, and then its outputs. They are numbered in that order. No two share
/// memory, so no value may be an output twice, or be both an input and an output.
pub struct Plan {
    pub(crate) slots: Slots,
    /// In order, the slots that were not fused away. Those of a long scalar program are a tiny part of all.
    pub(crate) slots_in_use: Arc<[usize]>,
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
        lowered.tasks.iter_mut().for_each(|planned| planned.backend = (request.pin)(planned.node).unwrap_or(0));
        if passes.scalars && is_pinned {
            lowered.tasks = scalars::gather(lowered.tasks, &mut lowered.slots, request.backends, request.is_loop_body);
        }
        if passes.inline && is_pinned {
            lowered.tasks = fuse::inline(lowered.tasks, &mut lowered.slots, request.backends);
        }
        let placement = place::place(&mut lowered, graph, request)?;
        let (mut tasks, mut slots) = (lowered.tasks, lowered.slots);
        if passes.inline && !is_pinned {
            tasks = fuse::inline(tasks, &mut slots, &placement.backends);
        }
        let tasks = fuse::fuse(tasks, &mut slots, &placement, passes);
        let mut splits = split::split(tasks, &mut slots, &placement, request.stepwise);
        hoist::hoist(&mut splits, &slots);
        order::order(&mut splits, &slots);
        let scratch = memory::plan(&splits, &slots);
        let is_in_use = |&slot: &usize| !slots.is_scratch(slot) || scratch.ranges[slot].is_some();
        let slots_in_use = (0..slots.count()).filter(is_in_use).collect();
        Ok(Self { slots, slots_in_use, splits, scratch, placement })
    }

    pub(crate) fn backend(&self, split: &Split) -> &Arc<dyn Backend> {
        &self.placement.backends[split.backend]
    }

    /// If it is one scalar program that writes the first port, the position of that among the program's operands.
    fn condition_of_loop(&self) -> Option<usize> {
        let [split] = self.splits.as_slice() else { return None };
        let [PlannedTask { task, .. }] = split.tasks.as_slice() else { return None };
        task.inputs.iter().position(|input| input.place == 0).filter(|_| matches!(task.kernel, Kernel::Scalar(_)))
    }

    /// For the step of a loop, whether [`Self::repeating`] changes it.
    fn can_repeat(&self) -> bool {
        self.condition_of_loop().is_some()
    }

    /// The step of a loop whose condition is the first port. If it can, it takes many steps in one run.
    fn repeating(mut self) -> Self {
        if let Some(operand) = self.condition_of_loop()
            && let Task { kernel: Kernel::Scalar(program), inputs, .. } = &mut self.splits[0].tasks[0].task
        {
            Arc::make_mut(program).condition = Some((operand, inputs[operand].layout.dtype));
        }
        self
    }

    /// For the step of a loop, how many a GPU should be given at once. Each submission costs as much as several
    /// kernels.
    fn steps_at_once(&self) -> usize {
        let [split] = self.splits.as_slice() else { return 1 };
        let is_plain = split.before.is_empty()
            && split.after.is_empty()
            && split.tasks.iter().all(|planned| !matches!(planned.task.kernel, Kernel::Nested(_) | Kernel::Custom(_)));
        let is_on_gpu = self.backend(split).device().info().kind != DeviceKind::Cpu;
        if is_plain && is_on_gpu { (TASKS_AT_ONCE / split.tasks.len()).max(1) } else { 1 }
    }

    /// A step that does this many of its own, which [`Self::steps_at_once`] must allow.
    fn unrolled(mut self, steps: usize) -> Self {
        let tasks = &mut self.splits[0].tasks;
        *tasks = tasks.iter().cycle().take(steps * tasks.len()).cloned().collect();
        self
    }

    pub(crate) fn port_count(&self) -> usize {
        self.slots.iter().take_while(|slot| matches!(slot.kind, SlotKind::Port { .. })).count()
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
