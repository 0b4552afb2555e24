//! Gathers a split's independent tasks into levels, so that a device can run each level at once.
//!
//! Depth-first order needs the least memory, so a task moves only a few levels forward, and only while its level's
//! intermediates stay small.

use super::split::Split;
use super::{Backing, Draft};

/// How many levels a task may move.
const REACH: usize = 8;
/// The bytes of intermediates that a level of several tasks may write.
const LEVEL_BYTES: usize = 8 << 20;

pub(super) fn order(draft: &Draft, splits: &mut [Split]) {
    // For each slot, the first levels that come after all its writes, and after all its uses.
    let mut after = vec![(0, 0); draft.slots.len()];
    let mut loads: Vec<usize> = Vec::new();
    for split in splits {
        let first = loads.len();
        for step in &mut split.steps {
            let (output, inputs) = (step.task.output, step.task.inputs.iter().map(|input| input.place));
            let ready = inputs.clone().map(|slot| after[slot].0).fold(after[output.place].1, usize::max);
            let earliest = ready.max(first).max(loads.len().saturating_sub(REACH));
            let slot = &draft.slots[output.place];
            let bytes = if matches!(slot.backing, Backing::Scratch) { slot.bytes } else { 0 };
            let has_room = |&level: &usize| bytes == 0 || loads[level] + bytes <= LEVEL_BYTES;
            step.level = (earliest..loads.len()).find(has_room).unwrap_or(loads.len());
            loads.resize(loads.len().max(step.level + 1), 0);
            loads[step.level] += bytes;
            inputs.for_each(|slot| after[slot].1 = after[slot].1.max(step.level + 1));
            after[output.place] = (step.level + 1, step.level + 1);
        }
        split.steps.sort_by_key(|step| step.level);
    }
}
