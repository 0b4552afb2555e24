//! ggml's graphs: tensors in the order of their writes, with the plan that was last made for them.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ggmlrs_ir::Result;
use ggmlrs_runtime::{Backend, Device, Job, interrupt, lock};

use crate::backward::Gradients;
use crate::cached::{CachedPlan, Summary};
use crate::graph_memory::GraphMemory;
use crate::planning::{Allocate, Options, Pins};
use crate::tensor::{Lifetime, Tensor};
use crate::tensor_order::TensorOrder;

#[derive(Default)]
struct State {
    listed: Arc<TensorOrder>,
    /// Those of the listed tensors that are not idle, once that has been asked.
    running: Option<Arc<TensorOrder>>,
    /// None unless the graph was made to hold gradients.
    gradients: Option<Gradients>,
    /// It is taken out while it runs, so that no lock is held then.
    plan: Option<CachedPlan>,
    job: Option<Arc<Job>>,
    /// When a backend computes the graph, it uses the memory of the graph allocator that last allocated it.
    allocator_memory: Option<Arc<GraphMemory>>,
    /// Without such an allocator, the intermediates go here.
    own_memory: Option<Arc<GraphMemory>>,
}

pub struct TensorGraph {
    lifetime: Arc<Lifetime>,
    state: Mutex<State>,
}

impl TensorGraph {
    pub(crate) fn new(lifetime: Arc<Lifetime>) -> Self {
        Self { lifetime, state: Mutex::default() }
    }

    /// False once its context was freed or reset.
    pub fn is_live(&self) -> bool {
        self.lifetime.is_live()
    }

    /// Leaves it with no tensors.
    pub fn empty(&self) -> Result<()> {
        self.copy_from(&Self::new(self.lifetime.clone()))
    }

    /// Lists what `source` does, in place of its own tensors. It can hold gradients if either could.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        let job = lock(&self.state).job.clone();
        job.as_ref().map_or(Ok(()), Job::wait)?;
        let gradients = source.gradients().or(self.gradients().map(|_| Gradients::default()));
        let copy = State { listed: source.listed(), gradients, ..State::default() };
        let old = std::mem::replace(&mut *lock(&self.state), copy);
        drop(old);
        Ok(())
    }

    pub(crate) fn gradients(&self) -> Option<Gradients> {
        lock(&self.state).gradients.clone()
    }

    pub(crate) fn set_gradients(&self, gradients: Gradients) {
        let old = lock(&self.state).gradients.replace(gradients);
        drop(old);
    }

    pub(crate) fn clear(&self) {
        let old = std::mem::take(&mut *lock(&self.state));
        drop(old);
    }

    /// Adds a root, which keeps its value after a computation. Tensors without a name get one from their position.
    pub fn expand(&self, root: &Tensor) -> Result<()> {
        self.extend(|order| order.add(root))
    }

    /// Gives a tensor and its ancestors their place in the order. They are computed only if a root needs them.
    pub fn place(&self, tensor: &Tensor) -> Result<()> {
        self.extend(|order| order.place(tensor))
    }

    /// Adds a root without its ancestors.
    pub fn add_alone(&self, root: &Tensor) -> Result<()> {
        self.extend(|order| order.add_alone(root))
    }

    fn extend(&self, add: impl FnOnce(&mut TensorOrder) -> Result<()>) -> Result<()> {
        // Adding may collect garbage, and so run any code. No lock is held then.
        let mut order = std::mem::take(&mut lock(&self.state).listed);
        lock(&self.state).plan = None;
        lock(&self.state).running = None;
        let (leaves, nodes) = (order.leaves.len(), order.nodes.len());
        let outcome = add(Arc::make_mut(&mut order));
        for (kind, list, first) in [("leaf", &order.leaves, leaves), ("node", &order.nodes, nodes)] {
            (first..list.len()).for_each(|position| list[position].name_if_unnamed(|| format!("{kind}_{position}")));
        }
        let mut state = lock(&self.state);
        (state.listed, state.running) = (order, None);
        outcome
    }

    /// A graph of these nodes alone, which all keep their values. What they read from earlier ones must be computed.
    pub fn part(&self, nodes: Range<usize>) -> Self {
        let listed = Arc::new(TensorOrder::of_nodes(&self.listed().nodes[nodes]));
        Self { lifetime: self.lifetime.clone(), state: Mutex::new(State { listed, ..State::default() }) }
    }

    fn listed(&self) -> Arc<TensorOrder> {
        lock(&self.state).listed.clone()
    }

    /// What a computation runs.
    pub(crate) fn order(&self) -> Arc<TensorOrder> {
        let State { listed, running, .. } = &mut *lock(&self.state);
        running.get_or_insert_with(|| listed.without_idle().map_or_else(|| listed.clone(), Arc::new)).clone()
    }

    pub fn node_count(&self) -> usize {
        self.listed().nodes.len()
    }

    pub fn node(&self, index: usize) -> Option<Tensor> {
        self.listed().nodes.get(index).cloned()
    }

    pub fn nodes(&self) -> Vec<Tensor> {
        self.listed().nodes.clone()
    }

    pub fn leaves(&self) -> Vec<Tensor> {
        self.listed().leaves.clone()
    }

    pub fn find(&self, name: &str) -> Option<Tensor> {
        self.listed().tensors().find(|tensor| tensor.name() == name).cloned()
    }

    /// Where the cached plan runs a node or keeps a leaf, or else where the tensor is stored.
    pub fn device_of(&self, tensor: &Tensor) -> Option<Arc<dyn Device>> {
        let planned = lock(&self.state).plan.as_ref().and_then(|plan| plan.device_of(tensor));
        planned.or_else(|| tensor.device())
    }

    pub(crate) fn set_allocator_memory(&self, memory: Arc<GraphMemory>) {
        let mut state = lock(&self.state);
        state.allocator_memory = Some(memory);
        state.own_memory = None;
    }

    /// Computes every node on `backend`. Leaves and outputs need storage, on any device.
    pub fn compute(&self, backend: &Arc<dyn Backend>) -> Result<()> {
        self.on_backend(backend, |options| self.run(options).map(drop))
    }

    /// Begins [`Self::compute`] in the background. Whatever touches the graph's memory waits for it.
    pub fn compute_async(self: &Arc<Self>, backend: &Arc<dyn Backend>) -> Result<()> {
        self.on_backend(backend, |options| self.launch(options).map(drop))
    }

    fn on_backend(&self, backend: &Arc<dyn Backend>, action: impl FnOnce(&Options) -> Result<()>) -> Result<()> {
        let (memory, allocate) = {
            let mut state = lock(&self.state);
            match state.allocator_memory.clone().filter(|memory| memory.is_live()) {
                Some(memory) => (memory, Allocate::Missing),
                None => (state.own_memory.get_or_insert_default().clone(), Allocate::Nothing),
            }
        };
        let backends = std::slice::from_ref(backend);
        action(&Options { backends, pins: &Pins::default(), memory: &memory, allocate, stepwise: false })
    }

    /// The cached plan if it still serves, or else a new one.
    fn take_plan(&self, options: &Options) -> Result<CachedPlan> {
        let job = lock(&self.state).job.clone();
        job.as_ref().map_or(Ok(()), Job::wait)?;
        let order = self.order();
        let mut cached = {
            let mut state = lock(&self.state);
            state.job = None;
            state.plan.take()
        };
        if let Some(plan) = cached.take_if(|plan| plan.serves(&order, options)) {
            return Ok(plan);
        }
        // The old plan's memory goes before the new one's is allocated.
        drop(cached);
        CachedPlan::new(order, options)
    }

    fn keep_plan(&self, plan: CachedPlan) {
        if self.is_live() {
            lock(&self.state).plan = Some(plan);
        }
    }

    pub(crate) fn prepare(&self, options: &Options) -> Result<Arc<Summary>> {
        let plan = self.take_plan(options)?;
        let summary = plan.summary.clone();
        self.keep_plan(plan);
        Ok(summary)
    }

    pub(crate) fn run(&self, options: &Options) -> Result<Arc<Summary>> {
        let mut plan = self.take_plan(options)?;
        let summary = plan.summary.clone();
        let outcome = plan.pin().and_then(|pinned| plan.run(pinned, &interrupt::check));
        self.keep_plan(plan);
        outcome.map(|()| summary)
    }

    pub(crate) fn launch(self: &Arc<Self>, options: &Options) -> Result<(Arc<Summary>, Arc<Job>)> {
        let mut plan = self.take_plan(options)?;
        let summary = plan.summary.clone();
        let pinned = plan.pin()?;
        let graph = self.clone();
        let job = Job::spawn(pinned.claims(), move |check| {
            let outcome = plan.run(pinned, check);
            graph.keep_plan(plan);
            outcome
        })?;
        lock(&self.state).job = Some(job.clone());
        Ok((summary, job))
    }
}
