//! Runs compiled tasks on the calling thread and on a private pool.
//!
//! Tasks are gathered into levels, whose chunks do not depend on each other. A thread takes a chunk of a level only
//! once the earlier levels are done, and then finishes it without waiting. So a worker that starts late, or never,
//! holds nobody up, and the caller never waits for anything but a chunk in progress.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use ggmlrs_runtime::{Error, Executable, Kernel, Operand, Result, Task, lock};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Level;
use crate::kernels::{self, Prepared, Scratch};
use crate::memory::Address;

/// Tasks of one chunk run back to back on one thread, up to this much work, so that an interrupt need not wait long.
const SERIAL_WORK: usize = 1 << 26;

/// A task is compared with at most this many before it.
const MAX_LEVEL: usize = 16;

/// In multiplications, roughly.
fn work_of(task: &Task<Address>) -> usize {
    let depth = match task.kernel.first() {
        Kernel::MatMul(_) | Kernel::PickedMatMul | Kernel::Distance => task.inputs[0].layout.shape[0],
        Kernel::Attention { .. } => 2 * task.inputs[1].layout.shape[1],
        Kernel::Convolve(_) => task.inputs[1].layout.shape[0],
        Kernel::Quantise => 1 << 12,
        _ => 0,
    };
    let moved = task.operands().map(|operand| operand.layout.elements()).sum::<usize>();
    task.output.layout.elements().saturating_mul(depth).saturating_add(32 * (moved + 256))
}

/// Whether the first writes what the second touches.
fn spoils(writer: &Task<Address>, other: &Task<Address>) -> bool {
    let bytes = |operand: &Operand<Address>| operand.place.0.addr()..operand.place.0.addr() + operand.layout.span();
    let written = bytes(&writer.output);
    other.operands().map(bytes).any(|touched| touched.start < written.end && written.start < touched.end)
}

/// Has `count` workers call `work`, as far as threads can be had.
fn start_workers(count: usize, work: impl Fn() + Clone + Send + 'static) {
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

    let (workers, items) = (threads.min(items.len()).saturating_sub(1), Mutex::new(items));
    let work = || std::iter::from_fn(|| lock(&items).next()).for_each(&each);
    if workers == 0 {
        return work();
    }
    // SAFETY: `Closing` takes the reference back, after its last use, before `work` ends its life.
    let erased = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(&work) };
    let (shared, failed) = (Arc::new(Shared(RwLock::new(Some(erased)))), Arc::new(AtomicBool::new(false)));
    let (closing, lent, failure) = (Closing(&shared), shared.clone(), failed.clone());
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

/// Either one task of several chunks, or several tasks that count as one chunk.
struct Phase {
    tasks: Range<usize>,
    chunks: Range<usize>,
    /// The first chunk of its level: a run of phases that do not touch what the others write.
    level: usize,
}

struct Schedule {
    threads: usize,
    tasks: Vec<Prepared>,
    phases: Vec<Phase>,
    /// The most chunks of any level.
    width: usize,
}

impl Schedule {
    fn new(tasks: &[Task<Address>], level: Level, threads: usize) -> Self {
        let prepared: Vec<Prepared> = tasks.iter().map(|task| kernels::prepare(task, level, threads)).collect();
        let (mut phases, mut serial, mut first_task) = (Vec::<Phase>::new(), 0usize, 0);
        for (index, (task, chunks)) in tasks.iter().zip(prepared.iter().map(|task| task.chunks)).enumerate() {
            let (start, mut level) = phases.last().map_or((0, 0), |last| (last.chunks.end, last.level));
            serial = serial.saturating_add(work_of(task));
            if let Some(last) = phases.last_mut().filter(|_| chunks == 1 && start - level == 1 && serial <= SERIAL_WORK)
            {
                last.tasks.end += 1;
                continue;
            }
            let others = &tasks[first_task..index];
            if others.len() > MAX_LEVEL || others.iter().any(|other| spoils(other, task) || spoils(task, other)) {
                (level, first_task) = (start, index);
            }
            serial = work_of(task);
            phases.push(Phase { tasks: index..index + 1, chunks: start..start + chunks, level });
        }
        let (tasks, width) = (prepared, phases.iter().map(|phase| phase.chunks.end - phase.level).max().unwrap_or(1));
        Self { threads, tasks, phases, width }
    }

    fn chunks(&self) -> usize {
        self.phases.last().map_or(0, |phase| phase.chunks.end)
    }
}

/// In cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// The counters of one run. A late worker may hold them long after it, so each run has its own.
struct Run {
    schedule: Arc<Schedule>,
    /// For each phase. It may count past the end.
    taken: Vec<AtomicUsize>,
    done: Apart<AtomicUsize>,
    /// Chunks taken from now on are skipped.
    stopped: AtomicBool,
    /// The chunks that were skipped, numbered through the whole schedule.
    skipped: Mutex<Vec<usize>>,
    failure: Mutex<Option<Error>>,
}

impl Run {
    /// Takes and runs chunks until none is left, or until `deadline`.
    fn work(&self, deadline: Option<Instant>) {
        let (phases, is_late) = (&self.schedule.phases, || deadline.is_some_and(|deadline| Instant::now() >= deadline));
        let done = self.done.0.load(Acquire);
        let first = phases.partition_point(|phase| phase.level < done);
        let first = phases[..first].last().map_or(0, |last| phases.partition_point(|phase| phase.level < last.level));
        Scratch::with(|scratch| {
            for (phase, taken) in phases.iter().zip(&self.taken).skip(first) {
                let mut backoff = Backoff::default();
                while self.done.0.load(Acquire) < phase.level {
                    if backoff.pause() && is_late() {
                        return;
                    }
                }
                while taken.load(Relaxed) < phase.chunks.len() {
                    let chunk = taken.fetch_add(1, Relaxed);
                    if chunk < phase.chunks.len() {
                        self.run_chunk(phase, chunk, scratch);
                        self.done.0.fetch_add(1, Release);
                    }
                    if is_late() {
                        return;
                    }
                }
            }
        });
    }

    fn run_chunk(&self, phase: &Phase, chunk: usize, scratch: &mut Scratch) {
        if self.stopped.load(Relaxed) {
            return lock(&self.skipped).push(phase.chunks.start + chunk);
        }
        self.run_tasks(phase.tasks.clone(), chunk, scratch);
    }

    /// Runs one chunk of each of these tasks. A failure stops the run.
    fn run_tasks(&self, tasks: Range<usize>, chunk: usize, scratch: &mut Scratch) {
        let tasks = &self.schedule.tasks[tasks];
        // SAFETY: the run was started under the contract of `Executable::start`, and is not over while this chunk is
        // unfinished. Each chunk runs once, after all earlier levels.
        let run = || tasks.iter().try_for_each(|task| unsafe { task.run(chunk, scratch) });
        if let Err(error) = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
        {
            lock(&self.failure).get_or_insert(error);
            self.stopped.store(true, Relaxed);
        }
    }

    /// Works, and then waits for the chunks that others hold. False if `deadline` came first.
    fn finish(&self, deadline: Option<Instant>) -> bool {
        self.work(deadline);
        let mut backoff = Backoff::default();
        while self.done.0.load(Acquire) < self.schedule.chunks() {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }
            backoff.pause();
        }
        true
    }

    /// After a stopped run has finished, runs the chunks that it skipped, up to the end of the last protected range
    /// that has begun. They run in order on this thread, so each comes after all that it depends on.
    fn complete(&self, protected: &[Range<usize>]) {
        let mut skipped = std::mem::take(&mut *lock(&self.skipped));
        skipped.sort_unstable();
        let skipped_of = |phase: &Phase| {
            let start = skipped.partition_point(|&chunk| chunk < phase.chunks.start);
            let end = skipped.partition_point(|&chunk| chunk < phase.chunks.end);
            &skipped[start..end]
        };
        let phases = &self.schedule.phases;
        let Some(last_begun) = phases.iter().rfind(|phase| skipped_of(phase).len() < phase.chunks.len()) else {
            return;
        };
        let Some(range) = protected.iter().rfind(|range| range.start < last_begun.tasks.end) else { return };
        Scratch::with(|scratch| {
            for phase in phases.iter().take_while(|phase| phase.tasks.start < range.end) {
                let tasks = phase.tasks.start..phase.tasks.end.min(range.end);
                for chunk in skipped_of(phase) {
                    if lock(&self.failure).is_some() {
                        return;
                    }
                    self.run_tasks(tasks.clone(), chunk - phase.chunks.start, scratch);
                }
            }
        });
    }
}

/// Some tens of microseconds, which is longer than a chunk of a small task takes.
const SPINS: u32 = 2000;

/// Spins, then yields, and after some milliseconds sleeps.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    /// Whether it has gone past spinning.
    fn pause(&mut self) -> bool {
        self.0 = self.0.saturating_add(1);
        match self.0 {
            ..SPINS => std::hint::spin_loop(),
            SPINS..10_000 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
        self.0 >= SPINS
    }
}

pub struct CpuExecutable {
    tasks: Vec<Task<Address>>,
    level: Level,
    threads: Arc<AtomicUsize>,
    schedule: Arc<Schedule>,
    run: Option<Arc<Run>>,
}

impl CpuExecutable {
    pub fn new(tasks: Vec<Task<Address>>, level: Level, threads: Arc<AtomicUsize>) -> Self {
        let schedule = Arc::new(Schedule::new(&tasks, level, threads.load(Relaxed)));
        Self { tasks, level, threads, schedule, run: None }
    }
}

impl Executable for CpuExecutable {
    unsafe fn start(&mut self) -> Result<()> {
        let threads = self.threads.load(Relaxed);
        if threads != self.schedule.threads {
            self.schedule = Arc::new(Schedule::new(&self.tasks, self.level, threads));
        }
        let run = self.run.insert(Arc::new(Run {
            schedule: self.schedule.clone(),
            taken: self.schedule.phases.iter().map(|_| AtomicUsize::new(0)).collect(),
            done: Apart::default(),
            stopped: AtomicBool::new(false),
            skipped: Mutex::default(),
            failure: Mutex::new(None),
        }));
        let workers = threads.min(self.schedule.width) - 1;
        if workers > 0 {
            let run = run.clone();
            start_workers(workers, move || run.work(None));
        }
        Ok(())
    }

    fn advance(&mut self, patience: Duration) -> Result<bool> {
        if self.run.as_ref().is_some_and(|run| !run.finish(Some(Instant::now() + patience))) {
            return Ok(false);
        }
        self.run.take().and_then(|run| lock(&run.failure).take()).map_or(Ok(true), Err)
    }

    fn cancel(&mut self, protected: &[Range<usize>]) {
        if let Some(run) = self.run.take() {
            run.stopped.store(true, Relaxed);
            run.finish(None);
            run.complete(protected);
        }
    }
}
