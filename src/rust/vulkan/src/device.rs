//! A listed device, and a backend on it.

use std::sync::{Arc, Mutex, Weak};

use ggmlrs_runtime::{
    Backend, DType, Device, DeviceInfo, Executable, Kernel, Layout, Memory, MemoryBudget, Precision, Result, Task,
    interrupt, lock,
};

use crate::adapter::Adapter;
use crate::capabilities::Capabilities;
use crate::checks::{Family, Verdicts};
use crate::executable::VulkanExecutable;
use crate::features::Features;
use crate::gpu::Gpu;
use crate::heaps::Census;
use crate::kernels::{self, Dispatches};
use crate::matrices::Implementation;
use crate::sizes::ALIGNMENT;
use crate::switches::Switches;
use crate::transfer::DeviceMemory;

#[derive(Default)]
struct Opened {
    shared: Weak<Gpu>,
    /// Opening takes up to a second, so the device stays open between uses.
    kept: Option<Arc<Gpu>>,
}

pub struct VulkanDevice {
    info: DeviceInfo,
    pub(crate) adapter: Adapter,
    pub(crate) features: Features,
    pub(crate) implementations: Vec<Implementation>,
    verdicts: Arc<Verdicts>,
    opened: Mutex<Opened>,
}

impl VulkanDevice {
    pub(crate) fn new(index: usize, adapter: Adapter) -> Arc<Self> {
        let info = DeviceInfo {
            name: format!("Vulkan{index}"),
            description: adapter.candidate.name.clone(),
            kind: adapter.kind,
            is_software: adapter.candidate.is_software,
            alignment: ALIGNMENT,
            max_allocation: adapter.limits.buffer / ALIGNMENT * ALIGNMENT,
            max_shared: adapter.limits.allocation / ALIGNMENT * ALIGNMENT,
        };
        let features = Features::of(&adapter);
        let implementations = features.implementations(&adapter);
        Arc::new(Self { info, adapter, features, implementations, verdicts: Arc::default(), opened: Mutex::default() })
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.adapter.capabilities
    }

    /// Whether its kind of hardware is known to do large work in this precision faster than the CPU of its machine.
    pub fn outruns_cpu(&self, precision: DType) -> bool {
        self.adapter.outruns_cpu(precision)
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
        let gpu = opened
            .shared
            .upgrade()
            .map_or_else(|| Gpu::open(&self.info.name, &self.adapter, self.verdicts.clone()), Ok)?;
        *opened = Opened { shared: Arc::downgrade(&gpu), kept: Some(gpu.clone()) };
        Ok(gpu)
    }

    /// Waits for its work, and no longer keeps it open.
    pub(crate) fn close(&self) {
        let mut opened = lock(&self.opened);
        opened.shared.upgrade().inspect(|gpu| drop(gpu.keep_idle()));
        opened.kept = None;
    }
}

impl Device for VulkanDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn budget(&self) -> Result<MemoryBudget> {
        self.adapter.instance.check_process()?;
        let gpu = lock(&self.opened).shared.upgrade();
        Ok(self.adapter.budget(gpu.as_ref().map_or(&Census::default(), |gpu| &gpu.census)))
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(DeviceMemory::zeroed(&self.gpu()?, bytes)?))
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

    fn fuses(&self) -> bool {
        self.gpu.may_trust(Family::Fusions)
    }

    fn has_narrow_outputs(&self) -> bool {
        true
    }

    fn rounds_product_to(&self, precision: Precision, layouts: &[Layout]) -> Option<DType> {
        kernels::rounds_product_to(&self.gpu, self.implementation, precision, layouts)
    }

    fn compile(&self, tasks: Vec<Task<Arc<dyn Memory>>>) -> Result<Box<dyn Executable>> {
        let dispatches = Dispatches::new(&self.gpu, self.implementation, &tasks)?;
        Ok(Box::new(VulkanExecutable::new(dispatches, self.switches.barriers, interrupt::check)?))
    }
}
