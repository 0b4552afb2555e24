//! Memory that is kept between runs.
//!
//! Fresh memory can cost 100 ms a gigabyte on a GPU, and fresh pages are slow on the host too. So a pool has a heap
//! for each device, which carves values and scratch memory from blocks, and keeps those when they become empty.

mod heap;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::heap::{Heap, Lifetime};
use crate::Result;
use crate::allocation::{Allocation, Location};
use crate::device::{Device, same_device};
use crate::gaps::Gap;
use crate::sync::lock;

/// Allocating a block again takes a small fraction of this time.
const MAX_UNUSED: Duration = Duration::from_secs(10);

type SharedHeap = Arc<Mutex<Heap>>;

#[derive(Default)]
pub struct Pool {
    heaps: Mutex<Vec<(Arc<dyn Device>, SharedHeap)>>,
    /// The scratch memory of executors that stay bound, by the address of its device and its number. Intermediates are
    /// dead between runs, so all of those executors share it.
    scratch: Mutex<HashMap<(usize, usize), Arc<Allocation>>>,
}

/// A range of memory, which goes back to its pool when it is dropped.
pub struct Cell {
    location: Location,
    bytes: usize,
    /// Its heap and the number of its block there, unless this is part of another cell.
    home: Option<(SharedHeap, usize)>,
}

/// The bytes of a pool's cells on one device.
pub struct PoolUsage {
    pub device: Arc<dyn Device>,
    pub now: usize,
    /// The most since [`Pool::reset_peaks`].
    pub peak: usize,
}

impl Pool {
    /// Memory for one value, with any contents.
    pub fn cell(&self, device: &Arc<dyn Device>, bytes: usize) -> Result<Cell> {
        self.carve(device, bytes, Lifetime::Unknown)
    }

    /// Memory that will be dropped when one run ends.
    pub(crate) fn cell_for_run(&self, device: &Arc<dyn Device>, bytes: usize) -> Result<Cell> {
        self.carve(device, bytes, Lifetime::OneRun)
    }

    fn carve(&self, device: &Arc<dyn Device>, bytes: usize, lifetime: Lifetime) -> Result<Cell> {
        let shared = self.heap_of(device);
        let mut heap = lock(&shared);
        let bytes = heap.aligned(bytes);
        let found = heap.take(bytes, lifetime);
        drop(heap);
        let (block, location) = match found {
            Some(found) => found,
            None => take_from_new_block(&shared, device, bytes)?,
        };
        Ok(Cell { location, bytes, home: Some((shared, block)) })
    }

    fn heap_of(&self, device: &Arc<dyn Device>) -> SharedHeap {
        let mut heaps = lock(&self.heaps);
        if let Some((_, heap)) = heaps.iter().find(|(known, _)| same_device(known, device)) {
            return heap.clone();
        }
        let heap = Arc::new(Mutex::new(Heap::new(device)));
        heaps.push((device.clone(), heap.clone()));
        heap
    }

    fn for_each_heap(&self, mut action: impl FnMut(&mut Heap)) {
        lock(&self.heaps).iter().for_each(|(_, heap)| action(&mut lock(heap)));
    }

    /// Releases every block that holds no cell.
    pub fn trim(&self) {
        self.for_each_heap(|heap| heap.release_unused_since(Instant::now()));
    }

    /// Releases the blocks that have long been empty, and all empty ones on a device that is short of memory.
    pub fn release_surplus(&self) {
        self.for_each_heap(|heap| {
            let patience = if heap.is_under_pressure() { Duration::ZERO } else { MAX_UNUSED };
            if let Some(time) = Instant::now().checked_sub(patience) {
                heap.release_unused_since(time);
            }
        });
    }

    pub fn usage(&self) -> Vec<PoolUsage> {
        let mut usage = Vec::new();
        self.for_each_heap(|heap| {
            usage.push(PoolUsage { device: heap.device.clone(), now: heap.used, peak: heap.peak })
        });
        usage
    }

    pub fn reset_peaks(&self) {
        self.for_each_heap(|heap| heap.peak = heap.used);
    }

    /// Shared scratch allocation `number` of `device`. One that is smaller than `bytes` is freed and replaced.
    pub(crate) fn scratch(&self, device: &Arc<dyn Device>, number: usize, bytes: usize) -> Result<Arc<Allocation>> {
        let key = (Arc::as_ptr(device).addr(), number);
        let old = lock(&self.scratch).get(&key).cloned();
        match old {
            Some(old) if old.bytes >= bytes && old.is_live() => return Ok(old),
            Some(old) => old.free(),
            None => {}
        }
        let new = Allocation::new(device, bytes)?;
        lock(&self.scratch).insert(key, new.clone());
        Ok(new)
    }

    /// Releases the shared scratch memory at once. Executors that are bound to it cannot run until they are bound again.
    pub fn free_scratch(&self) {
        let old = std::mem::take(&mut *lock(&self.scratch));
        old.values().for_each(|allocation| allocation.free());
    }
}

/// An allocation that fails has garbage collected, which drops cells. So the heap is not locked meanwhile.
fn take_from_new_block(heap: &SharedHeap, device: &Arc<dyn Device>, bytes: usize) -> Result<(usize, Location)> {
    let size = lock(heap).block_size_for(bytes);
    lock(heap).make_room_for(size);
    let allocation = Allocation::new(device, size)?;
    Ok(lock(heap).take_from_new(allocation, bytes))
}

impl Cell {
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// At least as many as were asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Sets its first bytes.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes, "{} bytes are too many for {}", bytes.len(), self.bytes);
        self.location.allocation.memory()?.write_from(self.location.offset, bytes)
    }

    /// Some of its bytes. They may be reused once `self` is dropped.
    pub fn part(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.end <= self.bytes, "{bytes:?} is outside {} bytes", self.bytes);
        let location = self.location.allocation.at(self.location.offset + bytes.start);
        Self { location, bytes: bytes.len(), home: None }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        if let Some((heap, block)) = &self.home {
            lock(heap).give_back(Gap { bytes: self.bytes, block: *block, offset: self.location.offset });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::{Backend, DeviceInfo, DeviceKind, Memory, MemoryBudget};
    use crate::{error, live_bytes_on};

    const MB: usize = 1 << 20;

    /// A GPU of 8 GB whose memory can only be allocated.
    struct Counter {
        info: DeviceInfo,
        free: u64,
    }

    struct Unreachable;

    impl Memory for Unreachable {
        fn read(&self, _: Range<usize>, _: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
            Err(error!(Unsupported, "it has no bytes."))
        }

        fn write(&self, _: Range<usize>, _: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
            Err(error!(Unsupported, "it has no bytes."))
        }
    }

    impl Device for Counter {
        fn info(&self) -> &DeviceInfo {
            &self.info
        }

        fn budget(&self) -> Result<MemoryBudget> {
            Ok(MemoryBudget { free: self.free, total: 8 << 30 })
        }

        fn allocate(&self, _: usize) -> Result<Arc<dyn Memory>> {
            Ok(Arc::new(Unreachable))
        }

        fn implementations(&self) -> Vec<&'static str> {
            Vec::new()
        }

        fn open_with(self: Arc<Self>, _: usize) -> Result<Arc<dyn Backend>> {
            Err(error!(Unsupported, "it has no kernels."))
        }
    }

    fn device(free: u64) -> Arc<dyn Device> {
        let info = DeviceInfo {
            name: "GPU".into(),
            description: String::new(),
            kind: DeviceKind::Gpu,
            is_software: false,
            alignment: 256,
            max_allocation: usize::MAX / 2,
            max_shared: usize::MAX / 2,
        };
        Arc::new(Counter { info, free })
    }

    fn held(device: &Arc<dyn Device>) -> usize {
        live_bytes_on(device) as usize
    }

    #[test]
    fn cells_never_overlap_and_all_memory_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let (device, pool) = (device(8 << 30), Pool::default());
        let mut cells: Vec<Cell> = Vec::new();
        for _ in 0..20_000 {
            if cells.len() > 30 || (!cells.is_empty() && random.bool()) {
                cells.swap_remove(random.usize(..cells.len()));
                continue;
            }
            let scale = random.u32(..27);
            let bytes = random.usize(..1 << scale);
            let cell =
                if random.bool() { pool.cell(&device, bytes) } else { pool.cell_for_run(&device, bytes) }.unwrap();
            let Location { allocation, offset } = cell.location();
            assert!(cell.bytes >= bytes && offset % 256 == 0 && offset + cell.bytes <= allocation.bytes);
            for other in cells.iter().filter(|other| other.location.allocation.id == allocation.id) {
                assert!(other.location.offset + other.bytes <= *offset || offset + cell.bytes <= other.location.offset);
            }
            cells.push(cell);
        }
        cells.clear();
        pool.trim();
        assert_eq!((held(&device), pool.usage()[0].now), (0, 0));
    }

    #[test]
    fn scratch_memory_and_values_serve_each_other() {
        let (device, pool) = (device(8 << 30), Pool::default());
        drop(pool.cell_for_run(&device, 1024 * MB).unwrap());
        let halves = [0, 1].map(|_| pool.cell(&device, 512 * MB).unwrap());
        drop(halves);
        drop(pool.cell_for_run(&device, 1000 * MB).unwrap());
        assert_eq!(held(&device), 1024 * MB);

        // A value that may live long does not pin a block that is far larger.
        let _value = pool.cell(&device, 16 * MB).unwrap();
        pool.trim();
        assert_eq!(held(&device), 16 * MB);
    }

    #[test]
    fn outgrown_blocks_do_not_pile_up() {
        let (device, pool) = (device(8 << 30), Pool::default());
        for size in (10..=512).map(|size| size * MB) {
            drop(pool.cell(&device, size).unwrap());
        }
        assert!(held(&device) <= (768 + 64) * MB);
    }

    #[test]
    fn empty_blocks_are_kept_unless_the_device_is_short_of_memory() {
        for (free, kept) in [(4 << 30, 512 * MB), (100 << 20, 0)] {
            let (device, pool) = (device(free), Pool::default());
            drop(pool.cell(&device, 512 * MB).unwrap());
            pool.release_surplus();
            assert_eq!(held(&device), kept);
        }
    }
}
