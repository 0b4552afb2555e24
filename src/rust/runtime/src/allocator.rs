//! The memory that a graph allocator or a scheduler owns.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::buffer::Block;
use crate::context::move_tensors;
use crate::plan::{Allocate, Manual, Request};
use crate::tensor::Owner;
use crate::{Backend, Buffer, Device, Graph, Result, Tensor, lock, plan, same_device};

#[derive(Default)]
struct State {
    /// Intermediates are dead between computations, so all plans share these. Each has its number on its device.
    scratch: Vec<(usize, Arc<Block>)>,
    /// The blocks of inputs and outputs. Their tensors hold them, so one graph never overwrites another's values.
    given: Vec<Weak<Block>>,
    freed: bool,
}

#[derive(Default)]
pub(crate) struct Pool {
    state: Mutex<State>,
}

impl Pool {
    pub fn is_live(&self) -> bool {
        !lock(&self.state).freed
    }

    /// Scratch block `number` of `device`, replaced if it is smaller than `bytes`.
    pub fn scratch(&self, device: &Arc<dyn Device>, number: usize, bytes: usize) -> Result<Arc<Block>> {
        let scratch = &mut lock(&self.state).scratch;
        if let Some(index) = scratch.iter().position(|(n, block)| *n == number && same_device(&block.device, device)) {
            if scratch[index].1.bytes >= bytes {
                return Ok(scratch[index].1.clone());
            }
            scratch.swap_remove(index).1.free();
        }
        let block = Block::new(device, bytes)?;
        scratch.push((number, block.clone()));
        Ok(block)
    }

    pub fn free_scratch(&self) {
        let scratch = std::mem::take(&mut lock(&self.state).scratch);
        scratch.iter().for_each(|(_, block)| block.free());
    }

    /// Gives `tensors` lasting storage on `device`.
    pub fn give(&self, device: &Arc<dyn Device>, tensors: &[&Tensor]) -> Result<()> {
        let sizes: Vec<usize> = tensors.iter().map(|tensor| tensor.layout().span()).collect();
        let (buffer, places) = Buffer::pack(device, &sizes)?;
        {
            let given = &mut lock(&self.state).given;
            if given.len() == given.capacity() {
                given.retain(|block| block.strong_count() > 0);
            }
            given.extend(buffer.blocks.iter().map(Arc::downgrade));
        }
        move_tensors(tensors.iter().copied().zip(places), Owner::Allocator)
    }

    pub fn free(&self) {
        let old = std::mem::replace(&mut *lock(&self.state), State { freed: true, ..State::default() });
        old.scratch.iter().for_each(|(_, block)| block.free());
        old.given.iter().filter_map(Weak::upgrade).for_each(|block| block.free());
    }
}

/// Allocates graphs for one device, reusing the memory of intermediates.
pub struct GraphAllocator {
    backend: [Arc<dyn Backend>; 1],
    pool: Arc<Pool>,
    peak: AtomicUsize,
}

impl GraphAllocator {
    pub fn new(device: Arc<dyn Device>) -> Result<Self> {
        Ok(Self { backend: [device.open()?], pool: Arc::default(), peak: AtomicUsize::new(0) })
    }

    pub fn is_live(&self) -> bool {
        self.pool.is_live()
    }

    /// The most that one graph has needed, for its inputs, outputs and intermediates.
    pub fn bytes(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Makes room for the graph's intermediates, and leaves its tensors as they are.
    pub fn reserve(&self, graph: &Graph) -> Result<()> {
        self.prepare(graph, plan::reserve)
    }

    pub fn allocate(&self, graph: &Graph) -> Result<()> {
        self.prepare(graph, plan::allocate)?;
        graph.lend_pool(self.pool.clone());
        Ok(())
    }

    fn prepare(&self, graph: &Graph, action: fn(&crate::graph::Structure, &Request) -> Result<usize>) -> Result<()> {
        let request = Request {
            backends: &self.backend,
            manual: &Manual::default(),
            pool: &self.pool,
            allocate: Allocate::Afresh,
            stepwise: false,
        };
        self.peak.fetch_max(action(&graph.structure(), &request)?, Relaxed);
        Ok(())
    }

    pub fn free(&self) {
        self.pool.free();
    }
}
