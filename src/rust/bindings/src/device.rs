//! Registries, devices and buffer types: the table's rows, as handles.

use std::sync::Arc;

use extendr_api::{Attributes, Robj, extendr, extendr_module};
use ggmlrs_devices::registry::{self, BufferType, Entry, Registry};
use ggmlrs_ggml::modes::device_type_code;
use ggmlrs_ggml::{can_compute, is_worth_offloading};
use ggmlrs_runtime::{DeviceKind, Result, ensure, error};

use crate::argument::Argument;
use crate::device_argument;
use crate::guard::guard;
use crate::handle::{Handle, wrap, wrap_optional};
use crate::rapi::record;

impl Handle for Registry {
    const KIND: &'static str = "registry";

    fn describe(&self) -> String {
        format!("{}, {} device(s)", self.name, self.entries.len())
    }
}

impl Handle for Entry {
    const KIND: &'static str = "device";

    fn describe(&self) -> String {
        format!("{} ({})", self.name(), self.device.info().description)
    }
}

impl Handle for BufferType {
    const KIND: &'static str = "buffer_type";

    fn describe(&self) -> String {
        self.name.clone()
    }
}

fn at<T: Handle>(all: &[Arc<T>], index: &Robj) -> Result<Robj> {
    let (index, count) = (index.size("index")?, all.len());
    let beyond = || error!(Argument, "`index` is {index}, which is out of range for {count} counted from 0.");
    all.get(index).cloned().map(wrap::<T>).ok_or_else(beyond)
}

fn named<T: Into<Robj>, const N: usize>(names: [&str; N], values: T) -> Robj {
    let mut vector = values.into();
    vector.set_names(names).expect("there is a name for each value");
    vector
}

#[extendr]
fn rs_registry_count() -> Robj {
    guard(|| Ok(registry::registries().len() as f64))
}

#[extendr]
fn rs_registry_at(index: Robj) -> Robj {
    guard(|| at(&registry::registries(), &index))
}

#[extendr]
fn rs_registry_named(name: Robj) -> Robj {
    guard(|| {
        let name = name.string("name")?;
        Ok(wrap_optional(registry::registries().into_iter().find(|registry| registry.name.eq_ignore_ascii_case(&name))))
    })
}

#[extendr]
fn rs_registry_property(reg: Robj, key: Robj) -> Robj {
    guard(|| {
        let registry = reg.handle::<Registry>("reg")?;
        Ok(if key.key() == "name" { Robj::from(registry.name) } else { (registry.entries.len() as f64).into() })
    })
}

#[extendr]
fn rs_registry_device(reg: Robj, index: Robj) -> Robj {
    guard(|| at(&reg.handle::<Registry>("reg")?.entries, &index))
}

#[extendr]
fn rs_device_count() -> Robj {
    guard(|| Ok(registry::entries().len() as f64))
}

#[extendr]
fn rs_device_at(index: Robj) -> Robj {
    guard(|| at(&registry::entries(), &index))
}

#[extendr]
fn rs_device_named(name: Robj) -> Robj {
    guard(|| Ok(wrap_optional(registry::named(&name.string("name")?))))
}

#[extendr]
fn rs_device_of_type(code: Robj) -> Robj {
    guard(|| {
        let code = code.integer("type")?;
        Ok(wrap_optional(registry::entries().into_iter().find(|entry| device_type_code(entry.kind()) == code)))
    })
}

#[extendr]
fn rs_device_select(backend: Robj, device: Robj) -> Robj {
    guard(|| device_argument::device_of_backend(&backend.string("backend")?, &device).map(wrap::<Entry>))
}

#[extendr]
fn rs_device_register(device: Robj) -> Robj {
    guard(|| {
        let entry = device_argument::device(&device, "device")?;
        ensure!(entry.kind() != DeviceKind::Meta, Unsupported, "a meta device cannot be listed. Use its handle.");
        Ok(())
    })
}

#[extendr]
fn rs_device_property(device: Robj, key: Robj) -> Robj {
    guard(|| {
        let entry = device_argument::device(&device, "device")?;
        let memory = || entry.device.budget().map(|budget| [budget.free as f64, budget.total as f64]);
        Ok(match key.key() {
            "name" => Robj::from(entry.name()),
            "description" => entry.device.info().description.as_str().into(),
            "type" => device_type_code(entry.kind()).into(),
            "memory" => named(["free", "total"], memory()?),
            "buffer_type" => wrap::<BufferType>(entry.buffer_type.clone()),
            "impls" => [vec!["default"], entry.device.implementations()].concat().into(),
            "props" => {
                let ([free, total], caps) = (memory()?, entry.caps());
                record([
                    ("name", entry.name().into()),
                    ("description", entry.device.info().description.as_str().into()),
                    ("memory_free", free.into()),
                    ("memory_total", total.into()),
                    ("type", device_type_code(entry.kind()).into()),
                    ("device_id", entry.pci_bus_id().unwrap_or_default().into()),
                    (
                        "caps",
                        named(
                            ["async", "host_buffer", "buffer_from_host_ptr", "events"],
                            [caps.is_async, caps.has_host_buffer, caps.takes_host_pointers, caps.has_events],
                        ),
                    ),
                ])
            }
            key => unreachable!("a device has no property {key}"),
        })
    })
}

#[extendr]
fn rs_device_supports_op(device: Robj, op: Robj, offload: Robj) -> Robj {
    guard(|| {
        let (entry, node) = (device_argument::device(&device, "device")?, op.tensor("op")?);
        let pays = entry.kind() != DeviceKind::Cpu && is_worth_offloading(&node);
        Ok((pays || !offload.flag("offload")?) && can_compute(&entry.device.clone().open()?, &node)?)
    })
}

#[extendr]
fn rs_device_supports_buffer_type(device: Robj, buft: Robj) -> Robj {
    guard(|| Ok(device_argument::device(&device, "device")?.supports(&*buft.handle::<BufferType>("buft")?)))
}

#[extendr]
fn rs_buffer_type_property(buft: Robj, key: Robj) -> Robj {
    guard(|| {
        let memory = buft.handle::<BufferType>("buft")?;
        let info = memory.device.info();
        Ok(match key.key() {
            "name" => Robj::from(memory.name.as_str()),
            "is_host" => (info.kind == DeviceKind::Cpu).into(),
            "alignment" => (info.alignment as f64).into(),
            "max_size" => (info.max_allocation as f64).into(),
            key => unreachable!("a buffer type has no property {key}"),
        })
    })
}

extendr_module! {
    mod device;
    fn rs_registry_count;
    fn rs_registry_at;
    fn rs_registry_named;
    fn rs_registry_property;
    fn rs_registry_device;
    fn rs_device_count;
    fn rs_device_at;
    fn rs_device_named;
    fn rs_device_of_type;
    fn rs_device_select;
    fn rs_device_register;
    fn rs_device_property;
    fn rs_device_supports_op;
    fn rs_buffer_type_property;
    fn rs_device_supports_buffer_type;
}
