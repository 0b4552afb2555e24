//! A run that times each task and each transfer.
//!
//! It has the plan and the memory of an ordinary run. Each task is compiled alone, so that it can be waited for.

use std::time::{Duration, Instant};

use super::binding::Binding;
use super::nested::NestedRun;
use super::report::{TaskReport, TransferReport};
use super::run::Code;
use super::{Executor, Pinned};
use crate::claims::Busy;
use crate::device::Executable;
use crate::plan::Plan;
use crate::plan::split::{Split, Transfer};
use crate::{Result, interrupt, room};

/// This many tasks are compiled and then run back to back. A device slows down when it is left idle between tasks, but
/// may not have room for an executable of each.
const BATCH: usize = 64;

pub enum Work {
    Task(TaskReport),
    Transfer(TransferReport),
}

pub struct Step {
    pub work: Work,
    pub time: Duration,
}

struct Profiler<'a> {
    plan: &'a Plan,
    binding: &'a Binding,
    pinned: &'a Pinned,
    check: &'a dyn Fn() -> Result<()>,
    last_check: Instant,
    steps: Vec<Step>,
}

impl Executor {
    /// As [`Self::run`], but it gives each step with its time. A node that overwrites a port may be left half done.
    pub fn run_profiled(&mut self, pinned: Pinned, check: &dyn Fn() -> Result<()>) -> Result<Vec<Step>> {
        let _busy = Busy::mark(&pinned.claims);
        let binding = pinned.binding_in(&self.binding);
        let mut profiler = Profiler {
            plan: &self.plan,
            binding,
            pinned: &pinned,
            check,
            last_check: Instant::now(),
            steps: Vec::new(),
        };
        for (split, stage) in self.plan.splits.iter().zip(&mut self.stages) {
            profiler.transfers(&split.before)?;
            match &mut stage.code {
                Code::Compiled(_) => profiler.tasks(split)?,
                Code::Nested(nested) => profiler.nested(split, nested)?,
            }
            profiler.transfers(&split.after)?;
        }
        Ok(profiler.steps)
    }
}

impl Profiler<'_> {
    fn transfers(&mut self, transfers: &[Transfer]) -> Result<()> {
        for transfer in transfers.iter().filter(|transfer| !transfer.bytes.is_empty()) {
            let began = Instant::now();
            self.binding.transfer(transfer, &self.pinned.memories)?;
            let time = began.elapsed();
            self.steps.push(Step { work: Work::Transfer(self.plan.transfer_report(transfer)), time });
        }
        Ok(())
    }

    /// A loop is one step of the profile.
    fn nested(&mut self, split: &Split, nested: &mut NestedRun) -> Result<()> {
        let began = Instant::now();
        nested.run(&self.binding.tasks_of(split)?[0], self.check)?;
        self.steps
            .push(Step { work: Work::Task(self.plan.task_report(split, &split.tasks[0])), time: began.elapsed() });
        Ok(())
    }

    fn tasks(&mut self, split: &Split) -> Result<()> {
        let plan = self.plan;
        let bound = self.binding.tasks_of(split)?;
        for (batch, bound) in split.tasks.chunks(BATCH).zip(bound.chunks(BATCH)) {
            let compiled = bound.iter().map(|task| room::retrying(|| plan.backend(split).compile(vec![task.clone()])));
            for (planned, mut executable) in batch.iter().zip(compiled.collect::<Result<Vec<_>>>()?) {
                let time = self.time(&mut *executable).inspect_err(|_| executable.cancel(&[]))?;
                self.steps.push(Step { work: Work::Task(plan.task_report(split, planned)), time });
            }
        }
        Ok(())
    }

    /// After an error, the caller must cancel the executable.
    fn time(&mut self, executable: &mut dyn Executable) -> Result<Duration> {
        self.check_if_due()?;
        let began = Instant::now();
        // SAFETY: the memory is pinned and marked as busy, and the run has ended or is cancelled before any other use.
        unsafe { executable.start()? };
        while !executable.advance(interrupt::INTERVAL)? {
            self.check_if_due()?;
        }
        Ok(began.elapsed())
    }

    fn check_if_due(&mut self) -> Result<()> {
        if self.last_check.elapsed() >= interrupt::INTERVAL {
            (self.check)()?;
            self.last_check = Instant::now();
        }
        Ok(())
    }
}
