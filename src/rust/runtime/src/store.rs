//! Memory for values that come and go one by one.
//!
//! A GPU takes long to allocate and may allow only a few thousand allocations, and fresh pages are slow on the host
//! too. So small cells are cut from slabs, and cells that are dropped serve again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::buffer::{Block, Place};
use crate::{Device, DeviceKind, Result, lock};

/// The sizes of a slab on the host and on a GPU. It has at least [`MIN_CELLS`].
const SLABS: [usize; 2] = [1 << 16, 1 << 22];
const MIN_CELLS: usize = 4;
/// The most bytes that wait for another use.
const MAX_SPARE: usize = 256 << 20;
/// A cache line, so that threads writing different cells share none.
const MIN_CELL: usize = 64;

#[derive(Default)]
struct Spare {
    /// By the address of the device, and the size.
    places: HashMap<(usize, usize), Vec<Place>>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Store(Arc<Mutex<Spare>>);

pub struct Cell {
    place: Place,
    bytes: usize,
    /// Where it goes when it is dropped, unless it is part of another.
    spare: Weak<Mutex<Spare>>,
}

impl Store {
    pub fn cell(&self, device: &Arc<dyn Device>, bytes: usize) -> Result<Cell> {
        let info = device.info();
        let slab = SLABS[usize::from(info.kind != DeviceKind::Cpu)].min(info.max_shared);
        // Eight sizes for each doubling waste little.
        let step = (bytes.next_power_of_two() / 16).max(info.alignment).max(MIN_CELL);
        let rounded = bytes.max(1).next_multiple_of(step);
        let bytes = if rounded <= MAX_SPARE.min(info.max_shared) { rounded } else { bytes };
        let spare = &mut *lock(&self.0);
        let places = spare.places.entry((Arc::as_ptr(device).addr(), bytes)).or_default();
        if places.is_empty() {
            let count = Some(slab / bytes).filter(|&count| count >= MIN_CELLS).unwrap_or(1);
            let block = Block::new(device, count * bytes)?;
            places.extend((0..count).rev().map(|index| Place { block: block.clone(), offset: index * bytes }));
            spare.bytes += count * bytes;
        }
        spare.bytes -= bytes;
        Ok(Cell { place: places.pop().expect("one was added"), bytes, spare: Arc::downgrade(&self.0) })
    }

    pub fn trim(&self) {
        *lock(&self.0) = Spare::default();
    }
}

impl Cell {
    pub(crate) fn place(&self) -> &Place {
        &self.place
    }

    /// At least as many as were asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Sets its first bytes.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes, "{} bytes are too many for {}", bytes.len(), self.bytes);
        self.place.block.memory()?.write_from(self.place.offset, bytes)
    }

    /// Some of its bytes. They are reused once `self` is dropped.
    pub fn part(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.end <= self.bytes, "{bytes:?} is outside {} bytes", self.bytes);
        let place = Place { offset: self.place.offset + bytes.start, ..self.place.clone() };
        Self { place, bytes: bytes.len(), spare: Weak::new() }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        let Some(spare) = self.spare.upgrade().filter(|_| self.bytes <= MAX_SPARE) else { return };
        let spare = &mut *lock(&spare);
        // Starting afresh also lets go of sizes that are no longer asked for.
        if spare.bytes + self.bytes > MAX_SPARE {
            *spare = Spare::default();
        }
        spare.bytes += self.bytes;
        let key = (Arc::as_ptr(&self.place.block.device).addr(), self.bytes);
        spare.places.entry(key).or_default().push(self.place.clone());
    }
}
