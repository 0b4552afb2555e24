//! Device memory that can be freed while tensors still refer to it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::{Device, Memory, Result, ensure, error, fresh_id, job, lock, plan};

static LIVE: AtomicU64 = AtomicU64::new(0);
static ALLOCATED: AtomicU64 = AtomicU64::new(0);

/// The bytes held now, on all devices.
pub fn live_bytes() -> u64 {
    LIVE.load(Relaxed)
}

/// The bytes ever allocated, on all devices.
pub fn allocated_bytes() -> u64 {
    ALLOCATED.load(Relaxed)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Any,
    /// Draws the operators that read it to its device, before any other input does.
    Weights,
    Compute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// One allocation.
pub(crate) struct Block {
    pub id: u64,
    pub device: Arc<dyn Device>,
    pub bytes: usize,
    memory: Mutex<Option<Arc<dyn Memory>>>,
    usage: Mutex<Usage>,
}

impl Block {
    pub fn new(device: &Arc<dyn Device>, bytes: usize) -> Result<Arc<Self>> {
        let info = device.info();
        ensure!(
            bytes <= info.max_allocation,
            Memory,
            "Failed to allocate {bytes} bytes on {}: its limit for one tensor is {} bytes.",
            info.name,
            info.max_allocation
        );
        let memory = Mutex::new(Some(device.allocate(bytes)?));
        LIVE.fetch_add(bytes as u64, Relaxed);
        ALLOCATED.fetch_add(bytes as u64, Relaxed);
        Ok(Arc::new(Self { id: fresh_id(), device: device.clone(), bytes, memory, usage: Mutex::new(Usage::Any) }))
    }

    pub fn is_live(&self) -> bool {
        lock(&self.memory).is_some()
    }

    pub fn usage(&self) -> Usage {
        *lock(&self.usage)
    }

    /// The memory, once no computation in the background conflicts with `access`.
    pub fn acquire(&self, access: Access) -> Result<Arc<dyn Memory>> {
        job::wait_for_block(self.id, access)?;
        self.memory()
    }

    /// The memory, for its address alone.
    pub fn memory(&self) -> Result<Arc<dyn Memory>> {
        lock(&self.memory).clone().ok_or_else(|| error!(Handle, "Invalid buffer pointer: the buffer was freed."))
    }

    /// Releases the memory now or, under a running computation, when that ends.
    pub fn free(&self) {
        if self.release() {
            plan::invalidate();
        }
    }

    fn release(&self) -> bool {
        let memory = lock(&self.memory).take();
        if memory.is_some() {
            LIVE.fetch_sub(self.bytes as u64, Relaxed);
        }
        memory.is_some()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.release();
    }
}

/// Where a tensor's data starts.
#[derive(Clone)]
pub(crate) struct Place {
    pub block: Arc<Block>,
    pub offset: usize,
}

/// Storage for a set of tensors, in as many allocations as the device's limit calls for.
pub struct Buffer {
    pub(crate) blocks: Vec<Arc<Block>>,
}

impl Buffer {
    /// Allocates room for each of `sizes`, of which there is at least one.
    pub(crate) fn pack(device: &Arc<dyn Device>, sizes: &[usize]) -> Result<(Self, Vec<Place>)> {
        let info = device.info();
        let mut lengths = vec![0usize];
        let mut spots = Vec::with_capacity(sizes.len());
        for size in sizes.iter().map(|size| size.next_multiple_of(info.alignment)) {
            let used = lengths[lengths.len() - 1];
            if used > 0 && used.saturating_add(size) > info.max_allocation {
                lengths.push(0);
            }
            let last = lengths.len() - 1;
            spots.push((last, lengths[last]));
            lengths[last] += size;
        }
        let blocks = lengths.into_iter().map(|bytes| Block::new(device, bytes)).collect::<Result<Vec<_>>>()?;
        let places = spots.into_iter().map(|(index, offset)| Place { block: blocks[index].clone(), offset }).collect();
        Ok((Self { blocks }, places))
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.blocks[0].device
    }

    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.bytes).sum()
    }

    pub fn is_live(&self) -> bool {
        self.blocks.iter().all(|block| block.is_live())
    }

    pub fn usage(&self) -> Usage {
        self.blocks[0].usage()
    }

    pub fn set_usage(&self, usage: Usage) {
        self.blocks.iter().for_each(|block| *lock(&block.usage) = usage);
        plan::invalidate();
    }

    /// Sets every byte.
    pub fn clear(&self, value: u8) -> Result<()> {
        self.blocks.iter().try_for_each(|block| {
            block.acquire(Access::Write)?.write(0..block.bytes, &mut |_, piece| piece.fill(value))
        })
    }

    pub fn free(&self) {
        self.blocks.iter().for_each(|block| block.free());
    }
}
