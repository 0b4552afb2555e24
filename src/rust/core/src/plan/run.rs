//! A plan bound to memory and compiled, ready to run any number of times.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::split::{Split, Transfer};
use super::{Backing, Blueprint, EPOCH, Manual, NodeReport, Ref, Request, Summary};
use crate::allocator::Pool;
use crate::buffer::{Access, Block, Place};
use crate::graph::Structure;
use crate::tensor::Storage;
use crate::{Backend, Device, Executable, Flag, Memory, Operand, Result, Task, Tensor, Usage, interrupt};

/// What a plan assumed about one tensor: whether it is live, its flags, and its block, offset and usage.
type Assumption = (bool, [bool; 3], Option<(u64, usize, Usage)>);

fn assumptions(graph: &Structure) -> impl Iterator<Item = Assumption> {
    graph.tensors().map(|tensor| {
        let place = match tensor.storage() {
            Storage::Held(place, _) => Some((place.block.id, place.offset, place.block.usage())),
            Storage::None | Storage::Transient => None,
        };
        (tensor.is_live(), [Flag::Output, Flag::Exact, Flag::Rounded].map(|flag| tensor.has_flag(flag)), place)
    })
}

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

pub(crate) struct Plan {
    pub summary: Arc<Summary>,
    graph: Arc<Structure>,
    backends: Vec<Arc<dyn Backend>>,
    manual: Manual,
    pool: Arc<Pool>,
    assumed: Vec<Assumption>,
    /// When the assumptions were last seen to hold.
    epoch: u64,
    /// Sorted by id.
    blocks: Vec<(Arc<Block>, Access)>,
    /// The memory of the blocks, held for the length of a run.
    pinned: Vec<Arc<dyn Memory>>,
    stages: Vec<Stage>,
    /// For each site, the stage that is running there.
    running: Vec<Option<usize>>,
    /// The nodes that can be read afterwards, each with its block's id.
    results: Vec<(Tensor, u64)>,
}

impl Blueprint {
    /// Where each slot starts; nowhere if it was fused away.
    fn places(&self) -> Result<Vec<Option<Place>>> {
        let place = |(index, slot): (usize, &super::Slot)| match &slot.backing {
            Backing::Fixed(place, _) => Ok(Some(place.clone())),
            Backing::Pooled(tensor) => tensor.place().map(Some),
            Backing::Table(_) => unreachable!("tables are stored before a plan is bound"),
            Backing::Scratch => Ok(self.arenas.spots[index].map(|spot| Place {
                block: self.scratch[self.draft.home(index)][spot.block].clone(),
                offset: spot.offset,
            })),
        };
        self.draft.slots.iter().enumerate().map(place).collect()
    }

    fn summary(&self, graph: &Structure) -> Summary {
        let mut own_split = vec![None; graph.nodes.len()];
        for (index, split) in self.splits.iter().enumerate() {
            split.steps.iter().for_each(|step| own_split[step.node] = Some(index));
        }
        // A node without a task, such as a view or one that was fused away, goes with the next that has one.
        let mut split = self.splits.len().saturating_sub(1);
        let mut nodes = Vec::with_capacity(graph.nodes.len());
        let mut backend_of = HashMap::new();
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            split = own_split[index].unwrap_or(split);
            let (placed, reason) = self.placement.nodes[index];
            let beside =
                self.splits.get(split).filter(|split| node.op().is_view() && split.backend < self.placement.given);
            let backend = beside.map_or(placed, |split| split.backend);
            nodes.push(NodeReport {
                name: node.name(),
                op: node.op().name(),
                layout: *node.layout(),
                backend,
                split,
                reason,
            });
            backend_of.insert(node.id, backend);
        }
        nodes.reverse();
        for leaf in &graph.leaves {
            let site = self.draft.home(self.draft.slot_of[&leaf.id]);
            backend_of.extend(self.placement.backend_at(site).map(|backend| (leaf.id, backend)));
        }
        Summary { nodes, backend_of, splits: self.splits.len() }
    }
}

/// Turns slots into memory.
struct Binder<'a> {
    blueprint: &'a Blueprint,
    places: Vec<Option<Place>>,
    blocks: Vec<(Arc<Block>, Access)>,
}

impl<'a> Binder<'a> {
    fn new(blueprint: &'a Blueprint) -> Result<Self> {
        let mut binder = Self { blueprint, places: blueprint.places()?, blocks: Vec::new() };
        let mut blocks: BTreeMap<u64, (Arc<Block>, Access)> =
            binder.places.iter().flatten().map(|place| (place.block.id, (place.block.clone(), Access::Read))).collect();
        for split in &blueprint.splits {
            let copied = split.before.iter().chain(&split.after).map(|transfer| transfer.to);
            for slot in split.steps.iter().map(|step| step.task.output.place).chain(copied) {
                blocks.entry(binder.place(slot).block.id).and_modify(|(_, access)| *access = Access::Write);
            }
        }
        binder.blocks = blocks.into_values().collect();
        Ok(binder)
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

    fn stage(&self, split: &Split, backend: &dyn Backend) -> Result<Stage> {
        let bind = |task: &Task<usize>| {
            let inputs = task.inputs.iter().map(|input| self.operand(input)).collect::<Result<_>>()?;
            Ok(Task { kernel: task.kernel.clone(), output: self.operand(&task.output)?, inputs })
        };
        Ok(Stage {
            site: self.blueprint.placement.sites[split.backend],
            before: self.copies(&split.before),
            executable: backend.compile(split.steps.iter().map(|step| bind(&step.task)).collect::<Result<_>>()?)?,
            after: self.copies(&split.after),
        })
    }
}

impl Plan {
    pub(super) fn new(graph: Arc<Structure>, request: &Request, blueprint: Blueprint) -> Result<Self> {
        let binder = Binder::new(&blueprint)?;
        let stages =
            blueprint.splits.iter().map(|split| binder.stage(split, &*blueprint.placement.backends[split.backend]));
        let stages = stages.collect::<Result<_>>()?;
        let kept = graph.nodes.iter().filter(|node| !node.op().is_view()).filter_map(|node| {
            let slot = blueprint.draft.operand(node).place;
            let lasts = !matches!(blueprint.draft.slots[slot].backing, Backing::Scratch);
            lasts.then(|| (node.clone(), binder.place(slot).block.id))
        });
        Ok(Self {
            summary: Arc::new(blueprint.summary(&graph)),
            results: kept.collect(),
            backends: request.backends.to_vec(),
            manual: request.manual.clone(),
            pool: request.pool.clone(),
            epoch: EPOCH.load(Relaxed),
            assumed: assumptions(&graph).collect(),
            pinned: Vec::with_capacity(binder.blocks.len()),
            running: vec![None; blueprint.draft.sites.len()],
            blocks: binder.blocks,
            stages,
            graph,
        })
    }

    pub fn serves(&mut self, graph: &Arc<Structure>, request: &Request) -> bool {
        let epoch = EPOCH.load(Relaxed);
        let unchanged = || {
            self.blocks.iter().all(|(block, _)| block.is_live()) && assumptions(graph).eq(self.assumed.iter().copied())
        };
        let serves = Arc::ptr_eq(&self.graph, graph)
            && Arc::ptr_eq(&self.pool, request.pool)
            && self.backends.len() == request.backends.len()
            && self.backends.iter().zip(request.backends).all(|(a, b)| Arc::ptr_eq(a, b))
            && self.manual == *request.manual
            && (self.epoch == epoch || unchanged());
        self.epoch = epoch;
        serves
    }

    pub fn device_of(&self, tensor: &Tensor) -> Option<Arc<dyn Device>> {
        self.summary.backend_of.get(&tensor.id).map(|&backend| self.backends[backend].device())
    }

    pub fn blocks(&self) -> &[(Arc<Block>, Access)] {
        &self.blocks
    }

    /// Waits until the plan's memory is free of other computations, and holds it for one run.
    pub fn pin(&mut self) -> Result<()> {
        self.pinned.clear();
        let outcome = self.blocks.iter().try_for_each(|(block, access)| {
            self.pinned.push(block.acquire(*access)?);
            Ok(())
        });
        outcome.inspect_err(|_| self.pinned.clear())
    }

    /// Runs a pinned plan. `check` is called now and then, and stops the run by failing.
    pub fn run(&mut self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.drive(check, |run| run.all_stages())
    }

    /// As [`Self::run`], one stage at a time. Gives the time of each stage's copies, and of its tasks.
    pub fn run_timed(&mut self, check: &dyn Fn() -> Result<()>) -> Result<Vec<[Duration; 2]>> {
        self.drive(check, |run| (0..run.plan.stages.len()).map(|index| run.timed_stage(index)).collect())
    }

    fn drive<T>(&mut self, check: &dyn Fn() -> Result<()>, stages: impl FnOnce(&mut Run) -> Result<T>) -> Result<T> {
        assert_eq!(self.pinned.len(), self.blocks.len(), "the plan is not pinned");
        self.results.iter().for_each(|(node, _)| node.set_computed_in(0));
        let outcome = stages(&mut Run { plan: self, check, checked: Instant::now() })?;
        self.results.iter().for_each(|(node, block)| node.set_computed_in(*block));
        Ok(outcome)
    }
}

/// One run. A stage is waited for only when its device is needed again, so devices work at the same time.
struct Run<'a> {
    plan: &'a mut Plan,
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
        let Plan { running, stages, .. } = &mut *self.plan;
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
            self.plan.stages[index].executable.cancel();
        }
        self.plan.pinned.clear();
    }
}
