//! Backends, and computing a whole graph on one.

use std::any::Any;
use std::sync::Arc;

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_core::{Backend, Device, Graph, Result, ensure, wait_for_device};
use ggmlrs_cpu::CpuBackend;

use crate::argument::Argument;
use crate::guard::{guard, guard_once};
use crate::handle::{Freeable, Handle, wrap};
use crate::{registry, threads};

/// ggml's status for a computation that worked. Any other outcome is an error here.
pub const SUCCESS: i32 = 0;

pub type BackendHandle = Freeable<dyn Backend>;

impl Handle for BackendHandle {
    const KIND: &'static str = "backend";

    fn is_live(&self) -> bool {
        self.get().is_some()
    }

    fn describe(&self) -> String {
        self.get().map_or_else(String::new, |backend| {
            let cpu = (&*backend as &dyn Any).downcast_ref::<CpuBackend>();
            let (device, level) = (backend.device(), cpu.map(|cpu| format!(", {}", cpu.level().name())));
            format!("{} ({}{})", device.info().name, device.info().description, level.unwrap_or_default())
        })
    }
}

/// The handle of a new backend on `device`.
pub fn open(device: Arc<dyn Device>) -> Result<Robj> {
    Ok(wrap(BackendHandle::new(registry::open(device)?)))
}

#[extendr]
fn rs_backend_cpu() -> Robj {
    guard(|| open(registry::cpu().clone()))
}

#[extendr]
fn rs_backend_best() -> Robj {
    guard(|| open(registry::best()))
}

#[extendr]
fn rs_backend_free(backend: Robj) -> Robj {
    guard(|| backend.any_handle::<BackendHandle>("backend").map(|handle| drop(handle.take())))
}

#[extendr]
fn rs_backend_name(backend: Robj) -> Robj {
    guard(|| Ok(backend.contents::<dyn Backend>("backend")?.device().info().name.clone()))
}

#[extendr]
fn rs_backend_set_threads(backend: Robj, n_threads: Robj) -> Robj {
    guard(|| {
        let backend = backend.contents::<dyn Backend>("backend")?;
        let is_cpu = threads::apply(&backend, threads::read_count(&n_threads, "n_threads")?);
        ensure!(is_cpu, Argument, "`backend` must be a CPU backend, not {}.", backend.device().info().name);
        Ok(())
    })
}

#[extendr]
fn rs_backend_compute(backend: Robj, graph: Robj, wait: Robj) -> Robj {
    guard(|| {
        let (backend, graph) = (backend.contents::<dyn Backend>("backend")?, graph.handle::<Graph>("graph")?);
        if wait.flag("wait")? { graph.compute(&backend) } else { graph.compute_async(&backend) }.map(|()| SUCCESS)
    })
}

#[extendr]
fn rs_backend_synchronize(backend: Robj) -> Robj {
    guard_once(|| wait_for_device(&backend.contents::<dyn Backend>("backend")?.device()))
}

extendr_module! {
    mod backend;
    fn rs_backend_cpu;
    fn rs_backend_best;
    fn rs_backend_free;
    fn rs_backend_name;
    fn rs_backend_set_threads;
    fn rs_backend_compute;
    fn rs_backend_synchronize;
}
