//! What the engine needs of a device.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::{DType, Kernel, Layout, Precision, Result, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Cpu,
    Gpu,
    IntegratedGpu,
    /// Several devices as one.
    Meta,
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// Such as `CPU` or `Vulkan0`.
    pub name: String,
    pub description: String,
    pub kind: DeviceKind,
    /// A GPU emulated on the processor, which no automatic choice should take.
    pub is_software: bool,
    /// Tensors in a buffer start at multiples of this.
    pub alignment: usize,
    /// The bytes of the largest single allocation.
    pub max_allocation: usize,
    /// Tensors share an allocation up to this size. A larger one may cost the device more.
    pub max_shared: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget {
    pub free: u64,
    pub total: u64,
}

pub trait Device: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// The devices behind a meta device.
    fn members(&self) -> &[Arc<dyn Device>] {
        &[]
    }

    fn budget(&self) -> Result<MemoryBudget>;

    /// Zeroed memory of at most [`DeviceInfo::max_allocation`] bytes.
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// The names of the sets of kernels that it can run, fastest first.
    fn implementations(&self) -> Vec<&'static str>;

    /// A new backend with the implementation at this position. All backends of a device can use all of its memory.
    fn open_with(self: Arc<Self>, implementation: usize) -> Result<Arc<dyn Backend>>;

    fn open(self: Arc<Self>) -> Result<Arc<dyn Backend>> {
        self.open_with(0)
    }
}

pub fn same_device(a: &Arc<dyn Device>, b: &Arc<dyn Device>) -> bool {
    std::ptr::addr_eq(Arc::as_ptr(a), Arc::as_ptr(b))
}

/// One allocation. Transfers go piece by piece through callbacks, so that values can be converted straight into and
/// out of staging memory. A callback gets the piece's position within the range; pieces hold whole elements.
pub trait Memory: Any + Send + Sync {
    fn read(&self, range: Range<usize>, sink: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()>;

    /// `source` must set every byte that it is given, unless the memory is the host's, where it sees the old bytes.
    fn write(&self, range: Range<usize>, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()>;

    /// As [`Self::write`], without waiting behind what the device is computing from other bytes.
    fn write_beside_work(&self, range: Range<usize>, source: &mut dyn FnMut(usize, &mut [u8])) -> Result<()> {
        self.write(range, source)
    }
}

impl dyn Memory {
    pub fn read_into(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.read(offset..offset + bytes.len(), &mut |at, piece| {
            bytes[at..at + piece.len()].copy_from_slice(piece);
            Ok(())
        })
    }

    pub fn write_from(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.write(offset..offset + bytes.len(), &mut |at, piece| piece.copy_from_slice(&bytes[at..at + piece.len()]))
    }

    /// Copies `range` into another allocation, on any device.
    pub fn copy_to(&self, range: Range<usize>, other: &dyn Memory, offset: usize) -> Result<()> {
        self.read(range, &mut |at, piece| other.write_from(offset + at, piece))
    }
}

/// A device with a choice of kernels and settings.
pub trait Backend: Any + Send + Sync {
    fn device(&self) -> Arc<dyn Device>;

    /// The backends behind that of a meta device. The first does its work, and the others help with split tensors.
    fn members(&self) -> &[Arc<dyn Backend>] {
        &[]
    }

    /// `layouts` are the output's, then the inputs'. Attention and convolution are composed of other kernels unless
    /// every backend of a plan has its own. A backend that has a kernel and a program also has that kernel with the
    /// program as its epilogue.
    fn supports(&self, kernel: &Kernel, layouts: &[Layout]) -> bool;

    /// Whether the planner may join its tasks into a [`Kernel::Fused`].
    fn fuses(&self) -> bool {
        self.members().iter().all(|member| member.fuses())
    }

    /// Whether its products, norms and attention take an output of F16 or BF16.
    fn has_narrow_outputs(&self) -> bool {
        false
    }

    /// The type of 16 bits to which it rounds the F32 input of a product with these layouts, if it does. Only a backend
    /// that [has narrow outputs](Self::has_narrow_outputs) may give one.
    fn rounds_product_to(&self, _precision: Precision, _layouts: &[Layout]) -> Option<DType> {
        None
    }

    /// Prepares tasks to run in order. Their memory is this device's; the result must not keep it alive.
    fn compile(&self, tasks: Vec<Task<Arc<dyn Memory>>>) -> Result<Box<dyn Executable>>;
}

/// Compiled tasks that can run again and again. The caller drives a run, so that it can keep several devices busy and
/// look for interrupts.
pub trait Executable: Send {
    /// Begins a run, and returns without waiting.
    ///
    /// # Safety
    /// The tasks' memory must stay alive, and be left alone, until `advance` has returned `true` or `cancel` has
    /// returned. One of the two must happen before the next start, and before this is dropped.
    unsafe fn start(&mut self) -> Result<()>;

    /// Moves the run on for about `patience` at most, and says whether it has finished.
    fn advance(&mut self, patience: Duration) -> Result<bool>;

    /// Points it at other memory between runs, and says whether it did. Only an executable with a [`Kernel::Custom`]
    /// may decline, and must then be compiled again.
    ///
    /// `tasks` are those that it was compiled from, but for where their operands lie. Each has moved by a multiple of
    /// the device's alignment, and operands overlap just as they did. That holds for two inputs too: a kernel that was
    /// given the same matrix twice may read only one of them. The old memory may be gone. A task is
    /// left out if none of its operands has moved.
    fn rebind(&mut self, tasks: &[Option<Task<Arc<dyn Memory>>>]) -> Result<bool>;

    /// Drops the work that has not begun, and waits for the rest.
    ///
    /// `protected` are sorted, disjoint ranges of positions among the tasks. If any part of one has begun, it is run to
    /// its end, and so are the tasks before it. An operator that works in place is thus never left half done.
    fn cancel(&mut self, protected: &[Range<usize>]);
}
