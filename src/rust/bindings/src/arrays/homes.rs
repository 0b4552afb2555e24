//! The backends that arrays live on.

use std::sync::{Arc, Mutex};

use extendr_api::Robj;
use ggmlrs_arrays::Home;
use ggmlrs_runtime::{DType, Device, DeviceKind, Result, ensure, error, lock, same_device};

use super::session;
use crate::argument::{Argument, must_be};
use crate::backend::{BackendHandle, Instance};
use crate::handle;
use crate::registry::{self, Entry};

/// One for each GPU that has been asked for by name, so that its arrays share their plans.
static GPUS: Mutex<Vec<Home>> = Mutex::new(Vec::new());

/// Afterwards, only arrays keep a GPU open.
pub fn release_gpus() {
    super::trim();
    lock(&GPUS).clear();
}

fn home_of(entry: &Arc<Entry>) -> Result<Home> {
    if entry.kind() == DeviceKind::Cpu {
        return Ok(session().host().clone());
    }
    let known = lock(&GPUS).iter().find(|home| same_device(&home.device(), &entry.device)).cloned();
    known.map_or_else(
        || Instance::open(entry).map(|new| new.engine.clone()).inspect(|new| lock(&GPUS).push(new.clone())),
        Ok,
    )
}

fn usable_gpus() -> impl Iterator<Item = &'static Arc<Entry>> {
    registry::vulkan_entries().iter().filter(|entry| entry.vulkan().is_some_and(|device| device.is_usable()))
}

/// The best device that computes in this precision.
pub fn best(precision: DType) -> Result<Arc<Entry>> {
    let best = registry::select("best", 0)?;
    let suits = precision != DType::F64 || best.vulkan().is_none_or(|device| device.capabilities().doubles);
    Ok(if suits { best } else { registry::cpu().clone() })
}

fn automatic(precision: DType) -> Result<Home> {
    home_of(&best(precision)?)
}

/// The best GPU, even if it is emulated.
pub fn gpu() -> Result<Home> {
    let best = registry::select("best", 0)?;
    let entry = Some(&best).filter(|best| best.kind() != DeviceKind::Cpu).or_else(|| usable_gpus().next());
    let reason = ggmlrs_vulkan::devices().err().unwrap_or("this process cannot use those that were found");
    home_of(entry.ok_or_else(|| error!(Device, "`device` is \"gpu\", but there is no usable GPU: {reason}."))?)
}

/// The argument `device`, for values of this precision.
pub fn chosen(device: &Robj, precision: DType) -> Result<Home> {
    if handle::unwrap::<BackendHandle>(device).is_some() {
        let backend = device.backend("device")?;
        ensure!(
            backend.entry.kind() != DeviceKind::Meta,
            Unsupported,
            "an array lies on one device, and `device` is several."
        );
        return Ok(backend.engine.clone());
    }
    match device.string("device").as_deref() {
        Ok("auto") => automatic(precision),
        Ok("cpu") => Ok(session().host().clone()),
        Ok("gpu") => gpu(),
        _ => Err(must_be("device", "\"auto\", \"cpu\", \"gpu\" or a backend", device)),
    }
}

/// That of a GPU on which a tensor lies.
pub fn beside(device: &Arc<dyn Device>) -> Option<Result<Home>> {
    let is_gpu = device.info().kind != DeviceKind::Cpu;
    is_gpu.then(|| usable_gpus().find(|entry| same_device(&entry.device, device)).map(home_of)).flatten()
}

/// For an array that was saved on the device `name`: one of that name, or else the best.
pub fn restored(name: &str, precision: DType) -> Result<Home> {
    if name == registry::cpu().name() {
        return Ok(session().host().clone());
    }
    usable_gpus().find(|entry| entry.name() == name).map_or_else(|| automatic(precision), home_of)
}
