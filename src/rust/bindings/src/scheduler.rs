//! The scheduler.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use extendr_api::{Robj, extendr, extendr_module, list};
use ggmlrs_devices::{Instance, registry, threads};
use ggmlrs_ggml::{NodeReport, Scheduler, TensorGraph, Timing};
use ggmlrs_runtime::{Backend, Result, error};

use crate::argument::{Argument, must_be};
use crate::backend::SUCCESS;
use crate::guard::guard;
use crate::handle;
use crate::handle::{BackendHandle, Freeable, Handle, companion, wrap, wrap_with};

/// What ggmlR reports for `parallel = TRUE`. Devices overlap their work here either way.
const PARALLEL_COPIES: i32 = 4;

struct Member {
    /// What R is given back. The user may free it, and the scheduler then carries on with `backend`.
    handle: Arc<BackendHandle>,
    backend: Arc<dyn Backend>,
}

impl Member {
    fn device_name(&self) -> String {
        self.backend.device().info().name.clone()
    }
}

pub struct Sched {
    engine: Scheduler,
    members: Vec<Member>,
    copies: i32,
    is_tracing: AtomicBool,
}

impl Sched {
    fn device_names(&self) -> String {
        self.members.iter().map(Member::device_name).collect::<Vec<_>>().join(", ")
    }

    fn apply_threads(&self) {
        for member in &self.members {
            threads::apply(&member.backend, threads::count());
        }
    }

    fn report(&self) -> Robj {
        let nodes = self.engine.report();
        let text = |field: &dyn Fn(&NodeReport) -> String| nodes.iter().map(field).collect::<Vec<_>>();
        list!(
            name = text(&|node| node.name.clone()),
            operator = text(&|node| node.operator.into()),
            shape = text(&|node| handle::shape_text(&node.layout)),
            device = text(&|node| self.members[node.backend].device_name()),
            split = nodes.iter().map(|node| node.split as i32).collect::<Vec<_>>(),
            reason = text(&|node| node.reason.name().into())
        )
        .into()
    }
}

pub type SchedHandle = Freeable<Sched>;

impl Handle for SchedHandle {
    const KIND: &'static str = "scheduler";

    fn is_live(&self) -> bool {
        self.get().is_some()
    }

    fn describe(&self) -> String {
        self.get().map_or_else(String::new, |sched| sched.device_names())
    }
}

fn members(backends: &Robj) -> Result<Vec<Member>> {
    let items = backends.items().filter(|items| !items.is_empty());
    let items = items.ok_or_else(|| must_be("backends", "a non-empty list of backends", backends))?;
    let member = |(number, item): (usize, Robj)| {
        let name = format!("backends[[{number}]]");
        Ok(Member { handle: item.handle(&name)?, backend: item.backend(&name)?.engine.clone() })
    };
    let mut members = (1..).zip(items).map(member).collect::<Result<Vec<_>>>()?;
    let cpu = Instance::open(registry::cpu())?;
    members.push(Member { handle: Arc::new(BackendHandle::new(cpu.clone())), backend: cpu.engine.clone() });
    Ok(members)
}

/// The handle that the user gave, which may carry a meta device's function, or else that of the scheduler's own CPU.
fn member_handle(handle: &Robj, sched: &Sched, position: usize) -> Robj {
    let given = companion(handle).items().and_then(|items| items.into_iter().nth(position));
    given.unwrap_or_else(|| wrap::<BackendHandle>(sched.members[position].handle.clone()))
}

#[extendr]
fn rs_sched_new(backends: Robj, parallel: Robj, graph_size: Robj) -> Robj {
    guard(|| {
        let members = members(&backends)?;
        let copies = if parallel.flag("parallel")? { PARALLEL_COPIES } else { 1 };
        graph_size.size("graph_size")?;
        let engine = Scheduler::new(members.iter().map(|member| member.backend.clone()).collect());
        Ok(wrap_with(
            SchedHandle::new(Arc::new(Sched { engine, members, copies, is_tracing: false.into() })),
            &backends,
        ))
    })
}

#[extendr]
fn rs_sched_free(sched: Robj) -> Robj {
    guard(|| {
        if let Some(sched) = sched.any_handle::<SchedHandle>("sched")?.take() {
            sched.engine.free();
        }
        Ok(())
    })
}

#[extendr]
fn rs_sched_reset(sched: Robj) -> Robj {
    guard(|| sched.contents::<Sched>("sched").map(|sched| sched.engine.reset()))
}

#[extendr]
fn rs_sched_trace(sched: Robj, enable: Robj) -> Robj {
    guard(|| {
        sched.contents::<Sched>("sched")?.is_tracing.store(enable.flag("enable")?, Relaxed);
        Ok(())
    })
}

#[extendr]
fn rs_sched_reserve(sched: Robj, graph: Robj) -> Robj {
    guard(|| sched.contents::<Sched>("sched")?.engine.reserve(&*graph.handle::<TensorGraph>("graph")?).map(|()| true))
}

#[extendr]
fn rs_sched_allocate(sched: Robj, graph: Robj) -> Robj {
    guard(|| sched.contents::<Sched>("sched")?.engine.allocate(&*graph.handle::<TensorGraph>("graph")?).map(|()| true))
}

#[extendr]
fn rs_sched_compute(sched: Robj, graph: Robj, wait: Robj) -> Robj {
    guard(|| {
        let (sched, graph) = (sched.contents::<Sched>("sched")?, graph.handle::<TensorGraph>("graph")?);
        sched.apply_threads();
        if wait.flag("wait")? { sched.engine.compute(&graph) } else { sched.engine.compute_async(&graph) }
            .map(|()| SUCCESS)
    })
}

/// As [`rs_sched_compute`] with a wait, but it gives `NULL` if the scheduler traces. Asking first would double the time
/// of a tiny graph.
#[extendr]
fn rs_sched_compute_untraced(sched: Robj, graph: Robj) -> Robj {
    guard(|| {
        let (sched, graph) = (sched.contents::<Sched>("sched")?, graph.handle::<TensorGraph>("graph")?);
        if sched.is_tracing.load(Relaxed) {
            return Ok(Robj::from(()));
        }
        sched.apply_threads();
        sched.engine.compute(&graph).map(|()| SUCCESS.into())
    })
}

#[extendr]
fn rs_sched_profile(sched: Robj, graph: Robj) -> Robj {
    guard(|| {
        let (sched, graph) = (sched.contents::<Sched>("sched")?, graph.handle::<TensorGraph>("graph")?);
        sched.apply_threads();
        let tasks = sched.engine.profile(&graph)?;
        let text = |field: fn(&Timing) -> String| tasks.iter().map(field).collect::<Vec<_>>();
        Ok(list!(
            name = text(|task| task.name.clone()),
            operator = text(|task| task.operator.into()),
            kernel = text(|task| task.kernel.into()),
            shape = text(|task| handle::shape_text(&task.layout)),
            device = text(|task| task.device.clone()),
            ms = tasks.iter().map(|task| task.time.as_secs_f64() * 1e3).collect::<Vec<_>>()
        ))
    })
}

#[extendr]
fn rs_sched_synchronize(sched: Robj) -> Robj {
    guard(|| sched.contents::<Sched>("sched")?.engine.synchronize())
}

#[extendr]
fn rs_sched_property(sched: Robj, key: Robj) -> Robj {
    guard(|| {
        let sched = sched.contents::<Sched>("sched")?;
        Ok(match key.key() {
            "n_backends" => Robj::from(sched.members.len() as i32),
            "n_copies" => sched.copies.into(),
            "n_splits" => (sched.engine.split_count() as i32).into(),
            "is_busy" => sched.engine.is_busy().into(),
            "is_tracing" => sched.is_tracing.load(Relaxed).into(),
            "report" => sched.report(),
            key => unreachable!("a scheduler has no property {key}"),
        })
    })
}

#[extendr]
fn rs_sched_backend(handle: Robj, index: Robj) -> Robj {
    guard(|| {
        let (sched, index) = (handle.contents::<Sched>("sched")?, index.integer("index")?);
        let count = sched.members.len();
        let position = usize::try_from(index).ok().filter(|&position| position < count);
        let beyond =
            || error!(Argument, "`index` is {index}, which is out of range for {count} backends counted from 0.");
        Ok(member_handle(&handle, &sched, position.ok_or_else(beyond)?))
    })
}

#[extendr]
fn rs_sched_place(sched: Robj, tensor: Robj, backend: Robj) -> Robj {
    guard(|| {
        let (sched, tensor) = (sched.contents::<Sched>("sched")?, tensor.tensor("tensor")?);
        let handle = backend.handle::<BackendHandle>("backend")?;
        let position =
            sched.members.iter().position(|member| Arc::ptr_eq(&member.handle, &handle)).ok_or_else(|| {
                error!(
                    Argument,
                    "`backend`, {}, is not one of the scheduler's own, which are on {}. \
                 Get one with `ggml_backend_sched_get_backend()`.",
                    handle.describe(),
                    sched.device_names()
                )
            })?;
        sched.engine.place(&tensor, position);
        Ok(())
    })
}

#[extendr]
fn rs_sched_placement(handle: Robj, tensor: Robj) -> Robj {
    guard(|| {
        let (sched, tensor) = (handle.contents::<Sched>("sched")?, tensor.tensor("tensor")?);
        Ok(sched
            .engine
            .placement(&tensor)
            .map_or_else(|| ().into(), |position| member_handle(&handle, &sched, position)))
    })
}

extendr_module! {
    mod scheduler;
    fn rs_sched_new;
    fn rs_sched_free;
    fn rs_sched_reset;
    fn rs_sched_trace;
    fn rs_sched_reserve;
    fn rs_sched_allocate;
    fn rs_sched_compute;
    fn rs_sched_compute_untraced;
    fn rs_sched_profile;
    fn rs_sched_synchronize;
    fn rs_sched_property;
    fn rs_sched_backend;
    fn rs_sched_place;
    fn rs_sched_placement;
}
