//! Runs compiled tasks on the calling thread and on a private pool.
//!
//! Tasks are gathered into waves, whose chunks do not depend on each other. A thread takes a chunk of a wave only
//! once the earlier waves are done, and then finishes it without waiting. So a worker that starts late, or never,
//! holds nobody up, and the caller never waits for anything but a chunk in progress.
//!
//! Each thread has its share of a task's chunks, and takes from other shares only when its own is used up. So it mostly
//! works on the same part of the data in task after task, and in run after run, and finds that in its own cache.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ggmlrs_runtime::panel::MAX_PANEL;
use ggmlrs_runtime::{Error, Executable, Kernel, Memory, Operand, Result, Task, lock};

use crate::kernels::{self, Prepared, Scratch};
use crate::memory::{self, Address};
use crate::simd::Level;
use crate::workers::{start_workers, worker_number};

/// Tasks of one chunk run back to back on one thread, up to this much work, so that an interrupt need not wait long.
const SERIAL_WORK: usize = 1 << 26;

/// A task is compared with at most this many before it.
const MAX_WAVE: usize = 16;

/// The cost of a task in multiplications, roughly.
fn work_of(task: &Task<Address>) -> usize {
    let depth = match task.kernel.without_epilogue() {
        Kernel::MatMul(_) | Kernel::PickedMatMul | Kernel::Distance => task.inputs[0].layout.shape[0],
        Kernel::Attention { .. } => 2 * task.inputs[1].layout.shape[1],
        Kernel::Convolve(_) | Kernel::Depthwise(_) => task.inputs[1].layout.shape[0],
        Kernel::AttentionBack { .. } => 2 * task.inputs[1].layout.shape[1],
        Kernel::FilterGradient(_) => task.inputs[0].layout.elements() / task.output.layout.rows(),
        Kernel::ByteMatMul => task.inputs[2].layout.shape[0] / 4,
        Kernel::Quantise => 1 << 12,
        Kernel::SparseProduct => 8 * task.inputs[1].layout.shape[0].div_ceil(task.output.layout.shape[1]),
        Kernel::Fourier => 128,
        Kernel::Panel(_) => 8 * MAX_PANEL,
        Kernel::Spectral(_) => 64 * task.output.layout.shape[0].max(task.output.layout.shape[1]),
        Kernel::Fused(fusion) => return fusion.shape.into_iter().fold(32 + 4 * fusion.work(), usize::saturating_mul),
        _ => 0,
    };
    let moved = task.operands().map(|operand| operand.layout.elements()).sum::<usize>();
    task.output.layout.elements().saturating_mul(depth).saturating_add(32 * (moved + 256))
}

/// Whether `writer` writes any bytes that `other` reads or writes.
fn overwrites(writer: &Task<Address>, other: &Task<Address>) -> bool {
    let bytes = |operand: &Operand<Address>| operand.place.0.addr()..operand.place.0.addr() + operand.layout.span();
    writer.outputs().map(bytes).any(|written| {
        other.operands().map(bytes).any(|touched| touched.start < written.end && written.start < touched.end)
    })
}

/// Either one task of several chunks, or several tasks that count as one chunk.
struct Phase {
    tasks: Range<usize>,
    chunks: Range<usize>,
    /// The first chunk of its wave, which is a run of phases that do not touch what the others write.
    wave: usize,
}

/// A late worker may hold a schedule long after its run, so the kernels cannot be borrowed from it for rebinding in
/// the usual way. Such a worker finds every chunk taken, and never looks at them.
struct Kernels(UnsafeCell<Vec<Box<dyn Prepared>>>);

// SAFETY: threads share the kernels only while a run has unfinished chunks, and they change only between runs.
unsafe impl Sync for Kernels {}

struct Schedule {
    threads: usize,
    /// One for each task.
    kernels: Kernels,
    phases: Vec<Phase>,
    /// The most chunks of any wave.
    width: usize,
}

impl Schedule {
    fn new(tasks: &[Task<Address>], level: Level, threads: usize) -> Self {
        let kernels: Vec<_> = tasks.iter().map(|task| kernels::prepare(task, level, threads)).collect();
        let mut phases = Vec::<Phase>::new();
        // The work of the last phase, and the first task of its wave.
        let mut serial_work = 0usize;
        let mut first_task = 0;
        for (index, (task, kernel)) in tasks.iter().zip(&kernels).enumerate() {
            let start = phases.last().map_or(0, |last| last.chunks.end);
            let mut wave = phases.last().map_or(0, |last| last.wave);

            // A task of one chunk joins a wave of one chunk, which spares the threads a wait between them.
            serial_work = serial_work.saturating_add(work_of(task));
            let joins = kernel.chunks() == 1 && start - wave == 1 && serial_work <= SERIAL_WORK;
            if let Some(last) = phases.last_mut().filter(|_| joins) {
                last.tasks.end += 1;
                continue;
            }

            let others = &tasks[first_task..index];
            let conflicts = |other| overwrites(other, task) || overwrites(task, other);
            if others.len() > MAX_WAVE || others.iter().any(conflicts) {
                wave = start;
                first_task = index;
            }
            serial_work = work_of(task);
            phases.push(Phase { tasks: index..index + 1, chunks: start..start + kernel.chunks(), wave });
        }
        let width = phases.iter().map(|phase| phase.chunks.end - phase.wave).max().unwrap_or(1);
        Self { threads, kernels: Kernels(UnsafeCell::new(kernels)), phases, width }
    }

    fn chunks(&self) -> usize {
        self.phases.last().map_or(0, |phase| phase.chunks.end)
    }
}

/// A value in cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// The counters of one run. A late worker may hold them long after it, so each run has its own.
struct Run {
    schedule: Arc<Schedule>,
    /// The number of threads that take part.
    shares: usize,
    /// For each share and each phase, how many of its chunks have been taken. It may count past the end.
    taken: Vec<AtomicUsize>,
    done: Padded<AtomicUsize>,
    /// Chunks taken from now on are skipped.
    stopped: AtomicBool,
    /// The chunks that were skipped, numbered through the whole schedule.
    skipped: Mutex<Vec<usize>>,
    failure: Mutex<Option<Error>>,
}

impl Run {
    fn new(schedule: &Arc<Schedule>) -> Self {
        let shares = schedule.threads.min(schedule.width);
        // The counters of different shares lie in different cache lines.
        let per_share = schedule.phases.len() + if shares > 1 { 16 } else { 0 };
        Self {
            schedule: schedule.clone(),
            shares,
            taken: (0..shares * per_share).map(|_| AtomicUsize::new(0)).collect(),
            done: Padded::default(),
            stopped: AtomicBool::new(false),
            skipped: Mutex::default(),
            failure: Mutex::new(None),
        }
    }

    /// Takes and runs chunks, first those of its `own` share, until none is left, or until `deadline`.
    fn work(&self, own: usize, deadline: Option<Instant>) {
        let per_share = self.taken.len() / self.shares;
        let phases = &self.schedule.phases;
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let done = self.done.0.load(Acquire);
        let first = phases.partition_point(|phase| phase.wave < done);
        let first = phases[..first].last().map_or(0, |last| phases.partition_point(|phase| phase.wave < last.wave));
        Scratch::with(|scratch| {
            for (number, phase) in phases.iter().enumerate().skip(first) {
                let mut backoff = Backoff::default();
                while self.done.0.load(Acquire) < phase.wave {
                    if backoff.pause() && is_late() {
                        return;
                    }
                }
                for share in (own..self.shares).chain(0..own) {
                    let [start, end] = [share, share + 1].map(|edge| (edge * phase.chunks.len()).div_ceil(self.shares));
                    let taken = &self.taken[share * per_share + number];
                    while start < end && start + taken.load(Relaxed) < end {
                        let chunk = start + taken.fetch_add(1, Relaxed);
                        if chunk < end {
                            self.run_chunk(phase, chunk, scratch);
                            self.done.0.fetch_add(1, Release);
                        }
                        if is_late() {
                            return;
                        }
                    }
                    // No later chunk is begun until all of these are taken, so there is then nothing to look for.
                    if self.done.0.load(Relaxed) >= phase.chunks.end {
                        break;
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
        // SAFETY: the run is not over while this chunk is unfinished, so nothing rebinds the kernels.
        let kernels = unsafe { &(&*self.schedule.kernels.0.get())[tasks] };
        // SAFETY: the run was started under the contract of `Executable::start`, and is not over while this chunk is
        // unfinished. Each chunk runs once, after all earlier waves.
        let run = || kernels.iter().try_for_each(|kernel| unsafe { kernel.run(chunk, scratch) });
        if let Err(error) = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
        {
            lock(&self.failure).get_or_insert(error);
            self.stopped.store(true, Relaxed);
        }
    }

    /// Works, and then waits for the chunks that others hold. False if `deadline` came first.
    fn finish(&self, deadline: Option<Instant>) -> bool {
        self.work(0, deadline);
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
    /// They are prepared again when the number of threads changes.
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
        let run = self.run.insert(Arc::new(Run::new(&self.schedule)));
        let workers = run.shares - 1;
        if workers > 0 {
            let run = run.clone();
            start_workers(workers, move || run.work(1 + worker_number() % workers, None));
        }
        Ok(())
    }

    fn advance(&mut self, patience: Duration) -> Result<bool> {
        if self.run.as_ref().is_some_and(|run| !run.finish(Some(Instant::now() + patience))) {
            return Ok(false);
        }
        self.run.take().and_then(|run| lock(&run.failure).take()).map_or(Ok(true), Err)
    }

    fn rebind(&mut self, tasks: &[Option<Task<Arc<dyn Memory>>>]) -> Result<bool> {
        assert!(self.run.is_none(), "an executable is rebound between runs");
        assert_eq!(tasks.len(), self.tasks.len(), "an executable is rebound to the tasks that it was compiled from");
        // SAFETY: there is no run, so no other thread looks at the kernels.
        let kernels = unsafe { &mut *self.schedule.kernels.0.get() };
        let mut places = Vec::new();
        for ((task, own), kernel) in tasks.iter().zip(&mut self.tasks).zip(kernels) {
            let Some(task) = task else { continue };
            places.clear();
            places.extend(task.operands().map(memory::address_of));
            own.operands_mut().zip(&places).for_each(|(operand, &place)| operand.place = place);
            kernel.rebind(&places);
        }
        Ok(true)
    }

    fn cancel(&mut self, protected: &[Range<usize>]) {
        if let Some(run) = self.run.take() {
            run.stopped.store(true, Relaxed);
            run.finish(None);
            run.complete(protected);
        }
    }
}
