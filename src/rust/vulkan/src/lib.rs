//! The Vulkan backend.
//!
//! The loader is opened at run time, and only when something asks for devices. Objects keep their parents alive, so
//! they are destroyed in a valid order whichever is dropped first. A forked child destroys nothing that it inherited.

mod capabilities;
mod commands;
mod custom;
mod executable;
mod features;
mod gpu;
mod hazards;
mod instance;
mod kernels;
mod logical;
mod matrices;
mod memory;
mod pipelines;
mod prune;
mod records;
mod select;
mod sizes;
mod staging;
mod switches;
mod transfer;

/// The objects beneath the backend, for a crate that records commands of its own.
pub mod raw {
    pub use crate::commands::{Commands, Recorder};
    pub use crate::custom::{CustomDispatch, CustomShader, custom_kernel};
    pub use crate::features::Features;
    pub use crate::gpu::Gpu;
    pub use crate::hazards::{Footprint, barriers};
    pub use crate::logical::{Core, Owned};
    pub use crate::memory::{Allocation, Location};
    pub use crate::pipelines::compile as compile_pipeline;
    pub use crate::transfer::DeviceMemory;
}

use std::sync::{Arc, Mutex, Weak};

pub use capabilities::Capabilities;
use ggmlrs_runtime::{
    Backend, Device, DeviceInfo, Executable, Kernel, Layout, Memory, MemoryBudget, Result, Task, lock,
};
use once_cell::sync::OnceCell;

use crate::capabilities::Adapter;
use crate::features::Features;
use crate::gpu::Gpu;
use crate::instance::Instance;
use crate::matrices::Implementation;
use crate::sizes::ALIGNMENT;
use crate::switches::Switches;

static INSTANCE: OnceCell<std::result::Result<&'static Instance, String>> = OnceCell::new();
static DEVICES: OnceCell<std::result::Result<Vec<Arc<VulkanDevice>>, String>> = OnceCell::new();

/// The usable devices, of which there is at least one, or else the reason why there is none.
pub fn devices() -> std::result::Result<&'static [Arc<VulkanDevice>], &'static str> {
    DEVICES.get_or_init(probe).as_deref().map_err(String::as_str)
}

fn probe() -> std::result::Result<Vec<Arc<VulkanDevice>>, String> {
    let instance = INSTANCE.get_or_init(Instance::open).clone()?;
    let mut adapters = Adapter::all(instance)?;
    let switches = Switches::from_environment().map_err(|error| error.message)?;
    adapters.iter_mut().for_each(|adapter| switches.adjust(adapter));
    let visible = std::env::var_os(select::VARIABLE).unwrap_or_default();
    let candidates: Vec<_> = adapters.iter().map(|adapter| adapter.candidate.clone()).collect();
    let chosen = select::choose(&candidates, &visible.to_string_lossy())?;
    Ok(chosen.into_iter().enumerate().map(|(index, at)| VulkanDevice::new(index, adapters[at].clone())).collect())
}

/// The names of the members of each of the driver's device groups, whether they are listed or not.
pub fn device_groups() -> Result<Vec<Vec<String>>> {
    INSTANCE.get_or_init(Instance::open).as_ref().map_or(Ok(Vec::new()), |instance| instance.device_groups())
}

fn probed() -> &'static [Arc<VulkanDevice>] {
    DEVICES.get().and_then(|devices| devices.as_deref().ok()).unwrap_or_default()
}

/// Whether this process was forked from one that had found devices. It cannot use them.
pub fn is_inherited() -> bool {
    probed().first().is_some_and(|device| device.adapter.instance.is_inherited())
}

/// Waits for work in flight, and closes each device as soon as nothing uses it. It is opened again when needed.
pub fn shutdown() {
    for device in probed() {
        let mut opened = lock(&device.opened);
        opened.shared.upgrade().inspect(|gpu| gpu.wait_until_idle());
        opened.kept = None;
    }
}

#[derive(Default)]
struct Opened {
    shared: Weak<Gpu>,
    /// Opening takes up to a second, so the device stays open between uses.
    kept: Option<Arc<Gpu>>,
}

pub struct VulkanDevice {
    info: DeviceInfo,
    adapter: Adapter,
    implementations: Vec<Implementation>,
    opened: Mutex<Opened>,
}

impl VulkanDevice {
    fn new(index: usize, adapter: Adapter) -> Arc<Self> {
        let info = DeviceInfo {
            name: format!("Vulkan{index}"),
            description: adapter.candidate.name.clone(),
            kind: adapter.kind,
            is_software: adapter.candidate.is_software,
            alignment: ALIGNMENT,
            max_allocation: adapter.limits.buffer / ALIGNMENT * ALIGNMENT,
            max_shared: adapter.limits.allocation / ALIGNMENT * ALIGNMENT,
        };
        let implementations = Features::of(&adapter).implementations(&adapter);
        Arc::new(Self { info, adapter, implementations, opened: Mutex::default() })
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.adapter.capabilities
    }

    /// False in a forked process, and once it is lost.
    pub fn is_usable(&self) -> bool {
        !self.adapter.instance.is_inherited()
            && lock(&self.opened).shared.upgrade().is_none_or(|gpu| gpu.check().is_ok())
    }

    /// The logical device, which all backends and all memory of this device share.
    pub fn gpu(&self) -> Result<Arc<Gpu>> {
        self.adapter.instance.check_process()?;
        let mut opened = lock(&self.opened);
        let gpu = opened.shared.upgrade().map_or_else(|| Gpu::open(&self.info.name, &self.adapter), Ok)?;
        *opened = Opened { shared: Arc::downgrade(&gpu), kept: Some(gpu.clone()) };
        Ok(gpu)
    }
}

impl Device for VulkanDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn budget(&self) -> Result<MemoryBudget> {
        self.adapter.instance.check_process()?;
        let gpu = lock(&self.opened).shared.upgrade();
        Ok(self.adapter.budget(gpu.map_or(0, |gpu| gpu.census.device_bytes())))
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(transfer::DeviceMemory::zeroed(&self.gpu()?, bytes)?))
    }

    fn implementations(&self) -> Vec<&'static str> {
        self.implementations.iter().map(|implementation| implementation.name()).collect()
    }

    fn open_with(self: Arc<Self>, implementation: usize) -> Result<Arc<dyn Backend>> {
        let gpu = self.gpu()?;
        let switches = Switches::from_environment()?;
        gpu.check()?;
        switches.arm(&gpu.faults);
        Ok(Arc::new(VulkanBackend {
            gpu,
            switches,
            implementation: self.implementations[implementation],
            device: self,
        }))
    }
}

struct VulkanBackend {
    device: Arc<VulkanDevice>,
    gpu: Arc<Gpu>,
    implementation: Implementation,
    switches: Switches,
}

impl Backend for VulkanBackend {
    fn device(&self) -> Arc<dyn Device> {
        self.device.clone()
    }

    fn supports(&self, kernel: &Kernel, layouts: &[Layout]) -> bool {
        !self.switches.without.iter().any(|name| name == kernel.name())
            && kernels::supports(&self.gpu, self.implementation, kernel, layouts)
    }

    fn compile(&self, tasks: Vec<Task<Arc<dyn Memory>>>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(executable::VulkanExecutable::new(&self.gpu, self.implementation, &tasks, &self.switches)?))
    }
}
