//! What the passes work on: tasks, and the slots in which their operands lie.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::view::View;
use crate::device::{Device, same_device};
use crate::kernel::Task;

/// A report names no more nodes for one task. Listing all of a long chain of copies would take quadratic time.
const MAX_FUSED_NODES: usize = 1 << 10;

pub enum SlotKind {
    /// The client's memory. A port's slot has the port's number.
    Port { is_written: bool },
    /// Bytes that the plan itself holds.
    Table(Arc<Vec<u8>>),
    /// Shared memory, which is meaningful only from the slot's first write to its last read.
    Scratch,
}

pub struct Slot {
    pub bytes: usize,
    pub kind: SlotKind,
    /// A position in [`Slots::devices`]. Every slot has one after placement.
    pub device: Option<usize>,
}

#[derive(Default)]
pub struct Slots {
    slots: Vec<Slot>,
    pub devices: Vec<Arc<dyn Device>>,
}

impl Slots {
    pub fn add(&mut self, kind: SlotKind, bytes: usize, device: Option<usize>) -> usize {
        self.slots.push(Slot { bytes, kind, device });
        self.slots.len() - 1
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter()
    }

    pub fn is_scratch(&self, slot: usize) -> bool {
        matches!(self[slot].kind, SlotKind::Scratch)
    }

    pub fn device_of(&self, slot: usize) -> usize {
        self[slot].device.expect("placement gives every slot a device")
    }

    /// The position of a device, which is added if it is new.
    pub fn number_device(&mut self, device: &Arc<dyn Device>) -> usize {
        self.devices.iter().position(|known| same_device(known, device)).unwrap_or_else(|| {
            self.devices.push(device.clone());
            self.devices.len() - 1
        })
    }
}

impl Index<usize> for Slots {
    type Output = Slot;

    fn index(&self, slot: usize) -> &Slot {
        &self.slots[slot]
    }
}

impl IndexMut<usize> for Slots {
    fn index_mut(&mut self, slot: usize) -> &mut Slot {
        &mut self.slots[slot]
    }
}

/// A task, with what the passes have learnt about it.
#[derive(Clone)]
pub struct PlannedTask {
    pub task: Task<usize>,
    /// The node that it computes, or helps to. A fused task has the last of its nodes.
    pub node: usize,
    /// The earlier nodes whose work has been fused into it.
    pub fused_nodes: Vec<usize>,
    pub role: Role,
    /// It overwrites memory that the client can read afterwards, so its node must not be left half done.
    pub writes_in_place: bool,
    /// A position among the placement's backends, once it is placed.
    pub backend: usize,
    /// Tasks of one level do not depend on each other, once they are ordered.
    pub level: usize,
}

impl PlannedTask {
    pub fn new(task: Task<usize>, node: usize, role: Role) -> Self {
        Self { task, node, fused_nodes: Vec::new(), role, writes_in_place: false, backend: 0, level: 0 }
    }

    /// Another task for its last node, on its backend.
    pub fn helper(&self, task: Task<usize>) -> Self {
        Self { backend: self.backend, ..Self::new(task, self.node, Role::Plain) }
    }

    /// All the nodes that it works for.
    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.fused_nodes.iter().copied().chain([self.node])
    }

    /// Records that it now does the work of `other` too.
    pub fn absorb(&mut self, other: &Self) {
        self.absorb_all(std::slice::from_ref(other));
    }

    pub fn absorb_all(&mut self, others: &[Self]) {
        self.fused_nodes.push(self.node);
        self.fused_nodes.extend(others.iter().flat_map(Self::nodes));
        self.fused_nodes.sort_unstable();
        self.fused_nodes.dedup();
        self.node = self.fused_nodes.pop().expect("it has its own node");
        self.fused_nodes.truncate(MAX_FUSED_NODES);
    }
}

/// What sets a task apart from the others of its node, when they are given backends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Its first input is a shard, so it should run on that shard's device.
    OnShard,
    /// It is the first to need the shards' results. It starts a split, so that no shard waits for another.
    JoinsShards,
    /// Its work is small. If the backend of its node lacks its kernel, it alone goes to one that has it.
    MayTravel,
    /// Its work is small, and lies between tasks that only the CPU has, so it stays there.
    OnCpu,
}

/// How often each slot is an operand of these tasks, as an input or as the output.
pub fn count_uses(tasks: &[PlannedTask], slots: &Slots) -> Vec<usize> {
    let mut uses = vec![0; slots.count()];
    tasks.iter().flat_map(|planned| planned.task.operands()).for_each(|operand| uses[operand.place] += 1);
    uses
}

impl Task<usize> {
    /// Whether writing the output could spoil an input that is still to be read.
    pub(super) fn clobbers_input(&self) -> bool {
        let is_harmless = |input: &View| self.kernel.works_in_place() && input.same_elements(&self.output);
        self.inputs.iter().any(|input| self.outputs().any(|output| input.overlaps(output)) && !is_harmless(input))
    }
}
