//! The facts of `ggml_diagnose()`, as the columns of tables.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::automatic;
use ggmlrs_runtime::DType;

use crate::argument::Argument;
use crate::device_argument;
use crate::guard::guard;
use crate::rapi::record;

fn column<T, U>(rows: &[T], field: impl Fn(&T) -> U) -> Robj
where
    Vec<U>: Into<Robj>,
{
    rows.iter().map(field).collect::<Vec<U>>().into()
}

#[extendr]
fn rs_diagnosis(key: Robj) -> Robj {
    guard(|| {
        Ok(match key.key() {
            "loader" => {
                let attempts = ggmlrs_vulkan::loader_attempts();
                record([
                    ("path", column(attempts, |attempt| attempt.path.display().to_string())),
                    ("outcome", column(attempts, |attempt| attempt.outcome.clone())),
                ])
            }
            "found" => {
                let found = ggmlrs_vulkan::found();
                record([
                    ("description", column(&found, |device| device.description.clone())),
                    ("driver", column(&found, |device| device.driver.clone())),
                    ("vulkan", column(&found, |device| device.version.clone())),
                    ("status", column(&found, |device| device.status.clone())),
                ])
            }
            "automatic" => {
                let name =
                    |precision| automatic::fast_gpu(precision).as_ref().map_or("CPU", |gpu| gpu.name()).to_owned();
                record([("f32", name(DType::F32).into()), ("f64", name(DType::F64).into())])
            }
            key => unreachable!("a diagnosis has no part {key}"),
        })
    })
}

#[extendr]
fn rs_gpu_diagnosis(device: Robj, key: Robj) -> Robj {
    guard(|| {
        let device = device_argument::vulkan_device(&device, "device")?;
        Ok(match key.key() {
            "limits" => {
                let limits = device.limits();
                record([
                    ("name", column(&limits, |(name, _)| name.clone())),
                    ("value", column(&limits, |&(_, value)| value as f64)),
                ])
            }
            "workarounds" => {
                let rows = device.workarounds();
                record([
                    ("name", column(rows, |row| row.name)),
                    ("drivers", column(rows, |row| row.drivers)),
                    ("reason", column(rows, |row| row.reason)),
                    ("source", column(rows, |row| row.source)),
                ])
            }
            "checks" => {
                let checks = device.checks()?;
                record([
                    ("name", column(&checks, |check| check.name)),
                    ("failure", column(&checks, |check| check.verdict.failure.clone())),
                    ("seconds", column(&checks, |check| check.verdict.time.as_secs_f64())),
                ])
            }
            key => unreachable!("a GPU's diagnosis has no part {key}"),
        })
    })
}

extendr_module! {
    mod diagnosis;
    fn rs_diagnosis;
    fn rs_gpu_diagnosis;
}
