//! The one table of devices: those of Vulkan, then the CPU.
//!
//! Vulkan is probed when the table is first read, so work that names only the CPU never loads a driver.

use std::any::Any;
use std::sync::Arc;

use ggmlrs_core::{Backend, Device, DeviceKind, Result, error};
use ggmlrs_vulkan::VulkanDevice;

use crate::threads;

pub fn cpu() -> &'static Arc<dyn Device> {
    ggmlrs_cpu::device()
}

pub fn vulkan_devices() -> &'static [Arc<VulkanDevice>] {
    ggmlrs_vulkan::devices().unwrap_or_default()
}

/// Why there is no Vulkan device, if there is none.
pub fn vulkan_absence() -> Option<&'static str> {
    ggmlrs_vulkan::devices().err()
}

pub fn devices() -> impl Iterator<Item = Arc<dyn Device>> {
    vulkan_devices().iter().map(|device| device.clone() as Arc<dyn Device>).chain([cpu().clone()])
}

pub fn is_vulkan(device: &Arc<dyn Device>) -> bool {
    (&**device as &dyn Any).is::<VulkanDevice>()
}

pub fn vulkan_device(index: i32) -> Result<&'static Arc<VulkanDevice>> {
    let devices = ggmlrs_vulkan::devices()
        .map_err(|reason| error!(Device, "No Vulkan devices: {reason}. Invalid device index {index}."))?;
    usize::try_from(index).ok().and_then(|index| devices.get(index)).ok_or_else(|| {
        let names =
            devices.iter().enumerate().map(|(index, device)| format!("{index} ({})", device.info().description));
        error!(
            Argument,
            "Invalid device index {index} in `device`; available: {}.",
            names.collect::<Vec<_>>().join(", ")
        )
    })
}

/// A discrete GPU, then an integrated one, then the CPU. An emulated GPU is slower than the CPU backend, and a forked
/// process cannot use its parent's.
pub fn best() -> Arc<dyn Device> {
    let rank = |device: &Arc<dyn Device>| match device.info().kind {
        DeviceKind::Cpu => 2,
        _ if device.info().is_software || ggmlrs_vulkan::is_inherited() => 3,
        DeviceKind::Gpu => 0,
        DeviceKind::IntegratedGpu => 1,
    };
    devices().min_by_key(rank).expect("the CPU is always listed")
}

/// A new backend, with the session's settings.
pub fn open(device: Arc<dyn Device>) -> Result<Arc<dyn Backend>> {
    let backend = device.open()?;
    threads::apply(&backend, threads::count());
    Ok(backend)
}
