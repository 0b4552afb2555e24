//! The profile's heaps and types, over the software device's one type of memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::sync::Mutex;

use ash::vk::{self, MemoryPropertyFlags as Flags};

use crate::profiles::PROFILE;
use crate::{chained, real, work};

struct Allocation {
    device: vk::Device,
    memory_type: usize,
    bytes: u64,
}

static ALLOCATIONS: Mutex<BTreeMap<vk::DeviceMemory, Allocation>> = Mutex::new(BTreeMap::new());
/// The buffers that have memory, and so an address.
static BOUND: Mutex<BTreeSet<vk::Buffer>> = Mutex::new(BTreeSet::new());

fn used(heap: usize) -> u64 {
    let allocations = ALLOCATIONS.lock().unwrap();
    allocations.values().filter(|one| PROFILE.memory_types[one.memory_type].1 == heap).map(|one| one.bytes).sum()
}

pub unsafe extern "system" fn properties(_: vk::PhysicalDevice, answer: *mut vk::PhysicalDeviceMemoryProperties) {
    let kind = |&(property_flags, heap): &(Flags, usize)| vk::MemoryType { property_flags, heap_index: heap as u32 };
    let types: Vec<_> = PROFILE.memory_types.iter().map(kind).collect();
    let heap = |(number, &size): (usize, &u64)| {
        let is_local =
            PROFILE.memory_types.iter().any(|&(flags, heap)| heap == number && flags.contains(Flags::DEVICE_LOCAL));
        vk::MemoryHeap { size, flags: if is_local { vk::MemoryHeapFlags::DEVICE_LOCAL } else { Default::default() } }
    };
    let heaps: Vec<_> = PROFILE.heaps.iter().enumerate().map(heap).collect();
    *answer = vk::PhysicalDeviceMemoryProperties::default().memory_types(&types).memory_heaps(&heaps);
}

pub unsafe extern "system" fn properties_2(
    adapter: vk::PhysicalDevice,
    answer: &mut vk::PhysicalDeviceMemoryProperties2,
) {
    properties(adapter, &mut answer.memory_properties);
    if let Some(budget) = chained::<vk::PhysicalDeviceMemoryBudgetPropertiesEXT>(answer.p_next) {
        for (heap, &size) in PROFILE.heaps.iter().enumerate() {
            budget.heap_budget[heap] = size;
            budget.heap_usage[heap] = used(heap);
        }
    }
}

pub unsafe extern "system" fn create_buffer(
    device: vk::Device,
    info: &vk::BufferCreateInfo,
    callbacks: *const vk::AllocationCallbacks,
    buffer: *mut vk::Buffer,
) -> vk::Result {
    PROFILE.require(info.size <= PROFILE.max_buffer_bytes[1], "a buffer is too large");
    (real().device.create_buffer)(device, info, callbacks, buffer)
}

pub unsafe extern "system" fn destroy_buffer(
    device: vk::Device,
    buffer: vk::Buffer,
    callbacks: *const vk::AllocationCallbacks,
) {
    if BOUND.lock().unwrap().remove(&buffer) && PROFILE.is_moltenvk() {
        PROFILE.require(work::is_idle(device), "a buffer was destroyed during a submission");
    }
    (real().device.destroy_buffer)(device, buffer, callbacks);
}

pub unsafe extern "system" fn requirements(
    device: vk::Device,
    buffer: vk::Buffer,
    answer: *mut vk::MemoryRequirements,
) {
    (real().device.get_buffer_memory_requirements)(device, buffer, answer);
    (*answer).memory_type_bits = (1 << PROFILE.memory_types.len()) - 1;
}

pub unsafe extern "system" fn bind(
    device: vk::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    offset: u64,
) -> vk::Result {
    let mut needs = vk::MemoryRequirements::default();
    requirements(device, buffer, &mut needs);
    let fits =
        offset.is_multiple_of(needs.alignment) && offset + needs.size <= ALLOCATIONS.lock().unwrap()[&memory].bytes;
    PROFILE.require(fits, "a buffer does not fit where it is bound");
    BOUND.lock().unwrap().insert(buffer);
    (real().device.bind_buffer_memory)(device, buffer, memory, offset)
}

pub unsafe extern "system" fn allocate(
    device: vk::Device,
    info: &vk::MemoryAllocateInfo,
    callbacks: *const vk::AllocationCallbacks,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    let memory_type = info.memory_type_index as usize;
    let bytes = info.allocation_size;
    let (flags, heap) = PROFILE.memory_types[memory_type];
    let count = ALLOCATIONS.lock().unwrap().values().filter(|one| one.device == device).count();
    PROFILE.require(count < PROFILE.max_allocations as usize, "there are too many allocations");
    PROFILE.require(bytes <= PROFILE.max_allocation_bytes.min(PROFILE.heaps[heap]), "an allocation is too large");
    PROFILE.require(
        !flags.intersects(Flags::DEVICE_COHERENT_AMD | Flags::LAZILY_ALLOCATED),
        "a buffer has special memory",
    );
    if used(heap) + bytes > PROFILE.heaps[heap] {
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    }
    let outcome = (real().device.allocate_memory)(device, &info.memory_type_index(0), callbacks, memory);
    if outcome == vk::Result::SUCCESS {
        ALLOCATIONS.lock().unwrap().insert(*memory, Allocation { device, memory_type, bytes });
    }
    outcome
}

pub unsafe extern "system" fn free(
    device: vk::Device,
    memory: vk::DeviceMemory,
    callbacks: *const vk::AllocationCallbacks,
) {
    ALLOCATIONS.lock().unwrap().remove(&memory);
    (real().device.free_memory)(device, memory, callbacks);
}

pub unsafe extern "system" fn map(
    device: vk::Device,
    memory: vk::DeviceMemory,
    offset: u64,
    size: u64,
    flags: vk::MemoryMapFlags,
    address: *mut *mut c_void,
) -> vk::Result {
    let (own_flags, _) = PROFILE.memory_types[ALLOCATIONS.lock().unwrap()[&memory].memory_type];
    PROFILE.require(own_flags.contains(Flags::HOST_VISIBLE), "memory was mapped that the host cannot see");
    (real().device.map_memory)(device, memory, offset, size, flags, address)
}
