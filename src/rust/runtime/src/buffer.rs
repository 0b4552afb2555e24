//! Device memory that can be freed while tensors still refer to it.

use std::sync::{Arc, Mutex};

use crate::{Charge, Device, Memory, Result, ensure, error, fresh_id, job, lock, plan};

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
    memory: Mutex<Option<(Arc<dyn Memory>, Charge)>>,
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
        Ok(Self::holding(device.clone(), bytes, device.allocate(bytes)?, bytes))
    }

    /// A block that only shows the memory of others.
    pub fn facade(device: Arc<dyn Device>, bytes: usize, memory: Arc<dyn Memory>) -> Arc<Self> {
        Self::holding(device, bytes, memory, 0)
    }

    fn holding(device: Arc<dyn Device>, bytes: usize, memory: Arc<dyn Memory>, charged: usize) -> Arc<Self> {
        let memory = Mutex::new(Some((memory, Charge::new(device.clone(), charged))));
        Arc::new(Self { id: fresh_id(), device, bytes, memory, usage: Mutex::new(Usage::Any) })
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
        let memory = lock(&self.memory).as_ref().map(|(memory, _)| memory.clone());
        memory.ok_or_else(|| error!(Handle, "Invalid buffer pointer: the buffer was freed."))
    }

    /// Releases the memory now or, under a running computation, when that ends.
    pub fn free(&self) {
        let memory = lock(&self.memory).take();
        if memory.is_some() {
            plan::invalidate();
        }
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
    pub(crate) device: Arc<dyn Device>,
    pub(crate) blocks: Vec<Arc<Block>>,
    /// Those of tensors that are split among the blocks.
    pub(crate) facades: Vec<Arc<Block>>,
}

impl Buffer {
    /// Allocates room for each of `sizes`.
    pub(crate) fn pack(device: &Arc<dyn Device>, sizes: &[usize]) -> Result<(Self, Vec<Place>)> {
        let info = device.info();
        let mut lengths = vec![0usize];
        let mut spots = Vec::with_capacity(sizes.len());
        for size in sizes.iter().map(|size| size.next_multiple_of(info.alignment)) {
            let used = lengths[lengths.len() - 1];
            if used > 0 && used.saturating_add(size) > info.max_shared {
                lengths.push(0);
            }
            let last = lengths.len() - 1;
            spots.push((last, lengths[last]));
            lengths[last] += size;
        }
        let blocks = lengths.into_iter().map(|bytes| Block::new(device, bytes)).collect::<Result<Vec<_>>>()?;
        let places = spots.into_iter().map(|(index, offset)| Place { block: blocks[index].clone(), offset }).collect();
        Ok((Self { device: device.clone(), blocks, facades: Vec::new() }, places))
    }

    /// One buffer for the memory of several, of which there is at least one. Its device is that of the first.
    pub fn union(parts: &[&Self]) -> Self {
        let all = |list: fn(&Self) -> &Vec<Arc<Block>>| parts.iter().flat_map(|part| list(part)).cloned().collect();
        Self { device: parts[0].device.clone(), blocks: all(|part| &part.blocks), facades: all(|part| &part.facades) }
    }

    pub fn is_on_host(&self) -> bool {
        self.blocks.iter().all(|block| block.device.info().kind == crate::DeviceKind::Cpu)
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.bytes).sum()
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
        self.facades.iter().chain(&self.blocks).for_each(|block| block.free());
    }
}
