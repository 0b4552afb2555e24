//! Backends, and computing a whole graph on one.

use std::sync::Arc;

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::Instance;
use ggmlrs_devices::registry::{self, BufferType, Entry};
use ggmlrs_devices::threads;
use ggmlrs_ggml::TensorGraph;
use ggmlrs_runtime::{DeviceKind, ensure};

use crate::argument::Argument;
use crate::device_argument;
use crate::guard::guard;
use crate::handle::{self, BackendHandle, Freeable, Handle, wrap};

/// ggml's status for a computation that worked. Any other outcome is an error here.
pub const SUCCESS: i32 = 0;

/// A graph, with the backend that computes it. The graph caches the plan itself.
pub struct Plan {
    backend: Arc<Instance>,
    graph: Arc<TensorGraph>,
}

impl Handle for Freeable<Plan> {
    const KIND: &'static str = "plan";
    const ENDED: &'static str = "it or its graph's context was freed";

    fn is_live(&self) -> bool {
        self.get().is_some_and(|plan| plan.graph.is_live())
    }

    fn describe(&self) -> String {
        self.get()
            .map_or_else(String::new, |plan| format!("{} on {}", plan.graph.describe(), plan.backend.entry.name()))
    }
}

#[extendr]
fn rs_backend_cpu() -> Robj {
    guard(|| Ok(wrap(BackendHandle::new(Instance::open(registry::cpu())?))))
}

/// `NULL` if there is no such implementation.
#[extendr]
fn rs_backend_open(device: Robj, implementation: Robj, params: Robj) -> Robj {
    guard(|| {
        let entry = device_argument::device(&device, "device")?;
        if !params.is_absent() {
            params.string("params")?;
        }
        let name = if implementation.is_absent() { String::new() } else { implementation.string("impl")? };
        // Only a meta device has a companion, and it has no name to be given by.
        let companion = if entry.kind() == DeviceKind::Meta { handle::companion(&device) } else { ().into() };
        let wrap = |instance| handle::wrap_with(BackendHandle::new(instance), &companion);
        Ok(Instance::open_with(&entry, &name)?.map_or_else(|| ().into(), wrap))
    })
}

#[extendr]
fn rs_backend_check(backend: Robj, name: Robj) -> Robj {
    guard(|| backend.backend(name.key()).map(drop))
}

#[extendr]
fn rs_backend_free(backend: Robj) -> Robj {
    guard(|| backend.any_handle::<BackendHandle>("backend").map(|handle| drop(handle.take())))
}

#[extendr]
fn rs_backend_property(backend: Robj, key: Robj) -> Robj {
    guard(|| {
        let Instance { entry, implementation, .. } = &*backend.backend("backend")?;
        Ok(match key.key() {
            "name" => Robj::from(entry.name()),
            "option" => entry.option().into(),
            "impl" => (*implementation).into(),
            "is_host" => (entry.kind() == DeviceKind::Cpu).into(),
            "device" => handle::wrap_with::<Entry>(entry.clone(), &handle::companion(&backend)),
            "buffer_type" => wrap::<BufferType>(entry.buffer_type.clone()),
            key => unreachable!("a backend has no property {key}"),
        })
    })
}

#[extendr]
fn rs_backend_set_threads(backend: Robj, n_threads: Robj) -> Robj {
    guard(|| {
        let backend = backend.backend("backend")?;
        let is_cpu = threads::apply(&backend.engine, n_threads.thread_count("n_threads")?);
        ensure!(is_cpu, Argument, "`backend` must be a CPU backend, not {}.", backend.entry.name());
        Ok(())
    })
}

#[extendr]
fn rs_backend_compute(backend: Robj, graph: Robj, wait: Robj) -> Robj {
    guard(|| {
        let (engine, graph) = (&backend.backend("backend")?.engine, graph.handle::<TensorGraph>("graph")?);
        if wait.flag("wait")? { graph.compute(engine) } else { graph.compute_async(engine) }.map(|()| SUCCESS)
    })
}

#[extendr]
fn rs_backend_synchronize(backend: Robj) -> Robj {
    guard(|| backend.backend("backend")?.pending().wait())
}

#[extendr]
fn rs_plan_new(backend: Robj, graph: Robj) -> Robj {
    guard(|| {
        let plan = Plan { backend: backend.backend("backend")?, graph: graph.handle("graph")? };
        Ok(wrap(Freeable::new(Arc::new(plan))))
    })
}

#[extendr]
fn rs_plan_compute(backend: Robj, plan: Robj) -> Robj {
    guard(|| {
        let (backend, plan) = (backend.backend("backend")?, plan.contents::<Plan>("plan")?);
        let (ours, theirs) = (&plan.backend.entry, &backend.entry);
        ensure!(
            Arc::ptr_eq(ours, theirs),
            Argument,
            "`plan` is for {}, but `backend` is {}.",
            ours.name(),
            theirs.name()
        );
        plan.graph.compute(&backend.engine).map(|()| SUCCESS)
    })
}

#[extendr]
fn rs_plan_free(backend: Robj, plan: Robj) -> Robj {
    guard(|| {
        backend.any_handle::<BackendHandle>("backend")?;
        plan.any_handle::<Freeable<Plan>>("plan").map(|handle| drop(handle.take()))
    })
}

extendr_module! {
    mod backend;
    fn rs_backend_cpu;
    fn rs_backend_open;
    fn rs_backend_check;
    fn rs_backend_free;
    fn rs_backend_property;
    fn rs_backend_set_threads;
    fn rs_backend_compute;
    fn rs_backend_synchronize;
    fn rs_plan_new;
    fn rs_plan_compute;
    fn rs_plan_free;
}
