//! The Vulkan backend.
//!
//! The loader is opened at run time, and only when something asks for devices. Objects keep their parents alive, so
//! they are destroyed in a valid order whichever is dropped first. A forked child destroys nothing that it inherited.

mod adapter;
mod backing;
mod capabilities;
mod checks;
mod commands;
mod custom;
mod device;
mod driver;
mod executable;
mod features;
mod gpu;
mod hazards;
mod heaps;
mod image;
mod instance;
mod kernels;
mod loader;
mod logical;
mod matrices;
mod memory;
mod pacing;
mod pipelines;
mod prune;
mod records;
mod report;
mod select;
mod sizes;
mod spirv;
mod staging;
mod submissions;
mod switches;
mod transfer;
mod wide_products;
mod workarounds;

/// The objects beneath the backend, for a crate that records commands of its own.
pub mod raw {
    pub use crate::commands::{Commands, Recorder};
    pub use crate::custom::{CustomDispatch, CustomShader, custom_kernel};
    pub use crate::features::Features;
    pub use crate::gpu::Gpu;
    pub use crate::hazards::{Footprint, barriers};
    pub use crate::heaps::Location;
    pub use crate::image::Image;
    pub use crate::logical::{Core, Owned};
    pub use crate::memory::Allocation;
    pub use crate::pipelines::compile as compile_pipeline;
    pub use crate::transfer::DeviceMemory;
}

use std::sync::Arc;

pub use capabilities::Capabilities;
pub use device::VulkanDevice;
use ggmlrs_runtime::Result;
pub use loader::Attempt;
use once_cell::sync::Lazy;
pub use report::{Check, Found};

use crate::adapter::Adapter;
use crate::loader::Search;
use crate::switches::Switches;

static SEARCH: Lazy<Search> = Lazy::new(loader::search);
static PROBE: Lazy<Probe> = Lazy::new(Probe::new);

struct Probe {
    /// All that the drivers have.
    adapters: Vec<Adapter>,
    /// Those that are listed, or why none is.
    devices: std::result::Result<Vec<Arc<VulkanDevice>>, String>,
}

impl Probe {
    fn new() -> Self {
        let all = || {
            let switches = Switches::from_environment().map_err(|error| error.message)?;
            Adapter::all(SEARCH.instance.clone()?, &switches)
        };
        let adapters = match all() {
            Ok(adapters) => adapters,
            Err(reason) => return Self { adapters: Vec::new(), devices: Err(reason) },
        };
        let visible = std::env::var_os(select::VARIABLE).unwrap_or_default();
        let candidates: Vec<_> = adapters.iter().map(|adapter| adapter.candidate.clone()).collect();
        let device = |(index, at): (usize, usize)| VulkanDevice::new(index, adapters[at].clone().with_matrices());
        let chosen = select::choose(&candidates, &visible.to_string_lossy());
        Self { devices: chosen.map(|chosen| chosen.into_iter().enumerate().map(device).collect()), adapters }
    }
}

/// The usable devices, of which there is at least one, or else the reason why there is none.
pub fn devices() -> std::result::Result<&'static [Arc<VulkanDevice>], &'static str> {
    PROBE.devices.as_deref().map_err(String::as_str)
}

/// Where the loader was sought, in order.
pub fn loader_attempts() -> &'static [Attempt] {
    &SEARCH.attempts
}

/// Every device of the drivers, whether it is listed or not.
pub fn found() -> Vec<Found> {
    PROBE.adapters.iter().map(|adapter| Found::new(adapter, devices().unwrap_or_default())).collect()
}

/// The names of the members of each of the driver's device groups, whether they are listed or not.
pub fn device_groups() -> Result<Vec<Vec<String>>> {
    SEARCH.instance.as_ref().map_or(Ok(Vec::new()), |instance| instance.device_groups())
}

fn probed() -> &'static [Arc<VulkanDevice>] {
    Lazy::get(&PROBE).and_then(|probe| probe.devices.as_deref().ok()).unwrap_or_default()
}

/// Whether this process was forked from one that had found devices. It cannot use them.
pub fn is_inherited() -> bool {
    probed().first().is_some_and(|device| device.adapter.instance.is_inherited())
}

/// Waits for work in flight, and closes each device as soon as nothing uses it. It is opened again when needed.
pub fn shutdown() {
    probed().iter().for_each(|device| device.close());
}
