//! The CPU backend.
//!
//! Kernels are written once over [`simd::Vector`] and compiled for each [`Level`]. Each cuts its task into chunks that
//! write different elements, and no element's arithmetic depends on the cut, so results do not depend on the number
//! of threads.

mod kernels;
mod memory;
mod pool;
mod simd;
mod system;
mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ggmlrs_runtime::{
    Backend, Device, DeviceInfo, DeviceKind, Executable, Kernel, Layout, Memory, MemoryBudget, Result, Task, ensure,
    error, live_bytes_on,
};
pub use memory::{advise_huge_pages, borrow};
use once_cell::sync::Lazy;
pub use simd::Level;
pub use workers::for_each;

/// More threads than this are never started.
const MAX_THREADS: usize = 256;

/// Asking the system how much memory is free costs little beside an allocation of this size.
const CHECKED_BYTES: usize = 64 << 20;

struct CpuDevice {
    info: DeviceInfo,
}

/// The one CPU device.
pub fn device() -> &'static Arc<dyn Device> {
    static DEVICE: Lazy<Arc<dyn Device>> = Lazy::new(|| {
        let info = DeviceInfo {
            name: "CPU".into(),
            description: system::processor_name().unwrap_or_else(|| "CPU".into()),
            kind: DeviceKind::Cpu,
            is_software: false,
            alignment: 32,
            max_allocation: isize::MAX as usize / 2,
            max_shared: isize::MAX as usize / 2,
        };
        Arc::new(CpuDevice { info })
    });
    &DEVICE
}

/// The cores that this process may use.
pub fn core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Device for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn budget(&self) -> Result<MemoryBudget> {
        system::memory().ok_or_else(|| error!(Device, "the system does not say how much memory it has."))
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        // Linux grants more than it has, and ends the process when that is touched.
        if bytes >= CHECKED_BYTES
            && let Some(room) = system::room(live_bytes_on(device()))
        {
            ensure!(bytes as u64 <= room, Memory, "Failed to allocate {bytes} bytes on the CPU: {room} are free.");
        }
        Ok(Arc::new(memory::HostMemory::new(bytes)?))
    }

    fn implementations(&self) -> Vec<&'static str> {
        Level::available().into_iter().map(Level::name).collect()
    }

    fn open_with(self: Arc<Self>, implementation: usize) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(CpuBackend::new(Level::available()[implementation], core_count())))
    }
}

pub struct CpuBackend {
    level: Level,
    /// Shared with the executables, which read it at each start.
    threads: Arc<AtomicUsize>,
}

impl CpuBackend {
    pub fn new(level: Level, threads: usize) -> Self {
        let backend = Self { level, threads: Arc::default() };
        backend.set_threads(threads);
        backend
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn set_threads(&self, threads: usize) {
        self.threads.store(threads.clamp(1, MAX_THREADS), Relaxed);
    }
}

impl Backend for CpuBackend {
    fn device(&self) -> Arc<dyn Device> {
        device().clone()
    }

    fn supports(&self, kernel: &Kernel, _: &[Layout]) -> bool {
        !matches!(
            kernel,
            Kernel::Custom(_) | Kernel::Nested(_) | Kernel::MatMulWithPrologue(_) | Kernel::RadixPass { .. }
        )
    }

    fn compile(&self, tasks: Vec<Task<Arc<dyn Memory>>>) -> Result<Box<dyn Executable>> {
        let tasks = tasks.iter().map(memory::resolve).collect();
        Ok(Box::new(pool::CpuExecutable::new(tasks, self.level, self.threads.clone())))
    }
}
