//! One backend for each device, for all work that names a device and not a backend.
//!
//! Plans belong to their backends, so arrays on one device can share plans only if they share a backend.

use std::sync::{Arc, Mutex};

use ggmlrs_runtime::{Backend, Device, DeviceKind, Result, error, lock, same_device};
use once_cell::sync::Lazy;

use crate::instance::Instance;
use crate::registry::{self, Entry};
use crate::threads;

static HOST: Lazy<Arc<dyn Backend>> = Lazy::new(open_cpu);
static PROVISIONAL_HOST: Lazy<Arc<dyn Backend>> = Lazy::new(open_cpu);

static GPUS: Mutex<Vec<Arc<dyn Backend>>> = Mutex::new(Vec::new());

fn open_cpu() -> Arc<dyn Backend> {
    Instance::open(registry::cpu()).expect("the CPU can always be opened").engine.clone()
}

/// That of the CPU. This also gives the backends here the process's current number of threads.
pub fn host() -> &'static Arc<dyn Backend> {
    Lazy::get(&PROVISIONAL_HOST).inspect(|backend| _ = threads::apply(backend, threads::count()));
    threads::apply(&HOST, threads::count());
    &HOST
}

/// Another of the CPU, for arrays that are there only because an automatic choice left them there. A GPU may take over
/// their large operations.
pub(crate) fn provisional_host() -> &'static Arc<dyn Backend> {
    &PROVISIONAL_HOST
}

pub fn is_provisional(backend: &Arc<dyn Backend>) -> bool {
    Lazy::get(&PROVISIONAL_HOST).is_some_and(|provisional| Arc::ptr_eq(provisional, backend))
}

/// Afterwards, only those who hold a GPU's backend keep it open.
pub fn release_gpus() {
    lock(&GPUS).clear();
}

pub(crate) fn backend_of(entry: &Arc<Entry>) -> Result<Arc<dyn Backend>> {
    if entry.kind() == DeviceKind::Cpu {
        return Ok(host().clone());
    }
    if let Some(known) = lock(&GPUS).iter().find(|backend| same_device(&backend.device(), &entry.device)) {
        return Ok(known.clone());
    }
    let backend = Instance::open(entry)?.engine.clone();
    lock(&GPUS).push(backend.clone());
    Ok(backend)
}

fn usable_gpus() -> impl Iterator<Item = &'static Arc<Entry>> {
    registry::vulkan_entries().iter().filter(|entry| entry.vulkan().is_some_and(|device| device.is_usable()))
}

/// That of the best GPU, even if it is emulated.
pub fn gpu() -> Result<Arc<dyn Backend>> {
    let best = registry::select("best", 0)?;
    let entry = Some(&best).filter(|best| best.kind() != DeviceKind::Cpu).or_else(|| usable_gpus().next());
    let reason = ggmlrs_vulkan::devices().err().unwrap_or("this process cannot use those that were found");
    backend_of(entry.ok_or_else(|| error!(Device, "`device` is \"gpu\", but there is no usable GPU: {reason}."))?)
}

/// That of `device`, if it is a usable GPU.
pub fn of_gpu(device: &Arc<dyn Device>) -> Result<Option<Arc<dyn Backend>>> {
    if device.info().kind == DeviceKind::Cpu {
        return Ok(None);
    }
    usable_gpus().find(|entry| same_device(&entry.device, device)).map(backend_of).transpose()
}

/// That of the device with this name, if it is usable.
pub fn named(name: &str) -> Option<Result<Arc<dyn Backend>>> {
    let is_usable = |entry: &Arc<Entry>| entry.vulkan().is_none_or(|device| device.is_usable());
    registry::named(name).filter(is_usable).map(|entry| backend_of(&entry))
}
