//! A blueprint bound to memory and compiled, ready to run any number of times.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::split::{Split, Transfer};
use super::{Blueprint, Ref};
use crate::buffer::{Access, Block, Place};
use crate::{Executable, Memory, Operand, Result, Task, interrupt};

/// One end of a copy: an index into the plan's blocks, and the site of that block.
#[derive(Clone, Copy)]
struct End {
    block: usize,
    site: usize,
}

struct Copy {
    from: End,
    bytes: Range<usize>,
    to: End,
    offset: usize,
}

struct Stage {
    site: usize,
    before: Vec<Copy>,
    executable: Box<dyn Executable>,
    after: Vec<Copy>,
}

/// Compiled stages, with the memory that they work on.
#[derive(Default)]
pub(super) struct Bound {
    /// Sorted by id.
    blocks: Vec<(Arc<Block>, Access)>,
    /// The memory of the blocks, held for the length of a run.
    pinned: Vec<Arc<dyn Memory>>,
    stages: Vec<Stage>,
    /// For each site, the stage that is running there.
    running: Vec<Option<usize>>,
}

/// Turns slots into memory.
struct Binder<'a> {
    blueprint: &'a Blueprint,
    places: Vec<Option<Place>>,
    blocks: Vec<(Arc<Block>, Access)>,
}

impl<'a> Binder<'a> {
    fn new(blueprint: &'a Blueprint, places: Vec<Option<Place>>) -> Self {
        let mut binder = Self { blueprint, places, blocks: Vec::new() };
        let mut blocks: BTreeMap<u64, (Arc<Block>, Access)> =
            binder.places.iter().flatten().map(|place| (place.block.id, (place.block.clone(), Access::Read))).collect();
        for split in &blueprint.splits {
            let copied = split.before.iter().chain(&split.after).map(|transfer| transfer.to);
            for slot in split.steps.iter().map(|step| step.task.output.place).chain(copied) {
                blocks.entry(binder.place(slot).block.id).and_modify(|(_, access)| *access = Access::Write);
            }
        }
        binder.blocks = blocks.into_values().collect();
        binder
    }

    fn place(&self, slot: usize) -> &Place {
        self.places[slot].as_ref().expect("every slot in use has a place")
    }

    fn operand(&self, operand: &Ref) -> Result<Operand<Arc<dyn Memory>>> {
        let place = self.place(operand.place);
        // The kernels trust this, so it is checked in every build.
        assert!(
            operand.layout.is_empty() || place.offset + operand.bytes().end <= place.block.bytes,
            "{operand:?} leaves its block"
        );
        Ok(Operand { place: place.block.memory()?, offset: place.offset + operand.offset, layout: operand.layout })
    }

    fn copies(&self, transfers: &[Transfer]) -> Vec<Copy> {
        let end = |slot: usize| End {
            block: self.blocks.partition_point(|(block, _)| block.id < self.place(slot).block.id),
            site: self.blueprint.draft.home(slot),
        };
        let copy = |transfer: &Transfer| {
            let start = self.place(transfer.from).offset;
            Copy {
                from: end(transfer.from),
                bytes: start + transfer.bytes.start..start + transfer.bytes.end,
                to: end(transfer.to),
                offset: self.place(transfer.to).offset + transfer.offset,
            }
        };
        transfers.iter().filter(|transfer| !transfer.bytes.is_empty()).map(copy).collect()
    }

    fn stage(&self, split: &Split, old: Option<Box<dyn Executable>>) -> Result<Stage> {
        let bind = |task: &Task<usize>| {
            let inputs = task.inputs.iter().map(|input| self.operand(input)).collect::<Result<_>>()?;
            Ok(Task { kernel: task.kernel.clone(), output: self.operand(&task.output)?, inputs })
        };
        let tasks = split.steps.iter().map(|step| bind(&step.task)).collect::<Result<Vec<_>>>()?;
        let rebound = old.map(|mut old| old.rebind(&tasks).map(|done| done.then_some(old))).transpose()?.flatten();
        Ok(Stage {
            site: self.blueprint.placement.sites[split.backend],
            before: self.copies(&split.before),
            executable: rebound.map_or_else(|| self.blueprint.placement.backends[split.backend].compile(tasks), Ok)?,
            after: self.copies(&split.after),
        })
    }
}

impl Bound {
    /// `places` has where each slot starts. The executables of `old`, which had the same blueprint, are used if they
    /// can be.
    pub fn new(blueprint: &Blueprint, places: Vec<Option<Place>>, old: Self) -> Result<Self> {
        let (binder, mut old) = (Binder::new(blueprint, places), old.stages.into_iter());
        let stage = |split: &Split| binder.stage(split, old.next().map(|stage| stage.executable));
        Ok(Self {
            stages: blueprint.splits.iter().map(stage).collect::<Result<_>>()?,
            pinned: Vec::with_capacity(binder.blocks.len()),
            running: vec![None; blueprint.draft.sites.len()],
            blocks: binder.blocks,
        })
    }

    pub fn blocks(&self) -> &[(Arc<Block>, Access)] {
        &self.blocks
    }

    /// Counts a block as written, even if no task writes to it.
    pub fn claim(&mut self, id: u64) {
        if let Ok(index) = self.blocks.binary_search_by_key(&id, |(block, _)| block.id) {
            self.blocks[index].1 = Access::Write;
        }
    }

    /// Lets go of the memory. It is then good only for [`Self::new`].
    pub fn release(&mut self) {
        self.blocks.clear();
    }

    /// Waits until the memory is free of other computations, and holds it for one run.
    pub fn pin(&mut self) -> Result<()> {
        self.pinned.clear();
        let outcome = self.blocks.iter().try_for_each(|(block, access)| {
            self.pinned.push(block.acquire(*access)?);
            Ok(())
        });
        outcome.inspect_err(|_| self.pinned.clear())
    }

    /// Runs it, once it is pinned. `check` is called now and then, and stops the run by failing.
    pub fn run(&mut self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.begin(check).all_stages()
    }

    /// As [`Self::run`], one stage at a time. Gives the time of each stage's copies, and of its tasks.
    pub fn run_timed(&mut self, check: &dyn Fn() -> Result<()>) -> Result<Vec<[Duration; 2]>> {
        let (count, mut run) = (self.stages.len(), self.begin(check));
        (0..count).map(|index| run.timed_stage(index)).collect()
    }

    fn begin<'a>(&'a mut self, check: &'a dyn Fn() -> Result<()>) -> Run<'a> {
        assert_eq!(self.pinned.len(), self.blocks.len(), "the plan is not pinned");
        Run { plan: self, check, checked: Instant::now() }
    }
}

/// One run. A stage is waited for only when its device is needed again, so devices work at the same time.
struct Run<'a> {
    plan: &'a mut Bound,
    check: &'a dyn Fn() -> Result<()>,
    checked: Instant,
}

impl Run<'_> {
    fn all_stages(&mut self) -> Result<()> {
        for index in 0..self.plan.stages.len() {
            self.copy(index, |stage| &stage.before)?;
            self.start(index)?;
            self.copy(index, |stage| &stage.after)?;
        }
        (0..self.plan.running.len()).try_for_each(|site| self.finish(site))
    }

    fn timed_stage(&mut self, index: usize) -> Result<[Duration; 2]> {
        let start = Instant::now();
        self.copy(index, |stage| &stage.before)?;
        let launch = Instant::now();
        self.start(index)?;
        self.finish(self.plan.stages[index].site)?;
        let working = launch.elapsed();
        self.copy(index, |stage| &stage.after)?;
        Ok([start.elapsed() - working, working])
    }

    fn start(&mut self, index: usize) -> Result<()> {
        let site = self.plan.stages[index].site;
        self.finish(site)?;
        self.plan.running[site] = Some(index);
        // SAFETY: the memory stays pinned until `drop` has cancelled whatever is still running. Copies wait for the
        // devices at both ends, and other users of the memory wait for the whole run.
        unsafe { self.plan.stages[index].executable.start() }
    }

    fn copy(&mut self, stage: usize, list: fn(&Stage) -> &Vec<Copy>) -> Result<()> {
        for index in 0..list(&self.plan.stages[stage]).len() {
            let Copy { from, ref bytes, to, offset } = list(&self.plan.stages[stage])[index];
            let bytes = bytes.clone();
            self.finish(from.site)?;
            self.finish(to.site)?;
            self.plan.pinned[from.block].copy_to(bytes, &*self.plan.pinned[to.block], offset)?;
        }
        Ok(())
    }

    /// Drives the stage on `site` to its end, and keeps the other devices fed meanwhile.
    fn finish(&mut self, site: usize) -> Result<()> {
        const FEEDING_INTERVAL: Duration = Duration::from_millis(2);
        let Bound { running, stages, .. } = &mut *self.plan;
        while running[site].is_some() {
            let patience = if running.iter().flatten().count() > 1 { FEEDING_INTERVAL } else { interrupt::INTERVAL };
            for (other, stage) in running.iter_mut().enumerate() {
                if let Some(index) = *stage
                    && stages[index].executable.advance(if other == site { patience } else { Duration::ZERO })?
                {
                    *stage = None;
                }
            }
            if self.checked.elapsed() >= interrupt::INTERVAL {
                (self.check)()?;
                self.checked = Instant::now();
            }
        }
        Ok(())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        for index in self.plan.running.iter_mut().filter_map(Option::take) {
            self.plan.stages[index].executable.cancel(&[]);
        }
        self.plan.pinned.clear();
    }
}
