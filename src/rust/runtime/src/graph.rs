//! Graphs: tensors in an order in which they can be computed, with the plan that was last made for them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::allocator::Pool;
use crate::job::Job;
use crate::plan::{Allocate, Manual, Plan, Request, Summary};
use crate::tensor::Lifetime;
use crate::{Backend, Device, Op, Result, Tensor, interrupt, lock, plan};

/// What a graph consists of. Plans keep the one that they were made from.
#[derive(Clone, Default)]
pub(crate) struct Structure {
    pub leaves: Vec<Tensor>,
    /// In the order of their writes.
    pub nodes: Vec<Tensor>,
    /// In a part of another graph, the results from outside the part that it reads.
    pub borrowed: Vec<Tensor>,
    /// The ids of the tensors that were asked for.
    pub roots: HashSet<u64>,
    members: HashSet<u64>,
}

impl Structure {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.leaves.iter().chain(&self.nodes)
    }

    /// Appends what `root` needs and the graph lacks: depth first, left to right.
    pub fn add(&mut self, root: &Tensor) {
        self.roots.insert(root.id);
        let mut path = Vec::new();
        if self.members.insert(root.id) {
            path.push((root, root.inputs().iter()));
        }
        while let Some((tensor, inputs)) = path.last_mut() {
            match inputs.next() {
                Some(input) if self.members.insert(input.id) => path.push((input, input.inputs().iter())),
                Some(_) => {}
                None => {
                    let (kind, list) = match tensor.op() {
                        Op::Leaf => ("leaf", &mut self.leaves),
                        _ => ("node", &mut self.nodes),
                    };
                    tensor.name_if_unnamed(|| format!("{kind}_{}", list.len()));
                    list.push(tensor.clone());
                    path.pop();
                }
            }
        }
    }
}

#[derive(Default)]
struct State {
    structure: Arc<Structure>,
    /// Taken out while it runs, so that no lock is held then.
    plan: Option<Plan>,
    job: Option<Arc<Job>>,
    /// Where intermediates go when a backend computes the graph, and whether a graph allocator lent it.
    pool: Option<(Arc<Pool>, bool)>,
}

pub struct Graph {
    lifetime: Arc<Lifetime>,
    state: Mutex<State>,
}

impl Graph {
    pub(crate) fn new(lifetime: Arc<Lifetime>) -> Self {
        Self { lifetime, state: Mutex::default() }
    }

    /// False once its context was freed or reset.
    pub fn is_live(&self) -> bool {
        self.lifetime.is_live()
    }

    pub(crate) fn clear(&self) {
        let old = std::mem::take(&mut *lock(&self.state));
        drop(old);
    }

    /// Adds a root, which keeps its value after a computation.
    pub fn expand(&self, root: &Tensor) {
        let mut state = lock(&self.state);
        state.plan = None;
        Arc::make_mut(&mut state.structure).add(root);
    }

    /// A graph of these nodes alone, which all keep their values. What they read from earlier ones must be computed.
    pub fn part(&self, nodes: Range<usize>) -> Self {
        let nodes = self.structure().nodes[nodes].to_vec();
        let roots: HashSet<u64> = nodes.iter().map(|node| node.id).collect();
        let mut part = Structure { members: roots.clone(), roots, ..Structure::default() };
        for input in nodes.iter().flat_map(|node| node.inputs()) {
            if !part.roots.contains(&input.id) && *input.origin().op() != Op::Leaf {
                part.borrowed.push(input.clone());
            }
            if part.members.insert(input.base().0.id) {
                part.leaves.push(input.base().0.clone());
            }
        }
        part.nodes = nodes;
        Self {
            lifetime: self.lifetime.clone(),
            state: Mutex::new(State { structure: part.into(), ..State::default() }),
        }
    }

    pub(crate) fn structure(&self) -> Arc<Structure> {
        lock(&self.state).structure.clone()
    }

    pub fn node_count(&self) -> usize {
        self.structure().nodes.len()
    }

    pub fn node(&self, index: usize) -> Option<Tensor> {
        self.structure().nodes.get(index).cloned()
    }

    pub fn nodes(&self) -> Vec<Tensor> {
        self.structure().nodes.clone()
    }

    pub fn leaves(&self) -> Vec<Tensor> {
        self.structure().leaves.clone()
    }

    pub fn find(&self, name: &str) -> Option<Tensor> {
        self.structure().tensors().find(|tensor| tensor.name() == name).cloned()
    }

    /// Where the cached plan runs a node or keeps a leaf, or else where the tensor is stored.
    pub fn device_of(&self, tensor: &Tensor) -> Option<Arc<dyn Device>> {
        let planned = lock(&self.state).plan.as_ref().and_then(|plan| plan.device_of(tensor));
        planned.or_else(|| tensor.device())
    }

    pub(crate) fn lend_pool(&self, pool: Arc<Pool>) {
        lock(&self.state).pool = Some((pool, true));
    }

    /// Computes every node on `backend`. Leaves and outputs need storage, on any device.
    pub fn compute(&self, backend: &Arc<dyn Backend>) -> Result<()> {
        self.on_backend(backend, |request| self.run(request).map(drop))
    }

    /// Begins [`Graph::compute`] in the background. Whatever touches the graph's memory waits for it.
    pub fn compute_async(self: &Arc<Self>, backend: &Arc<dyn Backend>) -> Result<()> {
        self.on_backend(backend, |request| self.launch(request).map(drop))
    }

    fn on_backend(&self, backend: &Arc<dyn Backend>, action: impl FnOnce(&Request) -> Result<()>) -> Result<()> {
        let (pool, lent) = {
            let mut state = lock(&self.state);
            state.pool.take_if(|(pool, _)| !pool.is_live());
            state.pool.get_or_insert_default().clone()
        };
        let allocate = if lent { Allocate::Missing } else { Allocate::Nothing };
        action(&Request {
            backends: std::slice::from_ref(backend),
            manual: &Manual::default(),
            pool: &pool,
            allocate,
            stepwise: false,
        })
    }

    /// The cached plan if it still serves `request`, or else a new one.
    fn take_plan(&self, request: &Request) -> Result<Plan> {
        let job = lock(&self.state).job.clone();
        job.as_ref().map_or(Ok(()), Job::wait)?;
        let (structure, mut cached) = {
            let mut state = lock(&self.state);
            state.job = None;
            (state.structure.clone(), state.plan.take())
        };
        if let Some(plan) = cached.take_if(|plan| plan.serves(&structure, request)) {
            return Ok(plan);
        }
        drop(cached);
        plan::build(structure, request)
    }

    fn keep_plan(&self, plan: Plan) {
        if self.is_live() {
            lock(&self.state).plan = Some(plan);
        }
    }

    pub(crate) fn prepare(&self, request: &Request) -> Result<Arc<Summary>> {
        let plan = self.take_plan(request)?;
        let summary = plan.summary.clone();
        self.keep_plan(plan);
        Ok(summary)
    }

    pub(crate) fn run(&self, request: &Request) -> Result<Arc<Summary>> {
        let mut plan = self.take_plan(request)?;
        let outcome = plan.pin().and_then(|()| plan.run(&interrupt::check)).map(|()| plan.summary.clone());
        self.keep_plan(plan);
        outcome
    }

    pub(crate) fn launch(self: &Arc<Self>, request: &Request) -> Result<(Arc<Summary>, Arc<Job>)> {
        let mut plan = self.take_plan(request)?;
        plan.pin()?;
        let (summary, graph) = (plan.summary.clone(), self.clone());
        let job = Job::spawn(plan.blocks().to_vec(), move |check| {
            let outcome = plan.run(check);
            graph.keep_plan(plan);
            outcome
        })?;
        lock(&self.state).job = Some(job.clone());
        Ok((summary, job))
    }
}
