//! Tasks recorded into command buffers, to be replayed.
//!
//! Long work is cut into several submissions, of which only two are in flight, so that it can be abandoned.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;
use ggmlrs_runtime::{Executable, Lookup, Memory, Result, Task, error};

use crate::capabilities::Limits;
use crate::commands::{Commands, Recorder};
use crate::gpu::Gpu;
use crate::hazards;
use crate::kernels::{Code, Dispatch, Dispatches};
use crate::matrices::Implementation;
use crate::memory::Allocation;
use crate::pipelines::PUSH_BYTES;
use crate::records::Records;
use crate::switches::{Barriers, Switches};
use crate::transfer::DeviceMemory;

const IN_FLIGHT: usize = 2;
/// Launching any dispatch counts as this share of a submission's work.
const MAX_DISPATCHES: u64 = 4096;

/// Some of the workgroups of one dispatch.
#[derive(Debug, PartialEq)]
struct Slice {
    dispatch: usize,
    groups: Range<u32>,
}

/// Cuts dispatches, each given as its groups and the work of one, into submissions that fit the limits.
fn cut(dispatches: impl Iterator<Item = (u32, u64)>, limits: &Limits) -> Vec<Vec<Slice>> {
    let mut submissions = Vec::<Vec<Slice>>::new();
    let mut room = 0;
    for (dispatch, (groups, work)) in dispatches.enumerate() {
        let most = (limits.submission_work / work.max(1)).clamp(1, limits.groups.into()) as u32;
        let step = groups.div_ceil(groups.div_ceil(most));
        for first in (0..groups).step_by(step as usize) {
            let groups = first..groups.min(first.saturating_add(step));
            let cost = (groups.len() as u64 * work).max(limits.submission_work / MAX_DISPATCHES);
            if cost > room {
                submissions.push(Vec::new());
                room = limits.submission_work;
            }
            room = room.saturating_sub(cost);
            submissions.last_mut().expect("there is no room without one").push(Slice { dispatch, groups });
        }
    }
    submissions
}

fn barriers(dispatches: &[Dispatch], mode: Barriers) -> Result<Vec<bool>> {
    let footprints: Vec<_> = dispatches.iter().map(|dispatch| &dispatch.footprint).collect();
    let barriers = if mode == Barriers::All { vec![true; dispatches.len()] } else { hazards::barriers(&footprints) };
    match (mode == Barriers::Audit).then(|| hazards::audit(&footprints, &barriers)).flatten() {
        Some(index) => Err(error!(Internal, "the barrier before dispatch {index} is wrong. This is a bug in ggmlrs.")),
        None => Ok(barriers),
    }
}

pub struct VulkanExecutable {
    submissions: Vec<Commands>,
    /// For each submission, the positions of the tasks that it does all or part of.
    tasks: Vec<Range<usize>>,
    /// The submissions of this run that are in flight.
    flying: Range<usize>,
    /// Where a kernel reports a bad index: the kind of lookup counted from 1, the bound, and the index's halves.
    status: Option<Allocation>,
    /// They keep the pipelines alive too.
    records: Records,
    /// The workspaces and codebooks.
    _owned: Vec<DeviceMemory>,
    /// Users' pipelines and descriptor sets.
    code: Vec<Code>,
}

impl VulkanExecutable {
    pub fn new(
        gpu: &Arc<Gpu>,
        implementation: Implementation,
        tasks: &[Task<Arc<dyn Memory>>],
        switches: &Switches,
    ) -> Result<Self> {
        gpu.check()?;
        let Dispatches { list, status, workspace, codebooks, .. } = Dispatches::new(gpu, implementation, tasks)?;
        let owned: Vec<_> = workspace.memories.into_iter().chain(codebooks.into_values()).collect();
        let barriers = barriers(&list, switches.barriers)?;
        let variants = list
            .iter()
            .filter_map(|dispatch| if let Code::BuiltIn(variant) = &dispatch.code { Some(variant) } else { None });
        let mut made = gpu.pipelines.get_all(variants)?.into_iter();
        let pipeline = |dispatch: &Dispatch| matches!(dispatch.code, Code::BuiltIn(_)).then(|| made.next()).flatten();
        let pipelines: Vec<_> = list.iter().map(pipeline).map(Option::unwrap_or_default).collect();
        let (records, addresses) = Records::new(gpu, &list)?;

        let record = |to: &Recorder, Slice { dispatch, groups }: &Slice| {
            if barriers[*dispatch] && groups.start == 0 {
                to.order_dispatches();
            }
            if let Code::Custom(call) = &list[*dispatch].code {
                return call.record(to);
            }
            let mut push = [0; PUSH_BYTES];
            push[..8].copy_from_slice(&addresses[*dispatch].to_le_bytes());
            push[8..].copy_from_slice(&groups.start.to_le_bytes());
            // SAFETY: the buffer is recording, the pipeline has this layout, and `cut` keeps to the device's limit.
            unsafe {
                to.api.cmd_bind_pipeline(to.buffer, vk::PipelineBindPoint::COMPUTE, pipelines[*dispatch]);
                to.api.cmd_push_constants(
                    to.buffer,
                    gpu.pipelines.layout.handle,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    &push,
                );
                to.api.cmd_dispatch(to.buffer, groups.len() as u32, 1, 1);
            }
        };
        let submission = |slices: Vec<Slice>| {
            let mut commands = Commands::new(gpu)?;
            commands.record(|to| {
                slices.iter().for_each(|slice| record(to, slice));
                if status.is_some() {
                    to.show_to_host();
                }
            })?;
            Ok(commands)
        };
        let slices = cut(list.iter().map(|dispatch| (dispatch.groups, dispatch.work)), &gpu.adapter.limits);
        let task_of = |slice: &Slice| list[slice.dispatch].task;
        let tasks = slices.iter().map(|slices| task_of(&slices[0])..task_of(&slices[slices.len() - 1]) + 1).collect();
        let submissions = slices.into_iter().map(submission).collect::<Result<_>>()?;
        let code = list.into_iter().map(|dispatch| dispatch.code).filter(|code| matches!(code, Code::Custom(_)));
        Ok(Self { submissions, tasks, flying: 0..0, status, records, _owned: owned, code: code.collect() })
    }

    /// Submits as many of the first `count` submissions as may be in flight.
    fn feed(&mut self, count: usize) -> Result<()> {
        while self.flying.len() < IN_FLIGHT && self.flying.end < count {
            let commands = &mut self.submissions[self.flying.end];
            // SAFETY: only a run feeds, under the contract of `start`; the rest is owned here.
            unsafe { if self.flying.end == 0 { self.records.submit_before(commands) } else { commands.submit() }? };
            self.flying.end += 1;
        }
        Ok(())
    }

    /// Whether a run that ended after `count` submissions would leave a protected range begun but not finished.
    fn would_split(&self, count: usize, protected: &[Range<usize>]) -> bool {
        let (Some(last), Some(next)) = (self.tasks[..count].last(), self.tasks.get(count)) else { return false };
        protected.iter().any(|range| range.start < last.end && next.start < range.end)
    }

    /// Runs the first `count` submissions to their end.
    fn finish_first(&mut self, count: usize) -> Result<()> {
        while !self.flying.is_empty() {
            self.submissions[self.flying.start].finish()?;
            self.flying.start += 1;
            self.feed(count)?;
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
        self.submissions[0].finish()?;
        self.take_status();
        self.flying = 0..0;
        self.feed(self.submissions.len())
    }

    fn advance(&mut self, patience: Duration) -> Result<bool> {
        let start = Instant::now();
        while !self.flying.is_empty() {
            if !self.submissions[self.flying.start].wait(patience.saturating_sub(start.elapsed()))? {
                return Ok(false);
            }
            self.flying.start += 1;
            self.feed(self.submissions.len())?;
        }
        match self.take_status() {
            [0, ..] => Ok(true),
            [lookup, count, low, high] => {
                Err(Lookup::ALL[lookup as usize - 1].error(i64::from(high) << 32 | i64::from(low), count as usize))
            }
        }
    }

    fn rebind(&mut self, tasks: &[Task<Arc<dyn Memory>>]) -> Result<bool> {
        // Descriptor sets are bound by the commands themselves.
        if !self.code.is_empty() {
            return Ok(false);
        }
        self.submissions[0].finish()?;
        // SAFETY: the first submission has finished.
        unsafe { self.records.rebind(tasks) }.map(|()| true)
    }

    fn cancel(&mut self, protected: &[Range<usize>]) {
        let mut count = self.flying.end;
        while self.would_split(count, protected) {
            count += 1;
        }
        // After an error nothing more can be submitted, but what is in flight must still be waited for.
        let _ = self.finish_first(count);
        for commands in &mut self.submissions[std::mem::take(&mut self.flying)] {
            // An error means that the device is lost or inherited, and so runs nothing for us.
            let _ = commands.finish();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_cut_to_the_limits_and_none_is_lost() {
        let limits = Limits {
            allocation: 0,
            buffer: 0,
            sparse: false,
            allocation_count: 0,
            groups: 100,
            units: 1,
            submission_work: 10_000,
        };
        let dispatches = [(1, 1), (250, 1), (90, 300), (2, 50_000), (5, 10)];
        let submissions = cut(dispatches.into_iter(), &limits);
        let mut done = [0; 5];
        for slices in &submissions {
            let work: u64 = slices.iter().map(|slice| slice.groups.len() as u64 * dispatches[slice.dispatch].1).sum();
            assert!(work <= 10_000 || (slices.len(), slices[0].groups.len()) == (1, 1), "{slices:?}");
            for Slice { dispatch, groups } in slices {
                assert!(groups.start == done[*dispatch] && groups.len() <= 100);
                done[*dispatch] = groups.end;
            }
        }
        assert_eq!((done, submissions.len()), (dispatches.map(|(groups, _)| groups), 6));
    }
}
