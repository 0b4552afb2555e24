//! The plan that a graph keeps, for as long as its tensors stay where they are.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::run::Bound;
use super::{Backing, Blueprint, EPOCH, Manual, NodeReport, Request, Summary};
use crate::allocator::Pool;
use crate::buffer::{Access, Block};
use crate::graph::Structure;
use crate::tensor::Storage;
use crate::{Backend, Device, Flag, Result, Tensor, Usage};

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

pub(crate) struct Plan {
    pub summary: Arc<Summary>,
    graph: Arc<Structure>,
    backends: Vec<Arc<dyn Backend>>,
    manual: Manual,
    pool: Arc<Pool>,
    assumed: Vec<Assumption>,
    /// When the assumptions were last seen to hold.
    epoch: u64,
    bound: Bound,
    /// The nodes that can be read afterwards, each with its block's id.
    results: Vec<(Tensor, u64)>,
}

impl Blueprint {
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

impl Plan {
    pub(super) fn new(graph: Arc<Structure>, request: &Request, blueprint: Blueprint) -> Result<Self> {
        let places = blueprint.places(request.pool, |_, tensor| tensor.place())?;
        let kept = graph.nodes.iter().filter(|node| !node.op().is_view()).filter_map(|node| {
            let slot = blueprint.draft.operand(node).place;
            let lasts = !matches!(blueprint.draft.slots[slot].backing, Backing::Scratch);
            places[slot].as_ref().filter(|_| lasts).map(|place| (node.clone(), place.block.id))
        });
        let results: Vec<(Tensor, u64)> = kept.collect();
        let mut bound = Bound::new(&blueprint, places, Bound::default())?;
        // A copy onto itself has no task, but its readers must still wait for the run that marks it as computed.
        results.iter().for_each(|&(_, block)| bound.claim(block));
        Ok(Self {
            summary: Arc::new(blueprint.summary(&graph)),
            results,
            backends: request.backends.to_vec(),
            manual: request.manual.clone(),
            pool: request.pool.clone(),
            epoch: EPOCH.load(Relaxed),
            assumed: assumptions(&graph).collect(),
            bound,
            graph,
        })
    }

    pub fn serves(&mut self, graph: &Arc<Structure>, request: &Request) -> bool {
        let epoch = EPOCH.load(Relaxed);
        let unchanged = || {
            self.bound.blocks().iter().all(|(block, _)| block.is_live())
                && assumptions(graph).eq(self.assumed.iter().copied())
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
        self.bound.blocks()
    }

    pub fn pin(&mut self) -> Result<()> {
        self.bound.pin()
    }

    pub fn run(&mut self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.drive(|bound| bound.run(check))
    }

    pub fn run_timed(&mut self, check: &dyn Fn() -> Result<()>) -> Result<Vec<[Duration; 2]>> {
        self.drive(|bound| bound.run_timed(check))
    }

    fn drive<T>(&mut self, run: impl FnOnce(&mut Bound) -> Result<T>) -> Result<T> {
        self.results.iter().for_each(|(node, _)| node.set_computed_in(0));
        let outcome = run(&mut self.bound)?;
        self.results.iter().for_each(|(node, block)| node.set_computed_in(*block));
        Ok(outcome)
    }
}
