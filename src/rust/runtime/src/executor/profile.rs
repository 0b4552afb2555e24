//! A run that times each task and each transfer.
//!
//! It has the plan and the memory of an ordinary run. Each task is compiled alone, so that it can be waited for.

use std::time::{Duration, Instant};

use super::report::{TaskReport, TransferReport};
use super::{Executor, Pinned};
use crate::claims::Busy;
use crate::device::Executable;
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
    executor: &'a Executor,
    pinned: &'a Pinned,
    check: &'a dyn Fn() -> Result<()>,
    last_check: Instant,
    steps: Vec<Step>,
}

impl Executor {
    /// As [`Self::run`], but it gives each step with its time. A node that overwrites a port may be left half done.
    pub fn run_profiled(&mut self, pinned: Pinned, check: &dyn Fn() -> Result<()>) -> Result<Vec<Step>> {
        let _busy = Busy::mark(&pinned.claims);
        let mut profiler =
            Profiler { executor: self, pinned: &pinned, check, last_check: Instant::now(), steps: Vec::new() };
        for split in &self.plan.splits {
            profiler.transfers(&split.before)?;
            profiler.tasks(split)?;
            profiler.transfers(&split.after)?;
        }
        Ok(profiler.steps)
    }
}

impl Profiler<'_> {
    fn transfers(&mut self, transfers: &[Transfer]) -> Result<()> {
        for transfer in transfers.iter().filter(|transfer| !transfer.bytes.is_empty()) {
            let began = Instant::now();
            self.pinned.binding_in(&self.executor.binding).transfer(transfer, &self.pinned.memories)?;
            let time = began.elapsed();
            self.steps.push(Step { work: Work::Transfer(self.executor.plan.transfer_report(transfer)), time });
        }
        Ok(())
    }

    fn tasks(&mut self, split: &Split) -> Result<()> {
        let plan = &self.executor.plan;
        let bound = self.pinned.binding_in(&self.executor.binding).tasks_of(split)?;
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
