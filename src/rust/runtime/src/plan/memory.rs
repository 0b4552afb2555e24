//! The memory planner: gives each scratch slot an offset, reusing the bytes of those that are no longer needed.

use std::collections::{BTreeMap, BTreeSet};

use super::split::{Split, Transfer};
use super::{Backing, Draft, Step};
use crate::Task;

/// A cache line, so that threads writing different slots share none.
const MIN_ALIGNMENT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Spot {
    pub block: usize,
    pub offset: usize,
    bytes: usize,
}

pub(super) struct Arenas {
    /// For each site, the size of each scratch block.
    pub sizes: Vec<Vec<usize>>,
    /// For each slot, unless it is not scratch or was fused away.
    pub spots: Vec<Option<Spot>>,
}

/// A best-fit allocator over blocks that grow up to a limit.
struct Arena {
    alignment: usize,
    limit: usize,
    sizes: Vec<usize>,
    /// Each gap's length by block and offset, and the same gaps ordered by length.
    gaps: BTreeMap<(usize, usize), usize>,
    by_length: BTreeSet<(usize, usize, usize)>,
}

impl Arena {
    fn new(alignment: usize, limit: usize) -> Self {
        Self { alignment, limit, sizes: Vec::new(), gaps: BTreeMap::new(), by_length: BTreeSet::new() }
    }

    fn add_gap(&mut self, block: usize, offset: usize, bytes: usize) {
        if bytes > 0 {
            self.gaps.insert((block, offset), bytes);
            self.by_length.insert((bytes, block, offset));
        }
    }

    fn remove_gap(&mut self, block: usize, offset: usize) -> usize {
        let bytes = self.gaps.remove(&(block, offset)).unwrap_or(0);
        self.by_length.remove(&(bytes, block, offset));
        bytes
    }

    /// The start of the gap that ends at `end`, or `end` itself.
    fn gap_before(&self, block: usize, end: usize) -> usize {
        let last = self.gaps.range((block, 0)..(block, end)).next_back();
        last.filter(|&(&(_, offset), &bytes)| offset + bytes == end).map_or(end, |(&(_, offset), _)| offset)
    }

    fn take(&mut self, bytes: usize) -> Spot {
        let bytes = bytes.max(1).next_multiple_of(self.alignment);
        if let Some(&(length, block, offset)) = self.by_length.range((bytes, 0, 0)..).next() {
            self.remove_gap(block, offset);
            self.add_gap(block, offset + bytes, length - bytes);
            return Spot { block, offset, bytes };
        }
        let ends = self.sizes.iter().enumerate().map(|(block, &size)| (block, self.gap_before(block, size)));
        let (block, offset) =
            { ends }.find(|&(_, offset)| offset + bytes <= self.limit).unwrap_or((self.sizes.len(), 0));
        self.remove_gap(block, offset);
        self.sizes.resize(self.sizes.len().max(block + 1), 0);
        self.sizes[block] = offset + bytes;
        Spot { block, offset, bytes }
    }

    fn give_back(&mut self, spot: Spot) {
        let start = self.gap_before(spot.block, spot.offset);
        let end = spot.offset + spot.bytes + self.remove_gap(spot.block, spot.offset + spot.bytes);
        self.remove_gap(spot.block, start);
        self.add_gap(spot.block, start, end - start);
    }
}

enum Event<'a> {
    Transfer(&'a Transfer),
    Step(&'a Step),
}

impl Event<'_> {
    fn slots(&self) -> Vec<usize> {
        match self {
            Self::Transfer(transfer) => vec![transfer.to, transfer.from],
            Self::Step(step) => step.task.operands().map(|operand| operand.place).collect(),
        }
    }

    /// Whether both are of one level. Those share no memory, or they would have to wait for each other after all.
    fn runs_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Step(a), Self::Step(b)) if a.level == b.level)
    }
}

pub(super) fn plan(draft: &Draft, splits: &[Split]) -> Arenas {
    let events = splits.iter().flat_map(|split| {
        let tasks = split.steps.iter().map(Event::Step);
        split.before.iter().map(Event::Transfer).chain(tasks).chain(split.after.iter().map(Event::Transfer))
    });
    let events: Vec<Event> = events.collect();
    let is_scratch = |slot: &usize| matches!(draft.slots[*slot].backing, Backing::Scratch);
    // When each slot's bytes are to be given back; none once that is done, or has become another slot's duty.
    let mut last_use = vec![None; draft.slots.len()];
    for (time, event) in events.iter().enumerate() {
        event.slots().into_iter().filter(is_scratch).for_each(|slot| last_use[slot] = Some(time));
    }

    let arena = |info: &crate::DeviceInfo| Arena::new(info.alignment.max(MIN_ALIGNMENT), info.max_shared);
    let mut arenas: Vec<Arena> = draft.sites.iter().map(|device| arena(device.info())).collect();
    let mut spots: Vec<Option<Spot>> = vec![None; draft.slots.len()];
    let (mut touched, mut freed) = (vec![None; draft.slots.len()], Vec::new());
    for (time, event) in events.iter().enumerate() {
        let is_shared = |slot: usize| touched[slot].is_some_and(|before: usize| events[before].runs_with(event));
        if let Event::Step(Step { task, .. }) = event
            && is_scratch(&task.output.place)
            && spots[task.output.place].is_none()
            && let Some(donor) = donor(draft, task, |slot| last_use[slot] == Some(time) && !is_shared(slot))
        {
            spots[task.output.place] = spots[donor];
            last_use[donor] = None;
        }
        let slots = event.slots();
        for slot in slots.iter().copied().filter(is_scratch) {
            spots[slot].get_or_insert_with(|| arenas[draft.home(slot)].take(draft.slots[slot].bytes));
        }
        for slot in slots {
            touched[slot] = Some(time);
            if let (Some(spot), Some(_)) = (spots[slot], last_use[slot].take_if(|last| *last == time)) {
                freed.push((draft.home(slot), spot));
            }
        }
        if !events.get(time + 1).is_some_and(|next| next.runs_with(event)) {
            freed.drain(..).for_each(|(site, spot)| arenas[site].give_back(spot));
        }
    }
    Arenas { sizes: arenas.into_iter().map(|arena| arena.sizes).collect(), spots }
}

/// A slot that `task` reads for the last time, and can overwrite with its output.
fn donor(draft: &Draft, task: &Task<usize>, is_dying: impl Fn(usize) -> bool) -> Option<usize> {
    let output = task.output;
    let suits = |&slot: &usize| {
        let mut reads = task.inputs.iter().filter(|input| input.place == slot);
        is_dying(slot)
            && draft.slots[slot].bytes == draft.slots[output.place].bytes
            && reads.all(|input| input.offset == output.offset && input.layout.same_elements(&output.layout))
    };
    task.inputs.iter().map(|input| input.place).find(suits).filter(|_| task.kernel.works_in_place())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_spots_never_overlap_and_blocks_keep_their_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut arena, mut live) = (Arena::new(64, 4096), Vec::<Spot>::new());
        for _ in 0..20_000 {
            if live.len() > 20 || (!live.is_empty() && random.bool()) {
                arena.give_back(live.swap_remove(random.usize(..live.len())));
                continue;
            }
            let bytes = random.usize(..1500);
            let spot = arena.take(bytes);
            assert!(
                spot.bytes >= bytes && spot.offset % 64 == 0 && spot.offset + spot.bytes <= arena.sizes[spot.block]
            );
            let apart =
                |other: &Spot| other.offset + other.bytes <= spot.offset || spot.offset + spot.bytes <= other.offset;
            assert!(live.iter().filter(|other| other.block == spot.block).all(apart));
            live.push(spot);
        }
        assert!(arena.sizes.iter().all(|&size| size <= 4096) && arena.sizes.len() <= 10, "{:?}", arena.sizes);
        live.into_iter().for_each(|spot| arena.give_back(spot));
        assert_eq!(arena.gaps.values().copied().collect::<Vec<_>>(), arena.sizes, "gaps were not merged");
    }

    #[test]
    fn a_block_grows_from_its_last_gap() {
        let mut arena = Arena::new(64, usize::MAX);
        let spots = [arena.take(64), arena.take(128)];
        arena.give_back(spots[1]);
        assert_eq!(arena.take(256).offset, 64);
        assert_eq!(arena.sizes, [320]);
    }
}
