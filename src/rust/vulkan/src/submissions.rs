//! Dispatches in command buffers, which are recorded as a run needs them and kept for the next.
//!
//! Only two submissions are in flight, so that a run can be abandoned. [`crate::pacing`] says how large they are.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;
use ggmlrs_runtime::Result;

use crate::commands::{Commands, Recorder};
use crate::custom::CustomDispatch;
use crate::gpu::Gpu;
use crate::pacing::{Pacing, Position, Span, joinable};
use crate::pipelines::PUSH_BYTES;

const IN_FLIGHT: usize = 2;

/// What is recorded for a dispatch.
pub enum Call {
    BuiltIn { pipeline: vk::Pipeline, record: u64 },
    Custom(Box<dyn CustomDispatch>),
}

pub struct Step {
    pub call: Call,
    pub follows_barrier: bool,
}

struct Submission {
    commands: Commands,
    span: Span,
    submitted: Instant,
    /// From its last submitting until its end was seen. That is never less than the device took.
    time: Option<Duration>,
}

pub struct Submissions {
    /// They cover the dispatches from the first on, but perhaps not yet all.
    recorded: Vec<Submission>,
    /// Those of this run that are in flight.
    flying: Range<usize>,
    steps: Vec<Step>,
    pacing: Pacing,
    /// Whether the host reads any of the results through a mapping.
    shows_to_host: bool,
    gpu: Arc<Gpu>,
}

impl Submissions {
    pub fn new(gpu: &Arc<Gpu>, steps: Vec<Step>, pacing: Pacing, shows_to_host: bool) -> Result<Self> {
        let mut this = Self { recorded: Vec::new(), flying: 0..0, steps, pacing, shows_to_host, gpu: gpu.clone() };
        // Making a command buffer takes longer than most kernels, so a profile must not count it as their time.
        if this.can_submit() {
            this.recorded.push(this.record(this.pacing.span_from(Position::default()))?);
        }
        Ok(this)
    }

    /// Whether its commands hold the buffers that they use, and not just their addresses.
    pub fn binds_buffers(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.call, Call::Custom(_)))
    }

    /// Goes back to the start. Submissions that proved short are joined, and one that proved long is cut again.
    pub fn rewind(&mut self) -> Result<()> {
        self.drain();
        self.flying = 0..0;
        let is_too_long =
            |one: &Submission| one.time.is_some_and(|time| self.pacing.is_too_long(one.span.clone(), time));
        if let Some(first) = self.recorded.iter().position(is_too_long) {
            self.recorded.truncate(first);
        }
        let mut first = 0;
        while first < self.recorded.len() {
            let last = first + joinable(self.recorded[first..].iter().map(|one| one.time)) - 1;
            if last > first {
                let joined = self.record(self.recorded[first].span.start..self.recorded[last].span.end)?;
                self.recorded.splice(first..=last, [joined]);
            }
            first += 1;
        }
        Ok(())
    }

    /// Where this run has got to.
    pub fn position(&self) -> Position {
        self.recorded[..self.flying.end].last().map_or_else(Position::default, |last| last.span.end)
    }

    /// Whether there is more to submit, and room for it in flight.
    pub fn can_submit(&self) -> bool {
        self.flying.len() < IN_FLIGHT && self.position() < self.pacing.end()
    }

    /// Has `submit` submit the next commands. If they have yet to be recorded, they stop before the dispatch `end`.
    pub fn submit_next(&mut self, end: usize, submit: impl FnOnce(&mut Commands) -> Result<()>) -> Result<()> {
        if self.flying.end == self.recorded.len() {
            let span = self.pacing.span_from(self.position());
            self.recorded.push(self.record(span.start..span.end.min(Position { dispatch: end, group: 0 }))?);
        }
        let next = &mut self.recorded[self.flying.end];
        next.submitted = Instant::now();
        submit(&mut next.commands)?;
        self.flying.end += 1;
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.flying.is_empty()
    }

    /// Whether the oldest in flight has ended, after waiting for up to `patience`.
    pub fn wait_for_oldest(&mut self, patience: Duration) -> Result<bool> {
        let oldest = &mut self.recorded[self.flying.start];
        if !oldest.commands.wait(patience)? {
            return Ok(false);
        }
        let time = oldest.submitted.elapsed();
        if oldest.time.replace(time).is_none() || self.pacing.is_too_long(oldest.span.clone(), time) {
            self.pacing.learn(oldest.span.clone(), time);
        }
        self.flying.start += 1;
        Ok(true)
    }

    /// Waits for all that is in flight.
    pub fn drain(&mut self) {
        for submission in &mut self.recorded[self.flying.clone()] {
            // An error means that the device is lost or inherited, and so runs nothing for us.
            let _ = submission.commands.finish();
        }
        self.flying.start = self.flying.end;
    }

    fn record(&self, span: Span) -> Result<Submission> {
        let mut commands = Commands::new(&self.gpu)?;
        commands.record(|to| {
            for (dispatch, groups) in self.pacing.parts(span.clone()) {
                self.record_step(to, &self.steps[dispatch], groups);
            }
            if self.shows_to_host {
                to.show_to_host();
            }
        })?;
        Ok(Submission { commands, span, submitted: Instant::now(), time: None })
    }

    fn record_step(&self, to: &Recorder, step: &Step, groups: Range<u32>) {
        if step.follows_barrier && groups.start == 0 {
            to.order_dispatches();
        }
        let (pipeline, record) = match &step.call {
            &Call::BuiltIn { pipeline, record } => (pipeline, record),
            Call::Custom(call) => return call.record(to),
        };
        let layout = self.gpu.pipelines.layout.handle;
        let most = self.gpu.adapter.limits.groups;
        let mut push = [0; PUSH_BYTES];
        push[..8].copy_from_slice(&record.to_le_bytes());
        // SAFETY: the buffer is recording, the pipeline has this layout, and no dispatch is above the device's limit.
        unsafe {
            to.api.cmd_bind_pipeline(to.buffer, vk::PipelineBindPoint::COMPUTE, pipeline);
            for first in groups.clone().step_by(most as usize) {
                push[8..].copy_from_slice(&first.to_le_bytes());
                to.api.cmd_push_constants(to.buffer, layout, vk::ShaderStageFlags::COMPUTE, 0, &push);
                to.api.cmd_dispatch(to.buffer, most.min(groups.end - first), 1, 1);
            }
        }
    }
}
