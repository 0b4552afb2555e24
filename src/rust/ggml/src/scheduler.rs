//! The scheduler: allocates and computes graphs across several backends.

use std::sync::{Arc, Mutex};

use ggmlrs_ir::Result;
use ggmlrs_runtime::{Backend, Job, lock};

use crate::cached::{self, NodeReport, Summary, Timing};
use crate::graph::TensorGraph;
use crate::graph_memory::GraphMemory;
use crate::planning::{Allocate, Options, Pins, Planned};
use crate::tensor::Tensor;

#[derive(Default)]
struct State {
    pins: Pins,
    /// Of the graph that was last allocated or computed.
    summary: Option<Arc<Summary>>,
    jobs: Vec<Arc<Job>>,
}

pub struct Scheduler {
    backends: Vec<Arc<dyn Backend>>,
    memory: Arc<GraphMemory>,
    state: Mutex<State>,
}

impl Scheduler {
    /// `backends` are in order of preference. The last takes what no other supports, so it should be the CPU.
    pub fn new(backends: Vec<Arc<dyn Backend>>) -> Self {
        assert!(!backends.is_empty(), "a scheduler needs a backend");
        Self { backends, memory: Arc::default(), state: Mutex::default() }
    }

    pub fn is_live(&self) -> bool {
        self.memory.is_live()
    }

    /// Pins a tensor to a backend, by its position, until the next reset.
    pub fn place(&self, tensor: &Tensor, backend: usize) {
        assert!(backend < self.backends.len(), "no backend {backend}");
        lock(&self.state).pins.insert(tensor, backend);
    }

    /// The position of the backend that the tensor is pinned to, or that the last plan gave it.
    pub fn placement(&self, tensor: &Tensor) -> Option<usize> {
        let state = lock(&self.state);
        state.pins.get(tensor).or_else(|| state.summary.as_ref()?.backend_of.get(&tensor.id).copied())
    }

    pub fn split_count(&self) -> usize {
        lock(&self.state).summary.as_ref().map_or(0, |summary| summary.splits)
    }

    pub fn report(&self) -> Vec<NodeReport> {
        lock(&self.state).summary.as_ref().map_or_else(Vec::new, |summary| summary.nodes.clone())
    }

    fn with_options<T>(&self, allocate: Allocate, action: impl FnOnce(&Options) -> Result<T>) -> Result<T> {
        let pins = lock(&self.state).pins.clone();
        action(&Options { backends: &self.backends, pins: &pins, memory: &self.memory, allocate, stepwise: false })
    }

    /// Makes room for the graph's intermediates, and leaves its tensors as they are.
    pub fn reserve(&self, graph: &TensorGraph) -> Result<()> {
        self.with_options(Allocate::Afresh, |options| Planned::new(&graph.order(), options)).map(drop)
    }

    pub fn allocate(&self, graph: &TensorGraph) -> Result<()> {
        let summary = self.with_options(Allocate::Afresh, |options| graph.prepare(options))?;
        lock(&self.state).summary = Some(summary);
        Ok(())
    }

    /// Allocates what has not been, and computes.
    pub fn compute(&self, graph: &TensorGraph) -> Result<()> {
        let summary = self.with_options(Allocate::Missing, |options| graph.run(options))?;
        lock(&self.state).summary = Some(summary);
        Ok(())
    }

    /// As [`Scheduler::compute`], with the time of each task.
    pub fn profile(&self, graph: &TensorGraph) -> Result<Vec<Timing>> {
        self.with_options(Allocate::Missing, |options| cached::profile(graph.order(), options))
    }

    /// Begins [`Scheduler::compute`] in the background. Whatever touches the graph's memory waits for it.
    pub fn compute_async(&self, graph: &Arc<TensorGraph>) -> Result<()> {
        let (summary, job) = self.with_options(Allocate::Missing, |options| graph.launch(options))?;
        let mut state = lock(&self.state);
        state.summary = Some(summary);
        state.jobs.retain(|job| !job.is_settled());
        state.jobs.push(job);
        Ok(())
    }

    /// Whether a background computation is still going, or has an error to report.
    pub fn is_busy(&self) -> bool {
        !lock(&self.state).jobs.iter().all(|job| job.is_settled())
    }

    pub fn synchronize(&self) -> Result<()> {
        let jobs = lock(&self.state).jobs.clone();
        jobs.iter().try_for_each(Job::wait)?;
        lock(&self.state).jobs.retain(|job| !job.is_settled());
        Ok(())
    }

    /// Forgets all placements. Tensors keep their storage and values.
    pub fn reset(&self) {
        let mut state = lock(&self.state);
        state.pins = Pins::default();
        state.summary = None;
    }

    pub fn free(&self) {
        self.reset();
        self.memory.free();
    }
}
