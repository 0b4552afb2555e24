//! The table of devices as text and as JSON, which other programs parse, and as columns for R.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::registry::{self, Entry};
use ggmlrs_runtime::DeviceKind;
use serde::Serialize;

use crate::argument::{Argument, na_real};
use crate::guard::guard;
use crate::rapi::record;

const SCHEMA_VERSION: u32 = 1;

/// With ggml's names.
#[derive(Default, Serialize)]
struct Caps {
    r#async: bool,
    host_buffer: bool,
    buffer_from_host_ptr: bool,
    events: bool,
}

impl Caps {
    fn of(entry: &Entry) -> Self {
        let caps = entry.caps();
        Self {
            r#async: caps.is_async,
            host_buffer: caps.has_host_buffer,
            buffer_from_host_ptr: caps.takes_host_pointers,
            events: caps.has_events,
        }
    }
}

#[derive(Serialize)]
struct Memory {
    free_bytes: u64,
    total_bytes: u64,
}

#[derive(Default, Serialize)]
struct Row {
    registry: &'static str,
    index: usize,
    backend: Option<&'static str>,
    name: String,
    description: Option<String>,
    r#type: &'static str,
    pci_bus_id: Option<String>,
    memory: Option<Memory>,
    caps: Caps,
    /// These two are not part of the JSON.
    #[serde(skip)]
    driver: Option<String>,
    #[serde(skip)]
    features: String,
}

fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for registry in registry::registries() {
        rows.extend(registry.entries.iter().enumerate().map(|(index, entry)| {
            Row {
                registry: registry.name,
                index,
                backend: Some(entry.option()),
                name: entry.name().into(),
                description: Some(entry.device.info().description.clone()).filter(|text| !text.is_empty()),
                r#type: match entry.kind() {
                    DeviceKind::Cpu => "cpu",
                    DeviceKind::Gpu => "gpu",
                    DeviceKind::IntegratedGpu => "igpu",
                    DeviceKind::Meta => "meta",
                },
                pci_bus_id: entry.pci_bus_id(),
                memory: (entry.device.budget().ok().filter(|budget| budget.total > 0))
                    .map(|budget| Memory { free_bytes: budget.free, total_bytes: budget.total }),
                caps: Caps::of(entry),
                driver: entry.driver(),
                features: entry.features().join(", "),
            }
        }));
    }
    rows
}

fn text(rows: &[Row]) -> Vec<String> {
    let line = |row: &Row| {
        let label = row.description.as_ref().unwrap_or(&row.name);
        format!("{}:{} \"{label}\" [{}]", row.registry, row.index, row.r#type.to_uppercase())
    };
    let advice = "select with: --backend <cuda|hip|vulkan|metal|webgpu|cpu> --device <index>".into();
    [format!("available_devices={}", rows.len())].into_iter().chain(rows.iter().map(line)).chain([advice]).collect()
}

fn json(devices: &[Row]) -> String {
    #[derive(Serialize)]
    struct Listing<'a> {
        schema_version: u32,
        devices: &'a [Row],
    }
    serde_json::to_string(&Listing { schema_version: SCHEMA_VERSION, devices }).expect("a row has no map")
}

fn columns(rows: &[Row]) -> Robj {
    let text = |field: fn(&Row) -> Option<&str>| rows.iter().map(field).collect::<Vec<_>>();
    let bytes = |field: fn(&Memory) -> u64| {
        rows.iter().map(|row| row.memory.as_ref().map_or(na_real(), |memory| field(memory) as f64)).collect::<Vec<_>>()
    };
    record([
        ("registry", text(|row| Some(row.registry)).into()),
        ("index", rows.iter().map(|row| row.index as i32).collect::<Vec<_>>().into()),
        ("backend", text(|row| row.backend).into()),
        ("name", text(|row| Some(&row.name)).into()),
        ("description", text(|row| row.description.as_deref()).into()),
        ("type", text(|row| Some(row.r#type)).into()),
        ("pci_bus_id", text(|row| row.pci_bus_id.as_deref()).into()),
        ("free_bytes", bytes(|memory| memory.free_bytes).into()),
        ("total_bytes", bytes(|memory| memory.total_bytes).into()),
        ("driver", text(|row| row.driver.as_deref()).into()),
        ("features", text(|row| Some(&row.features)).into()),
    ])
}

#[extendr]
fn rs_device_listing(key: Robj) -> Robj {
    guard(|| {
        Ok(match key.key() {
            "text" => Robj::from(text(&rows())),
            "json" => json(&rows()).into(),
            "columns" => columns(&rows()),
            key => unreachable!("there is no listing as {key}"),
        })
    })
}

extendr_module! {
    mod listing;
    fn rs_device_listing;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_exact_counts_escaped_strings_and_nulls() {
        let memory = Some(Memory { free_bytes: (1 << 53) + 1, total_bytes: i64::MAX as u64 });
        let known = Row { description: Some("a \"b\" \\ \n".into()), memory, ..Row::default() };
        let written = json(&[known, Row::default()]);
        assert!(written.contains(r#""memory":{"free_bytes":9007199254740993,"total_bytes":9223372036854775807}"#));
        assert!(written.contains(r#""description":"a \"b\" \\ \n""#), "{written}");
        assert!(
            written
                .contains(r#""backend":null,"name":"","description":null,"type":"","pci_bus_id":null,"memory":null"#)
        );
    }

    #[test]
    fn text_names_a_device_that_has_no_description() {
        let row = Row { registry: "Vulkan", index: 1, name: "Vulkan1".into(), r#type: "igpu", ..Row::default() };
        assert_eq!(text(&[row])[..2], ["available_devices=1", "Vulkan:1 \"Vulkan1\" [IGPU]"]);
    }
}
