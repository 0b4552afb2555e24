//! Where each slot of a plan lies.

use std::sync::Arc;

use crate::Result;
use crate::allocation::{Allocation, Location};
use crate::claims::{Access, Claim, Claims};
use crate::device::{Memory, same_device};
use crate::kernel::{Operand, Task};
use crate::plan::Plan;
use crate::plan::split::{Split, Transfer};
use crate::plan::tasks::SlotKind;
use crate::plan::view::View;
use crate::pool::{Cell, Pool};

/// Where a plan's intermediates lie.
pub struct Scratch {
    /// For each device, the start of each of the plan's scratch allocations.
    starts: Vec<Vec<Location>>,
    /// They go back to their pool with the binding.
    _cells: Vec<Vec<Cell>>,
}

impl Scratch {
    /// The memory that all executors of the pool share.
    pub fn shared(plan: &Plan, pool: &Pool) -> Result<Self> {
        let starts_of = |allocations: Vec<Arc<Allocation>>| allocations.iter().map(|whole| whole.at(0)).collect();
        Ok(Self { starts: plan.reserve_scratch(pool)?.into_iter().map(starts_of).collect(), _cells: Vec::new() })
    }

    /// Cells of its own.
    pub fn borrowed(plan: &Plan, pool: &Pool) -> Result<Self> {
        let mut cells: Vec<Vec<Cell>> = Vec::new();
        for (device, sizes) in plan.slots.devices.iter().zip(&plan.scratch.sizes) {
            cells.push(sizes.iter().map(|&bytes| pool.cell_for_run(device, bytes)).collect::<Result<_>>()?);
        }
        let starts_of = |cells: &Vec<Cell>| cells.iter().map(|cell| cell.location().clone()).collect();
        Ok(Self { starts: cells.iter().map(starts_of).collect(), _cells: cells })
    }
}

/// A task with memory in place of slots.
type BoundTask = Task<Arc<dyn Memory>>;

/// For each slot in use, the id of its allocation and its offset there.
pub type Addresses = Vec<Option<(u64, usize)>>;

pub struct Binding {
    /// The plan's slots that are in use, and where each lies.
    slots: Arc<[usize]>,
    locations: Vec<Option<Location>>,
    pub claims: Claims,
    /// In the order of the claims.
    pub allocations: Vec<Arc<Allocation>>,
    _scratch: Scratch,
}

fn position_of(slots_in_use: &[usize], slot: usize) -> usize {
    slots_in_use.binary_search(&slot).expect("the slot is in use")
}

impl Binding {
    pub fn new(plan: &Plan, ports: Vec<Location>, tables: &[(usize, Location)], scratch: Scratch) -> Self {
        let mut used: Vec<(Arc<Allocation>, Access)> =
            scratch.starts.iter().flatten().map(|start| (start.allocation.clone(), Access::Write)).collect();
        let mut locations: Vec<Option<Location>> = Vec::with_capacity(plan.slots_in_use.len());
        let mut ports = ports.into_iter();
        for &number in plan.slots_in_use.iter() {
            locations.push(match plan.slots[number].kind {
                SlotKind::Port { is_written } => {
                    let port = ports.next().expect("each port is given memory");
                    assert!(same_device(&port.allocation.device, plan.port_device(number)), "a port is on its device");
                    used.push((port.allocation.clone(), if is_written { Access::Write } else { Access::Read }));
                    Some(port)
                }
                SlotKind::Scratch => plan.scratch.ranges[number].map(|range| {
                    let start = &scratch.starts[plan.slots.device_of(number)][range.allocation];
                    start.allocation.at(start.offset + range.offset)
                }),
                SlotKind::Table(_) => None,
            });
        }
        for (slot, table) in tables {
            used.push((table.allocation.clone(), Access::Read));
            locations[position_of(&plan.slots_in_use, *slot)] = Some(table.clone());
        }

        // Of several uses of one allocation, a write comes first and is the one that stays.
        used.sort_unstable_by_key(|(allocation, access)| (allocation.id, *access == Access::Read));
        used.dedup_by_key(|(allocation, _)| allocation.id);
        let claim = |&(ref allocation, access): &(Arc<Allocation>, Access)| Claim {
            allocation: allocation.id,
            device: allocation.device.clone(),
            access,
        };
        let claims = used.iter().map(claim).collect();
        let allocations = used.into_iter().map(|(allocation, _)| allocation).collect();
        Self { slots: plan.slots_in_use.clone(), locations, claims, allocations, _scratch: scratch }
    }

    /// Two bindings that agree in these need the same executables.
    pub fn addresses(&self) -> Addresses {
        let address = |location: &Location| (location.allocation.id, location.offset);
        self.locations.iter().map(|location| location.as_ref().map(address)).collect()
    }

    /// The slots whose addresses differ, in order. `old` is empty if none are known.
    pub fn moved_slots(&self, old: &Addresses, new: &Addresses) -> Vec<usize> {
        (0..new.len()).filter(|&at| old.get(at) != Some(&new[at])).map(|at| self.slots[at]).collect()
    }

    fn location(&self, slot: usize) -> &Location {
        self.locations[position_of(&self.slots, slot)].as_ref().expect("every slot in use has a location")
    }

    /// Where the first element of a view lies.
    pub fn location_of(&self, view: &View) -> Location {
        let Location { allocation, offset } = self.location(view.place);
        allocation.at(offset + view.offset)
    }

    /// The position of a slot's allocation among the claims, and the slot's offset there.
    fn locate(&self, slot: usize) -> (usize, usize) {
        let Location { allocation, offset } = self.location(slot);
        (self.claims.partition_point(|claim| claim.allocation < allocation.id), *offset)
    }

    /// Copies between two devices that are idle. `memories` are in the order of the claims.
    pub fn transfer(
        &self,
        Transfer { from, bytes, to, offset }: &Transfer,
        memories: &[Arc<dyn Memory>],
    ) -> Result<()> {
        let (source, source_start) = self.locate(*from);
        let (target, target_start) = self.locate(*to);
        let bytes = source_start + bytes.start..source_start + bytes.end;
        memories[source].copy_to(bytes, &*memories[target], target_start + offset)
    }

    fn operand(&self, view: &View) -> Result<Operand<Arc<dyn Memory>>> {
        let Location { allocation, offset } = self.location(view.place);
        // The kernels trust this, so it is checked in every build.
        assert!(view.layout.is_empty() || offset + view.bytes().end <= allocation.bytes, "{view:?} leaves its memory");
        Ok(Operand { place: allocation.memory()?, offset: offset + view.offset, layout: view.layout })
    }

    fn bound(&self, task: &Task<usize>) -> Result<BoundTask> {
        let operands = |views: &[View]| views.iter().map(|view| self.operand(view)).collect::<Result<_>>();
        Ok(Task {
            kernel: task.kernel.clone(),
            output: self.operand(&task.output)?,
            inputs: operands(&task.inputs)?,
            further_outputs: operands(&task.further_outputs)?,
        })
    }

    pub fn tasks_of(&self, split: &Split) -> Result<Vec<BoundTask>> {
        split.tasks.iter().map(|planned| self.bound(&planned.task)).collect()
    }

    /// As [`Self::tasks_of`], with only the tasks that touch one of these sorted slots.
    pub fn tasks_touching(&self, split: &Split, slots: &[usize]) -> Result<Vec<Option<BoundTask>>> {
        let touches = |task: &Task<usize>| task.operands().any(|view| slots.binary_search(&view.place).is_ok());
        split
            .tasks
            .iter()
            .map(|planned| touches(&planned.task).then(|| self.bound(&planned.task)).transpose())
            .collect()
    }
}
