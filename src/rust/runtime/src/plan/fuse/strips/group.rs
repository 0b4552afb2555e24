//! Gathers the tasks that can run together, strip by strip.

use std::collections::{BTreeMap, HashSet};

use super::cut::{Cut, Share, Touch};
use crate::kernel::Task;

/// What the members of a group do with a slot.
#[derive(Clone, Copy)]
pub struct Use {
    /// The stride along the cut, if all their touches are aligned and have the same.
    pub stride: Option<usize>,
    pub is_written: bool,
    /// The first and the last member that touch it.
    pub members: [usize; 2],
}

/// The slots of some tasks.
#[derive(Default)]
struct Footprint {
    touched: HashSet<usize>,
    written: HashSet<usize>,
}

impl Footprint {
    fn add(&mut self, task: &Task<usize>) {
        self.touched.extend(task.operands().map(|operand| operand.place));
        self.written.extend(task.outputs().map(|output| output.place));
    }

    fn conflicts_with_touch(&self, touch: &Touch) -> bool {
        if touch.is_write { &self.touched } else { &self.written }.contains(&touch.view.place)
    }

    fn conflicts_with(&self, task: &Task<usize>) -> bool {
        task.inputs.iter().any(|input| self.written.contains(&input.place))
            || task.outputs().any(|output| self.touched.contains(&output.place))
    }
}

/// Where a task runs, once the members have moved together.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Before,
    Within,
    After,
}

pub struct Group {
    pub extent: usize,
    pub members: Vec<Cut>,
    pub uses: BTreeMap<usize, Use>,
    /// For each task that has been offered, from the first member on.
    pub turns: Vec<Turn>,
    within: Footprint,
    after: Footprint,
}

impl Group {
    pub fn new(extent: usize) -> Self {
        let (within, after) = Default::default();
        Self { extent, members: Vec::new(), uses: BTreeMap::new(), turns: Vec::new(), within, after }
    }

    /// Whether a task that runs after the members touches this slot.
    pub fn is_needed_after(&self, slot: usize) -> bool {
        self.after.touched.contains(&slot)
    }

    /// Takes in the next task if one of its `cuts` suits. Otherwise that runs before the members, if it can.
    pub fn offer(&mut self, task: &Task<usize>, mut cuts: Vec<Cut>) -> Turn {
        let must_wait = |cut: &Cut| cut.touches.iter().any(|touch| self.after.conflicts_with_touch(touch));
        cuts.retain(|cut| cut.extent == self.extent && !must_wait(cut) && self.uses_with(cut).is_some());
        // A task that shares nothing joins too, for the sake of its readers, unless its axis would be a guess.
        let shared = cuts.iter().position(|cut| cut.touches.iter().any(|touch| self.shares(touch)));
        let turn = match shared.or((cuts.len() == 1).then_some(0)) {
            Some(choice) => {
                self.join(task, cuts.swap_remove(choice));
                Turn::Within
            }
            None if self.after.conflicts_with(task) || self.within.conflicts_with(task) => {
                self.after.add(task);
                Turn::After
            }
            None => Turn::Before,
        };
        self.turns.push(turn);
        turn
    }

    fn shares(&self, touch: &Touch) -> bool {
        let stride = aligned_stride(touch);
        stride.is_some() && self.uses.get(&touch.view.place).is_some_and(|known| known.stride == stride)
    }

    /// The new uses of a cut's slots. There are none if one strip would touch what another writes.
    fn uses_with(&self, cut: &Cut) -> Option<BTreeMap<usize, Use>> {
        let own = self.members.len();
        let mut changed: BTreeMap<usize, Use> = BTreeMap::new();
        for touch in &cut.touches {
            let slot = touch.view.place;
            let mut new = Use { stride: aligned_stride(touch), is_written: touch.is_write, members: [own; 2] };
            if let Some(old) = changed.get(&slot).or(self.uses.get(&slot)) {
                new.stride = new.stride.filter(|_| new.stride == old.stride);
                new.is_written |= old.is_written;
                new.members[0] = old.members[0];
                if new.is_written && new.stride.is_none() {
                    return None;
                }
            }
            changed.insert(slot, new);
        }
        Some(changed)
    }

    fn join(&mut self, task: &Task<usize>, cut: Cut) {
        self.uses.extend(self.uses_with(&cut).expect("the cut suits"));
        self.within.add(task);
        cut.rest.iter().for_each(|rest| self.after.add(rest));
        self.members.push(cut);
    }
}

fn aligned_stride(touch: &Touch) -> Option<usize> {
    if let Share::Part { stride, is_aligned: true } = touch.share { Some(stride) } else { None }
}
