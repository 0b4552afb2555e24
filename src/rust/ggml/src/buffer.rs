//! Buffers: the storage of a set of tensors.

use std::sync::Arc;

use ggmlrs_ir::Result;
use ggmlrs_runtime::{Access, Allocation, Device, DeviceKind, Location, Usage, allocate_together};

use crate::epoch;
use crate::tensor::{Owner, Storage, Tensor};

/// It has as many allocations as its device's limit calls for.
pub struct Buffer {
    pub(crate) device: Arc<dyn Device>,
    pub(crate) allocations: Vec<Arc<Allocation>>,
    /// For each tensor that is split among the allocations, what shows its shards as one.
    pub(crate) sharded: Vec<Arc<Allocation>>,
}

impl Buffer {
    /// A new buffer, into which `tensors` move.
    pub(crate) fn holding(device: &Arc<dyn Device>, tensors: &[Tensor], owner: Owner) -> Result<Self> {
        let sizes: Vec<usize> = tensors.iter().map(|tensor| tensor.layout().span()).collect();
        let (allocations, locations) = allocate_together(device, &sizes)?;
        move_tensors(&Vec::from_iter(tensors.iter().zip(locations)), owner)?;
        Ok(Self { device: device.clone(), allocations, sharded: Vec::new() })
    }

    /// One buffer for the memory of several, of which there is at least one. Its device is that of the first.
    pub fn union(parts: &[&Self]) -> Self {
        Self {
            device: parts[0].device.clone(),
            allocations: parts.iter().flat_map(|part| &part.allocations).cloned().collect(),
            sharded: parts.iter().flat_map(|part| &part.sharded).cloned().collect(),
        }
    }

    pub fn is_on_host(&self) -> bool {
        self.allocations.iter().all(|allocation| allocation.device.info().kind == DeviceKind::Cpu)
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub fn bytes(&self) -> usize {
        self.allocations.iter().map(|allocation| allocation.bytes).sum()
    }

    pub fn usage(&self) -> Usage {
        self.allocations[0].usage()
    }

    pub fn set_usage(&self, usage: Usage) {
        self.allocations.iter().for_each(|allocation| allocation.set_usage(usage));
    }

    /// Sets every byte.
    pub fn clear(&self, value: u8) -> Result<()> {
        self.allocations.iter().try_for_each(|allocation| {
            allocation.acquire(Access::Write)?.write(0..allocation.bytes, &mut |_, piece| piece.fill(value))
        })
    }

    pub fn free(&self) {
        self.sharded.iter().chain(&self.allocations).for_each(|allocation| allocation.free());
    }
}

/// Gives tensors new storage, all of them or none. Leaves take their values along.
pub(crate) fn move_tensors(moves: &[(&Tensor, Location)], owner: Owner) -> Result<()> {
    for (tensor, new) in moves.iter().filter(|(tensor, _)| tensor.is_leaf()) {
        if let Ok(old) = tensor.location() {
            let bytes = old.offset..old.offset + tensor.layout().span();
            old.allocation.acquire(Access::Read)?.copy_to(bytes, &*new.allocation.memory()?, new.offset)?;
        }
    }
    for (tensor, new) in moves {
        tensor.set_storage(Storage::Held(new.clone(), owner));
    }
    epoch::advance();
    Ok(())
}
