//! The memory planner: gives each scratch slot an offset, reusing the bytes of those that are no longer needed.

use super::arena::{Arena, ScratchRange};
use super::split::{Split, Transfer};
use super::tasks::{PlannedTask, Slots};
use crate::kernel::Task;

/// A cache line, so that threads writing different slots share none.
const MIN_ALIGNMENT: usize = 64;

pub struct ScratchPlan {
    /// For each device, the size of each scratch allocation.
    pub sizes: Vec<Vec<usize>>,
    /// For each slot, unless it is not scratch or was fused away.
    pub ranges: Vec<Option<ScratchRange>>,
}

/// Something that touches slots during a run.
enum Event<'a> {
    Transfer(&'a Transfer),
    Task(&'a PlannedTask),
}

impl Event<'_> {
    fn slots(&self) -> Vec<usize> {
        match self {
            Self::Transfer(transfer) => vec![transfer.to, transfer.from],
            Self::Task(planned) => planned.task.operands().map(|operand| operand.place).collect(),
        }
    }

    /// Whether both are of one level. Those share no memory, or they would have to wait for each other after all.
    fn runs_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Task(a), Self::Task(b)) if a.level == b.level)
    }
}

fn events(splits: &[Split]) -> Vec<Event<'_>> {
    let mut events = Vec::new();
    for split in splits {
        events.extend(split.before.iter().map(Event::Transfer));
        events.extend(split.tasks.iter().map(Event::Task));
        events.extend(split.after.iter().map(Event::Transfer));
    }
    events
}

pub fn plan(splits: &[Split], slots: &Slots) -> ScratchPlan {
    let events = events(splits);
    // When each slot's bytes are to be given back. There is no such time once that is done, or is another slot's duty.
    let mut last_use = vec![None; slots.count()];
    for (time, event) in events.iter().enumerate() {
        event.slots().into_iter().filter(|&slot| slots.is_scratch(slot)).for_each(|slot| last_use[slot] = Some(time));
    }

    let infos = slots.devices.iter().map(|device| device.info());
    let mut arenas: Vec<Arena> =
        infos.map(|info| Arena::new(info.alignment.max(MIN_ALIGNMENT), info.max_shared)).collect();
    let mut ranges: Vec<Option<ScratchRange>> = vec![None; slots.count()];
    let mut previous_use: Vec<Option<usize>> = vec![None; slots.count()];
    // The slots whose last use is in the current level.
    let mut dead = Vec::new();
    for (time, event) in events.iter().enumerate() {
        let is_shared = |slot: usize| previous_use[slot].is_some_and(|before| events[before].runs_with(event));
        if let Event::Task(PlannedTask { task, .. }) = event
            && slots.is_scratch(task.output.place)
            && ranges[task.output.place].is_none()
            && let Some(donor) = donor(task, slots, |slot| last_use[slot] == Some(time) && !is_shared(slot))
        {
            ranges[task.output.place] = ranges[donor];
            last_use[donor] = None;
        }
        for slot in event.slots().into_iter().filter(|&slot| slots.is_scratch(slot)) {
            let device = slots.device_of(slot);
            let range = *ranges[slot].get_or_insert_with(|| arenas[device].take(slots[slot].bytes));
            previous_use[slot] = Some(time);
            if last_use[slot].take_if(|last| *last == time).is_some() {
                dead.push((device, range));
            }
        }
        let ends_level = !events.get(time + 1).is_some_and(|next| next.runs_with(event));
        if ends_level {
            dead.drain(..).for_each(|(device, range)| arenas[device].give_back(range));
        }
    }
    ScratchPlan { sizes: arenas.into_iter().map(|arena| arena.sizes).collect(), ranges }
}

/// A slot that `task` reads for the last time, and can overwrite with its output.
fn donor(task: &Task<usize>, slots: &Slots, is_dying: impl Fn(usize) -> bool) -> Option<usize> {
    if !task.kernel.works_in_place() {
        return None;
    }
    let output = task.output;
    task.inputs.iter().map(|input| input.place).find(|&slot| {
        let mut reads = task.inputs.iter().filter(|input| input.place == slot);
        is_dying(slot)
            && slots[slot].bytes == slots[output.place].bytes
            && reads.all(|input| input.offset == output.offset && input.layout.same_elements(&output.layout))
    })
}
