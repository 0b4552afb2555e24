//! Tensors: an operator, its inputs and a layout, with a name, flags, storage and later settings, which may change.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use ggmlrs_ir::{Composite, Description, Layout, Op, Precision, Result, TensorType, ensure, error};
use ggmlrs_runtime::{Access, Device, Elements, Location, Opened, fresh_id, lock};

use crate::epoch;

pub type Tensor = Arc<TensorNode>;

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

/// With ggml's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    Input = 1,
    /// Keeps its value after a computation, so is never fused away or overwritten.
    Output = 2,
    Parameter = 4,
    Loss = 8,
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
    Held(Location, Owner),
}

/// What a tensor is made from.
pub(crate) struct Definition {
    /// That of a leaf is [`Op::Input`].
    pub op: Op,
    /// ggml has several names for some operators, such as DUP, CONT and CPY.
    pub operator: &'static str,
    pub inputs: Vec<Tensor>,
    pub layout: Layout,
    /// For views and in-place results: the tensor that owns the bytes, and the offset into them.
    pub alias: Option<(Tensor, usize)>,
}

#[derive(Default)]
struct State {
    name: String,
    flags: u8,
    /// That of attention, if it was set after the tensor was made.
    precision: Option<Precision>,
    /// What computes it now, if a setting has been changed.
    amended: Option<Arc<Op>>,
    /// Whether any graph has listed it.
    is_listed: bool,
    annotation: Vec<u8>,
    storage: Storage,
}

pub struct TensorNode {
    pub(crate) id: u64,
    definition: Definition,
    /// All its inputs, if one was added after it was made.
    more_inputs: OnceLock<Vec<Tensor>>,
    lifetime: Arc<Lifetime>,
    /// The id of the allocation into which the value was last computed, or 0.
    computed_in: AtomicU64,
    state: Mutex<State>,
}

impl TensorNode {
    pub(crate) fn new(lifetime: Arc<Lifetime>, definition: Definition, storage: Storage) -> Tensor {
        let state = Mutex::new(State { storage, ..State::default() });
        Arc::new(Self {
            id: fresh_id(),
            definition,
            more_inputs: OnceLock::new(),
            lifetime,
            computed_in: AtomicU64::new(0),
            state,
        })
    }

    pub fn layout(&self) -> &Layout {
        &self.definition.layout
    }

    pub fn tensor_type(&self) -> TensorType {
        self.layout().tensor_type()
    }

    pub fn op(&self) -> &Op {
        &self.definition.op
    }

    /// ggml's name for its operator.
    pub fn operator(&self) -> &'static str {
        self.definition.operator
    }

    pub fn inputs(&self) -> &[Tensor] {
        self.more_inputs.get().unwrap_or(&self.definition.inputs)
    }

    pub(crate) fn has_added_input(&self) -> bool {
        self.more_inputs.get().is_some()
    }

    /// `inputs` are all that it has from now on. A graph that lists it would lack the new one.
    pub(crate) fn add_input(&self, inputs: Vec<Tensor>) -> Result<()> {
        ensure!(!lock(&self.state).is_listed, State, "`tensor` is already in a graph. Add its sinks before that.");
        self.more_inputs.set(inputs).map_err(|_| error!(State, "`tensor` already has sinks."))
    }

    pub(crate) fn mark_as_listed(&self) {
        lock(&self.state).is_listed = true;
    }

    /// Whether no operator computes it.
    pub fn is_leaf(&self) -> bool {
        matches!(self.op(), Op::Input(_))
    }

    /// Whether it only shows its input's bytes.
    pub fn is_view(&self) -> bool {
        self.is_alias() && self.op().rearranges()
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
        format!("the {} tensor{name} of {}", self.layout().dtype, self.layout().extents())
    }

    pub(crate) fn description(&self) -> Description {
        Description { operator: self.operator(), label: self.label() }
    }

    pub fn has_flag(&self, flag: Flag) -> bool {
        self.flags() & flag as u8 != 0
    }

    /// The sum of its flags.
    pub fn flags(&self) -> u8 {
        lock(&self.state).flags
    }

    pub fn set_flag(&self, flag: Flag) -> Result<()> {
        ensure!(
            flag != Flag::Parameter || self.is_leaf(),
            Argument,
            "`tensor` is the result of {}, but only a tensor that no operator computes can be a parameter.",
            self.operator()
        );
        let is_number = self.layout().elements() == 1 && self.layout().dtype.is_float();
        ensure!(flag != Flag::Loss || is_number, Shape, "a loss must be one float, but `tensor` is {}.", self.label());
        lock(&self.state).flags |= flag as u8;
        epoch::advance();
        Ok(())
    }

    pub(crate) fn precision(&self) -> Option<Precision> {
        lock(&self.state).precision
    }

    pub(crate) fn note_precision(&self, precision: Precision) {
        lock(&self.state).precision = Some(precision);
    }

    pub fn set_precision(&self, precision: Precision) -> Result<()> {
        self.amend(match self.op() {
            Op::MatMul(_) => Op::MatMul(precision),
            Op::Composite(Composite::OutProd(_)) => Composite::OutProd(precision).into(),
            _ => return Err(error!(Argument, "`tensor` must be the result of a product, not of {}.", self.operator())),
        });
        Ok(())
    }

    pub(crate) fn amend(&self, op: Op) {
        lock(&self.state).amended = Some(Arc::new(op));
        epoch::advance();
    }

    pub(crate) fn amendment(&self) -> Option<Arc<Op>> {
        lock(&self.state).amended.clone()
    }

    /// Its operator, with the settings that it has now.
    pub(crate) fn current_op(&self) -> Op {
        self.amendment().as_deref().unwrap_or(self.op()).clone()
    }

    /// Bytes that are kept for the user, and never read.
    pub(crate) fn annotation(&self) -> Vec<u8> {
        lock(&self.state).annotation.clone()
    }

    pub(crate) fn set_annotation(&self, bytes: Vec<u8>) {
        lock(&self.state).annotation = bytes;
    }

    /// The device that holds the data now.
    pub fn device(&self) -> Option<Arc<dyn Device>> {
        self.location().ok().map(|location| location.allocation.device.clone())
    }

    /// Whether its bytes are another tensor's, as for views and in-place results.
    pub(crate) fn is_alias(&self) -> bool {
        self.definition.alias.is_some()
    }

    /// The tensor that owns this one's bytes.
    pub(crate) fn base(self: &Arc<Self>) -> &Tensor {
        self.definition.alias.as_ref().map_or(self, |(base, _)| base)
    }

    /// Where its first element lies among the bytes of its base.
    pub(crate) fn offset(&self) -> usize {
        self.definition.alias.as_ref().map_or(0, |&(_, offset)| offset)
    }

    /// The tensor whose value this one shows: itself, unless it is a view.
    pub(crate) fn origin(&self) -> &Self {
        let mut tensor = self;
        while tensor.is_view() {
            tensor = &tensor.inputs()[0];
        }
        tensor
    }

    /// Its own storage, which an alias does not have.
    pub(crate) fn storage(&self) -> Storage {
        lock(&self.state).storage.clone()
    }

    /// The caller advances the epoch, if any plan may have seen the old storage.
    pub(crate) fn set_storage(&self, storage: Storage) {
        let old = std::mem::replace(&mut lock(&self.state).storage, storage);
        drop(old);
    }

    pub(crate) fn check_live(&self) -> Result<()> {
        ensure!(self.is_live(), Handle, "Invalid tensor pointer: the context of {} was freed or reset.", self.label());
        Ok(())
    }

    /// Where the first element is, or why it is nowhere.
    pub(crate) fn location(&self) -> Result<Location> {
        let base = self.definition.alias.as_ref().map_or(self, |(base, _)| base);
        self.check_live()?;
        base.check_live()?;
        match base.storage() {
            Storage::Held(start, _) if start.allocation.is_live() => {
                Ok(Location { offset: start.offset + self.offset(), ..start })
            }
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

    /// Records the allocation that holds its value, if any does.
    pub(crate) fn set_computed_in(&self, allocation: Option<u64>) {
        self.computed_in.store(allocation.unwrap_or(0), Relaxed);
    }
}

impl Elements for TensorNode {
    fn layout(&self) -> &Layout {
        self.layout()
    }

    fn label(&self) -> String {
        self.label()
    }

    fn open(&self, access: Access) -> Result<Opened> {
        let location = self.location()?;
        let memory = location.allocation.acquire(access)?;
        let origin = self.origin();
        ensure!(
            access == Access::Write || origin.is_leaf() || origin.computed_in.load(Relaxed) == location.allocation.id,
            State,
            "{} has not been computed yet. Build a graph that holds it, and compute that first.",
            self.label()
        );
        Ok(Opened::new(memory, &location))
    }

    fn mark_as_set(&self) {
        self.set_computed_in(self.location().ok().map(|location| location.allocation.id));
    }
}

impl Drop for TensorNode {
    /// A long chain would overflow the stack if each tensor dropped its inputs.
    fn drop(&mut self) {
        self.definition.alias = None;
        let mut orphans = std::mem::take(&mut self.definition.inputs);
        orphans.extend(self.more_inputs.take().unwrap_or_default());
        while let Some(tensor) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(tensor) {
                orphans.extend(node.more_inputs.take().unwrap_or_default());
                orphans.append(&mut node.definition.inputs);
            }
        }
    }
}
