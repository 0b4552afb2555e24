//! Tensors: the nodes of graphs.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::buffer::Place;
use crate::{Device, Layout, Op, Precision, Result, ensure, error, fresh_id, lock, plan};

pub type Tensor = Arc<Node>;

/// The longest name, in bytes.
const MAX_NAME: usize = 127;

/// Shared by all that one context made, and ended when it is freed or reset.
#[derive(Default)]
pub(crate) struct Lifetime {
    ended: AtomicBool,
}

impl Lifetime {
    pub fn end(&self) {
        self.ended.store(true, Relaxed);
    }

    pub fn is_live(&self) -> bool {
        !self.ended.load(Relaxed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    Input = 1,
    /// Keeps its value after a computation, so is never fused away or overwritten.
    Output = 2,
    Parameter = 4,
    /// This and the next are the [`Precision`] of a product. They are not ggml's flags.
    Exact = 64,
    Rounded = 128,
}

/// Who gave a tensor its storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Context,
    /// The context, for a value that was given before anything was allocated. A buffer may take it over.
    Constant,
    Buffer,
    /// A graph allocator or scheduler, which may move it to another device.
    Allocator,
}

#[derive(Clone, Default)]
pub(crate) enum Storage {
    #[default]
    None,
    /// An intermediate, which lives in a plan's scratch memory while it is needed, or nowhere.
    Transient,
    Held(Place, Owner),
}

#[derive(Default)]
struct State {
    name: String,
    flags: u8,
    annotation: Vec<u8>,
    storage: Storage,
}

pub struct Node {
    pub(crate) id: u64,
    layout: Layout,
    op: Op,
    inputs: Vec<Tensor>,
    /// For views and in-place results: the tensor that owns the bytes, and the offset into them.
    alias: Option<(Tensor, usize)>,
    lifetime: Arc<Lifetime>,
    /// The block into which the value was last computed, or 0.
    computed_in: AtomicU64,
    state: Mutex<State>,
}

impl Node {
    pub(crate) fn new(
        lifetime: Arc<Lifetime>,
        layout: Layout,
        op: Op,
        inputs: Vec<Tensor>,
        alias: Option<(Tensor, usize)>,
        storage: Storage,
    ) -> Tensor {
        let state = Mutex::new(State { storage, ..State::default() });
        Arc::new(Self { id: fresh_id(), layout, op, inputs, alias, lifetime, computed_in: AtomicU64::new(0), state })
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn op(&self) -> &Op {
        &self.op
    }

    pub fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    /// False once its context was freed or reset.
    pub fn is_live(&self) -> bool {
        self.lifetime.is_live()
    }

    pub fn name(&self) -> String {
        lock(&self.state).name.clone()
    }

    pub fn set_name(&self, name: &str) {
        let end = (0..=name.len().min(MAX_NAME)).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
        lock(&self.state).name = name[..end].to_owned();
    }

    pub(crate) fn name_if_unnamed(&self, name: impl FnOnce() -> String) {
        let mut state = lock(&self.state);
        if state.name.is_empty() {
            state.name = name();
        }
    }

    /// Names the tensor in a message.
    pub fn label(&self) -> String {
        let name = self.name();
        let name = if name.is_empty() { name } else { format!(" \"{name}\"") };
        format!("the {} tensor{name} of {}", self.layout.dtype, self.layout.extents())
    }

    pub fn has_flag(&self, flag: Flag) -> bool {
        lock(&self.state).flags & flag as u8 != 0
    }

    /// The sum of those of its flags that ggml has.
    pub fn flags(&self) -> u8 {
        lock(&self.state).flags & !(Flag::Exact as u8 | Flag::Rounded as u8)
    }

    pub(crate) fn precision(&self) -> Precision {
        match [Flag::Exact, Flag::Rounded].map(|flag| self.has_flag(flag)) {
            [true, _] => Precision::Exact,
            [_, true] => Precision::Rounded,
            _ => Precision::Mixed,
        }
    }

    pub fn clear_flag(&self, flag: Flag) {
        lock(&self.state).flags &= !(flag as u8);
        plan::invalidate();
    }

    /// Bytes that the engine keeps for the user, and never reads.
    pub fn annotation(&self) -> Vec<u8> {
        lock(&self.state).annotation.clone()
    }

    pub fn set_annotation(&self, bytes: Vec<u8>) {
        lock(&self.state).annotation = bytes;
    }

    pub fn set_flag(&self, flag: Flag) {
        lock(&self.state).flags |= flag as u8;
        plan::invalidate();
    }

    /// The device that holds the data now.
    pub fn device(&self) -> Option<Arc<dyn Device>> {
        self.place().ok().map(|place| place.block.device.clone())
    }

    pub(crate) fn is_alias(&self) -> bool {
        self.alias.is_some()
    }

    /// The tensor that owns this one's bytes, and the offset into them.
    pub(crate) fn base(self: &Arc<Self>) -> (&Tensor, usize) {
        self.alias.as_ref().map_or((self, 0), |(base, offset)| (base, *offset))
    }

    /// Its own storage, which an alias does not have.
    pub(crate) fn storage(&self) -> Storage {
        lock(&self.state).storage.clone()
    }

    /// The caller invalidates plans.
    pub(crate) fn set_storage(&self, storage: Storage) {
        let old = std::mem::replace(&mut lock(&self.state).storage, storage);
        drop(old);
    }

    pub(crate) fn check_live(&self) -> Result<()> {
        ensure!(self.is_live(), Handle, "Invalid tensor pointer: the context of {} was freed or reset.", self.label());
        Ok(())
    }

    /// Where the first element is, or why there is no such place.
    pub(crate) fn place(&self) -> Result<Place> {
        let (base, offset) = self.alias.as_ref().map_or((self, 0), |(base, offset)| (base, *offset));
        self.check_live()?;
        base.check_live()?;
        match base.storage() {
            Storage::Held(place, _) if place.block.is_live() => Ok(Place { offset: place.offset + offset, ..place }),
            Storage::Held(_, owner) => {
                let owner = if owner == Owner::Allocator { "allocator or scheduler" } else { "buffer" };
                Err(error!(Handle, "Invalid buffer pointer: the {owner} that held {} was freed.", self.label()))
            }
            Storage::Transient => Err(error!(
                State,
                "{} is an intermediate, whose memory is reused. To keep it, call `ggml_set_output()` on it and compute again.",
                self.label()
            )),
            Storage::None => Err(error!(
                State,
                "{} has no backend buffer yet. Allocate it with `ggml_backend_alloc_ctx_tensors()`, \
                 `ggml_gallocr_alloc_graph()` or `ggml_backend_sched_alloc_graph()`.",
                self.label()
            )),
        }
    }

    /// The tensor whose value this one shows: itself, unless it is a view.
    pub(crate) fn origin(&self) -> &Self {
        let mut tensor = self;
        while tensor.op.is_view() {
            tensor = &tensor.inputs[0];
        }
        tensor
    }

    pub(crate) fn has_value_in(&self, block: u64) -> bool {
        self.op == Op::Leaf || self.computed_in.load(Relaxed) == block
    }

    pub(crate) fn set_computed_in(&self, block: u64) {
        self.computed_in.store(block, Relaxed);
    }
}

impl Drop for Node {
    /// A long chain would overflow the stack if each node dropped its inputs.
    fn drop(&mut self) {
        self.alias = None;
        let mut orphans = std::mem::take(&mut self.inputs);
        while let Some(tensor) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(tensor) {
                orphans.append(&mut node.inputs);
            }
        }
    }
}
