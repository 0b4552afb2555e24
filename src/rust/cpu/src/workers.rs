//! The private pool of threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use ggmlrs_runtime::lock;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Has `count` workers call `work`, as far as threads can be had.
pub fn start_workers(count: usize, work: impl Fn() + Clone + Send + 'static) {
    static POOL: Mutex<Option<(u32, ThreadPool)>> = Mutex::new(None);
    let mut pool = lock(&POOL);
    // A forked child has the pool's memory but not its threads.
    std::mem::forget(pool.take_if(|(process, _)| *process != std::process::id()));
    if pool.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() < count)
        && let Ok(larger) =
            ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("ggmlrs-{index}")).build()
    {
        *pool = Some((std::process::id(), larger));
    }
    if let Some((_, pool)) = &*pool {
        (0..count.min(pool.current_num_threads())).for_each(|_| pool.spawn(work.clone()));
    }
}

/// The calling worker's place in the pool.
pub fn worker_number() -> usize {
    rayon::current_thread_index().unwrap_or(0)
}

/// Calls `each` with every item, on the calling thread and up to `threads - 1` others.
pub fn for_each<T: Send>(threads: usize, items: impl ExactSizeIterator<Item = T> + Send, each: impl Fn(T) + Sync) {
    /// Workers may hold this long after the call, but reach `work` only while it is there.
    struct Shared(RwLock<Option<&'static (dyn Fn() + Sync)>>);

    struct Closing<'a>(&'a Shared);

    impl Drop for Closing<'_> {
        fn drop(&mut self) {
            *self.0.0.write().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }

    let workers = threads.min(items.len()).saturating_sub(1);
    let items = Mutex::new(items);
    let work = || std::iter::from_fn(|| lock(&items).next()).for_each(&each);
    if workers == 0 {
        return work();
    }
    // SAFETY: `Closing` takes the reference back, after its last use, before `work` ends its life.
    let erased = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(&work) };
    let shared = Arc::new(Shared(RwLock::new(Some(erased))));
    let failed = Arc::new(AtomicBool::new(false));
    let closing = Closing(&shared);
    let lent = shared.clone();
    let failure = failed.clone();
    start_workers(workers, move || {
        if let Ok(open) = lent.0.read()
            && let Some(work) = *open
        {
            failure.fetch_or(catch_unwind(AssertUnwindSafe(work)).is_err(), Relaxed);
        }
    });
    work();
    drop(closing);
    assert!(!failed.load(Relaxed), "a worker failed");
}
