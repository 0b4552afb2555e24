//! One run of compiled splits.
//!
//! The calling thread drives it. A split is waited for only when its device is needed again, so devices work at the
//! same time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::StageTimes;
use super::binding::Binding;
use super::nested::NestedRun;
use crate::claims::Busy;
use crate::device::{Executable, Memory};
use crate::plan::Plan;
use crate::plan::split::{Split, Transfer};
use crate::{Result, interrupt};

/// While several devices work, none is left waiting for more work longer than this.
const FEEDING_INTERVAL: Duration = Duration::from_millis(2);

pub enum Code {
    Compiled(Box<dyn Executable>),
    /// It runs to its end as soon as it is started.
    Nested(NestedRun),
}

/// A split that is ready to run.
pub struct Stage {
    pub code: Code,
    /// The ranges of its tasks that must be finished once they have begun, as each overwrites a port.
    protected: Vec<Range<usize>>,
    /// One node's writes to a port are partly here and partly in a neighbouring split, so this is never interrupted.
    shares_a_write: bool,
}

impl Stage {
    pub fn new(splits: &[Split], number: usize, code: Code) -> Self {
        let writers = |split: &Split| -> Vec<usize> {
            split.tasks.iter().filter(|planned| planned.writes_in_place).map(|planned| planned.node).collect()
        };
        // A node's tasks are consecutive until they are ordered, so only a split's first and last node can be shared.
        let own = writers(&splits[number]);
        let has_node = |other: Option<&Split>, node: Option<&usize>| {
            other.zip(node).is_some_and(|(other, &node)| other.tasks.iter().any(|planned| planned.node == node))
        };
        let previous = number.checked_sub(1).map(|previous| &splits[previous]);
        let shares_a_write = has_node(previous, own.iter().min()) || has_node(splits.get(number + 1), own.iter().max());
        Self { code, protected: protected_ranges(&splits[number]), shares_a_write }
    }
}

/// From the first to the last in-place write of each node, with ranges that overlap joined.
fn protected_ranges(split: &Split) -> Vec<Range<usize>> {
    let writes = || split.tasks.iter().enumerate().filter(|(_, planned)| planned.writes_in_place);
    let last_write: HashMap<usize, usize> = writes().map(|(position, planned)| (planned.node, position)).collect();
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for (position, planned) in writes() {
        let end = last_write[&planned.node] + 1;
        match ranges.last_mut() {
            Some(open) if position < open.end => open.end = open.end.max(end),
            _ => ranges.push(position..end),
        }
    }
    ranges
}

pub struct Run<'a> {
    plan: &'a Plan,
    stages: &'a mut [Stage],
    binding: &'a Binding,
    /// In the order of the binding's claims.
    memories: &'a [Arc<dyn Memory>],
    /// For each device, the stage that is running there.
    running: Vec<Option<usize>>,
    check: &'a dyn Fn() -> Result<()>,
    last_check: Instant,
    may_stop: bool,
    _busy: Busy,
}

impl<'a> Run<'a> {
    pub fn new(
        plan: &'a Plan,
        stages: &'a mut [Stage],
        binding: &'a Binding,
        memories: &'a [Arc<dyn Memory>],
        check: &'a dyn Fn() -> Result<()>,
    ) -> Self {
        Self {
            plan,
            stages,
            binding,
            memories,
            running: vec![None; plan.slots.devices.len()],
            check,
            last_check: Instant::now(),
            may_stop: true,
            _busy: Busy::mark(&binding.claims),
        }
    }

    pub fn all_stages(&mut self) -> Result<()> {
        for (number, split) in self.plan.splits.iter().enumerate() {
            self.may_stop = !self.stages[number].shares_a_write;
            self.transfer(&split.before)?;
            self.start(number)?;
            if !self.may_stop {
                self.finish(split.device)?;
            }
            self.transfer(&split.after)?;
        }
        self.may_stop = true;
        (0..self.running.len()).try_for_each(|device| self.finish(device))
    }

    pub fn timed_stage(&mut self, number: usize) -> Result<StageTimes> {
        let split = &self.plan.splits[number];
        self.may_stop = !self.stages[number].shares_a_write;
        let began = Instant::now();
        self.transfer(&split.before)?;
        let launched = Instant::now();
        self.start(number)?;
        self.finish(split.device)?;
        let tasks = launched.elapsed();
        self.transfer(&split.after)?;
        Ok(StageTimes { transfers: began.elapsed() - tasks, tasks })
    }

    fn start(&mut self, number: usize) -> Result<()> {
        let split = &self.plan.splits[number];
        if matches!(self.stages[number].code, Code::Nested(_)) {
            // Its steps may need any device.
            (0..self.running.len()).try_for_each(|device| self.finish(device))?;
        }
        self.finish(split.device)?;
        match &mut self.stages[number].code {
            Code::Nested(nested) => nested.run(&self.binding.tasks_of(split)?[0], self.check),
            Code::Compiled(executable) => {
                self.running[split.device] = Some(number);
                // SAFETY: the memory stays pinned until `drop` has cancelled whatever is still running. Transfers wait
                // for the devices at both ends, and other users of the memory wait for the whole run or are refused.
                unsafe { executable.start() }
            }
        }
    }

    /// All the waiting comes before the first copy, so that an interrupt cannot leave only some of them done.
    fn transfer(&mut self, transfers: &[Transfer]) -> Result<()> {
        let transfers = || transfers.iter().filter(|transfer| !transfer.bytes.is_empty());
        for transfer in transfers() {
            self.finish(self.plan.slots.device_of(transfer.from))?;
            self.finish(self.plan.slots.device_of(transfer.to))?;
        }
        transfers().try_for_each(|transfer| self.binding.transfer(transfer, self.memories))
    }

    /// Drives the stage on `device` to its end, and keeps the other devices fed meanwhile.
    fn finish(&mut self, device: usize) -> Result<()> {
        while self.running[device].is_some() {
            let is_alone = self.running.iter().flatten().count() == 1;
            let patience = if is_alone { interrupt::INTERVAL } else { FEEDING_INTERVAL };
            for (other, running) in self.running.iter_mut().enumerate() {
                if let Some(number) = *running
                    && let Code::Compiled(executable) = &mut self.stages[number].code
                    && executable.advance(if other == device { patience } else { Duration::ZERO })?
                {
                    *running = None;
                }
            }
            if self.may_stop && self.last_check.elapsed() >= interrupt::INTERVAL {
                (self.check)()?;
                self.last_check = Instant::now();
            }
        }
        Ok(())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        for number in self.running.iter().flatten() {
            if let Stage { code: Code::Compiled(executable), protected, .. } = &mut self.stages[*number] {
                executable.cancel(protected);
            }
        }
    }
}
