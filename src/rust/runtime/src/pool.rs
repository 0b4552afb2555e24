//! Memory that is kept between runs.
//!
//! A GPU takes long to allocate and may allow only a few thousand allocations, and fresh pages are slow on the host
//! too. So plans share their scratch memory, small values are cut from slabs, and dropped values' memory serves again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::Result;
use crate::allocation::{Allocation, Location};
use crate::device::{Device, DeviceKind};
use crate::sync::lock;

const HOST_SLAB_BYTES: usize = 1 << 16;
const GPU_SLAB_BYTES: usize = 1 << 22;
/// A cell so large that a slab would hold fewer than this gets an allocation of its own.
const MIN_CELLS_PER_SLAB: usize = 4;
/// The most bytes of cells that wait for another use.
const MAX_SPARE_BYTES: usize = 256 << 20;
/// A cache line, so that threads writing different cells share none.
const MIN_CELL_BYTES: usize = 64;

/// A device's address, and a number or a size.
type Key = (usize, usize);

fn key(device: &Arc<dyn Device>, number: usize) -> Key {
    (Arc::as_ptr(device).addr(), number)
}

/// The cells that nobody uses, by device and size.
#[derive(Default)]
struct Spare {
    cells: HashMap<Key, Vec<Location>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Pool {
    /// By device and number. Intermediates are dead between runs, so all plans can share these.
    scratch: Mutex<HashMap<Key, Arc<Allocation>>>,
    spare: Arc<Mutex<Spare>>,
}

/// The memory of one value, which goes back to its pool when it is dropped.
pub struct Cell {
    location: Location,
    bytes: usize,
    /// It leads nowhere if this is part of another cell.
    spare: Weak<Mutex<Spare>>,
}

impl Pool {
    /// Scratch allocation `number` of `device`. One that is smaller than `bytes` is freed and replaced.
    pub(crate) fn scratch(&self, device: &Arc<dyn Device>, number: usize, bytes: usize) -> Result<Arc<Allocation>> {
        let key = key(device, number);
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

    /// Memory for one value, with any contents.
    pub fn cell(&self, device: &Arc<dyn Device>, bytes: usize) -> Result<Cell> {
        let bytes = size_class(device, bytes);
        let reused = lock(&self.spare).take(device, bytes);
        let location = match reused {
            Some(location) => location,
            None => {
                let count = cells_per_slab(device, bytes);
                let slab = Allocation::new(device, count * bytes)?;
                let spare = &mut *lock(&self.spare);
                (1..count).rev().for_each(|index| spare.put(slab.at(index * bytes), bytes));
                slab.at(0)
            }
        };
        Ok(Cell { location, bytes, spare: Arc::downgrade(&self.spare) })
    }

    /// Lets go of the scratch memory, which is released once no executor is bound to it.
    pub fn release_scratch(&self) {
        let old = std::mem::take(&mut *lock(&self.scratch));
        drop(old);
    }

    /// Lets go of all memory that no value is using.
    pub fn trim(&self) {
        self.release_scratch();
        *lock(&self.spare) = Spare::default();
    }

    /// Releases the scratch memory at once. Executors that are bound to it cannot run until they are bound again.
    pub fn free_scratch(&self) {
        let old = std::mem::take(&mut *lock(&self.scratch));
        old.values().for_each(|allocation| allocation.free());
    }
}

/// Rounds a size up to one of eight for each doubling, which wastes little and lets cells serve other values.
fn size_class(device: &Arc<dyn Device>, bytes: usize) -> usize {
    let info = device.info();
    let step = (bytes.next_power_of_two() / 16).max(info.alignment).max(MIN_CELL_BYTES);
    let rounded = bytes.max(1).next_multiple_of(step);
    if rounded <= MAX_SPARE_BYTES.min(info.max_shared) { rounded } else { bytes }
}

fn cells_per_slab(device: &Arc<dyn Device>, bytes: usize) -> usize {
    let info = device.info();
    let slab = if info.kind == DeviceKind::Cpu { HOST_SLAB_BYTES } else { GPU_SLAB_BYTES };
    let count = slab.min(info.max_shared) / bytes;
    if count >= MIN_CELLS_PER_SLAB { count } else { 1 }
}

impl Spare {
    fn take(&mut self, device: &Arc<dyn Device>, bytes: usize) -> Option<Location> {
        let location = self.cells.get_mut(&key(device, bytes))?.pop()?;
        self.bytes -= bytes;
        Some(location)
    }

    fn put(&mut self, location: Location, bytes: usize) {
        self.bytes += bytes;
        self.cells.entry(key(&location.allocation.device, bytes)).or_default().push(location);
    }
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
        Self { location, bytes: bytes.len(), spare: Weak::new() }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        let Some(spare) = self.spare.upgrade().filter(|_| self.bytes <= MAX_SPARE_BYTES) else { return };
        let spare = &mut *lock(&spare);
        // Starting afresh also lets go of sizes that are no longer asked for.
        if spare.bytes + self.bytes > MAX_SPARE_BYTES {
            *spare = Spare::default();
        }
        spare.put(self.location.clone(), self.bytes);
    }
}
