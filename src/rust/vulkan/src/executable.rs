//! Tasks as dispatches with all that they own, to be replayed.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ggmlrs_runtime::{Executable, Lookup, Memory, Result, Task, error};

use crate::gpu::Gpu;
use crate::hazards;
use crate::kernels::{Code, Dispatch, Dispatches};
use crate::memory::Allocation;
use crate::pacing::{Load, Pacing, Position};
use crate::records::Records;
use crate::submissions::{Call, Step, Submissions};
use crate::switches::Barriers;
use crate::transfer::DeviceMemory;

fn barriers(dispatches: &[Dispatch], mode: Barriers) -> Result<Vec<bool>> {
    let footprints: Vec<_> = dispatches.iter().map(|dispatch| &dispatch.footprint).collect();
    let barriers = if mode == Barriers::All { vec![true; dispatches.len()] } else { hazards::barriers(&footprints) };
    match (mode == Barriers::Audit).then(|| hazards::audit(&footprints, &barriers)).flatten() {
        Some(index) => Err(error!(Internal, "the barrier before dispatch {index} is wrong. This is a bug in ggmlrs.")),
        None => Ok(barriers),
    }
}

pub struct VulkanExecutable {
    /// Dropping them waits for their work, so they come before what that uses.
    submissions: Submissions,
    /// For each dispatch, the position of the task that it is part of.
    tasks: Vec<usize>,
    /// Where a kernel reports a bad index: the kind of lookup counted from 1, the bound, and the index's halves.
    status: Option<Allocation>,
    records: Records,
    /// The workspaces and codebooks.
    _owned: Vec<DeviceMemory>,
    gpu: Arc<Gpu>,
}

impl VulkanExecutable {
    /// `check` is called between the pipelines that it makes, and may stop it.
    pub fn new(dispatches: Dispatches, mode: Barriers, check: fn() -> Result<()>) -> Result<Self> {
        let Dispatches { gpu, list, status, workspace, codebooks, .. } = dispatches;
        let owned: Vec<_> =
            workspace.memories.into_iter().chain(workspace.tables).chain(codebooks.into_values()).collect();
        let barriers = barriers(&list, mode)?;
        let variants = list
            .iter()
            .filter_map(|dispatch| if let Code::BuiltIn(variant) = &dispatch.code { Some(variant) } else { None });
        let mut pipelines = gpu.pipelines.get_all(variants, check)?.into_iter();
        let (records, addresses) = Records::new(gpu, &list)?;

        let tasks = list.iter().map(|dispatch| dispatch.task).collect();
        let mut steps = Vec::with_capacity(list.len());
        let mut loads = Vec::with_capacity(list.len());
        for ((Dispatch { code, groups, work, .. }, record), follows_barrier) in
            list.into_iter().zip(addresses).zip(barriers)
        {
            let (call, load) = match code {
                Code::BuiltIn(_) => {
                    let (pipeline, allowance) = pipelines.next().expect("each variant has a pipeline");
                    (Call::BuiltIn { pipeline, record }, Load { groups, work, allowance })
                }
                Code::Custom(call) => (Call::Custom(call), Load::unknown()),
            };
            steps.push(Step { call, follows_barrier });
            loads.push(load);
        }
        let shows_to_host = status.is_some() || gpu.adapter.has_unified_memory();
        let submissions = Submissions::new(gpu, steps, Pacing(loads), shows_to_host)?;
        Ok(Self { submissions, tasks, status, records, _owned: owned, gpu: gpu.clone() })
    }

    /// Submits as much as may be in flight, for as long as `end` gives a dispatch to go on to.
    fn feed(&mut self, end: impl Fn(&Self) -> Option<usize>) -> Result<()> {
        while self.submissions.can_submit()
            && let Some(end) = end(self)
        {
            // SAFETY: only a run feeds, under the contract of `start`; the rest is owned here.
            self.submissions.submit_next(end, |commands| unsafe { self.records.submit_before(commands) })?;
        }
        Ok(())
    }

    /// The dispatch after the protected range that what has been submitted begins but does not finish, if there is one.
    fn end_of_open_range(&self, protected: &[Range<usize>]) -> Option<usize> {
        let Position { dispatch, group } = self.submissions.position();
        let last = if group > 0 { dispatch } else { dispatch.checked_sub(1)? };
        let next = *self.tasks.get(dispatch)?;
        let range = protected.iter().find(|range| range.start <= self.tasks[last] && next < range.end)?;
        Some(dispatch + self.tasks[dispatch..].iter().take_while(|&&task| task < range.end).count())
    }

    fn finish_protected(&mut self, protected: &[Range<usize>]) -> Result<()> {
        while !self.submissions.is_idle() {
            self.submissions.wait_for_oldest(Duration::MAX)?;
            self.feed(|this| this.end_of_open_range(protected))?;
        }
        Ok(())
    }

    /// The words of the status, which is then cleared. Nothing may be in flight.
    fn take_status(&mut self) -> [u32; 4] {
        let Some(status) = &mut self.status else { return [0; 4] };
        // SAFETY: nothing is in flight.
        let words = unsafe { status.mapped(0..16) }.as_chunks_mut().0;
        [0, 1, 2, 3].map(|index| u32::from_le_bytes(std::mem::take(&mut words[index])))
    }
}

impl Executable for VulkanExecutable {
    unsafe fn start(&mut self) -> Result<()> {
        // An inherited mapping must not be touched.
        self.gpu.check()?;
        self.submissions.rewind()?;
        self.take_status();
        self.feed(|this| Some(this.tasks.len()))
    }

    fn advance(&mut self, patience: Duration) -> Result<bool> {
        let start = Instant::now();
        while !self.submissions.is_idle() {
            if !self.submissions.wait_for_oldest(patience.saturating_sub(start.elapsed()))? {
                return Ok(false);
            }
            self.feed(|this| Some(this.tasks.len()))?;
        }
        match self.take_status() {
            [0, ..] => Ok(true),
            [lookup, count, low, high] => {
                Err(Lookup::ALL[lookup as usize - 1].error(i64::from(high) << 32 | i64::from(low), count as usize))
            }
        }
    }

    fn rebind(&mut self, tasks: &[Option<Task<Arc<dyn Memory>>>]) -> Result<bool> {
        if self.submissions.binds_buffers() {
            return Ok(false);
        }
        self.submissions.drain();
        // SAFETY: nothing is in flight.
        unsafe { self.records.rebind(tasks) }.map(|()| true)
    }

    fn cancel(&mut self, protected: &[Range<usize>]) {
        // After an error nothing more can be submitted, but what is in flight must still be waited for.
        let _ = self.finish_protected(protected);
        self.submissions.drain();
    }
}
