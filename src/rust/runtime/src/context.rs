//! Contexts: they make tensors and graphs, and can end them all at once.

use std::sync::{Arc, Mutex, Weak};

use crate::buffer::{Access, Block, Place};
use crate::tensor::{Lifetime, Owner, Storage};
use crate::{
    Buffer, Cell, DType, Device, Graph, Layout, Memory, Node, Op, RANK, Result, Shape, Tensor, ensure, lock, plan,
};

/// Tensor data counts against the capacity in multiples of this.
const GRANULE: usize = 16;

#[derive(Default)]
struct Contents {
    lifetime: Arc<Lifetime>,
    /// In order of creation, and so of id.
    tensors: Vec<Tensor>,
    graphs: Vec<Weak<Graph>>,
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

    pub(crate) fn host(&self) -> &Arc<dyn Device> {
        &self.host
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

    /// How many tensors and graphs it has made.
    pub fn counts(&self) -> (usize, usize) {
        let contents = &lock(&self.state).contents;
        (contents.tensors.len(), contents.graphs.len())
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
        self.node(Layout::new(dtype, shape)?, Op::Leaf, &[])
    }

    /// A tensor of one element, which has its value even where allocation is deferred.
    pub fn constant(&self, dtype: DType, value: f64) -> Result<Tensor> {
        let tensor = self.tensor(dtype, [1; RANK])?;
        if matches!(tensor.storage(), Storage::None) {
            let block = Block::new(&self.host, dtype.size())?;
            tensor.set_storage(Storage::Held(Place { block, offset: 0 }, Owner::Constant));
        }
        tensor.fill(value)?;
        Ok(tensor)
    }

    /// A leaf that shows the bytes of `cell`, for as long as the caller keeps that.
    pub fn showing(&self, layout: Layout, cell: &Cell) -> Tensor {
        assert!(layout.span() <= cell.bytes(), "{layout:?} is outside {} bytes", cell.bytes());
        let storage = Storage::Held(cell.place().clone(), Owner::Buffer);
        Node::new(lock(&self.state).contents.lifetime.clone(), layout, Op::Leaf, Vec::new(), None, storage)
    }

    /// Gives a tensor that has no storage the whole of some host memory, which is as large as it.
    pub fn attach(&self, tensor: &Tensor, memory: Arc<dyn Memory>) {
        let block = Block::facade(self.host.clone(), tensor.layout().span(), memory);
        tensor.set_storage(Storage::Held(Place { block, offset: 0 }, Owner::Buffer));
    }

    /// A node with bytes of its own.
    pub(crate) fn node(&self, layout: Layout, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
        self.add(layout, op, inputs, None)
    }

    /// A node whose bytes are those of `source`, from `offset` on.
    pub(crate) fn alias(
        &self,
        layout: Layout,
        op: Op,
        inputs: &[&Tensor],
        source: &Tensor,
        offset: usize,
    ) -> Result<Tensor> {
        let (base, start) = source.base();
        self.add(layout, op, inputs, Some((base.clone(), start + offset)))
    }

    fn add(&self, layout: Layout, op: Op, inputs: &[&Tensor], alias: Option<(Tensor, usize)>) -> Result<Tensor> {
        op.check_inputs(inputs)?;
        let State { contents, deferred, .. } = &mut *lock(&self.state);
        let mut storage = Storage::None;
        if alias.is_none() && !*deferred {
            let (bytes, left) = (layout.span().next_multiple_of(GRANULE), self.capacity - contents.data_bytes);
            ensure!(
                bytes <= left,
                Memory,
                "Not enough memory in the context: a {} tensor of {} needs {bytes} bytes, but {left} of {} are left. \
                 Raise `mem_size` in `ggml_init()`.",
                layout.dtype,
                layout.extents(),
                self.capacity
            );
            storage = Storage::Held(Place { block: Block::new(&self.host, bytes)?, offset: 0 }, Owner::Context);
            contents.data_bytes += bytes;
        }
        let inputs = inputs.iter().map(|&input| input.clone()).collect();
        let tensor = Node::new(contents.lifetime.clone(), layout, op, inputs, alias, storage);
        contents.tensors.push(tensor.clone());
        Ok(tensor)
    }

    /// An empty graph.
    pub fn graph(&self) -> Arc<Graph> {
        let contents = &mut lock(&self.state).contents;
        let graph = Arc::new(Graph::new(contents.lifetime.clone()));
        contents.graphs.push(Arc::downgrade(&graph));
        graph
    }

    /// The tensors that have no storage. It is an error if there is none.
    pub fn unallocated(&self) -> Result<Vec<Tensor>> {
        let mut tensors = self.tensors();
        tensors.retain(|tensor| match tensor.storage() {
            Storage::Held(place, owner) => owner == Owner::Constant || !place.block.is_live(),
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
        let tensors = self.unallocated()?;
        let sizes: Vec<usize> = tensors.iter().map(|tensor| tensor.layout().span()).collect();
        let (buffer, places) = Buffer::pack(device, &sizes)?;
        move_tensors(tensors.iter().zip(places), Owner::Buffer)?;
        Ok(buffer)
    }

    /// Ends every tensor and graph, and releases the memory that only they held.
    pub fn reset(&self) {
        let contents = std::mem::take(&mut lock(&self.state).contents);
        contents.lifetime.end();
        for tensor in &contents.tensors {
            if let Storage::Held(place, Owner::Context | Owner::Constant) = tensor.storage() {
                place.block.free();
            }
            tensor.set_storage(Storage::None);
        }
        contents.graphs.iter().filter_map(Weak::upgrade).for_each(|graph| graph.clear());
        plan::invalidate();
    }

    pub fn free(&self) {
        lock(&self.state).freed = true;
        self.reset();
    }
}

/// Gives tensors new storage. Those that no operator computes take their values along.
pub(crate) fn move_tensors<'a>(moves: impl Iterator<Item = (&'a Tensor, Place)>, owner: Owner) -> Result<()> {
    plan::invalidate();
    for (tensor, place) in moves {
        if let (Op::Leaf, Ok(old)) = (tensor.op(), tensor.place()) {
            let bytes = old.offset..old.offset + tensor.layout().span();
            old.block.acquire(Access::Read)?.copy_to(bytes, &*place.block.memory()?, place.offset)?;
        }
        tensor.set_storage(Storage::Held(place, owner));
    }
    Ok(())
}
