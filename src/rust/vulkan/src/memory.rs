//! Buffers. One that is too large for an allocation is bound sparsely to several.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use ggmlrs_runtime::{ErrorKind, Result, error};

use crate::backing::Backing;
use crate::heaps::{Location, MAPPABLE, MemoryType};
use crate::logical::{Core, Owned};
use crate::sizes::ALIGNMENT;
use crate::workarounds::Workaround;

pub struct Allocation {
    /// It is taken only when this is dropped.
    buffer: Option<Owned<vk::Buffer>>,
    backings: Vec<Backing>,
    /// At least what was asked for, and a multiple of the alignment.
    pub bytes: usize,
    pub address: u64,
}

impl Allocation {
    /// Its contents are undefined.
    pub fn new(core: &Arc<Core>, asked: usize, location: Location) -> Result<Self> {
        core.check()?;
        let adapter = &core.adapter;
        let failure = |why: &str| error!(Memory, "Failed to allocate {asked} bytes on {}: {why}.", core.name);
        let bytes = asked.max(1).next_multiple_of(ALIGNMENT);
        let limit = if location == Location::Device { adapter.limits.buffer } else { adapter.limits.allocation };
        if bytes > limit {
            return Err(failure(&format!("its limit for one allocation is {limit} bytes")));
        }
        let is_sparse = bytes > adapter.limits.allocation;
        let buffer = unbound_buffer(core, bytes, is_sparse)?;
        // SAFETY: the buffer is this device's.
        let needs = unsafe { core.api.get_buffer_memory_requirements(buffer.handle) };

        let types = adapter.types_to_try(location, &needs, &core.census);
        for &kind in &types {
            let is_mapped =
                kind.flags.contains(MAPPABLE) && (location == Location::Host || adapter.has_unified_memory());
            let backings = match is_sparse {
                true => sparse_backings(core, kind, &needs),
                false => Backing::new(&buffer, kind, &needs, is_mapped).map(|backing| vec![backing]),
            };
            match backings {
                Err(error) if error.kind == ErrorKind::Memory => {}
                backings => return Self::bound(buffer, backings?, bytes, is_sparse),
            }
        }
        Err(failure(&if types.is_empty() { "no heap is that large".into() } else { core.why_it_is_full() }))
    }

    fn bound(buffer: Owned<vk::Buffer>, backings: Vec<Backing>, bytes: usize, is_sparse: bool) -> Result<Self> {
        let core = &buffer.core;
        // SAFETY: nothing uses the buffer yet, and the backings meet its requirements.
        let address = unsafe {
            if is_sparse {
                let bind = |(number, piece): (u64, &Backing)| {
                    let bind = vk::SparseMemoryBind::default().resource_offset(number * backings[0].bytes());
                    bind.size(piece.bytes()).memory(piece.memory())
                };
                core.bind_sparsely(buffer.handle, &Vec::from_iter((0..).zip(&backings).map(bind)))?;
            } else {
                core.ok(core.api.bind_buffer_memory(buffer.handle, backings[0].memory(), backings[0].offset()))?;
            }
            core.api.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer.handle))
        };
        Ok(Self { buffer: Some(buffer), backings, bytes, address })
    }

    pub fn buffer(&self) -> vk::Buffer {
        self.buffer.as_ref().expect("it has not been dropped").handle
    }

    pub fn is_mapped(&self) -> bool {
        self.backings[0].mapping().is_some()
    }

    /// Whether the host reads its mapping as fast as its own memory.
    pub fn is_cached(&self) -> bool {
        self.is_mapped() && self.backings[0].is_cached()
    }

    /// These bytes of the mapping, which lasts as long as this does.
    pub fn mapped_pointer(&self, range: Range<usize>) -> *mut [u8] {
        let start = self.backings[0].mapping().expect("the buffer is mapped");
        assert!(range.start <= range.end && range.end <= self.bytes, "{range:?} is outside the buffer");
        std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(start + range.start), range.len())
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
        let Some(buffer) = self.buffer.take() else { return };
        let core = buffer.core.clone();
        let _idle = core.adapter.needs(Workaround::IdleBeforeFreeing).then(|| core.keep_idle());
        drop(buffer);
        self.backings.clear();
    }
}

fn unbound_buffer(core: &Arc<Core>, bytes: usize, is_sparse: bool) -> Result<Owned<vk::Buffer>> {
    let usage = vk::BufferUsageFlags::STORAGE_BUFFER
        | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS
        | vk::BufferUsageFlags::TRANSFER_SRC
        | vk::BufferUsageFlags::TRANSFER_DST;
    let info = vk::BufferCreateInfo::default().size(bytes as u64).usage(usage);
    let info = if is_sparse { info.flags(vk::BufferCreateFlags::SPARSE_BINDING) } else { info };
    // SAFETY: the size is within the device's limit, which is above that of an allocation only with sparse binding.
    unsafe { Owned::new(core, core.api.create_buffer(&info, None), ash::Device::destroy_buffer) }
}

/// All but the last have the same size.
fn sparse_backings(core: &Arc<Core>, kind: MemoryType, needs: &vk::MemoryRequirements) -> Result<Vec<Backing>> {
    let [size, alignment] = [needs.size, needs.alignment].map(|bytes| bytes as usize);
    let piece = (core.adapter.limits.allocation / alignment).max(1) * alignment;
    (0..size).step_by(piece).map(|start| Backing::alone(core, kind, piece.min(size - start))).collect()
}
