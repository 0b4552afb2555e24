//! One device's share of a pool: blocks from the driver, and the ranges that are carved from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crate::allocation::{Allocation, Location};
use crate::device::{Device, DeviceKind};
use crate::gaps::{Gap, Gaps};
use crate::ledger::SpareBytes;

/// The sizes of the blocks that small values share. A GPU takes long over each allocation, and may allow only a few
/// thousand. On the host, only a block of many megabytes gets huge pages.
const HOST_SLABS: &[usize] = &[64 << 10, 16 << 20];
const GPU_SLABS: &[usize] = &[4 << 20, 32 << 20];
/// A range goes into the smallest kind of slab that holds this many like it.
const MIN_RANGES_PER_SLAB: usize = 4;
/// A large value is carved only from a block of at most this many times its size, since it may outlive the rest.
const MAX_PINNED_RATIO: usize = 4;
/// A cache line, so that threads writing different ranges share none.
const MIN_ALIGNMENT: usize = 64;
/// So many spare bytes are never worth releasing by themselves.
const ALWAYS_KEPT: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// It is given back when the run ends.
    OneRun,
    Unknown,
}

struct Block {
    allocation: Arc<Allocation>,
    /// The position of its kind of slab, or the position after those for a block of large ranges.
    tier: usize,
    used: usize,
    /// When it was made, or last became empty.
    emptied: Instant,
}

pub struct Heap {
    pub device: Arc<dyn Device>,
    slabs: Vec<usize>,
    blocks: BTreeMap<usize, Block>,
    blocks_made: usize,
    /// For each tier.
    gaps: Vec<Gaps>,
    /// The blocks that are empty, from the one that has been so longest.
    empty: BTreeSet<(Instant, usize)>,
    spare: SpareBytes,
    max_spare: usize,
    pub used: usize,
    /// The most that has been used since memory was last released for lack of use.
    demand: usize,
    /// The most that has been used since a client reset this.
    pub peak: usize,
}

impl Heap {
    pub fn new(device: &Arc<dyn Device>) -> Self {
        let info = device.info();
        let slabs = if info.kind == DeviceKind::Cpu { HOST_SLABS } else { GPU_SLABS };
        // The rest of the program has no way to ask for the host's memory back, so less of that is kept.
        let share = if info.kind == DeviceKind::Gpu && !info.is_software { 2 } else { 8 };
        let total = device.budget().map_or(0, |budget| usize::try_from(budget.total).unwrap_or(usize::MAX));
        Self {
            device: device.clone(),
            slabs: slabs.iter().map(|&slab| slab.min(info.max_shared)).collect(),
            blocks: BTreeMap::new(),
            blocks_made: 0,
            gaps: (0..=slabs.len()).map(|_| Gaps::default()).collect(),
            empty: BTreeSet::new(),
            spare: SpareBytes::on(device),
            max_spare: (total / share).max(ALWAYS_KEPT),
            used: 0,
            demand: 0,
            peak: 0,
        }
    }

    /// The length of the range that holds `bytes`. The other methods take such lengths.
    pub fn aligned(&self, bytes: usize) -> usize {
        bytes.max(1).next_multiple_of(self.device.info().alignment.max(MIN_ALIGNMENT))
    }

    fn tier_for(&self, bytes: usize) -> usize {
        self.slabs.iter().position(|slab| slab / MIN_RANGES_PER_SLAB >= bytes).unwrap_or(self.slabs.len())
    }

    /// The size of a new block for a range. Large blocks have eight sizes for each doubling, which wastes little and
    /// lets them serve other values later.
    pub fn block_size_for(&self, bytes: usize) -> usize {
        let rounded = bytes.next_multiple_of(bytes.next_power_of_two() / 16);
        let large = if rounded <= self.device.info().max_shared { rounded } else { bytes };
        self.slabs.get(self.tier_for(bytes)).copied().unwrap_or(large)
    }

    /// The number of a block and a location in it, unless a new block is needed.
    pub fn take(&mut self, bytes: usize, lifetime: Lifetime) -> Option<(usize, Location)> {
        let tier = self.tier_for(bytes);
        let may_pin = tier == self.slabs.len() && lifetime == Lifetime::Unknown;
        let largest_block = if may_pin { bytes.saturating_mul(MAX_PINNED_RATIO) } else { usize::MAX };
        let gap = (self.gaps[tier].holding(bytes))
            .take_while(|gap| gap.bytes <= largest_block)
            .find(|gap| self.blocks[&gap.block].allocation.bytes <= largest_block)?;
        Some(self.carve(gap, bytes))
    }

    /// As [`Self::take`], from a new block of [the size for it](Self::block_size_for).
    pub fn take_from_new(&mut self, allocation: Arc<Allocation>, bytes: usize) -> (usize, Location) {
        let gap = Gap { bytes: allocation.bytes, block: self.blocks_made, offset: 0 };
        let tier = self.tier_for(bytes);
        self.blocks_made += 1;
        self.blocks.insert(gap.block, Block { allocation, tier, used: 0, emptied: Instant::now() });
        self.gaps[tier].add(gap);
        self.spare.add(gap.bytes);
        self.carve(gap, bytes)
    }

    fn carve(&mut self, gap: Gap, bytes: usize) -> (usize, Location) {
        let block = self.blocks.get_mut(&gap.block).expect("a gap lies in a block");
        if block.used == 0 {
            self.empty.remove(&(block.emptied, gap.block));
        }
        block.used += bytes;
        self.gaps[block.tier].carve(gap, bytes);
        self.spare.subtract(bytes);
        self.used += bytes;
        self.demand = self.demand.max(self.used);
        self.peak = self.peak.max(self.used);
        (gap.block, block.allocation.at(gap.offset))
    }

    pub fn give_back(&mut self, range: Gap) {
        let block = self.blocks.get_mut(&range.block).expect("a block stays while it is used");
        block.used -= range.bytes;
        if block.used == 0 {
            block.emptied = Instant::now();
            self.empty.insert((block.emptied, range.block));
        }
        self.gaps[block.tier].add(range);
        self.spare.add(range.bytes);
        self.used -= range.bytes;
        self.release_while(|heap, _| heap.spare.bytes() > heap.max_spare);
    }

    /// Comes before a new block for `bytes`. Sizes that are no longer asked for would pile up, so the heap holds at
    /// most half as much again as has been used at once.
    pub fn make_room_for(&mut self, bytes: usize) {
        let demand = self.demand.max(self.used + bytes);
        let limit = demand + demand / 2 + ALWAYS_KEPT;
        self.release_while(|heap, _| heap.used + heap.spare.bytes() + bytes > limit);
    }

    /// Releases the blocks that have been empty since `time`, or longer.
    pub fn release_unused_since(&mut self, time: Instant) {
        if self.empty.first().is_some_and(|&(emptied, _)| emptied <= time) {
            self.release_while(|_, emptied| emptied <= time);
            self.demand = self.used + self.spare.bytes();
        }
    }

    /// Releases empty blocks from the oldest on. `should` is also told when the next became empty.
    fn release_while(&mut self, should: impl Fn(&Self, Instant) -> bool) {
        while let Some(&(emptied, number)) = self.empty.first()
            && should(self, emptied)
        {
            self.empty.pop_first();
            let block = self.blocks.remove(&number).expect("an empty block is listed");
            self.spare.subtract(self.gaps[block.tier].remove(number, 0));
        }
    }

    /// Whether it keeps much, while its device has less than a tenth of its memory free.
    pub fn is_under_pressure(&self) -> bool {
        self.spare.bytes() > ALWAYS_KEPT && self.device.budget().is_ok_and(|budget| budget.free < budget.total / 10)
    }
}
