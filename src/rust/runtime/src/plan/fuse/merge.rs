//! Joins nests that go over the same positions into one with several outputs.
//!
//! A nest joins one whose stored result it reads, or one that reads the same input. So a value that must be stored is
//! not read back, and three sums of one matrix take one pass over it. One of the two moves to the other's place in the
//! order of tasks, which it may do only if it passes nothing that it depends on, or that depends on it.

use std::sync::Arc;

use super::nest::{Access, Nest, Write, value_type};
use super::projection::Projection;
use crate::device::{Backend, DeviceKind};
use crate::fusion::Operation;
use crate::plan::tasks::{PlannedTask, Slots};

/// How many of the latest readers of each input are tried, and how many tasks back they may be. Joining a distant one
/// would keep a result in memory for all the time between.
const RECENT_READERS: usize = 3;
const MAX_DISTANCE: usize = 32;

/// Tasks that have become one. Groups are numbered as their first tasks were.
struct Group {
    planned: PlannedTask,
    /// It is collapsed. A group without one joins no other.
    nest: Option<Nest>,
    has_grown: bool,
    position: usize,
    /// The groups that must run before it, and after it.
    before: Vec<usize>,
    after: Vec<usize>,
    /// The group that it has joined, if any.
    joined: Option<usize>,
}

/// The groups that have touched a slot since its last write, or by it.
#[derive(Clone, Default)]
struct History {
    writer: Option<usize>,
    readers: Vec<usize>,
}

struct Merger<'a> {
    slots: &'a Slots,
    backends: &'a [Arc<dyn Backend>],
    groups: Vec<Group>,
    histories: Vec<History>,
    /// For each slot, how many reads of it there are in all tasks.
    reads: Vec<usize>,
}

pub fn merge(tasks: Vec<PlannedTask>, slots: &Slots, backends: &[Arc<dyn Backend>]) -> Vec<PlannedTask> {
    let nests: Vec<Option<Nest>> = tasks
        .iter()
        .map(|planned| Nest::to_join(planned, backends).filter(|_| !planned.writes_in_place).map(Nest::collapsed))
        .collect();
    let mut reads = vec![0; slots.count()];
    for (planned, nest) in tasks.iter().zip(&nests) {
        match nest {
            Some(nest) => nest.reads().for_each(|access| reads[access.slot] += 1),
            None => planned.task.inputs.iter().for_each(|input| reads[input.place] += 1),
        }
    }
    let histories = vec![History::default(); slots.count()];
    let mut merger = Merger { slots, backends, groups: Vec::with_capacity(tasks.len()), histories, reads };
    for (planned, nest) in tasks.into_iter().zip(nests) {
        merger.add(planned, nest);
    }

    let mut groups = merger.groups;
    groups.retain(|group| group.joined.is_none());
    groups.sort_unstable_by_key(|group| group.position);
    let finished = |group: Group| match group.nest.filter(|_| group.has_grown) {
        Some(nest) => PlannedTask { task: nest.to_task(), ..group.planned },
        None => group.planned,
    };
    groups.into_iter().map(finished).collect()
}

impl Merger<'_> {
    /// The group that a task is now part of.
    fn current(&self, mut group: usize) -> usize {
        while let Some(other) = self.groups[group].joined {
            group = other;
        }
        group
    }

    fn add(&mut self, planned: PlannedTask, nest: Option<Nest>) {
        let own = self.groups.len();
        let mut before = Vec::new();
        let mut producers = Vec::new();
        let mut siblings = Vec::new();
        for input in &planned.task.inputs {
            let history = &mut self.histories[input.place];
            producers.extend(history.writer);
            if input.layout.elements() > 1 {
                let recent = history.readers.iter().rev().take(RECENT_READERS);
                siblings.extend(recent.filter(|&&reader| own - reader <= MAX_DISTANCE));
            }
            if history.readers.last() != Some(&own) {
                history.readers.push(own);
            }
        }
        for output in planned.task.outputs() {
            let old = std::mem::replace(
                &mut self.histories[output.place],
                History { writer: Some(own), readers: Vec::new() },
            );
            before.extend(old.writer.into_iter().chain(old.readers));
        }
        before.extend(&producers);
        before.retain(|&other| other != own);
        for &other in &before {
            let other = self.current(other);
            self.groups[other].after.push(own);
        }
        self.groups.push(Group {
            planned,
            nest,
            has_grown: false,
            position: own,
            before,
            after: Vec::new(),
            joined: None,
        });

        // The latest producer goes first, since the task cannot move past that to any other.
        producers.sort_unstable_by(|a, b| b.cmp(a));
        let mut tried = Vec::new();
        for other in producers.into_iter().chain(siblings) {
            let mut pair = [self.current(other), self.current(own)];
            pair.sort_unstable_by_key(|&group| self.groups[group].position);
            if pair[0] != pair[1] && !tried.contains(&pair) {
                tried.push(pair);
                self.join(pair);
            }
        }
    }

    /// Where the two could run as one.
    fn common_position(&self, pair @ [early, late]: [usize; 2]) -> Option<usize> {
        let [early, late] = [early, late].map(|group| &self.groups[group]);
        let positions = |groups: &[usize], holds: &dyn Fn(usize) -> bool| {
            let mut others = groups.iter().map(|&group| self.current(group)).filter(|group| !pair.contains(group));
            others.all(|group| holds(self.groups[group].position))
        };
        if positions(&late.before, &|position| position < early.position) {
            return Some(early.position);
        }
        positions(&early.after, &|position| position > late.position).then_some(late.position)
    }

    fn join(&mut self, pair: [usize; 2]) -> Option<()> {
        let [early, late] = pair.map(|group| &self.groups[group]);
        let (first, second) = (early.nest.as_ref()?, late.nest.as_ref()?);
        if early.planned.backend != late.planned.backend || first.positions() != second.positions() {
            return None;
        }
        let position = self.common_position(pair)?;
        let mut nest = joined(first, second)?;

        // A result that only the second read need no longer be stored.
        let count = |nest: &Nest, slot: usize| nest.reads().filter(|access| access.slot == slot).count();
        let is_needed = |write: &Write| {
            let slot = write.access.slot;
            !self.slots.is_scratch(slot) || self.reads[slot] > count(first, slot) + count(second, slot)
        };
        nest.writes.retain(is_needed);
        nest.prune();
        let device = self.backends[early.planned.backend].device().info().kind;
        let transposes_more =
            nest.transposed_bytes(device) > first.transposed_bytes(device) + second.transposed_bytes(device);
        if nest.writes.is_empty()
            || !nest.is_within_limits()
            || transposes_more
            || takes_a_tiled_copy(first, second, device)
        {
            return None;
        }

        first.reads().chain(second.reads()).for_each(|access| self.reads[access.slot] -= 1);
        nest.reads().for_each(|access| self.reads[access.slot] += 1);
        let [early, late] = self.groups.get_disjoint_mut(pair).expect("the two differ");
        early.planned.absorb(&late.planned);
        early.nest = Some(nest.collapsed());
        early.has_grown = true;
        early.position = position;
        early.before.append(&mut late.before);
        early.after.append(&mut late.after);
        late.nest = None;
        late.joined = Some(pair[0]);
        Some(())
    }
}

/// Whether either is a copy that transposes, which has a faster kernel of its own.
fn takes_a_tiled_copy(first: &Nest, second: &Nest, device: DeviceKind) -> bool {
    [first, second].iter().any(|nest| nest.steps.len() == 1 && nest.transposed_bytes(device) > 0)
}

/// Both in one shape, such that they touch some slot in the same way.
fn aligned(first: &Nest, second: &Nest) -> Option<(Nest, Nest)> {
    // Its writes go first, since a result that the second reads must be aligned.
    let accesses = |nest: &Nest| Vec::from_iter(nest.writes.iter().map(|write| write.access).chain(nest.loads()));
    let whole: Vec<Access> = second.loads().filter(|access| access.is_one_to_one(&second.shape)).collect();
    for (index, ours) in accesses(first).iter().enumerate() {
        let is_same = |theirs: &&Access| (theirs.slot, theirs.offset) == (ours.slot, ours.offset);
        if let Some(theirs) = whole.iter().find(is_same).filter(|_| ours.is_one_to_one(&first.shape)) {
            let mut first = first.clone();
            let projection = Projection::with_splits(&mut first, |nest| accesses(nest)[index], second, theirs)?;
            let second = projection.apply(second, first.shape);
            return Some((first, second));
        }
    }
    let is_shared = |access: Access| access.strides != [0; _] && first.loads().any(|other| other == access);
    (first.shape == second.shape && second.loads().any(is_shared)).then(|| (first.clone(), second.clone()))
}

/// One nest that does the work of both, if each position of the second needs only the same position of the first.
fn joined(first: &Nest, second: &Nest) -> Option<Nest> {
    let (mut nest, second) = aligned(first, second)?;
    if nest.reduced_axes().zip(second.reduced_axes()).is_some_and(|(ours, theirs)| ours != theirs) {
        return None;
    }
    let writes = nest.writes.clone();
    let passes_on = |write: &Write, access: &Access| {
        write.access == *access && write.store.reduction.is_none() && value_type(access.dtype) == access.dtype
    };
    for step in &second.steps {
        let Some(read) = second.region_read_by(step) else { continue };
        let is_passed = |write: &Write| matches!(&step.operation, Operation::Load(access) if passes_on(write, access));
        if writes.iter().any(|write| nest.region(&write.access).overlaps(&read) && !is_passed(write)) {
            return None;
        }
    }
    for write in &second.writes {
        let written = second.region(&write.access);
        let reads = nest.steps.iter().filter_map(|step| nest.region_read_by(step));
        let others = writes.iter().filter(|other| !other.interleaves_with(write, &nest.shape));
        if reads.chain(others.map(|other| nest.region(&other.access))).any(|region| region.overlaps(&written)) {
            return None;
        }
    }
    let value_of =
        |access: &Access| writes.iter().find(|write| passes_on(write, access)).map(|write| write.store.value);
    let numbers = nest.append(&second, |_, access| value_of(access));
    nest.append_writes(&second, &numbers);
    Some(nest)
}
