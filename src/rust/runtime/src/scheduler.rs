//! The scheduler: allocates and computes graphs across several backends.

use std::sync::{Arc, Mutex};

use crate::allocator::Pool;
use crate::job::Job;
use crate::plan::{Allocate, Manual, Request, Summary};
use crate::{Backend, Graph, NodeReport, Result, Tensor, Timing, lock, plan};

#[derive(Default)]
struct State {
    manual: Manual,
    /// Of the graph that was last allocated or computed.
    summary: Option<Arc<Summary>>,
    jobs: Vec<Arc<Job>>,
}

pub struct Scheduler {
    backends: Vec<Arc<dyn Backend>>,
    pool: Arc<Pool>,
    state: Mutex<State>,
}

impl Scheduler {
    /// `backends` are in order of preference. The last takes what no other supports, so it should be the CPU.
    pub fn new(backends: Vec<Arc<dyn Backend>>) -> Self {
        assert!(!backends.is_empty(), "a scheduler needs a backend");
        Self { backends, pool: Arc::default(), state: Mutex::default() }
    }

    pub fn is_live(&self) -> bool {
        self.pool.is_live()
    }

    /// Pins a tensor to a backend, by its position, until the next reset.
    pub fn place(&self, tensor: &Tensor, backend: usize) {
        assert!(backend < self.backends.len(), "no backend {backend}");
        lock(&self.state).manual.insert(tensor.id, backend);
    }

    /// The position of the backend that the tensor is pinned to, or that the last plan gave it.
    pub fn placement(&self, tensor: &Tensor) -> Option<usize> {
        let state = lock(&self.state);
        state.manual.get(tensor.id).or_else(|| state.summary.as_ref()?.backend_of.get(&tensor.id).copied())
    }

    pub fn split_count(&self) -> usize {
        lock(&self.state).summary.as_ref().map_or(0, |summary| summary.splits)
    }

    pub fn report(&self) -> Vec<NodeReport> {
        lock(&self.state).summary.as_ref().map_or_else(Vec::new, |summary| summary.nodes.clone())
    }

    fn request<T>(&self, allocate: Allocate, action: impl FnOnce(&Request) -> Result<T>) -> Result<T> {
        let manual = lock(&self.state).manual.clone();
        action(&Request { backends: &self.backends, manual: &manual, pool: &self.pool, allocate, stepwise: false })
    }

    /// Makes room for the graph's intermediates, and leaves its tensors as they are.
    pub fn reserve(&self, graph: &Graph) -> Result<()> {
        self.request(Allocate::Afresh, |request| plan::reserve(&graph.structure(), request)).map(drop)
    }

    pub fn allocate(&self, graph: &Graph) -> Result<()> {
        let summary = self.request(Allocate::Afresh, |request| graph.prepare(request))?;
        lock(&self.state).summary = Some(summary);
        Ok(())
    }

    /// Allocates what has not been, and computes.
    pub fn compute(&self, graph: &Graph) -> Result<()> {
        let summary = self.request(Allocate::Missing, |request| graph.run(request))?;
        lock(&self.state).summary = Some(summary);
        Ok(())
    }

    /// As [`Scheduler::compute`], with the time of each task.
    pub fn profile(&self, graph: &Graph) -> Result<Vec<Timing>> {
        self.request(Allocate::Missing, |request| {
            plan::profile(graph.structure(), &Request { stepwise: true, ..*request })
        })
    }

    /// Begins [`Scheduler::compute`] in the background. Whatever touches the graph's memory waits for it.
    pub fn compute_async(&self, graph: &Arc<Graph>) -> Result<()> {
        let (summary, job) = self.request(Allocate::Missing, |request| graph.launch(request))?;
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
        (state.manual, state.summary) = Default::default();
    }

    pub fn free(&self) {
        self.reset();
        self.pool.free();
    }
}
