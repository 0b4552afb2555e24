//! Gathers a split's independent tasks into levels, so that a device can run each level at once.
//!
//! Depth-first order needs the least memory, so a task moves only a few levels forward, and only while its level's
//! intermediates stay small.

use super::split::Split;
use super::tasks::Slots;

/// How many levels a task may move.
const MAX_DISTANCE: usize = 8;
/// The bytes of intermediates that a level of several tasks may write.
const LEVEL_BYTES: usize = 8 << 20;

/// The first levels at which a slot may next be read, and written.
#[derive(Clone, Copy, Default)]
struct Ready {
    to_read: usize,
    to_write: usize,
}

pub fn order(splits: &mut [Split], slots: &Slots) {
    let mut ready = vec![Ready::default(); slots.count()];
    // For each level so far, the bytes of intermediates that it writes.
    let mut written: Vec<usize> = Vec::new();
    for split in splits {
        let first_level = written.len();
        for planned in &mut split.tasks {
            let outputs = planned.task.outputs().map(|output| output.place);
            let inputs = planned.task.inputs.iter().map(|input| input.place);
            let writable = outputs.clone().map(|slot| ready[slot].to_write).fold(0, usize::max);
            let possible = inputs.clone().map(|slot| ready[slot].to_read).fold(writable, usize::max);
            let earliest = possible.max(first_level).max(written.len().saturating_sub(MAX_DISTANCE));

            let bytes: usize =
                outputs.clone().filter(|&slot| slots.is_scratch(slot)).map(|slot| slots[slot].bytes).sum();
            let has_room = |&level: &usize| bytes == 0 || written[level] + bytes <= LEVEL_BYTES;
            let level = (earliest..written.len()).find(has_room).unwrap_or(written.len());
            written.resize(written.len().max(level + 1), 0);
            written[level] += bytes;

            inputs.for_each(|slot| ready[slot].to_write = ready[slot].to_write.max(level + 1));
            outputs.for_each(|slot| ready[slot] = Ready { to_read: level + 1, to_write: level + 1 });
            planned.level = level;
        }
        split.tasks.sort_by_key(|planned| planned.level);
    }
}
