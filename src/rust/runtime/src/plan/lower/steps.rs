//! What lowerings are made of: temporaries, constants, copies, element-wise tasks and loops.

use super::Ref;
use super::operand::Block;
use super::positions::Turns;
use crate::plan::{Backing, Draft, Role, Slot, Step};
use crate::{Backend, DType, Function, Kernel, Layout, Program, RANK, Result, Shape, Task, Tensor, ensure, shape_of};

/// The most rounds of all loops for one node.
const MAX_ROUNDS: usize = 1 << 20;
/// The most elements of a table that is worked out while planning.
const MAX_TABLE: usize = 1 << 26;
/// An operator whose temporaries would outgrow its operands works in blocks that need about this many elements.
const BLOCK_ELEMENTS: usize = 1 << 24;

/// What the lowerings of one graph have in common.
pub(super) struct Shared<'a> {
    backends: Vec<&'a dyn Backend>,
    pub turns: Option<Turns>,
}

impl<'a> Shared<'a> {
    pub fn new(backends: Vec<&'a dyn Backend>) -> Self {
        Self { backends, turns: None }
    }
}

pub(super) struct Lowering<'a, 'b> {
    pub draft: &'a mut Draft,
    pub shared: &'a mut Shared<'b>,
    node: usize,
    /// Of the next step.
    pub role: Role,
    rounds: usize,
    largest_table: usize,
}

impl<'a, 'b> Lowering<'a, 'b> {
    pub fn new(draft: &'a mut Draft, shared: &'a mut Shared<'b>, node: usize) -> Self {
        Self { draft, shared, node, role: Role::Plain, rounds: 0, largest_table: 0 }
    }

    /// Fails if a loop or a table was left out for its size.
    pub fn finish(self, tensor: &Tensor) -> Result<()> {
        for (needed, limit, what) in [(self.rounds, MAX_ROUNDS, "passes"), (self.largest_table, MAX_TABLE, "indices")] {
            ensure!(
                needed <= limit,
                Unsupported,
                "{} needs {needed} {what} for {}, but the limit is {limit}. Compute it in parts.",
                tensor.op().name(),
                tensor.label()
            );
        }
        Ok(())
    }

    pub fn temporary(&mut self, dtype: DType, shape: Shape) -> Ref {
        let layout = Layout::packed(dtype, shape);
        Ref { place: self.draft.scratch(layout.span(), None), offset: 0, layout }
    }

    /// A vector that depends only on shapes and settings.
    pub fn table(&mut self, dtype: DType, len: usize, value: impl Fn(usize) -> f64) -> Ref {
        let table = self.temporary(dtype, shape_of([len]));
        self.largest_table = self.largest_table.max(len);
        if len <= MAX_TABLE {
            let mut bytes = vec![0; table.layout.span()];
            bytes
                .chunks_exact_mut(dtype.size())
                .enumerate()
                .for_each(|(index, slot)| dtype.encode(&[value(index)], slot));
            self.draft.slots[table.place] = Slot { bytes: bytes.len(), backing: Backing::Table(bytes), site: None };
        }
        table
    }

    /// Whether every backend has this kernel, so that using it does not tie the node to one.
    pub fn all_have(&self, kernel: &Kernel, output: Layout, inputs: &[Ref]) -> bool {
        let layouts: Vec<Layout> = std::iter::once(output).chain(inputs.iter().map(|input| input.layout)).collect();
        self.shared.backends.iter().all(|backend| backend.supports(kernel, &layouts))
    }

    /// Adds a task, by way of a temporary if it would overwrite what it has yet to read.
    pub fn emit(&mut self, kernel: Kernel, output: Ref, inputs: &[Ref]) {
        if output.layout.is_empty() {
            return;
        }
        // An empty slice may start beyond its slot.
        let inputs =
            inputs.iter().map(|&input| if input.layout.is_empty() { Ref { offset: 0, ..input } } else { input });
        let task = Task { kernel, output, inputs: inputs.collect() };
        if task.clobbers_input() {
            let between = self.temporary(output.layout.dtype, output.layout.shape);
            self.emit(task.kernel, between, &task.inputs);
            self.copy(between, output);
        } else {
            let role = std::mem::replace(&mut self.role, Role::Plain);
            self.draft.steps.push(Step { task, node: self.node, role, backend: 0, level: 0 });
        }
    }

    /// Fills `to` with whole copies of `from`.
    pub fn tile(&mut self, from: Ref, to: Ref) {
        self.emit(Kernel::Map(Program::default()), to, &[from]);
    }

    /// Copies elements in order between any two shapes of the same size.
    pub fn copy(&mut self, mut from: Ref, mut to: Ref) {
        if from.same_elements(&to) || to.layout.is_empty() {
            return;
        }
        if from.layout.dtype.is_quantised() || to.layout.dtype.is_quantised() {
            return self.copy_blocks(from, to);
        }
        if from.layout.shape != to.layout.shape {
            if to.layout.is_contiguous() {
                to = to.reshaped(from.layout.shape);
            } else if from.layout.is_contiguous() {
                from = from.reshaped(to.layout.shape);
            } else {
                from = self.copied(from).reshaped(to.layout.shape);
            }
        }
        self.tile(from, to);
    }

    pub fn copied(&mut self, operand: Ref) -> Ref {
        self.converted(operand, operand.layout.dtype)
    }

    pub fn converted(&mut self, operand: Ref, dtype: DType) -> Ref {
        let copy = self.temporary(dtype, operand.shape());
        self.copy(operand, copy);
        copy
    }

    /// The same values, contiguous.
    pub fn packed(&mut self, operand: Ref) -> Ref {
        if operand.layout.is_contiguous() { operand.reshaped(operand.shape()) } else { self.copied(operand) }
    }

    /// The same values, where writing `output` in several steps cannot spoil them.
    pub fn apart(&mut self, operand: Ref, output: Ref) -> Ref {
        if operand.overlaps(&output) { self.copied(operand) } else { operand }
    }

    /// Has `write` set a contiguous operand of this type, whose values then are those of `output`.
    pub fn through_packed(&mut self, dtype: DType, output: Ref, write: impl FnOnce(&mut Self, Ref)) {
        let direct = output.layout.is_contiguous() && output.layout.dtype == dtype;
        let packed = if direct { output.reshaped(output.shape()) } else { self.temporary(dtype, output.shape()) };
        write(self, packed);
        self.copy(packed, output);
    }

    pub fn map_with(&mut self, function: Function, scalars: [f32; 2], output: Ref, inputs: &[Ref]) {
        self.emit(Kernel::Map(Program::single(function, scalars.map(DType::widen))), output, inputs);
    }

    pub fn map(&mut self, function: Function, output: Ref, inputs: &[Ref]) {
        self.map_with(function, [0.0; 2], output, inputs);
    }

    pub fn fill(&mut self, value: f32, output: Ref) {
        self.map_with(Function::Fill, [value, 0.0], output, &[]);
    }

    /// An F32 or F64 temporary, in the shape that the inputs broadcast to.
    pub fn mapped_with(&mut self, function: Function, scalars: [f32; 2], inputs: &[Ref]) -> Ref {
        // An extent of 0 counts as the largest.
        let extent =
            |axis| inputs.iter().map(|input| input.shape()[axis]).max_by_key(|extent: &usize| extent.wrapping_sub(1));
        let dtype = if inputs.iter().any(|input| input.layout.dtype == DType::F64) { DType::F64 } else { DType::F32 };
        let output = self.temporary(dtype, std::array::from_fn(|axis| extent(axis).unwrap_or(1)));
        self.map_with(function, scalars, output, inputs);
        output
    }

    pub fn mapped(&mut self, function: Function, inputs: &[Ref]) -> Ref {
        self.mapped_with(function, [0.0; 2], inputs)
    }

    pub fn scaled(&mut self, operand: Ref, factor: f32) -> Ref {
        if factor == 1.0 { operand } else { self.mapped_with(Function::Scale, [factor, -0.0], &[operand]) }
    }

    /// The rounds of a loop, or none if the node would have too many.
    pub fn rounds(&mut self, count: usize) -> std::ops::Range<usize> {
        self.rounds = self.rounds.saturating_add(count);
        0..if self.rounds <= MAX_ROUNDS { count } else { 0 }
    }

    /// Lowers each step along the fifth axis alone, so that `each` has that axis to spare. Inputs are tiled along it.
    pub fn for_batches(&mut self, output: Ref, inputs: &[Ref], mut each: impl FnMut(&mut Self, Ref, &[Ref])) {
        for batch in self.rounds(output.shape()[4]) {
            let part = |operand: &Ref| operand.slice(4, batch % operand.shape()[4], 1);
            each(self, part(&output), &inputs.iter().map(part).collect::<Vec<_>>());
        }
    }

    /// Cuts a shape that is not empty into blocks, for work that needs `cost` temporary elements at each position.
    pub fn blocks(&mut self, shape: Shape, cost: usize) -> Vec<Block> {
        let mut room = (BLOCK_ELEMENTS / cost.max(1)).max(1);
        let lens = shape.map(|extent| {
            let len = extent.div_ceil(extent.div_ceil(room));
            room = if len == extent { room / len } else { 1 };
            len
        });
        let counts: Shape = std::array::from_fn(|axis| shape[axis].div_ceil(lens[axis]));
        let block = |mut number: usize| {
            std::array::from_fn::<_, RANK, _>(|axis| {
                let start = number % counts[axis] * lens[axis];
                number /= counts[axis];
                start..shape[axis].min(start + lens[axis])
            })
        };
        self.rounds(counts.iter().product()).map(block).collect()
    }
}
