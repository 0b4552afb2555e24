//! Runs compiled tasks on the calling thread and on a private pool.
//!
//! The chunks of all tasks are numbered in one sequence, which is cut into phases. A thread takes the next chunk only
//! once the earlier phases are done, and then finishes it without waiting. So a worker that starts late, or never,
//! holds nobody up, and the caller never waits for anything but a chunk in progress.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ggmlrs_core::{Error, Executable, Kernel, Result, Task, lock};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Level;
use crate::kernels::{self, Prepared, Scratch};
use crate::memory::Address;

/// Tasks of one chunk run back to back on one thread, up to this much work, so that an interrupt need not wait long.
const SERIAL_WORK: usize = 1 << 26;

/// In multiplications, roughly.
fn work_of(task: &Task<Address>) -> usize {
    let depth = match task.kernel {
        Kernel::MatMul { .. } | Kernel::PickedMatMul => task.inputs[0].layout.shape[0],
        Kernel::Quantise => 1 << 12,
        _ => 0,
    };
    let moved = task.operands().map(|operand| operand.layout.elements()).sum::<usize>();
    task.output.layout.elements().saturating_mul(depth).saturating_add(32 * (moved + 256))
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

/// Either one task of several chunks, or several tasks that count as one chunk.
struct Phase {
    tasks: Range<usize>,
    chunks: Range<usize>,
}

struct Schedule {
    threads: usize,
    tasks: Vec<Prepared>,
    phases: Vec<Phase>,
    /// The most chunks of any phase.
    width: usize,
}

impl Schedule {
    fn new(tasks: &[Task<Address>], level: Level, threads: usize) -> Self {
        let works = tasks.iter().map(work_of);
        let tasks: Vec<Prepared> = tasks.iter().map(|task| kernels::prepare(task, level, threads)).collect();
        let (mut phases, mut serial) = (Vec::<Phase>::new(), 0usize);
        for (index, (task, work)) in tasks.iter().zip(works).enumerate() {
            serial = serial.saturating_add(work);
            match phases.last_mut() {
                Some(last) if task.chunks == 1 && last.chunks.len() == 1 && serial <= SERIAL_WORK => {
                    last.tasks.end += 1
                }
                last => {
                    serial = work;
                    let start = last.map_or(0, |phase| phase.chunks.end);
                    phases.push(Phase { tasks: index..index + 1, chunks: start..start + task.chunks });
                }
            }
        }
        let width = phases.iter().map(|phase| phase.chunks.len()).max().unwrap_or(1);
        Self { threads, tasks, phases, width }
    }

    fn chunks(&self) -> usize {
        self.phases.last().map_or(0, |phase| phase.chunks.end)
    }
}

/// The counters of one run. A late worker may hold them long after it, so each run has its own.
struct Run {
    schedule: Arc<Schedule>,
    taken: AtomicUsize,
    done: AtomicUsize,
    /// Chunks taken from now on are skipped.
    stopped: AtomicBool,
    failure: Mutex<Option<Error>>,
}

impl Run {
    /// Takes and runs chunks until none is left, or until `deadline`.
    fn work(&self, deadline: Option<Instant>) {
        let mut backoff = Backoff::default();
        let mut phases = self.schedule.phases.as_slice();
        Scratch::with(|scratch| {
            loop {
                let chunk = self.taken.load(Relaxed);
                if phases.first().is_some_and(|phase| phase.chunks.end <= chunk) {
                    phases = &phases[phases.partition_point(|phase| phase.chunks.end <= chunk)..];
                }
                let Some(phase) = phases.first() else { return };
                if self.done.load(Acquire) < phase.chunks.start {
                    backoff.pause();
                } else if self.taken.compare_exchange_weak(chunk, chunk + 1, Relaxed, Relaxed).is_ok() {
                    self.run_chunk(phase, chunk - phase.chunks.start, scratch);
                    self.done.fetch_add(1, Release);
                    backoff = Backoff::default();
                }
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return;
                }
            }
        });
    }

    fn run_chunk(&self, phase: &Phase, chunk: usize, scratch: &mut Scratch) {
        if self.stopped.load(Relaxed) {
            return;
        }
        let tasks = &self.schedule.tasks[phase.tasks.clone()];
        // SAFETY: the run was started under the contract of `Executable::start`, and is not over while this chunk is
        // unfinished. Each chunk is taken once, after all earlier phases.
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
        while self.done.load(Acquire) < self.schedule.chunks() {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }
            backoff.pause();
        }
        true
    }
}

/// Spins, then yields, and after some milliseconds sleeps.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    fn pause(&mut self) {
        self.0 = self.0.saturating_add(1);
        match self.0 {
            ..200 => std::hint::spin_loop(),
            200..10_000 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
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
            taken: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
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

    fn cancel(&mut self) {
        if let Some(run) = self.run.take() {
            run.stopped.store(true, Relaxed);
            run.finish(None);
        }
    }
}
