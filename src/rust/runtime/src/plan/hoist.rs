//! Runs a task early if it is all that keeps a large intermediate alive.
//!
//! Tasks come in the order in which the outputs need them. In a network's gradient, that puts the gradients of all the
//! weights after the whole backward pass, and each layer's cotangent and input would be kept until then.

use std::collections::HashMap;

use super::split::Split;
use super::tasks::{PlannedTask, Slots};

/// Fewer bytes are not worth another order.
const MIN_FREED: usize = 256 << 10;

/// The tasks of one split, by their positions.
#[derive(Default)]
struct Dependences {
    /// For each task, how many of those that must run before it have yet to.
    waiting_for: Vec<usize>,
    /// For each task, those that must run after it.
    followers: Vec<Vec<usize>>,
    /// For each slot, the tasks that read it.
    readers: HashMap<usize, Vec<usize>>,
}

fn slots_read(planned: &PlannedTask) -> Vec<usize> {
    let mut read = Vec::from_iter(planned.task.inputs.iter().map(|input| input.place));
    read.sort_unstable();
    read.dedup();
    read
}

impl Dependences {
    fn of(tasks: &[PlannedTask]) -> Self {
        let mut this = Self { followers: vec![Vec::new(); tasks.len()], ..Self::default() };
        let mut writers = HashMap::new();
        let mut readers_since_write: HashMap<usize, Vec<usize>> = HashMap::new();
        for (position, planned) in tasks.iter().enumerate() {
            let mut before = Vec::new();
            for slot in slots_read(planned) {
                before.extend(writers.get(&slot));
                readers_since_write.entry(slot).or_default().push(position);
                this.readers.entry(slot).or_default().push(position);
            }
            for output in planned.task.outputs() {
                before.extend(writers.insert(output.place, position));
                before.extend(readers_since_write.remove(&output.place).unwrap_or_default());
            }
            before.retain(|&other| other != position);
            before.iter().for_each(|&other| this.followers[other].push(position));
            this.waiting_for.push(before.len());
        }
        this
    }
}

pub fn hoist(splits: &mut [Split], slots: &Slots) {
    if slots.iter().all(|slot| slot.bytes < MIN_FREED) {
        return;
    }
    let mut reads_left = vec![0; slots.count()];
    splits.iter().flat_map(|split| &split.tasks).flat_map(slots_read).for_each(|slot| reads_left[slot] += 1);
    for split in splits {
        let order = early_order(&split.tasks, slots, &mut reads_left);
        let mut tasks = Vec::from_iter(std::mem::take(&mut split.tasks).into_iter().map(Some));
        split.tasks = order.into_iter().map(|position| tasks[position].take().expect("each runs once")).collect();
    }
}

/// The positions of the tasks, in the order in which to run them. `reads_left` counts tasks for each slot.
fn early_order(tasks: &[PlannedTask], slots: &Slots, reads_left: &mut [usize]) -> Vec<usize> {
    let Dependences { mut waiting_for, followers, readers } = Dependences::of(tasks);
    let scratch_bytes = |slot: usize| if slots.is_scratch(slot) { slots[slot].bytes } else { 0 };
    let frees_memory = |planned: &PlannedTask, reads_left: &[usize]| {
        let freed: usize =
            slots_read(planned).into_iter().filter(|&slot| reads_left[slot] == 1).map(scratch_bytes).sum();
        let taken: usize = planned.task.outputs().map(|output| scratch_bytes(output.place)).sum();
        !planned.writes_in_place && freed >= MIN_FREED && freed / 2 >= taken
    };
    let mut order = Vec::with_capacity(tasks.len());
    let mut has_run = vec![false; tasks.len()];
    for next in 0..tasks.len() {
        let mut candidates = vec![next];
        while let Some(position) = candidates.pop() {
            let is_early = || waiting_for[position] == 0 && frees_memory(&tasks[position], reads_left);
            if has_run[position] || (position != next && !is_early()) {
                continue;
            }
            has_run[position] = true;
            order.push(position);
            for &follower in &followers[position] {
                waiting_for[follower] -= 1;
                candidates.extend((waiting_for[follower] == 0).then_some(follower));
            }
            for slot in slots_read(&tasks[position]) {
                reads_left[slot] -= 1;
                if reads_left[slot] == 1 {
                    candidates.extend(readers[&slot].iter().find(|&&reader| !has_run[reader]));
                }
            }
        }
    }
    order
}
