//! The graph allocator: allocates graphs for one device, and reuses the memory of their intermediates.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ggmlrs_ir::Result;
use ggmlrs_runtime::{Backend, Device};

use crate::graph::TensorGraph;
use crate::graph_memory::GraphMemory;
use crate::planning::{Allocate, Options, Pins, Planned};
use crate::tensor_order::TensorOrder;

pub struct GraphAllocator {
    backend: Arc<dyn Backend>,
    memory: Arc<GraphMemory>,
    peak: AtomicUsize,
}

impl GraphAllocator {
    pub fn new(device: Arc<dyn Device>) -> Result<Self> {
        Ok(Self { backend: device.open()?, memory: Arc::default(), peak: AtomicUsize::new(0) })
    }

    pub fn is_live(&self) -> bool {
        self.memory.is_live()
    }

    /// The most that one graph has needed, for its inputs, outputs and intermediates.
    pub fn bytes(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Makes room for the graph's intermediates, and leaves its tensors as they are.
    pub fn reserve(&self, graph: &TensorGraph) -> Result<()> {
        self.plan(&graph.order()).map(drop)
    }

    pub fn allocate(&self, graph: &TensorGraph) -> Result<()> {
        let order = graph.order();
        self.plan(&order)?.allocate(&order, &self.memory)?;
        graph.set_allocator_memory(self.memory.clone());
        Ok(())
    }

    fn plan(&self, order: &TensorOrder) -> Result<Planned> {
        let options = Options {
            backends: std::slice::from_ref(&self.backend),
            pins: &Pins::default(),
            memory: &self.memory,
            allocate: Allocate::Afresh,
            stepwise: false,
        };
        let planned = Planned::new(order, &options)?;
        self.peak.fetch_max(planned.bytes(), Relaxed);
        Ok(planned)
    }

    pub fn free(&self) {
        self.memory.free();
    }
}
