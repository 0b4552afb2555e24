//! Buffers, each with an allocation of its own, or with several if one would be too large.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk::{self, MemoryPropertyFlags as Flags};
use ggmlrs_runtime::{ALLOCATIONS, Result, ensure, error};

use crate::logical::{Core, Owned};
use crate::sizes::ALIGNMENT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Device,
    /// Mapped and coherent.
    Host,
}

pub struct Allocation {
    buffer: Owned<vk::Buffer>,
    memories: Vec<Owned<vk::DeviceMemory>>,
    location: Location,
    /// At least what was asked for, and a multiple of the alignment.
    pub bytes: usize,
    pub address: u64,
    /// The exposed address of the mapping, if it is on the host.
    mapping: usize,
}

impl Allocation {
    /// Its contents are undefined.
    pub fn new(core: &Arc<Core>, asked: usize, location: Location) -> Result<Self> {
        core.check()?;
        let name = &core.name;
        let limits = &core.adapter.limits;
        let failure = |why: &str| error!(Memory, "Failed to allocate {asked} bytes on {name}: {why}.");
        let bytes = asked.max(1).next_multiple_of(ALIGNMENT);
        let limit = if location == Location::Device { limits.buffer } else { limits.allocation };
        if bytes > limit {
            return Err(failure(&format!("its limit for one allocation is {limit} bytes")));
        }
        let sparse = bytes > limits.allocation;
        ensure!(
            core.census.allocations.load(Relaxed) < limits.allocation_count,
            Memory,
            "Failed to allocate on {name}: it allows {} buffers at a time. Put more tensors into each.",
            limits.allocation_count
        );
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        let api = &core.api;
        // SAFETY: each call gets live handles of this device, a size within its limit and a type that the buffer takes.
        unsafe {
            let info = vk::BufferCreateInfo::default().size(bytes as u64).usage(usage);
            let info = if sparse { info.flags(vk::BufferCreateFlags::SPARSE_BINDING) } else { info };
            let buffer = Owned::new(core, api.create_buffer(&info, None), ash::Device::destroy_buffer)?;
            let needs = api.get_buffer_memory_requirements(buffer.handle);
            let memory_type = memory_type(core, &needs, location).ok_or_else(|| failure("no heap is that large"))?;
            let allocate = |size: u64| {
                let mut addressed =
                    vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
                let info = vk::MemoryAllocateInfo::default().allocation_size(size).memory_type_index(memory_type);
                ALLOCATIONS.add_one();
                let made = match core.faults.allocation.blows() {
                    true => Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY),
                    false => api.allocate_memory(&info.push_next(&mut addressed), None),
                };
                if matches!(made, Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY)) {
                    return Err(failure(&format!("{} are free", core.adapter.budget(core.census.device_bytes()).free)));
                }
                Owned::new(core, made, ash::Device::free_memory)
            };
            let piece =
                if sparse { (limits.allocation as u64 / needs.alignment).max(1) * needs.alignment } else { needs.size };
            let pieces =
                (0..needs.size.div_ceil(piece)).map(|index| (index * piece, piece.min(needs.size - index * piece)));
            let memories = pieces.clone().map(|(_, size)| allocate(size)).collect::<Result<Vec<_>>>()?;
            if sparse {
                let bind = |((offset, size), memory): (_, &Owned<_>)| {
                    vk::SparseMemoryBind::default().resource_offset(offset).size(size).memory(memory.handle)
                };
                core.bind_sparsely(buffer.handle, &pieces.zip(&memories).map(bind).collect::<Vec<_>>())?;
            } else {
                core.ok(api.bind_buffer_memory(buffer.handle, memories[0].handle, 0))?;
            }
            let address = api.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer.handle));
            let mapping = match location {
                Location::Host => core.ok(api.map_memory(memories[0].handle, 0, vk::WHOLE_SIZE, Default::default()))?,
                Location::Device => std::ptr::null_mut(),
            };
            let allocation = Self { buffer, memories, location, bytes, address, mapping: mapping.expose_provenance() };
            core.census.allocations.fetch_add(allocation.memories.len(), Relaxed);
            core.census.device_bytes.fetch_add(allocation.device_bytes(), Relaxed);
            Ok(allocation)
        }
    }

    pub fn buffer(&self) -> vk::Buffer {
        self.buffer.handle
    }

    fn device_bytes(&self) -> u64 {
        if self.location == Location::Device { self.bytes as u64 } else { 0 }
    }

    /// These bytes of the mapping, which lasts as long as this does.
    pub fn mapped_pointer(&self, range: Range<usize>) -> *mut [u8] {
        assert!(self.location == Location::Host && range.end <= self.bytes, "{range:?} is not mapped");
        std::ptr::slice_from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut(self.mapping + range.start),
            range.len(),
        )
    }

    /// # Safety
    /// No pending work touches these bytes while the slice is in use.
    pub unsafe fn mapped(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the caller's promise, and `&mut self` keeps other threads off.
        unsafe { &mut *self.mapped_pointer(range) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let census = &self.buffer.core.census;
        census.allocations.fetch_sub(self.memories.len(), Relaxed);
        census.device_bytes.fetch_sub(self.device_bytes(), Relaxed);
    }
}

/// Drivers list the plainest and fastest of equal types first.
fn memory_type(core: &Core, needs: &vk::MemoryRequirements, location: Location) -> Option<u32> {
    let (required, preferred) = match location {
        Location::Device => (Flags::DEVICE_LOCAL, Flags::empty()),
        // Reading uncached memory is a hundred times slower.
        Location::Host => (Flags::HOST_VISIBLE | Flags::HOST_COHERENT, Flags::HOST_CACHED),
    };
    let memory = &core.adapter.memory;
    let suits = |&(index, kind): &(u32, &vk::MemoryType)| {
        needs.memory_type_bits & (1 << index) != 0
            && kind.property_flags.contains(required)
            && memory.memory_heaps[kind.heap_index as usize].size >= needs.size
    };
    let types = (0..).zip(memory.memory_types_as_slice()).filter(suits);
    types.min_by_key(|(_, kind)| !kind.property_flags.contains(preferred)).map(|(index, _)| index)
}
