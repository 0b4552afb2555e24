//! The free ranges within numbered blocks of memory, for allocators that choose the best fit.

use std::collections::{BTreeMap, BTreeSet};

/// Its fields are in the order by which gaps are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub bytes: usize,
    pub block: usize,
    pub offset: usize,
}

/// No two gaps touch.
#[derive(Default)]
pub struct Gaps {
    /// Each gap's length, by its block and offset.
    by_start: BTreeMap<(usize, usize), usize>,
    by_length: BTreeSet<Gap>,
}

impl Gaps {
    /// Those that hold `bytes`, from the shortest on.
    pub fn holding(&self, bytes: usize) -> impl Iterator<Item = Gap> {
        self.by_length.range(Gap { bytes, block: 0, offset: 0 }..).copied()
    }

    /// Takes the first `bytes` of a gap.
    pub fn carve(&mut self, gap: Gap, bytes: usize) {
        self.remove(gap.block, gap.offset);
        self.insert(Gap { bytes: gap.bytes - bytes, offset: gap.offset + bytes, ..gap });
    }

    /// Adds a range, and joins it to the gaps on either side.
    pub fn add(&mut self, Gap { bytes, block, offset }: Gap) {
        let start = self.start_before(block, offset);
        let end = offset + bytes + self.remove(block, offset + bytes);
        self.remove(block, start);
        self.insert(Gap { bytes: end - start, block, offset: start });
    }

    /// Removes the gap that starts here, if there is one, and gives its length.
    pub fn remove(&mut self, block: usize, offset: usize) -> usize {
        let Some(bytes) = self.by_start.remove(&(block, offset)) else { return 0 };
        self.by_length.remove(&Gap { bytes, block, offset });
        bytes
    }

    /// The start of the gap that ends at `end`, or `end` itself.
    pub fn start_before(&self, block: usize, end: usize) -> usize {
        let last = self.by_start.range((block, 0)..(block, end)).next_back();
        last.filter(|&(&(_, offset), &bytes)| offset + bytes == end).map_or(end, |(&(_, offset), _)| offset)
    }

    fn insert(&mut self, gap: Gap) {
        if gap.bytes > 0 {
            self.by_start.insert((gap.block, gap.offset), gap.bytes);
            self.by_length.insert(gap);
        }
    }
}
