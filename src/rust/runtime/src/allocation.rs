//! Device memory that can be freed while others still refer to it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::claims::{self, Access};
use crate::device::{Device, Memory};
use crate::ledger::Charge;
use crate::sync::{fresh_id, lock};
use crate::{Result, ensure, error, job, room};

static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Rises whenever an allocation is freed or gets another usage. While it stands still, no plan need check its own.
pub fn allocation_changes() -> u64 {
    CHANGES.load(Relaxed)
}

/// What the owner of an allocation says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Any,
    /// Draws the operators that read it to its device, before any other input does.
    Weights,
    Compute,
}

pub struct Allocation {
    pub id: u64,
    pub device: Arc<dyn Device>,
    pub bytes: usize,
    memory: Mutex<Option<(Arc<dyn Memory>, Charge)>>,
    usage: Mutex<Usage>,
}

/// A byte of an allocation.
#[derive(Clone)]
pub struct Location {
    pub allocation: Arc<Allocation>,
    pub offset: usize,
}

impl Allocation {
    /// Zeroed memory. If there is too little, this reclaims some and tries again, so the caller must hold no lock.
    pub fn new(device: &Arc<dyn Device>, bytes: usize) -> Result<Arc<Self>> {
        let info = device.info();
        ensure!(
            bytes <= info.max_allocation,
            Memory,
            "Failed to allocate {bytes} bytes on {}: its limit for one tensor is {} bytes.",
            info.name,
            info.max_allocation
        );
        let memory = room::retrying(|| device.allocate(bytes))?;
        Ok(Self::holding(device, bytes, memory, Charge::new(device.clone(), bytes)))
    }

    /// Shows memory that belongs to another, and so is not counted again.
    pub fn borrowed(device: &Arc<dyn Device>, bytes: usize, memory: Arc<dyn Memory>) -> Arc<Self> {
        Self::holding(device, bytes, memory, Charge::new(device.clone(), 0))
    }

    fn holding(device: &Arc<dyn Device>, bytes: usize, memory: Arc<dyn Memory>, charge: Charge) -> Arc<Self> {
        Arc::new(Self {
            id: fresh_id(),
            device: device.clone(),
            bytes,
            memory: Mutex::new(Some((memory, charge))),
            usage: Mutex::new(Usage::Any),
        })
    }

    pub fn at(self: &Arc<Self>, offset: usize) -> Location {
        Location { allocation: self.clone(), offset }
    }

    pub fn is_live(&self) -> bool {
        lock(&self.memory).is_some()
    }

    pub fn usage(&self) -> Usage {
        *lock(&self.usage)
    }

    pub fn set_usage(&self, usage: Usage) {
        *lock(&self.usage) = usage;
        CHANGES.fetch_add(1, Relaxed);
    }

    /// The memory, once no computation conflicts with `access`.
    pub fn acquire(&self, access: Access) -> Result<Arc<dyn Memory>> {
        claims::check_not_busy(self.id, access)?;
        job::wait_for_access(self.id, access)?;
        self.memory()
    }

    /// The memory, for its address alone, or for bytes that no computation can be using.
    pub fn memory(&self) -> Result<Arc<dyn Memory>> {
        let memory = lock(&self.memory).as_ref().map(|(memory, _)| memory.clone());
        memory.ok_or_else(|| error!(Handle, "Invalid buffer pointer: the buffer was freed."))
    }

    /// Releases the memory now or, under a running computation, when that ends.
    pub fn free(&self) {
        let memory = lock(&self.memory).take();
        if memory.is_some() {
            CHANGES.fetch_add(1, Relaxed);
        }
    }
}

/// Room for each of `sizes`, in as few allocations as the device's limit allows. There is at least one.
pub fn allocate_together(device: &Arc<dyn Device>, sizes: &[usize]) -> Result<(Vec<Arc<Allocation>>, Vec<Location>)> {
    let info = device.info();
    let mut lengths = vec![0usize];
    // For each size, the number of its allocation and its offset there.
    let mut starts = Vec::with_capacity(sizes.len());
    for size in sizes.iter().map(|size| size.next_multiple_of(info.alignment)) {
        let used = lengths[lengths.len() - 1];
        if used > 0 && used.saturating_add(size) > info.max_shared {
            lengths.push(0);
        }
        let last = lengths.len() - 1;
        starts.push((last, lengths[last]));
        lengths[last] += size;
    }
    let allocations = lengths.into_iter().map(|bytes| Allocation::new(device, bytes)).collect::<Result<Vec<_>>>()?;
    let locations = starts.into_iter().map(|(number, offset)| allocations[number].at(offset)).collect();
    Ok((allocations, locations))
}
