//! The number of CPU threads: the session's setting, and the limits that the environment puts on every setting.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_cpu::{CpuBackend, core_count};
use ggmlrs_runtime::{Backend, Result};
use once_cell::sync::Lazy;

use crate::argument::{Argument, must_be};
use crate::guard::guard;

/// An OpenMP variable, which may list a count for each level of nesting.
fn count_in(variable: &str) -> Option<usize> {
    let count: i32 = std::env::var(variable).ok()?.split(',').next()?.trim().parse().ok()?;
    (count > 0).then_some(count as usize)
}

static LIMIT: Lazy<usize> = Lazy::new(|| {
    let checking =
        std::env::var("_R_CHECK_LIMIT_CORES_").is_ok_and(|value| !matches!(&*value.to_lowercase(), "" | "false"));
    count_in("OMP_THREAD_LIMIT").unwrap_or(usize::MAX).min(if checking { 2 } else { usize::MAX })
});

static COUNT: Lazy<AtomicUsize> =
    Lazy::new(|| count_in("OMP_NUM_THREADS").unwrap_or_else(core_count).min(*LIMIT).into());

/// The session's setting.
pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Sets the threads of a CPU backend. False for any other.
pub fn apply(backend: &Arc<dyn Backend>, count: usize) -> bool {
    for member in backend.members() {
        apply(member, count);
    }
    let cpu = (&**backend as &dyn Any).downcast_ref::<CpuBackend>();
    cpu.inspect(|cpu| cpu.set_threads(count.min(*LIMIT))).is_some()
}

pub fn read_count(count: &Robj, name: &str) -> Result<usize> {
    match count.integer(name)? {
        ..1 => Err(must_be(name, "at least 1", count)),
        count => Ok(count as usize),
    }
}

#[extendr]
fn rs_get_threads() -> Robj {
    guard(|| Ok(count() as i32))
}

#[extendr]
fn rs_set_threads(count: Robj, name: Robj) -> Robj {
    guard(|| {
        let count = read_count(&count, name.key())?;
        COUNT.store(count, Relaxed);
        Ok(count as i32)
    })
}

extendr_module! {
    mod threads;
    fn rs_get_threads;
    fn rs_set_threads;
}
