//! Arguments that name a device. Each takes a name that `ggml_backend_devices()` lists, beside its own kind of value.

use std::sync::Arc;

use extendr_api::Robj;
use ggmlrs_devices::registry::{self, Entry};
use ggmlrs_runtime::{Result, ensure};
use ggmlrs_vulkan::VulkanDevice;

use crate::argument::{Argument, must_be};

/// The device with this name, if the value is a string. `otherwise` is what else the argument may be.
fn by_name(value: &Robj, name: &str, otherwise: &str, listed: fn() -> Vec<Arc<Entry>>) -> Result<Option<Arc<Entry>>> {
    let Ok(text) = value.string(name) else { return Ok(None) };
    let found = registry::named(&text).ok_or_else(|| {
        let names: Vec<String> = listed().iter().map(|entry| format!("\"{}\"", entry.name())).collect();
        let names =
            if names.is_empty() { "of which there is none".into() } else { format!("such as {}", names.join(" or ")) };
        must_be(name, &format!("{otherwise} or a listed name, {names}"), value)
    });
    found.map(Some)
}

/// A handle or a name.
pub fn device(value: &Robj, name: &str) -> Result<Arc<Entry>> {
    by_name(value, name, "a device", registry::entries)?.map_or_else(|| value.handle(name), Ok)
}

/// An index among the Vulkan devices, or a name.
pub fn vulkan_device(value: &Robj, name: &str) -> Result<Arc<VulkanDevice>> {
    let named = by_name(value, name, "an index", || registry::vulkan_entries().to_vec())?;
    let entry = named.map_or_else(|| registry::vulkan_entry(value.integer(name)?), Ok)?;
    entry.vulkan().ok_or_else(|| must_be(name, "a Vulkan device", value))
}

/// An index among the devices of a value of `backend`, or the name of one of those.
pub fn device_of_backend(option: &str, value: &Robj) -> Result<Arc<Entry>> {
    let Some(entry) = by_name(value, "device", "an index", registry::entries)? else {
        return registry::select(option, value.integer("device")?);
    };
    ensure!(
        ["best", entry.option()].iter().any(|fitting| fitting.eq_ignore_ascii_case(option)),
        Argument,
        "`backend` must be \"best\" or \"{}\" for the device {}, not {option:.60?}.",
        entry.option(),
        entry.name()
    );
    Ok(entry)
}
