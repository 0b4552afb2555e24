//! The executor that a graph keeps, for as long as its tensors stay where they are.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ggmlrs_ir::{Layout, Op, Result};
use ggmlrs_runtime::{Backend, Device, Elements, Executor, Pinned, Reason, Usage, interrupt};

use crate::epoch;
use crate::graph_memory::GraphMemory;
use crate::planning::{Options, Pins, Planned};
use crate::tensor::{Flag, Storage, Tensor};
use crate::tensor_order::TensorOrder;

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub name: String,
    pub operator: &'static str,
    pub layout: Layout,
    /// The position among the scheduler's backends.
    pub backend: usize,
    pub split: usize,
    pub reason: Reason,
}

/// What a plan decided, without anything that would keep its tensors alive.
pub struct Summary {
    pub nodes: Vec<NodeReport>,
    /// By the id of a node or a leaf.
    pub backend_of: HashMap<u64, usize>,
    pub splits: usize,
}

impl Summary {
    fn new(order: &TensorOrder, Planned { plan, snapshot, ports }: &Planned) -> Self {
        let placements = plan.node_placements();
        let mut summary = Self { nodes: Vec::new(), backend_of: HashMap::new(), splits: plan.split_reports().len() };
        for node in &order.nodes {
            let placement = placements[snapshot.value_of(node).node];
            summary.backend_of.insert(node.id, placement.backend);
            summary.nodes.push(NodeReport {
                name: node.name(),
                operator: node.operator(),
                layout: *node.layout(),
                backend: placement.backend,
                split: placement.split,
                reason: placement.reason,
            });
        }
        for leaf in &order.leaves {
            let backend = ports.holding(leaf).and_then(|port| plan.port_backend(port));
            summary.backend_of.extend(backend.map(|backend| (leaf.id, backend)));
        }
        summary
    }
}

#[derive(PartialEq)]
struct Address {
    allocation: u64,
    offset: usize,
    usage: Usage,
}

/// What a plan assumed about one tensor.
#[derive(PartialEq)]
struct Assumption {
    is_live: bool,
    is_output: bool,
    amendment: Option<Arc<Op>>,
    address: Option<Address>,
}

impl Assumption {
    fn about(tensor: &Tensor) -> Self {
        let address = match tensor.storage() {
            Storage::Held(at, _) => {
                Some(Address { allocation: at.allocation.id, offset: at.offset, usage: at.allocation.usage() })
            }
            Storage::None | Storage::Transient => None,
        };
        Self {
            is_live: tensor.is_live(),
            is_output: tensor.has_flag(Flag::Output),
            amendment: tensor.amendment(),
            address,
        }
    }
}

pub struct CachedPlan {
    pub summary: Arc<Summary>,
    executor: Executor,
    /// The nodes that can be read after a run, each with the id of its allocation.
    results: Vec<(Tensor, u64)>,

    // What it was made from.
    order: Arc<TensorOrder>,
    backends: Vec<Arc<dyn Backend>>,
    pins: Pins,
    memory: Arc<GraphMemory>,
    assumptions: Vec<Assumption>,
    /// When the assumptions were last seen to hold.
    epoch: u64,
}

impl CachedPlan {
    pub fn new(order: Arc<TensorOrder>, options: &Options) -> Result<Self> {
        let planned = Self::plan(&order, options)?;
        Self::bind(order, options, planned)
    }

    fn plan(order: &TensorOrder, options: &Options) -> Result<Planned> {
        order.borrowed.iter().try_for_each(|tensor| tensor.check_readable())?;
        let planned = Planned::new(order, options)?;
        planned.allocate(order, options.memory)?;
        Ok(planned)
    }

    fn bind(order: Arc<TensorOrder>, options: &Options, planned: Planned) -> Result<Self> {
        let epoch = epoch::current();
        let assumptions = order.tensors().map(Assumption::about).collect();
        let summary = Arc::new(Summary::new(&order, &planned));
        let locations = planned.ports.locations()?;
        let result = |node: &Tensor| Some((node.clone(), locations[planned.ports.holding(node)?].allocation.id));
        let results = order.nodes.iter().filter(|node| !node.is_view()).filter_map(result).collect();
        let mut executor = Executor::new(planned.plan)?;
        executor.bind(locations, &options.memory.pool)?;
        Ok(Self {
            summary,
            executor,
            results,
            order,
            backends: options.backends.to_vec(),
            pins: options.pins.clone(),
            memory: options.memory.clone(),
            assumptions,
            epoch,
        })
    }

    /// Whether planning again would give the same.
    pub fn serves(&mut self, order: &Arc<TensorOrder>, options: &Options) -> bool {
        let is_same_request = Arc::ptr_eq(&self.order, order)
            && Arc::ptr_eq(&self.memory, options.memory)
            && self.backends.len() == options.backends.len()
            && self.backends.iter().zip(options.backends).all(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
            && self.pins == *options.pins;
        let last_checked = std::mem::replace(&mut self.epoch, epoch::current());
        is_same_request && (last_checked == self.epoch || self.assumptions_hold())
    }

    fn assumptions_hold(&self) -> bool {
        self.executor.is_bound()
            && self
                .order
                .tensors()
                .zip(&self.assumptions)
                .all(|(tensor, assumed)| Assumption::about(tensor) == *assumed)
    }

    pub fn device_of(&self, tensor: &Tensor) -> Option<Arc<dyn Device>> {
        self.summary.backend_of.get(&tensor.id).map(|&backend| self.backends[backend].device())
    }

    pub fn pin(&self) -> Result<Pinned> {
        self.executor.pin()
    }

    pub fn run(&mut self, pinned: Pinned, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.marking_results(|executor| executor.run(pinned, check))
    }

    /// The results are readable only if the run reaches its end.
    fn marking_results<T>(&mut self, run: impl FnOnce(&mut Executor) -> Result<T>) -> Result<T> {
        self.results.iter().for_each(|(node, _)| node.set_computed_in(None));
        let outcome = run(&mut self.executor)?;
        self.results.iter().for_each(|(node, allocation)| node.set_computed_in(Some(*allocation)));
        Ok(outcome)
    }
}

pub struct Timing {
    /// The name and operator of the node that the task computes, or helps to. A fused task has those of its last.
    pub name: String,
    pub operator: &'static str,
    /// `transfer` for the copies between devices that go with a task.
    pub kernel: &'static str,
    pub layout: Layout,
    pub device: String,
    pub time: Duration,
}

/// Computes the tensors once, and waits for each task.
pub fn profile(order: Arc<TensorOrder>, options: &Options) -> Result<Vec<Timing>> {
    let options = &Options { stepwise: true, ..*options };
    let planned = CachedPlan::plan(&order, options)?;
    let node_of = |position| planned.snapshot.tensor_at(position).expect("a node with a task is a tensor").clone();
    let tasks: Vec<_> = planned.plan.split_reports().map(|split| (node_of(split.node), split)).collect();
    let mut plan = CachedPlan::bind(order, options, planned)?;
    let pinned = plan.pin()?;
    let times = plan.marking_results(|executor| executor.run_timed(pinned, &interrupt::check))?;

    let mut timings = Vec::new();
    for ((node, split), times) in tasks.into_iter().zip(times) {
        let timing = |kernel, time| Timing {
            name: node.name(),
            operator: node.operator(),
            kernel,
            layout: split.output,
            device: split.device.clone(),
            time,
        };
        timings.extend(split.has_transfers.then(|| timing("transfer", times.transfers)));
        timings.push(timing(split.kernel, times.tasks));
    }
    Ok(timings)
}
