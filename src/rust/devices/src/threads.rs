//! The number of CPU threads: the process's setting, and the limits that the environment puts on every setting.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ggmlrs_cpu::{CpuBackend, core_count};
use ggmlrs_runtime::Backend;
use once_cell::sync::Lazy;

/// An OpenMP variable, which may list a count for each level of nesting.
fn count_in(variable: &str) -> Option<usize> {
    let count: i32 = std::env::var(variable).ok()?.split(',').next()?.trim().parse().ok()?;
    (count > 0).then_some(count as usize)
}

/// CRAN's checks allow two cores.
static LIMIT: Lazy<usize> = Lazy::new(|| {
    let is_checking =
        std::env::var("_R_CHECK_LIMIT_CORES_").is_ok_and(|value| !matches!(&*value.to_lowercase(), "" | "false"));
    count_in("OMP_THREAD_LIMIT").unwrap_or(usize::MAX).min(if is_checking { 2 } else { usize::MAX })
});

static COUNT: Lazy<AtomicUsize> =
    Lazy::new(|| count_in("OMP_NUM_THREADS").unwrap_or_else(core_count).min(*LIMIT).into());

/// The process's setting.
pub fn count() -> usize {
    COUNT.load(Relaxed)
}

pub fn set_count(count: usize) {
    COUNT.store(count, Relaxed);
}

/// Sets the threads of a CPU backend, or of those within a meta backend. Gives whether it is a CPU backend itself.
pub fn apply(backend: &Arc<dyn Backend>, count: usize) -> bool {
    for member in backend.members() {
        apply(member, count);
    }
    let cpu = (&**backend as &dyn Any).downcast_ref::<CpuBackend>();
    cpu.inspect(|cpu| cpu.set_threads(count.min(*LIMIT))).is_some()
}
