//! Sequences: operations that are recorded once and evaluated any number of times.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use ash::vk;
use ggmlrs_runtime::{Result, ensure, error, interrupt, lock};
use ggmlrs_vulkan::raw::{Commands, CustomDispatch, Footprint, Owned, Recorder, barriers};

use crate::manager::{Algorithm, Child, Family, Place, Slot, Storage, Tensor};
use crate::pipeline::{Call, Resource};
use crate::reflect::Constants;

const MAX_TIMESTAMPS: usize = 1 << 16;

#[derive(Clone)]
pub enum Operation {
    SyncDevice(Vec<Arc<Tensor>>),
    SyncLocal(Vec<Arc<Tensor>>),
    /// With push constants in place of the algorithm's.
    Dispatch(Arc<Algorithm>, Option<Constants>),
    /// On the device, from the first tensor to each of the others. [`Operation::copy`] checks them.
    Copy(Vec<Arc<Tensor>>),
    Barrier,
}

impl Operation {
    pub fn copy(tensors: Vec<Arc<Tensor>>) -> Result<Self> {
        ensure!(
            tensors.len() > 1,
            Argument,
            "a copy needs a source and at least one target, but has {} tensors.",
            tensors.len()
        );
        let from = &tensors[0];
        for to in &tensors[1..] {
            ensure!(
                (from.len, from.scalar) == (to.len, to.scalar),
                Shape,
                "a copy needs equal tensors, but the source has {} of {} and a target {} of {}.",
                from.len,
                from.scalar,
                to.len,
                to.scalar
            );
            if let (Some(source), Some(target)) = (from.picture, to.picture) {
                ensure!(source == target, Shape, "a copy needs equal images, but has an {source} and an {target}.");
            }
        }
        Ok(Self::Copy(tensors))
    }
}

enum Action {
    SyncDevice,
    SyncLocal,
    Dispatch(Call),
    Copy,
    Barrier,
}

/// An operation, with what it referred to when it was recorded.
struct Step {
    action: Action,
    storages: Vec<Arc<Storage>>,
    /// Evaluating is an error once one of these is destroyed.
    sources: Vec<Arc<dyn Child>>,
}

impl Step {
    fn new(family: &Arc<Family>, operation: &Operation) -> Result<Self> {
        let mut sources: Vec<Arc<dyn Child>> = Vec::new();
        let (action, tensors) = match operation {
            Operation::SyncDevice(tensors) => (Action::SyncDevice, tensors.clone()),
            Operation::SyncLocal(tensors) => (Action::SyncLocal, tensors.clone()),
            Operation::Barrier => (Action::Barrier, Vec::new()),
            Operation::Copy(tensors) => (Action::Copy, tensors.clone()),
            Operation::Dispatch(algorithm, push) => {
                let build = algorithm.slot.get()?;
                family.check_own(&build.family, "the algorithm")?;
                let mut call = build.call.clone();
                if let Some(values) = push {
                    call.push = build.shader.pack_push_constants(values)?;
                }
                sources.push(algorithm.slot.clone());
                (Action::Dispatch(call), build.tensors.clone())
            }
        };
        let storages = tensors.iter().map(|tensor| tensor.slot.get()).collect::<Result<Vec<_>>>()?;
        storages.iter().try_for_each(|storage| family.check_own(&storage.family, "one of the tensors"))?;
        sources.extend(tensors.iter().map(|tensor| tensor.slot.clone() as Arc<dyn Child>));
        Ok(Self { action, storages, sources })
    }

    /// Each copy's source and target.
    fn copies(&self) -> impl Iterator<Item = (Place<'_>, Place<'_>)> {
        // A tensor that is named twice is copied once, as two copies would race.
        let is_first = |&(index, storage): &(usize, &Arc<Storage>)| {
            !self.storages[..index].iter().any(|other| Arc::ptr_eq(other, storage))
        };
        self.storages.iter().enumerate().filter(is_first).filter_map(|(index, storage)| match self.action {
            Action::SyncDevice => Some((storage.on_host(), storage.on_device())),
            Action::SyncLocal => Some((storage.on_device(), storage.on_host())),
            Action::Copy if index > 0 => Some((self.storages[0].on_device(), storage.on_device())),
            Action::Copy | Action::Dispatch(_) | Action::Barrier => None,
        })
    }

    fn footprint(&self) -> Footprint {
        let (reads, mut writes): (Vec<_>, Vec<_>) = self.copies().map(|(from, to)| (from.1, to.1)).unzip();
        if let Action::Dispatch(_) = self.action {
            writes.extend(self.storages.iter().map(|storage| storage.on_device().1));
        }
        Footprint { reads, writes }
    }

    fn record(&self, to: &Recorder) {
        match &self.action {
            Action::Dispatch(call) => call.record(to),
            Action::Barrier => to.order_all(),
            _ => self.copies().for_each(|(source, target)| match (source.0, target.0) {
                (Resource::Buffer(source, bytes), Resource::Buffer(target, _)) => to.copy(source, bytes, target, 0),
                (Resource::Buffer(source, _), Resource::Image(target)) => target.copy_from(to, source),
                (Resource::Image(source), Resource::Buffer(target, _)) => source.copy_to(to, target),
                (Resource::Image(source), Resource::Image(target)) => source.copy_to_image(to, target),
            }),
        }
    }
}

/// A finished recording.
pub(crate) struct Recording {
    commands: Mutex<Commands>,
    queries: Option<Owned<vk::QueryPool>>,
    footprint: Footprint,
    steps: Vec<Step>,
}

impl Recording {
    fn new(state: &State, steps: Vec<Step>) -> Result<Self> {
        let gpu = &state.family.gpu;
        let mut commands = Commands::new(gpu)?;
        let count = steps.len() as u32 + 1;
        commands.queue = state.queue;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count);
        // SAFETY: the queue has timestamps, as `Sequence::new` checked.
        let pool =
            || unsafe { Owned::new(gpu, gpu.api.create_query_pool(&info, None), ash::Device::destroy_query_pool) };
        let queries = (state.timestamps > 0).then(pool).transpose()?;
        let footprints: Vec<Footprint> = steps.iter().map(Step::footprint).collect();
        let barriers = barriers(&footprints.iter().collect::<Vec<_>>());
        // SAFETY: the buffer is recording, and the pool has a query for each stamp.
        commands.record(|to| unsafe {
            let stamp = |index: usize| {
                let stage = vk::PipelineStageFlags::BOTTOM_OF_PIPE;
                queries.iter().for_each(|pool| to.api.cmd_write_timestamp(to.buffer, stage, pool.handle, index as u32));
            };
            queries.iter().for_each(|pool| to.api.cmd_reset_query_pool(to.buffer, pool.handle, 0, count));
            stamp(0);
            for (index, step) in steps.iter().enumerate() {
                if barriers[index] {
                    to.order_all();
                }
                step.record(to);
                stamp(index + 1);
            }
            to.show_to_host();
        })?;

        Ok(Self { commands: Mutex::new(commands), queries, footprint: Footprint::union(&footprints), steps })
    }

    /// Whether it has finished, after waiting for up to `timeout`. An interrupt ends the wait and not the work.
    fn wait(&self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            let finished = lock(&self.commands).wait(left.min(interrupt::INTERVAL))?;
            if finished || left <= interrupt::INTERVAL {
                return Ok(finished);
            }
            interrupt::check()?;
        }
    }
}

/// A manager's recordings that may be in flight. One that is dropped waits for itself.
#[derive(Default)]
pub(crate) struct Flights(Mutex<Vec<Weak<Recording>>>);

impl Flights {
    fn wait(&self, matters: impl Fn(&Recording) -> bool) -> Result<()> {
        let all: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let mut flying = Vec::new();
        for recording in &all {
            if !recording.wait(if matters(recording) { Duration::MAX } else { Duration::ZERO })? {
                flying.push(Arc::downgrade(recording));
            }
        }
        *lock(&self.0) = flying;
        Ok(())
    }

    pub fn wait_for(&self, footprint: &Footprint) -> Result<()> {
        self.wait(|recording| recording.footprint.conflicts_with(footprint))
    }

    /// Waits for all. Only an interrupt is an error, since a lost or inherited device runs nothing for us.
    pub fn land(&self) -> Result<()> {
        self.wait(|_| true).or_else(only_interrupts)
    }
}

fn only_interrupts(error: ggmlrs_runtime::Error) -> Result<()> {
    if error.kind == ggmlrs_runtime::ErrorKind::Interrupted { Err(error) } else { Ok(()) }
}

#[derive(Default)]
struct Progress {
    operations: Vec<Operation>,
    /// The recording that is open.
    open: Option<Vec<Step>>,
    recorded: Option<Arc<Recording>>,
    running: bool,
    evaluated: bool,
}

pub(crate) struct State {
    progress: Mutex<Progress>,
    family: Arc<Family>,
    queue: usize,
    /// The most operations that can be timed, or 0.
    timestamps: usize,
}

impl State {
    fn end(&self, progress: &mut Progress) -> Result<()> {
        if let Some(steps) = progress.open.take() {
            progress.recorded = Some(Arc::new(Recording::new(self, steps)?));
        }
        Ok(())
    }
}

impl Progress {
    fn begin(&mut self) -> &mut Vec<Step> {
        if self.open.is_none() {
            *self = Self::default();
        }
        self.open.get_or_insert_default()
    }
}

pub struct Sequence {
    slot: Arc<Slot<State>>,
}

impl Sequence {
    pub(crate) fn new(family: Arc<Family>, queue: usize, timestamps: usize) -> Result<Self> {
        let gpu = &family.gpu;
        let name = &gpu.name;
        let queues = gpu.queue_count();
        ensure!(queue < queues, Argument, "`queue` is {queue}, but {name} has the queues 0 to {}.", queues - 1);
        ensure!(
            timestamps <= MAX_TIMESTAMPS,
            Argument,
            "`timestamps` is {timestamps}, but the limit is {MAX_TIMESTAMPS}."
        );
        ensure!(
            timestamps == 0 || gpu.adapter.family.1.timestamp_valid_bits > 0,
            Unsupported,
            "{name} has no timestamps."
        );
        let state = State { progress: Mutex::default(), family: family.clone(), queue, timestamps };
        Ok(Self { slot: family.adopt("sequence", state) })
    }

    pub fn is_live(&self) -> bool {
        self.slot.is_live()
    }

    /// Fails if a setting is neither 0, the default, nor what it was made with.
    pub(crate) fn check_settings(&self, queue: usize, timestamps: usize) -> Result<()> {
        let state = self.slot.get()?;
        for (name, asked, own) in [("queue", queue, state.queue), ("timestamps", timestamps, state.timestamps)] {
            ensure!(
                asked == 0 || asked == own,
                Argument,
                "`{name}` is {asked}, but the sequence of this name was made with {own}."
            );
        }
        Ok(())
    }

    pub fn is_recording(&self) -> bool {
        self.slot.get().is_ok_and(|state| lock(&state.progress).open.is_some())
    }

    /// From [`Self::start`] until [`Self::wait`] has seen the end.
    pub fn is_running(&self) -> bool {
        self.slot.get().is_ok_and(|state| lock(&state.progress).running)
    }

    /// Waits for it first, which an interrupt can stop.
    pub fn destroy(&self) -> Result<()> {
        self.wait(Duration::MAX).map(drop).or_else(only_interrupts)?;
        self.slot.destroy();
        Ok(())
    }

    fn when_idle<T>(&self, action: impl FnOnce(&State, &mut Progress) -> Result<T>) -> Result<T> {
        let state = self.slot.get()?;
        let mut progress = lock(&state.progress);
        ensure!(!progress.running, State, "the sequence is still running. Call `vk_await()` first.");
        action(&state, &mut progress)
    }

    /// Opens a recording in place of the last, unless one is open.
    pub fn begin(&self) -> Result<()> {
        self.when_idle(|_, progress| {
            progress.begin();
            Ok(())
        })
    }

    pub fn end(&self) -> Result<()> {
        self.when_idle(State::end)
    }

    pub fn record(&self, operation: &Operation) -> Result<()> {
        self.when_idle(|state, progress| {
            let step = Step::new(&state.family, operation)?;
            let limit = state.timestamps;
            let count = progress.open.as_ref().map_or(0, Vec::len);
            ensure!(
                limit == 0 || count < limit,
                State,
                "the sequence was made with `timestamps` for only {limit} operations."
            );
            progress.begin().push(step);
            progress.operations.push(operation.clone());
            Ok(())
        })
    }

    /// Ends the recording, and forgets its operations. What was recorded can still be evaluated.
    pub fn clear(&self) -> Result<()> {
        self.when_idle(|state, progress| state.end(progress).map(|()| progress.operations.clear()))
    }

    /// Records the same operations again, with their algorithms as they are now.
    pub fn rerecord(&self) -> Result<()> {
        self.when_idle(|state, progress| {
            let steps = progress.operations.iter().map(|operation| Step::new(&state.family, operation));
            let open = Some(steps.collect::<Result<_>>()?);
            *progress = Progress { operations: std::mem::take(&mut progress.operations), open, ..Progress::default() };
            Ok(())
        })
    }

    /// Ends the recording and submits it, after any running sequence that it conflicts with has finished.
    pub fn start(&self) -> Result<()> {
        let recording = self.when_idle(|state, progress| {
            if progress.recorded.is_none() {
                progress.begin();
            }
            state.end(progress).map(|()| progress.recorded.clone().expect("it was just recorded"))
        })?;
        ensure!(
            recording.steps.iter().flat_map(|step| &step.sources).all(|source| source.is_live()),
            Handle,
            "Invalid pointer: the sequence uses a tensor or an algorithm that was destroyed. Record it anew."
        );
        self.slot.get()?.family.flights.wait_for(&recording.footprint)?;
        self.when_idle(|state, progress| {
            // SAFETY: the recording holds all that its commands use, and waits for them when it is dropped.
            unsafe { lock(&recording.commands).submit()? };
            lock(&state.family.flights.0).push(Arc::downgrade(&recording));
            (progress.running, progress.evaluated) = (true, true);
            Ok(())
        })
    }

    /// Whether it is idle, after waiting for up to `timeout`.
    pub fn wait(&self, timeout: Duration) -> Result<bool> {
        let state = self.slot.get()?;
        let recording = {
            let progress = lock(&state.progress);
            progress.recorded.clone().filter(|_| progress.running)
        };
        let finished = recording.map_or(Ok(true), |recording| recording.wait(timeout))?;
        lock(&state.progress).running &= !finished;
        Ok(finished)
    }

    /// In nanoseconds from the start of the last evaluation: 0, and then the end of each operation.
    pub fn timestamps(&self) -> Result<Vec<f64>> {
        self.when_idle(|state, progress| {
            ensure!(state.timestamps > 0, State, "the sequence was made without `timestamps`.");
            let recording = progress.recorded.as_ref().filter(|_| progress.evaluated);
            let timed = recording.and_then(|recording| Some((recording.queries.as_ref()?, recording.steps.len() + 1)));
            let (pool, count) = timed.ok_or_else(|| error!(State, "the recording has not been evaluated yet."))?;
            let gpu = &state.family.gpu;
            let mut ticks = vec![0u64; count];
            gpu.check()?;
            let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
            // SAFETY: the finished evaluation wrote these queries.
            gpu.ok(unsafe { gpu.api.get_query_pool_results(pool.handle, 0, &mut ticks, flags) })?;
            let valid = u64::MAX >> (64 - gpu.adapter.family.1.timestamp_valid_bits);
            let period = f64::from(gpu.adapter.driver_limits.timestamp_period);
            Ok(ticks.iter().map(|tick| (tick.wrapping_sub(ticks[0]) & valid) as f64 * period).collect())
        })
    }
}
