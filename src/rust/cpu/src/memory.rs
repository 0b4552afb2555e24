//! Host memory.

use std::alloc::Layout;
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ggmlrs_runtime::{ALLOCATIONS, Memory, Operand, Result, Task, error};

const CACHE_LINE: usize = 64;

/// A pointer that may cross threads. The engine orders the accesses to what it points at.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub *mut u8);

// SAFETY: an address alone gives no access; each dereference has its own argument.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

pub struct HostMemory {
    /// None if the bytes are borrowed.
    allocation: Option<(Address, Layout)>,
    start: Address,
    bytes: usize,
}

impl HostMemory {
    pub fn new(bytes: usize) -> Result<Self> {
        let failure = || error!(Memory, "Failed to allocate {bytes} bytes on the CPU.");
        // With a small alignment this is `calloc`, which commits no page until it is touched.
        let layout = Layout::from_size_align(bytes + CACHE_LINE, 1).map_err(|_| failure())?;
        ALLOCATIONS.add_one();
        // SAFETY: the size is not zero.
        let allocation = unsafe { std::alloc::alloc_zeroed(layout) };
        if allocation.is_null() {
            return Err(failure());
        }
        let start = allocation.wrapping_add(allocation.addr().next_multiple_of(CACHE_LINE) - allocation.addr());
        advise_huge_pages(std::ptr::slice_from_raw_parts_mut(start, bytes));
        Ok(Self { allocation: Some((Address(allocation), layout)), start: Address(start), bytes })
    }

    fn pointer_to(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.bytes, "{range:?} is outside {} bytes", self.bytes);
        self.start.0.wrapping_add(range.start)
    }
}

/// Doubles as memory of the CPU, without a copy.
///
/// # Safety
/// They outlive every use of the result, nothing else touches them during one, and they are written only if they may
/// be.
pub unsafe fn borrow(values: *const [f64]) -> Arc<dyn Memory> {
    let start = Address(values.cast_mut().cast());
    let bytes = values.len() * size_of::<f64>();
    Arc::new(HostMemory { allocation: None, start, bytes })
}

/// Large tensors fault in faster, and strided kernels miss the TLB less, on huge pages.
pub fn advise_huge_pages(memory: *mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skip = memory.addr().next_multiple_of(HUGE_PAGE) - memory.addr();
    let _start = memory.cast::<u8>().wrapping_add(skip);
    let _bytes = memory.len().saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
    #[cfg(target_os = "linux")]
    if _bytes > 0 {
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(_start.cast(), _bytes, libc::MADV_HUGEPAGE) };
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Some((allocation, layout)) = self.allocation {
            // SAFETY: allocated in `new` with this layout.
            unsafe { std::alloc::dealloc(allocation.0, layout) }
        }
    }
}

impl Memory for HostMemory {
    fn read(&self, range: Range<usize>, sink: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        // SAFETY: the range is checked and initialised, and the engine lets no writer run meanwhile.
        sink(0, unsafe { std::slice::from_raw_parts(self.pointer_to(&range), range.len()) })
    }

    fn write(&self, range: Range<usize>, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        // SAFETY: the range is checked and initialised, and the engine lets nothing else touch it meanwhile.
        source(0, unsafe { std::slice::from_raw_parts_mut(self.pointer_to(&range), range.len()) });
        Ok(())
    }
}

/// The address of an operand's first element. It checks that all its elements lie in its memory.
pub fn address_of(operand: &Operand<Arc<dyn Memory>>) -> Address {
    let memory: &HostMemory = (&*operand.place as &dyn Any).downcast_ref().expect("a CPU task has host memory");
    Address(memory.pointer_to(&operand.bytes()))
}

/// The same task, with the address of each operand's first element in place of its memory.
pub fn resolve(task: &Task<Arc<dyn Memory>>) -> Task<Address> {
    task.map_operands(|operand| Operand { place: address_of(operand), offset: 0, layout: operand.layout })
}
