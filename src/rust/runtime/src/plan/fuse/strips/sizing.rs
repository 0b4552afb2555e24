//! Whether a group gains from strips, and how long those are. All costs are in bytes of memory traffic.

use std::collections::{BTreeSet, HashMap};

use super::cut::{Cut, Share, Touch};
use super::group::Group;
use crate::device::{DeviceInfo, DeviceKind};
use crate::kernel::Kernel;
use crate::plan::tasks::Slots;

/// What one strip should keep in a core's second-level cache, and the most that a thread holds for one.
const CACHE_BYTES: usize = 384 << 10;
const MAX_LOCAL_BYTES: usize = 16 << 20;
/// Fewer strips would leave threads idle.
const MIN_COUNT: usize = 8;
/// Memory is read at full speed only in runs of this length.
const MIN_RUN_BYTES: usize = 2 << 10;
/// Strips must spare a byte for so many multiplications, or products are better off with their own tiles.
const TERMS_PER_BYTE: usize = 64;
/// Strips that only save memory need not be smaller than this, nor than this fraction of the group's other operands.
const BULK_BYTES: usize = 16 << 20;
const BULK_SHARE: usize = 4;
/// Starting a task on a whole device takes as long as moving this much.
const HOST_LAUNCH_BYTES: usize = 64 << 10;
const GPU_LAUNCH_BYTES: usize = 4 << 20;
/// A product leaves much of a GPU idle during its last tiles. That takes as long as moving this for each term of a sum.
const GPU_TAIL_BYTES: usize = 32 << 10;
/// Lengths are multiples of this, which keeps vectors whole and aligned.
const ALIGNMENT: usize = 32;

/// How a group is cut.
#[derive(Clone, Copy)]
pub struct Sizing {
    /// The length of all strips but the last, which has between a half and one and a half times as much.
    pub len: usize,
    pub count: usize,
    /// Each thread takes whole strips. Otherwise the whole device works on one strip after another.
    pub is_per_thread: bool,
    pub gain: usize,
}

/// What a group does in all.
#[derive(Default)]
struct Traffic {
    /// What it would no longer move to or from memory, if strips stayed in a cache.
    saved: usize,
    /// The most that its local slots take at one time, and its other slots.
    local: usize,
    shared: usize,
    /// Those of the others that several members touch.
    reused: usize,
    /// What each further strip costs, apart from starting its tasks.
    overhead: usize,
    terms: usize,
    /// The lengths of the sums of all products whose results are cut.
    depths: usize,
}

fn bytes_of(touch: &Touch) -> usize {
    touch.view.layout.packed_bytes().min(touch.view.layout.span())
}

impl Cut {
    /// The bytes that its strips share out.
    pub fn cut_bytes(&self) -> usize {
        self.touches.iter().filter(|touch| matches!(touch.share, Share::Part { .. })).map(bytes_of).sum()
    }

    fn is_product(&self) -> bool {
        matches!(self.kernel(), Some(Kernel::MatMul(_) | Kernel::Distance))
    }

    /// Each strip of a product packs its whole operand again, and each total is written, read and added.
    fn overhead(&self) -> usize {
        let cost = |touch: &Touch| match touch.share {
            Share::Whole if self.is_product() => bytes_of(touch),
            Share::Total(_) => 3 * bytes_of(touch),
            _ => 0,
        };
        self.touches.iter().map(cost).sum()
    }

    /// Whether it could be cut into enough strips without spoiling their gain.
    pub fn is_promising(&self) -> bool {
        MIN_COUNT * self.overhead() <= self.cut_bytes()
    }
}

impl Traffic {
    fn of(group: &Group, locals: &BTreeSet<usize>, slots: &Slots) -> Self {
        let mut traffic = Self::default();
        // For each slot, the most bytes of one touch.
        let mut largest: HashMap<usize, usize> = HashMap::new();
        for cut in &group.members {
            let mut own: HashMap<usize, usize> = HashMap::new();
            for touch in cut.touches.iter().filter(|touch| matches!(touch.share, Share::Part { .. })) {
                let place = touch.view.place;
                own.insert(place, slots[place].bytes.min(own.get(&place).unwrap_or(&0) + bytes_of(touch)));
            }
            for (slot, bytes) in own {
                let earlier = largest.get(&slot).copied();
                if locals.contains(&slot) || (earlier.is_some() && group.uses[&slot].stride.is_some()) {
                    traffic.saved += bytes;
                }
                largest.insert(slot, bytes.max(earlier.unwrap_or(0)));
            }
            traffic.overhead += cut.overhead();
            if cut.is_product() {
                let terms = cut.touches[0].view.layout.elements().saturating_mul(cut.touches[1].view.shape()[0]);
                traffic.terms = traffic.terms.saturating_add(terms);
                if matches!(cut.touches[0].share, Share::Part { .. }) {
                    traffic.depths += cut.touches[1].view.shape()[0];
                }
            }
        }
        let mut live = vec![0; group.members.len()];
        for (slot, bytes) in largest {
            let [first, last] = group.uses[&slot].members;
            if locals.contains(&slot) {
                live[first..=last].iter_mut().for_each(|sum| *sum += slots[slot].bytes);
            } else {
                traffic.shared += bytes;
                traffic.reused += if first < last { bytes } else { 0 };
            }
        }
        Self { local: live.into_iter().max().unwrap_or(0), ..traffic }
    }
}

impl Sizing {
    /// `locals` are the slots that only the group touches. There is no sizing if strips gain nothing.
    pub fn of(group: &Group, locals: &BTreeSet<usize>, slots: &Slots, device: &DeviceInfo) -> Option<Self> {
        let traffic = Traffic::of(group, locals, slots);
        let is_cpu = device.kind == DeviceKind::Cpu;
        let starts = match is_cpu || device.is_software {
            true => HOST_LAUNCH_BYTES * group.members.len(),
            false => GPU_LAUNCH_BYTES * group.members.len() + GPU_TAIL_BYTES * traffic.depths,
        };
        is_cpu.then(|| for_cache(group, locals, &traffic)).flatten().or_else(|| for_memory(group, &traffic, starts))
    }

    fn new(extent: usize, len: usize, is_per_thread: bool, gain: usize) -> Self {
        // With a large power of two between them, the columns of a local slot would compete for the same cache sets.
        let len = match len {
            ..ALIGNMENT => len.max(4).next_power_of_two(),
            ALIGNMENT..512 => len.next_multiple_of(ALIGNMENT),
            _ => len.next_multiple_of(ALIGNMENT) | ALIGNMENT,
        };
        Self { len, count: (extent + len / 2) / len, is_per_thread, gain }
    }
}

fn for_cache(group: &Group, locals: &BTreeSet<usize>, traffic: &Traffic) -> Option<Sizing> {
    const LAUNCH_BYTES: usize = 4 << 10;
    // One thread adds all the rows of a scatter, so strips are what shares those out.
    let is_serial = |cut: &&Cut| {
        matches!(cut.kernel(), Some(Kernel::Scatter { .. })) && matches!(cut.touches[0].share, Share::Total(_))
    };
    let saved = traffic.saved + group.members.iter().filter(is_serial).map(|cut| 4 * cut.cut_bytes()).sum::<usize>();
    let overhead = traffic.overhead + LAUNCH_BYTES * group.members.len();
    let wanted = (traffic.local + traffic.reused).div_ceil(CACHE_BYTES).max(1);
    // Strips may cost a quarter of what they save, or half if there would otherwise be too few.
    let affordable = (saved / (4 * overhead)).max(MIN_COUNT.min(saved / (2 * overhead)));
    let count = wanted.next_multiple_of(2 * MIN_COUNT).min(affordable / MIN_COUNT * MIN_COUNT);

    let least_len = |touch: &Touch| match touch.share {
        Share::Part { stride, .. } if !locals.contains(&touch.view.place) && 8 * bytes_of(touch) >= saved => {
            MIN_RUN_BYTES.div_ceil(stride.max(1))
        }
        _ => 1,
    };
    let least = group.members.iter().flat_map(|cut| &cut.touches).map(least_len).max()?;
    let sizing = Sizing::new(group.extent, group.extent.div_ceil(count.max(1)).max(least), true, saved);
    let is_worth_it = sizing.count >= MIN_COUNT - 1 && saved >= traffic.terms / TERMS_PER_BYTE;
    (is_worth_it && traffic.local <= sizing.count * MAX_LOCAL_BYTES).then_some(sizing)
}

/// Large intermediates are cut for the memory that this saves, as far as that costs little time. `starts` is what
/// the device loses by running the tasks of one more strip.
fn for_memory(group: &Group, traffic: &Traffic, starts: usize) -> Option<Sizing> {
    let overhead = traffic.overhead + starts;
    let wanted = traffic.local / BULK_BYTES.max(traffic.shared / BULK_SHARE);
    let count = wanted.min(traffic.saved / (8 * overhead));
    let sizing = Sizing::new(group.extent, group.extent.div_ceil(count.max(1)), false, 0);
    let longest = sizing.len.max(group.extent - sizing.count.saturating_sub(1) * sizing.len);
    (sizing.count >= 2).then(|| Sizing { gain: traffic.local - traffic.local / group.extent * longest, ..sizing })
}
