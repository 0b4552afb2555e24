//! Which of a device's heaps and types of memory are used, and how full they are.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ash::ext;
use ash::vk::{self, MemoryPropertyFlags as Flags};
use ggmlrs_runtime::MemoryBudget;

use crate::adapter::Adapter;
use crate::workarounds::Workaround;

/// Mapped memory must be coherent, since nothing flushes it.
pub const MAPPABLE: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// It may be mapped too, where memory is unified.
    Device,
    /// Mapped.
    Host,
}

/// What is allocated on one device.
#[derive(Default)]
pub struct Census {
    pub(crate) allocations: AtomicUsize,
    pub(crate) heap_bytes: [AtomicU64; vk::MAX_MEMORY_HEAPS],
}

#[derive(Clone, Copy)]
pub struct MemoryType {
    pub index: u32,
    pub heap: usize,
    pub flags: Flags,
}

impl Adapter {
    pub fn has_unified_memory(&self) -> bool {
        self.needs(Workaround::UnifiedMemory)
    }

    /// Those for a location, best first. Drivers list the plainest and fastest of equal types first.
    fn types_for(&self, location: Location) -> Vec<MemoryType> {
        let ordinary = Flags::DEVICE_LOCAL | MAPPABLE | Flags::HOST_CACHED;
        let mut types: Vec<MemoryType> = ((0..).zip(self.memory.memory_types_as_slice()))
            .map(|(index, kind)| MemoryType { index, heap: kind.heap_index as usize, flags: kind.property_flags })
            .filter(|kind| ordinary.contains(kind.flags))
            .collect();
        match location {
            Location::Device if self.has_unified_memory() => {
                types.sort_by_key(|kind| (!kind.flags.contains(MAPPABLE), !kind.flags.contains(Flags::DEVICE_LOCAL)));
            }
            Location::Device => types.retain(|kind| kind.flags.contains(Flags::DEVICE_LOCAL)),
            Location::Host => {
                types.retain(|kind| kind.flags.contains(MAPPABLE));
                // Reading uncached memory is a hundred times slower.
                types.sort_by_key(|kind| !kind.flags.contains(Flags::HOST_CACHED));
            }
        }
        types
    }

    /// The types to try for a buffer, in order. There are several only where memory is unified.
    pub fn types_to_try(&self, location: Location, needs: &vk::MemoryRequirements, census: &Census) -> Vec<MemoryType> {
        let mut types = self.types_for(location);
        types.retain(|kind| {
            needs.memory_type_bits & (1 << kind.index) != 0 && self.memory.memory_heaps[kind.heap].size >= needs.size
        });
        if self.has_unified_memory() {
            // Windows lets a heap be overfilled, and then pages it. So one that is full comes last.
            let budgets = self.heap_budgets(census);
            types.sort_by_key(|kind| budgets[kind.heap].free < needs.size);
        } else {
            types.truncate(1);
        }
        types
    }

    /// For each heap. Where the driver reports no budget, all but our own bytes count as free.
    fn heap_budgets(&self, census: &Census) -> Vec<MemoryBudget> {
        let is_reported = self.has(ext::memory_budget::NAME);
        let mut reported = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        if is_reported {
            let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut reported);
            // SAFETY: the device has the extension.
            unsafe { self.instance.api.get_physical_device_memory_properties2(self.handle, &mut properties) };
        }
        let budget = |(index, heap): (usize, &vk::MemoryHeap)| {
            let free = match is_reported {
                true => reported.heap_budget[index].saturating_sub(reported.heap_usage[index]),
                false => heap.size.saturating_sub(census.heap_bytes[index].load(Relaxed)),
            };
            MemoryBudget { free: free.min(heap.size), total: heap.size }
        };
        self.memory.memory_heaps_as_slice().iter().enumerate().map(budget).collect()
    }

    /// Of the largest heap on the device, or of all if memory is unified.
    pub fn budget(&self, census: &Census) -> MemoryBudget {
        let types = self.types_for(Location::Device);
        let budgets = self.heap_budgets(census).into_iter().enumerate();
        let used = budgets.filter(|(heap, _)| types.iter().any(|kind| kind.heap == *heap)).map(|(_, budget)| budget);
        let nothing = MemoryBudget { free: 0, total: 0 };
        if !self.has_unified_memory() {
            return used.max_by_key(|budget| budget.total).unwrap_or(nothing);
        }
        used.fold(nothing, |sum, heap| MemoryBudget { free: sum.free + heap.free, total: sum.total + heap.total })
    }
}
