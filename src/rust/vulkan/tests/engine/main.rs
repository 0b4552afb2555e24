//! The whole engine, on every CPU level and on two Vulkan devices (`GGML_VK_VISIBLE_DEVICES=0,0`), against doubles.

mod cancelling;
mod executor;
mod formulas;
mod graphs;
mod kernels;
mod levels;
mod model;
mod on_gpu;
mod passes;
mod programs;
mod tasks;

use std::sync::Arc;

use ggmlrs_cpu::{CpuBackend, Level};
use ggmlrs_ggml::Context;
use ggmlrs_runtime::{Backend, Device};

fn gpu(index: usize) -> Arc<dyn Backend> {
    let devices = ggmlrs_vulkan::devices().expect("these tests need Vulkan");
    devices.get(index).expect("these tests need two devices").clone().open().unwrap()
}

fn cpu(threads: usize) -> Arc<dyn Backend> {
    Arc::new(CpuBackend::new(Level::best(), threads))
}

fn backends() -> Vec<(&'static str, Arc<dyn Backend>)> {
    let on_level = |level: Level| (level.name(), Arc::new(CpuBackend::new(level, 2)) as Arc<dyn Backend>);
    let with_gpu = std::env::var("GGMLRS_TEST_DEVICES").map_or(true, |names| names.contains("Vulkan"));
    Level::available().into_iter().map(on_level).chain(with_gpu.then(|| ("vulkan", gpu(0)))).collect()
}

/// Whether a test should run a case on the GPU for a shape, both given by their positions. A software GPU takes seconds
/// to compile each, so there a shape gets only one in `every` cases, unless `tools/search` asks for all.
fn has_turn(shape: usize, case: usize, every: usize) -> bool {
    runs_all_cases() || !gpu(0).device().info().is_software || shape % every == case % every
}

fn runs_all_cases() -> bool {
    std::env::var("GGMLRS_TEST_CASES").is_ok_and(|cases| cases == "all")
}

fn context(deferred: bool) -> Context {
    Context::new(ggmlrs_cpu::device().clone(), usize::MAX, deferred)
}

/// The largest difference, relative to the largest value wanted.
fn error(got: &[f64], want: &[f64]) -> f64 {
    assert_eq!(got.len(), want.len());
    let scale = want.iter().fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    got.iter()
        .zip(want)
        .map(|(got, want)| (got - want).abs() / scale)
        .max_by(|a, b| a.abs().total_cmp(&b.abs()))
        .unwrap_or(0.0)
}
