//! Hands out ranges of scratch memory while a plan is made. It allocates nothing itself.

use crate::gaps::{Gap, Gaps};

/// Bytes within one of a device's numbered scratch allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScratchRange {
    pub allocation: usize,
    pub offset: usize,
    bytes: usize,
}

/// A best-fit allocator over allocations that grow up to a limit.
pub struct Arena {
    alignment: usize,
    limit: usize,
    pub sizes: Vec<usize>,
    gaps: Gaps,
}

impl Arena {
    pub fn new(alignment: usize, limit: usize) -> Self {
        Self { alignment, limit, sizes: Vec::new(), gaps: Gaps::default() }
    }

    pub fn take(&mut self, bytes: usize) -> ScratchRange {
        let bytes = bytes.max(1).next_multiple_of(self.alignment);
        let best = self.gaps.holding(bytes).next();
        if let Some(gap) = best {
            self.gaps.carve(gap, bytes);
            return ScratchRange { allocation: gap.block, offset: gap.offset, bytes };
        }
        // No gap is long enough, so an allocation grows from its last gap, or else a new one begins.
        let mut ends = self
            .sizes
            .iter()
            .enumerate()
            .map(|(allocation, &size)| (allocation, self.gaps.start_before(allocation, size)));
        let (allocation, offset) =
            ends.find(|&(_, offset)| offset + bytes <= self.limit).unwrap_or((self.sizes.len(), 0));
        self.gaps.remove(allocation, offset);
        self.sizes.resize(self.sizes.len().max(allocation + 1), 0);
        self.sizes[allocation] = offset + bytes;
        ScratchRange { allocation, offset, bytes }
    }

    pub fn give_back(&mut self, range: ScratchRange) {
        self.gaps.add(Gap { bytes: range.bytes, block: range.allocation, offset: range.offset });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_ranges_never_overlap_and_allocations_keep_their_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut arena, mut live) = (Arena::new(64, 4096), Vec::<ScratchRange>::new());
        for _ in 0..20_000 {
            if live.len() > 20 || (!live.is_empty() && random.bool()) {
                arena.give_back(live.swap_remove(random.usize(..live.len())));
                continue;
            }
            let bytes = random.usize(..1500);
            let range = arena.take(bytes);
            assert!(
                range.bytes >= bytes
                    && range.offset % 64 == 0
                    && range.offset + range.bytes <= arena.sizes[range.allocation]
            );
            let apart = |other: &ScratchRange| {
                other.offset + other.bytes <= range.offset || range.offset + range.bytes <= other.offset
            };
            assert!(live.iter().filter(|other| other.allocation == range.allocation).all(apart));
            live.push(range);
        }
        assert!(arena.sizes.iter().all(|&size| size <= 4096) && arena.sizes.len() <= 10, "{:?}", arena.sizes);
        live.into_iter().for_each(|range| arena.give_back(range));
        arena.sizes.sort_unstable();
        assert_eq!(Vec::from_iter(arena.gaps.holding(0).map(|gap| gap.bytes)), arena.sizes, "gaps were not merged");
    }

    #[test]
    fn an_allocation_grows_from_its_last_gap() {
        let mut arena = Arena::new(64, usize::MAX);
        let ranges = [arena.take(64), arena.take(128)];
        arena.give_back(ranges[1]);
        assert_eq!(arena.take(256).offset, 64);
        assert_eq!(arena.sizes, [320]);
    }
}
