//! Strip-mining: runs a group of tasks on one short strip of a long axis after another.
//!
//! This fuses what no single loop can, such as a product and a top-k of its result, or two products with one matrix.
//! What passes only between the members is stored for just one strip. On the CPU, each thread takes whole strips that
//! fit its cache. On any device, intermediates that would take much memory are cut into a few large strips.
//!
//! A reduction along the cut gives a total for each strip, and those are reduced afterwards. The lengths depend only on
//! the shapes, so results do not depend on the number of threads.

mod cut;
mod emit;
mod group;
mod sizing;

use std::collections::{BTreeSet, HashMap, VecDeque};

use self::cut::{Cut, MIN_EXTENT, SlotAxis};
use self::emit::Emission;
use self::group::{Group, Turn};
use self::sizing::Sizing;
use crate::RANK;
use crate::kernel::Task;
use crate::plan::place::Placement;
use crate::plan::tasks::{PlannedTask, Slots};

/// A group begins with a task that has at least so many bytes to cut, and takes in tasks with a part of that.
const MIN_SEED_BYTES: usize = 512 << 10;
const MIN_MEMBER_BYTES: usize = 8 << 10;
/// A group ends after this many tasks in a row have not joined it, or when it has this many members.
const MAX_MISSES: usize = 24;
const MAX_MEMBERS: usize = 512;
/// The most axes that are remembered for each slot.
const MAX_AXES: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    New,
    /// It was in a group that gained nothing, so it begins no other.
    Tried,
    Cut,
}

struct Miner<'a> {
    slots: &'a mut Slots,
    placement: &'a Placement,
    waiting: VecDeque<(PlannedTask, Progress)>,
    /// For each slot, how many operands of all tasks lie in it, and the long axes of those.
    counts: HashMap<usize, usize>,
    axes: HashMap<usize, Vec<SlotAxis>>,
}

/// A group that is worth cutting, and the slots that only its members touch.
struct Choice {
    group: Group,
    locals: BTreeSet<usize>,
    sizing: Sizing,
}

fn bytes_of(planned: &PlannedTask) -> usize {
    planned.task.operands().map(|operand| operand.layout.span()).fold(0, usize::saturating_add)
}

pub fn mine(tasks: Vec<PlannedTask>, slots: &mut Slots, placement: &Placement) -> Vec<PlannedTask> {
    if tasks.iter().all(|planned| bytes_of(planned) < MIN_SEED_BYTES) {
        return tasks;
    }
    let mut done = Vec::with_capacity(tasks.len());
    let mut miner = Miner { slots, placement, waiting: VecDeque::new(), counts: HashMap::new(), axes: HashMap::new() };
    for planned in tasks {
        miner.count(&planned.task);
        miner.waiting.push_back((planned, Progress::New));
    }
    while !miner.waiting.is_empty() {
        match miner.best_group() {
            Some(choice) => miner.replace(choice),
            None => done.extend(miner.waiting.pop_front().map(|(planned, _)| planned)),
        }
    }
    done
}

impl Miner<'_> {
    fn count(&mut self, task: &Task<usize>) {
        for operand in task.operands() {
            *self.counts.entry(operand.place).or_default() += 1;
            let along = |axis: usize| SlotAxis { stride: operand.layout.strides[axis], extent: operand.shape()[axis] };
            for axis in (0..RANK).map(along).filter(|axis| axis.extent >= MIN_EXTENT && axis.stride > 0) {
                let known = self.axes.entry(operand.place).or_default();
                if known.len() < MAX_AXES && !known.contains(&axis) {
                    known.push(axis);
                }
            }
        }
    }

    /// Those of the waiting task at a position, if it runs with the first, and has its operands on its own device.
    fn cuts(&self, position: usize, min_bytes: usize) -> Vec<Cut> {
        let (planned, progress) = &self.waiting[position];
        let device = self.placement.devices[planned.backend];
        let is_at_home = planned.task.operands().all(|operand| self.slots.device_of(operand.place) == device);
        let may_join = *progress != Progress::Cut && planned.backend == self.waiting[0].0.backend && is_at_home;
        if !may_join || bytes_of(planned) < min_bytes {
            return Vec::new();
        }
        let mut cuts = Cut::all_of(planned, |slot| self.axes.get(&slot).map_or(&[], Vec::as_slice));
        cuts.retain(|cut| cut.cut_bytes() >= min_bytes && cut.is_promising());
        cuts
    }

    /// Of the groups that begin with the first waiting task.
    fn best_group(&mut self) -> Option<Choice> {
        if self.waiting[0].1 != Progress::New {
            return None;
        }
        let seeds = self.cuts(0, MIN_SEED_BYTES);
        let groups: Vec<Group> = seeds.into_iter().filter_map(|seed| self.grown_from(seed)).collect();
        // Marking only the members of all of them leaves each other task its chance, and keeps the time linear.
        for position in 0..groups.iter().map(|group| group.turns.len()).min()? {
            if groups.iter().all(|group| group.turns[position] == Turn::Within) {
                self.waiting[position].1 = Progress::Tried;
            }
        }
        groups.into_iter().filter_map(|group| self.choice_of(group)).max_by_key(|choice| choice.sizing.gain)
    }

    fn grown_from(&self, seed: Cut) -> Option<Group> {
        let mut group = Group::new(seed.extent);
        if group.offer(&self.waiting[0].0.task, vec![seed]) != Turn::Within {
            return None;
        }
        let mut misses = 0;
        for (position, (planned, _)) in self.waiting.iter().enumerate().skip(1) {
            if misses == MAX_MISSES || group.members.len() == MAX_MEMBERS {
                break;
            }
            let turn = group.offer(&planned.task, self.cuts(position, MIN_MEMBER_BYTES));
            misses = if turn == Turn::Within { 0 } else { misses + 1 };
        }
        group.turns.truncate(group.turns.len() - misses);
        Some(group)
    }

    fn choice_of(&self, group: Group) -> Option<Choice> {
        let members = self.waiting.iter().zip(&group.turns).filter(|&(_, &turn)| turn == Turn::Within);
        let mut own: HashMap<usize, usize> = HashMap::new();
        for operand in members.flat_map(|((planned, _), _)| planned.task.operands()) {
            *own.entry(operand.place).or_default() += 1;
        }
        let is_local = |slot: &usize| {
            let is_private = own[slot] == self.counts[slot] && !group.is_needed_after(*slot);
            is_private && self.slots.is_scratch(*slot) && group.uses[slot].stride.is_some()
        };
        let locals: BTreeSet<usize> = group.uses.keys().copied().filter(is_local).collect();
        if group.uses.iter().all(|(slot, used)| !used.is_written || locals.contains(slot)) {
            return None;
        }
        let device = self.slots.devices[self.placement.devices[self.waiting[0].0.backend]].info();
        let sizing = Sizing::of(&group, &locals, self.slots, device)?;
        Some(Choice { group, locals, sizing })
    }

    /// Puts the strips in place of the members. The other tasks among those move before or after them.
    fn replace(&mut self, Choice { group, locals, sizing }: Choice) {
        let [mut before, mut after] = [Vec::new(), Vec::new()];
        let mut members = Vec::new();
        for (entry, turn) in self.waiting.drain(..group.turns.len()).zip(&group.turns) {
            match turn {
                Turn::Before => before.push(entry),
                Turn::Within => {
                    let rest = group.members[members.len()].rest.clone();
                    after.extend(rest.map(|task| (entry.0.helper(task), Progress::New)));
                    members.push(entry.0);
                }
                Turn::After => after.push(entry),
            }
        }
        let emission = Emission::new(&group, &members, &locals, sizing, self.slots);
        let strips = emission.strips(self.slots);
        let ending = emission.ending(self.slots);
        for operand in members.iter().flat_map(|planned| planned.task.operands()) {
            self.counts.entry(operand.place).and_modify(|count| *count -= 1);
        }
        let rests = group.members.iter().filter_map(|cut| cut.rest.as_ref());
        strips.iter().chain(&ending).map(|planned| &planned.task).chain(rests).for_each(|task| self.count(task));

        before.extend(strips.into_iter().chain(ending).map(|planned| (planned, Progress::Cut)));
        before.into_iter().chain(after).rev().for_each(|entry| self.waiting.push_front(entry));
    }
}
