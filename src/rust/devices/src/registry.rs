//! The one table of devices: those of Vulkan, then the CPU.
//!
//! Vulkan is probed when the table is first read, so work that names only the CPU never loads a driver.

use std::any::Any;
use std::sync::Arc;

use ggmlrs_runtime::{Device, DeviceKind, Result, error, same_device};
use ggmlrs_vulkan::VulkanDevice;
use once_cell::sync::Lazy;

/// The values of `backend` that ggml's programs know, and this build lacks.
const ABSENT_OPTIONS: [&str; 4] = ["cuda", "hip", "metal", "webgpu"];

/// A kind of memory that an allocator can be asked to use.
pub struct BufferType {
    pub name: String,
    pub device: Arc<dyn Device>,
}

/// A device as users know it. There is one for each, so that its handles are identical.
pub struct Entry {
    pub device: Arc<dyn Device>,
    pub buffer_type: Arc<BufferType>,
}

impl Entry {
    pub fn new(device: Arc<dyn Device>) -> Arc<Self> {
        let buffer_type = Arc::new(BufferType { name: device.info().name.clone(), device: device.clone() });
        Arc::new(Self { device, buffer_type })
    }

    pub fn name(&self) -> &str {
        &self.device.info().name
    }

    pub fn kind(&self) -> DeviceKind {
        self.device.info().kind
    }

    pub fn vulkan(&self) -> Option<Arc<VulkanDevice>> {
        (self.device.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    pub fn pci_bus_id(&self) -> Option<String> {
        self.vulkan()?.capabilities().pci_bus_id.clone()
    }

    pub fn driver(&self) -> Option<String> {
        Some(self.vulkan()?.driver())
    }

    /// Its optional abilities. Those of the CPU are its sets of SIMD instructions.
    pub fn features(&self) -> Vec<&'static str> {
        let Some(device) = self.vulkan() else {
            return ["f64"].into_iter().chain(self.device.implementations()).filter(|&name| name != "scalar").collect();
        };
        device.features()
    }

    /// The value of `backend` that opens it.
    pub fn option(&self) -> &'static str {
        match self.kind() {
            DeviceKind::Cpu => "cpu",
            DeviceKind::Gpu | DeviceKind::IntegratedGpu => "vulkan",
            DeviceKind::Meta => "meta",
        }
    }
}

pub struct Registry {
    pub name: &'static str,
    pub entries: Vec<Arc<Entry>>,
}

static CPU: Lazy<Arc<Registry>> =
    Lazy::new(|| Arc::new(Registry { name: "CPU", entries: vec![Entry::new(ggmlrs_cpu::device().clone())] }));

static VULKAN: Lazy<Arc<Registry>> = Lazy::new(|| {
    let entries = ggmlrs_vulkan::devices().unwrap_or_default().iter().map(|device| Entry::new(device.clone()));
    Arc::new(Registry { name: "Vulkan", entries: entries.collect() })
});

pub fn cpu() -> &'static Arc<Entry> {
    &CPU.entries[0]
}

pub fn vulkan_entries() -> &'static [Arc<Entry>] {
    &VULKAN.entries
}

/// Those that have a device.
pub fn registries() -> Vec<Arc<Registry>> {
    [&*VULKAN, &*CPU].into_iter().filter(|registry| !registry.entries.is_empty()).cloned().collect()
}

pub fn entries() -> Vec<Arc<Entry>> {
    [vulkan_entries(), &CPU.entries].concat()
}

/// As [`entries`], without probing for any.
pub fn probed_entries() -> Vec<Arc<Entry>> {
    if Lazy::get(&VULKAN).is_some() { entries() } else { CPU.entries.clone() }
}

/// In any letter case. The CPU is found without probing for others.
pub fn named(name: &str) -> Option<Arc<Entry>> {
    let has_name = |entry: &&Arc<Entry>| entry.name().eq_ignore_ascii_case(name);
    CPU.entries.iter().find(has_name).or_else(|| vulkan_entries().iter().find(has_name)).cloned()
}

fn pick(entries: &[Arc<Entry>], index: i32) -> Result<Arc<Entry>> {
    usize::try_from(index).ok().and_then(|index| entries.get(index)).cloned().ok_or_else(|| {
        let describe = |(index, entry): (usize, &Arc<Entry>)| format!("{index} ({})", entry.device.info().description);
        let available: Vec<_> = entries.iter().enumerate().map(describe).collect();
        error!(Argument, "Invalid device index {index} in `device`; available: {}.", available.join(", "))
    })
}

pub fn vulkan_entry(index: i32) -> Result<Arc<Entry>> {
    ggmlrs_vulkan::devices().map_err(|reason| {
        error!(
            Device,
            "No Vulkan devices, so \"vulkan\" is not registered in this build: {reason}. Invalid device index {index}."
        )
    })?;
    pick(vulkan_entries(), index)
}

/// Discrete GPUs, then integrated ones, then the CPU. An emulated GPU is slower than the CPU backend.
pub(crate) fn ranked() -> Vec<Arc<Entry>> {
    let mut all = vulkan_entries().to_vec();
    all.retain(|entry| !entry.device.info().is_software && entry.vulkan().is_some_and(|device| device.is_usable()));
    all.sort_by_key(|entry| entry.kind() == DeviceKind::IntegratedGpu);
    all.push(cpu().clone());
    all
}

/// The device that a value of `backend` and an index name.
pub fn select(option: &str, index: i32) -> Result<Arc<Entry>> {
    match option.to_lowercase().as_str() {
        "best" => pick(&ranked(), index),
        "cpu" => pick(&CPU.entries, index),
        "vulkan" => vulkan_entry(index),
        known if ABSENT_OPTIONS.contains(&known) => Err(error!(
            Unsupported,
            "the backend \"{known}\" is not registered in this build. GPUs run through \"vulkan\"."
        )),
        _ => Err(error!(Argument, "`backend` must be \"best\", \"cpu\" or \"vulkan\", not {option:.60?}.")),
    }
}

/// What ggml's interface says that a device can do.
#[derive(Clone, Copy, Default)]
pub struct Caps {
    pub is_async: bool,
    pub has_host_buffer: bool,
    pub takes_host_pointers: bool,
    pub has_events: bool,
}

impl Entry {
    pub fn caps(&self) -> Caps {
        let is_host = self.kind() == DeviceKind::Cpu;
        Caps { is_async: !is_host, has_host_buffer: false, takes_host_pointers: is_host, has_events: !is_host }
    }

    /// Whether it can work on memory of this type where that lies. A meta device counts as its first member.
    pub fn supports(&self, memory: &BufferType) -> bool {
        let first = |device: &Arc<dyn Device>| device.members().first().unwrap_or(device).clone();
        same_device(&first(&self.device), &first(&memory.device))
    }
}
