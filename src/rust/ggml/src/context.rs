//! Contexts: they make tensors and graphs, and can end them all at once.

use std::sync::{Arc, Mutex, Weak};

use ggmlrs_ir::{DType, Layout, Op, RANK, Result, Shape, ensure, room};
use ggmlrs_runtime::{Allocation, Device, Elements, Usage, lock};

use crate::buffer::Buffer;
use crate::epoch;
use crate::graph::TensorGraph;
use crate::tensor::{Definition, Lifetime, Owner, Storage, Tensor, TensorNode};

/// Tensor data counts against the capacity in multiples of this.
pub(crate) const GRANULE: usize = 16;

/// What a graph needs to list one tensor, with room for its lists to double.
const BYTES_PER_TENSOR: usize = 256;

#[derive(Default)]
struct Contents {
    lifetime: Arc<Lifetime>,
    /// In order of creation, and so of id.
    tensors: Vec<Tensor>,
    graphs: Vec<Weak<TensorGraph>>,
    data_bytes: usize,
}

struct State {
    contents: Contents,
    deferred: bool,
    freed: bool,
}

/// Tensors outlive a context that is merely dropped, as each holds its own storage.
pub struct Context {
    host: Arc<dyn Device>,
    capacity: usize,
    state: Mutex<State>,
}

impl Context {
    /// Unless allocation is `deferred`, each new tensor gets memory on `host`, up to `capacity` bytes in all.
    pub fn new(host: Arc<dyn Device>, capacity: usize, deferred: bool) -> Self {
        Self { host, capacity, state: Mutex::new(State { contents: Contents::default(), deferred, freed: false }) }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The bytes that count against the capacity.
    pub fn data_bytes(&self) -> usize {
        lock(&self.state).contents.data_bytes
    }

    pub fn is_deferred(&self) -> bool {
        lock(&self.state).deferred
    }

    pub fn set_deferred(&self, deferred: bool) {
        lock(&self.state).deferred = deferred;
    }

    pub fn is_live(&self) -> bool {
        !lock(&self.state).freed
    }

    pub fn tensors(&self) -> Vec<Tensor> {
        lock(&self.state).contents.tensors.clone()
    }

    pub fn tensor_count(&self) -> usize {
        lock(&self.state).contents.tensors.len()
    }

    pub fn graph_count(&self) -> usize {
        lock(&self.state).contents.graphs.len()
    }

    /// The tensor made after `previous`, or the first of all.
    pub fn tensor_after(&self, previous: Option<&Tensor>) -> Result<Option<Tensor>> {
        let tensors = &lock(&self.state).contents.tensors;
        let Some(previous) = previous else { return Ok(tensors.first().cloned()) };
        let index = tensors.partition_point(|tensor| tensor.id <= previous.id);
        ensure!(
            index > 0 && tensors[index - 1].id == previous.id,
            Argument,
            "{} is not in this context.",
            previous.label()
        );
        Ok(tensors.get(index).cloned())
    }

    /// A zeroed tensor that no operator computes.
    pub fn tensor(&self, dtype: DType, shape: Shape) -> Result<Tensor> {
        self.apply(Op::Input(Layout::new(dtype, shape)?.tensor_type()), &[])
    }

    /// A tensor of one element, which has its value even where allocation is deferred.
    pub fn constant(&self, dtype: DType, value: f64) -> Result<Tensor> {
        let tensor = self.tensor(dtype, [1; RANK])?;
        if matches!(tensor.storage(), Storage::None) {
            tensor.set_storage(Storage::Held(Allocation::new(&self.host, dtype.size())?.at(0), Owner::Constant));
        }
        tensor.fill(value)?;
        Ok(tensor)
    }

    /// The first result of an operator. It is a view where the operator can be one of its input.
    pub fn apply(&self, op: impl Into<Op>, inputs: &[&Tensor]) -> Result<Tensor> {
        let op = op.into();
        self.apply_as(op.name(), op, inputs)
    }

    /// As [`Self::apply`], under one of ggml's other names for the operator.
    pub(crate) fn apply_as(&self, operator: &'static str, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
        let result = op.result_types(&Vec::from_iter(inputs.iter().map(|input| input.tensor_type())))?[0];
        let within = |source: &Tensor, (layout, offset): (Layout, usize)| {
            (layout, Some((source.base().clone(), source.offset() + offset)))
        };
        let view = inputs.first().and_then(|first| op.as_view(first.layout()));
        let (layout, alias) = match (&op, view) {
            (&Op::Overwrite { target, .. }, _) => within(inputs[target], (*inputs[target].layout(), 0)),
            (_, Some(view)) => within(inputs[0], view),
            _ => (result.packed(), None),
        };
        self.add(Definition {
            op,
            operator,
            inputs: inputs.iter().map(|&input| input.clone()).collect(),
            layout,
            alias,
        })
    }

    fn add(&self, definition: Definition) -> Result<Tensor> {
        let (count, is_deferred) = {
            let state = lock(&self.state);
            (state.contents.tensors.len(), state.deferred)
        };
        room::check_growth(count, BYTES_PER_TENSOR)?;
        let mut bytes = 0;
        let mut storage = Storage::None;
        // Allocating may collect garbage, and so run any code. It comes before the lock.
        if definition.alias.is_none() && !is_deferred {
            bytes = self.bytes_charged_for(&definition.layout)?;
            storage = Storage::Held(Allocation::new(&self.host, bytes)?.at(0), Owner::Context);
        }
        let contents = &mut lock(&self.state).contents;
        let tensor = TensorNode::new(contents.lifetime.clone(), definition, storage);
        contents.data_bytes += bytes;
        contents.tensors.push(tensor.clone());
        Ok(tensor)
    }

    /// It is an error if that many are not left.
    fn bytes_charged_for(&self, layout: &Layout) -> Result<usize> {
        let bytes = layout.span().next_multiple_of(GRANULE);
        let left = self.capacity.saturating_sub(self.data_bytes());
        ensure!(
            bytes <= left,
            Memory,
            "Not enough memory in the context: a {} tensor of {} needs {bytes} bytes, but {left} of {} are left. \
             Raise `mem_size` in `ggml_init()`.",
            layout.dtype,
            layout.extents(),
            self.capacity
        );
        Ok(bytes)
    }

    /// An empty graph.
    pub fn graph(&self) -> Arc<TensorGraph> {
        let contents = &mut lock(&self.state).contents;
        let graph = Arc::new(TensorGraph::new(contents.lifetime.clone()));
        contents.graphs.push(Arc::downgrade(&graph));
        graph
    }

    /// The tensors that have no storage. It is an error if there is none.
    pub fn unallocated(&self) -> Result<Vec<Tensor>> {
        let mut tensors = self.tensors();
        tensors.retain(|tensor| match tensor.storage() {
            Storage::Held(location, owner) => owner == Owner::Constant || !location.allocation.is_live(),
            Storage::None | Storage::Transient => !tensor.is_alias(),
        });
        ensure!(
            !tensors.is_empty(),
            State,
            "Failed to allocate: no tensor in the context lacks storage. Make the context with `no_alloc = TRUE`, \
             and the tensors before this call."
        );
        Ok(tensors)
    }

    /// Puts every tensor that has no storage into a new buffer on `device`.
    pub fn allocate(&self, device: &Arc<dyn Device>) -> Result<Buffer> {
        Buffer::holding(device, &self.unallocated()?, Owner::Buffer)
    }

    /// A named tensor of each contiguous layout, all in one new buffer of weights on `device`.
    pub fn weights<'a>(
        device: &Arc<dyn Device>,
        layouts: impl Iterator<Item = (&'a str, Layout)>,
    ) -> Result<Vec<Tensor>> {
        let context = Self::new(device.clone(), 0, true);
        for (name, layout) in layouts {
            context.tensor(layout.dtype, layout.shape)?.set_name(name);
        }
        if context.tensor_count() > 0 {
            context.allocate(device)?.set_usage(Usage::Weights);
        }
        Ok(context.tensors())
    }

    /// Ends every tensor and graph, and releases the memory that only they held.
    pub fn reset(&self) {
        let contents = std::mem::take(&mut lock(&self.state).contents);
        contents.lifetime.end();
        for tensor in &contents.tensors {
            if let Storage::Held(location, Owner::Context | Owner::Constant) = tensor.storage() {
                location.allocation.free();
            }
            tensor.set_storage(Storage::None);
        }
        contents.graphs.iter().filter_map(Weak::upgrade).for_each(|graph| graph.clear());
        epoch::advance();
    }

    pub fn free(&self) {
        lock(&self.state).freed = true;
        self.reset();
    }
}
