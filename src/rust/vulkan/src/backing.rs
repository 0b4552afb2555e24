//! The memory behind buffers: a driver's allocation, or a range of one that small buffers share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use ash::vk;
use ggmlrs_runtime::{ALLOCATIONS, Gap, Gaps, Result, lock};

use crate::heaps::MemoryType;
use crate::logical::{Core, Owned};
use crate::sizes::ALIGNMENT;
use crate::workarounds::Workaround;

/// With larger buffers alone, 4,096 allocations hold 64 GiB.
const MAX_SHARING: usize = 16 << 20;
const SHARED_BLOCK: usize = 64 << 20;

/// One allocation of the driver's.
struct Block {
    memory: Owned<vk::DeviceMemory>,
    kind: MemoryType,
    bytes: usize,
    /// The exposed address of its mapping.
    mapping: Option<usize>,
    gaps: Mutex<Gaps>,
}

/// The blocks that small buffers share. Each is freed with its last buffer.
#[derive(Default)]
pub struct SharedBlocks(Mutex<Vec<Weak<Block>>>);

/// A range of a block.
pub struct Backing {
    block: Arc<Block>,
    range: Gap,
}

impl Block {
    /// `owner` is the one buffer that will fill it, if there is such.
    fn new(
        core: &Arc<Core>,
        kind: MemoryType,
        bytes: usize,
        is_mapped: bool,
        owner: Option<vk::Buffer>,
    ) -> Result<Arc<Self>> {
        let mut addressed = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo::default().allocation_size(bytes as u64).memory_type_index(kind.index);
        // NVIDIA's driver makes a large block ten times as fast if it is told of the owner.
        let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(owner.unwrap_or_default());
        let info = info.push_next(&mut addressed).push_next(&mut dedicated);
        ALLOCATIONS.add_one();
        // SAFETY: the type is one of this device's, and is mapped only if it can be. An owner needs just these bytes.
        let (memory, mapping) = unsafe {
            let made = match core.faults.allocation.blows() || !core.may_allocate() {
                true => Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY),
                false => core.api.allocate_memory(&info, None),
            };
            let memory = Owned::new(core, made, ash::Device::free_memory)?;
            let map = || core.ok(core.api.map_memory(memory.handle, 0, vk::WHOLE_SIZE, Default::default()));
            let mapping = is_mapped.then(map).transpose()?;
            (memory, mapping.map(<*mut _>::expose_provenance))
        };
        core.census.allocations.fetch_add(1, Relaxed);
        core.census.heap_bytes[kind.heap].fetch_add(bytes as u64, Relaxed);
        let mut gaps = Gaps::default();
        gaps.add(Gap { bytes, block: 0, offset: 0 });
        Ok(Arc::new(Self { memory, kind, bytes, mapping, gaps: Mutex::new(gaps) }))
    }

    fn whole(self: Arc<Self>) -> Backing {
        let bytes = self.bytes;
        self.carve(bytes).expect("a new block is empty")
    }

    fn carve(self: Arc<Self>, bytes: usize) -> Option<Backing> {
        let mut gaps = lock(&self.gaps);
        let gap = gaps.holding(bytes).next()?;
        gaps.carve(gap, bytes);
        drop(gaps);
        Some(Backing { block: self, range: Gap { bytes, ..gap } })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let census = &self.memory.core.census;
        census.allocations.fetch_sub(1, Relaxed);
        census.heap_bytes[self.kind.heap].fetch_sub(self.bytes as u64, Relaxed);
    }
}

impl Backing {
    /// A whole allocation that is not mapped, for an image or a part of a sparse buffer.
    pub fn alone(core: &Arc<Core>, kind: MemoryType, bytes: usize) -> Result<Self> {
        Ok(Block::new(core, kind, bytes, false, None)?.whole())
    }

    /// For all of a buffer, which `needs` it. It is shared where allocations are few, and can be mapped only if its
    /// type allows.
    pub fn new(
        buffer: &Owned<vk::Buffer>,
        kind: MemoryType,
        needs: &vk::MemoryRequirements,
        is_mapped: bool,
    ) -> Result<Self> {
        let core = &buffer.core;
        let block_bytes = SHARED_BLOCK.min(core.adapter.limits.allocation);
        // All buffers have the same alignment, so whole multiples of it keep every range aligned.
        let bytes = (needs.size as usize).next_multiple_of(ALIGNMENT.max(needs.alignment as usize));
        if !core.adapter.needs(Workaround::SharedAllocations) || bytes > MAX_SHARING.min(block_bytes) {
            return Ok(Block::new(core, kind, needs.size as usize, is_mapped, Some(buffer.handle))?.whole());
        }
        let mut blocks = lock(&core.shared_blocks.0);
        blocks.retain(|block| block.strong_count() > 0);
        let suits = |block: &Arc<Block>| block.kind.index == kind.index && block.mapping.is_some() == is_mapped;
        if let Some(found) = blocks.iter().filter_map(Weak::upgrade).filter(suits).find_map(|block| block.carve(bytes))
        {
            return Ok(found);
        }
        let block = Block::new(core, kind, block_bytes, is_mapped, None)?;
        blocks.push(Arc::downgrade(&block));
        Ok(block.carve(bytes).expect("a new block is empty"))
    }

    pub fn memory(&self) -> vk::DeviceMemory {
        self.block.memory.handle
    }

    pub fn offset(&self) -> u64 {
        self.range.offset as u64
    }

    pub fn bytes(&self) -> u64 {
        self.range.bytes as u64
    }

    /// The exposed address of its first byte.
    pub fn mapping(&self) -> Option<usize> {
        self.block.mapping.map(|start| start + self.range.offset)
    }

    pub fn is_cached(&self) -> bool {
        self.block.kind.flags.contains(vk::MemoryPropertyFlags::HOST_CACHED)
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        lock(&self.block.gaps).add(self.range);
    }
}
