//! Lowers each operator to the kernels that backends have.

use std::any::Any;
use std::collections::HashSet;

use super::{Allocate, Backing, Draft, Ref, Role, Slot, Step, backing};
use crate::graph::Structure;
use crate::meta::{Shard, ShardedMemory};
use crate::tensor::Owner;
use crate::{Backend, Task, Tensor, Value};
use crate::{DType, Flag, Function, Instruction, Kernel, Layout, Op, Program, RANK, Reduction, Result, Shape};

/// Longer rows are reduced in segments, so that one row can use a whole device and sums stay pairwise.
const LONG_ROW: usize = 1 << 16;
const SEGMENT: usize = 1 << 14;

pub(super) fn lower(graph: &Structure, allocate: Allocate) -> Result<Draft> {
    let outputs = graph.tensors().filter(|tensor| graph.roots.contains(&tensor.id) || tensor.has_flag(Flag::Output));
    let kept: HashSet<u64> = outputs.map(|tensor| tensor.base().0.id).collect();
    let mut draft = Draft::default();
    for tensor in graph.tensors() {
        tensor.check_live()?;
        if !tensor.is_alias() {
            let backing = backing(tensor, kept.contains(&tensor.id), allocate)?;
            draft.slot_of.insert(tensor.id, draft.slots.len());
            draft.slots.push(Slot { bytes: tensor.layout().span(), backing, site: None });
        }
    }
    graph.nodes.iter().enumerate().for_each(|(node, tensor)| draft.lower(node, tensor));
    Ok(draft)
}

/// Whether `backend` has the kernels for this one node.
pub fn can_compute(backend: &dyn Backend, node: &Tensor) -> bool {
    let mut draft = Draft::default();
    for tensor in node.inputs().iter().chain([node]) {
        let (base, _) = tensor.base();
        let slot = draft.scratch(base.layout().span(), None);
        draft.slot_of.entry(base.id).or_insert(slot);
    }
    draft.lower(0, node);
    draft.steps.iter().all(|step| backend.supports(&step.task.kernel, &step.task.layouts()))
}

impl Draft {
    fn lower(&mut self, node: usize, tensor: &Tensor) {
        if !tensor.layout().is_empty() {
            let inputs: Vec<Ref> = tensor.inputs().iter().map(|input| self.operand(input)).collect();
            let output = self.operand(tensor);
            Lowering { draft: self, node, role: Role::Plain }.operator(tensor.op(), output, &inputs);
        }
    }

    pub(super) fn operand(&self, tensor: &Tensor) -> Ref {
        let (base, offset) = tensor.base();
        Ref { place: self.slot_of[&base.id], offset, layout: *tensor.layout() }
    }
}

impl Ref {
    /// `len` positions from `start` along an axis.
    fn slice(self, axis: usize, start: usize, len: usize) -> Self {
        Self {
            offset: self.offset + start * self.layout.strides[axis],
            layout: self.layout.with_extent(axis, len),
            ..self
        }
    }

    /// The same contiguous elements in another shape.
    fn reshaped(self, shape: Shape) -> Self {
        Self { layout: Layout::packed(self.layout.dtype, shape), ..self }
    }
}

struct Lowering<'a> {
    draft: &'a mut Draft,
    node: usize,
    /// Of the next step.
    role: Role,
}

impl Lowering<'_> {
    fn operator(&mut self, op: &Op, output: Ref, inputs: &[Ref]) {
        match *op {
            Op::Leaf | Op::View | Op::Reshape | Op::Permute | Op::Transpose => {}
            Op::Map { function, scalars } => self.map(function, scalars, output, inputs),
            Op::Dup | Op::Cont | Op::Cpy => self.copy(inputs[0], output),
            Op::Repeat => self.emit(Kernel::Map(Program::default()), output, inputs),
            Op::Concat { axis } => {
                let [first, second] = [0, 1].map(|index| inputs[index].layout.shape[axis]);
                self.copy(inputs[0], output.slice(axis, 0, first));
                self.copy(inputs[1], output.slice(axis, first, second));
            }
            Op::Sum => {
                let rows = if inputs[0].layout.is_contiguous() {
                    inputs[0]
                } else {
                    self.reduced(Reduction::Sum, 1.0, inputs[0])
                };
                let mut row = [1; RANK];
                row[0] = rows.layout.elements();
                self.reduce(Reduction::Sum, 1.0, output, rows.reshaped(row));
            }
            Op::SumRows => self.reduce(Reduction::Sum, 1.0, output, inputs[0]),
            Op::Mean => self.reduce(Reduction::Sum, per_element(inputs[0]), output, inputs[0]),
            Op::SoftMax => self.soft_max(output, inputs[0]),
            Op::Norm { epsilon } => self.norm(true, epsilon, output, inputs[0]),
            Op::RmsNorm { epsilon } => self.norm(false, epsilon, output, inputs[0]),
            Op::GetRows => {
                let indices = Ref { layout: inputs[1].layout.indices_as_rows(), ..inputs[1] };
                self.emit(Kernel::GetRows, output, &[inputs[0], indices]);
            }
            Op::MulMat => self.product(output, inputs[0], inputs[1]),
            Op::Custom(ref kernel) => {
                let inputs: Vec<Ref> = inputs.iter().map(|&input| self.standalone(input)).collect();
                self.map(Function::Fill, NO_SCALARS, output, &[]);
                self.emit(Kernel::Custom(kernel.clone()), output, &inputs);
            }
        }
    }

    fn temporary(&mut self, dtype: DType, shape: Shape) -> Ref {
        let layout = Layout::packed(dtype, shape);
        Ref { place: self.draft.scratch(layout.span(), None), offset: 0, layout }
    }

    /// Adds a task, by way of a temporary if it would overwrite what it has yet to read.
    fn emit(&mut self, kernel: Kernel, output: Ref, inputs: &[Ref]) {
        if output.layout.is_empty() {
            return;
        }
        let task = Task { kernel, output, inputs: inputs.to_vec() };
        if task.clobbers_input() {
            let between = self.temporary(output.layout.dtype, output.layout.shape);
            self.emit(task.kernel, between, inputs);
            self.copy(between, output);
        } else {
            self.draft.steps.push(Step {
                task,
                node: self.node,
                role: std::mem::replace(&mut self.role, Role::Plain),
                backend: 0,
            });
        }
    }

    /// Copies elements in order between any two shapes of the same size.
    fn copy(&mut self, mut from: Ref, mut to: Ref) {
        if from.same_elements(&to) {
            return;
        }
        if from.layout.shape != to.layout.shape {
            if to.layout.is_contiguous() {
                to = to.reshaped(from.layout.shape);
            } else if from.layout.is_contiguous() {
                from = from.reshaped(to.layout.shape);
            } else {
                let packed = self.temporary(from.layout.dtype, from.layout.shape);
                self.copy(from, packed);
                from = packed.reshaped(to.layout.shape);
            }
        }
        self.emit(Kernel::Map(Program::default()), to, &[from]);
    }

    /// The same elements, contiguous and at the start of a slot.
    fn standalone(&mut self, operand: Ref) -> Ref {
        if operand.offset == 0 && operand.layout.is_contiguous() {
            return operand;
        }
        let packed = self.temporary(operand.layout.dtype, operand.layout.shape);
        self.copy(operand, packed);
        packed
    }

    /// If `a` is a matrix that is split across devices, each multiplies its own shard.
    fn product(&mut self, output: Ref, a: Ref, b: Ref) {
        let memory = match &self.draft.slots[a.place].backing {
            Backing::Fixed(place, _) => place.block.memory().ok(),
            Backing::Scratch | Backing::Pooled(_) => None,
        };
        let split = memory.as_ref().and_then(|memory| (&**memory as &dyn Any).downcast_ref::<ShardedMemory>());
        let Some(split) = split.filter(|split| split.axis < 2 && a.offset == 0 && a.layout.same_elements(&split.whole))
        else {
            return self.emit(Kernel::MatMul, output, &[a, b]);
        };
        // The first device goes last, since the others must fetch `b` from it before it is busy.
        let mut shards: Vec<&Shard> = split.shards.iter().collect();
        shards.sort_by_key(|shard| std::cmp::Reverse(shard.member));
        let mut parts = Vec::new();
        for shard in shards {
            let len = shard.layout.shape[split.axis];
            let (to, b) = match split.axis {
                0 => (output, b.slice(0, shard.start, len)),
                _ => (output.slice(0, shard.start, len), b),
            };
            let backing = Backing::Fixed(shard.place.clone(), Owner::Buffer);
            let a = Ref { place: self.draft.slots.len(), offset: 0, layout: shard.layout };
            self.draft.slots.push(Slot { bytes: shard.layout.span(), backing, site: None });
            let part = self.temporary(DType::F32, to.layout.shape);
            self.role = Role::OnShard;
            self.emit(Kernel::MatMul, part, &[a, b]);
            parts.push((part, to));
        }
        self.role = Role::Gathers;
        for (index, (part, to)) in parts.into_iter().enumerate() {
            match split.axis == 0 && index > 0 {
                true => self.map(Function::Add, NO_SCALARS, to, &[to, part]),
                false => self.copy(part, to),
            }
        }
    }

    fn map(&mut self, function: Function, scalars: [f32; 2], output: Ref, inputs: &[Ref]) {
        let arguments = [Value::Input(0), Value::Input(inputs.len().saturating_sub(1))];
        self.emit(Kernel::Map(Program(vec![Instruction { function, arguments, scalars }])), output, inputs);
    }

    fn mapped(&mut self, function: Function, scalars: [f32; 2], inputs: &[Ref]) -> Ref {
        let output = self.temporary(DType::F32, inputs[0].layout.shape);
        self.map(function, scalars, output, inputs);
        output
    }

    fn reduce(&mut self, reduction: Reduction, scale: f32, output: Ref, mut rows: Ref) {
        while rows.layout.shape[0] > LONG_ROW {
            let segments = rows.layout.shape[0].div_ceil(SEGMENT);
            let partial = self.temporary(DType::F32, rows.layout.with_extent(0, segments).shape);
            self.emit(Kernel::Reduce { reduction, scale: 1.0 }, partial, &[rows]);
            rows = partial;
        }
        self.emit(Kernel::Reduce { reduction, scale }, output, &[rows]);
    }

    fn reduced(&mut self, reduction: Reduction, scale: f32, rows: Ref) -> Ref {
        let output = self.temporary(DType::F32, rows.layout.with_extent(0, 1).shape);
        self.reduce(reduction, scale, output, rows);
        output
    }

    fn soft_max(&mut self, output: Ref, rows: Ref) {
        if rows.layout.shape[0] <= LONG_ROW {
            return self.emit(Kernel::SoftMax, output, &[rows]);
        }
        let largest = self.reduced(Reduction::Max, 1.0, rows);
        let shifted = self.mapped(Function::Sub, NO_SCALARS, &[rows, largest]);
        let weights = self.mapped(Function::Exp, NO_SCALARS, &[shifted]);
        let total = self.reduced(Reduction::Sum, 1.0, weights);
        self.map(Function::Div, NO_SCALARS, output, &[weights, total]);
    }

    fn norm(&mut self, centre: bool, epsilon: f32, output: Ref, mut rows: Ref) {
        if rows.layout.shape[0] <= LONG_ROW {
            return self.emit(Kernel::Norm { centre, epsilon }, output, &[rows]);
        }
        if centre {
            let mean = self.reduced(Reduction::Sum, per_element(rows), rows);
            rows = self.mapped(Function::Sub, NO_SCALARS, &[rows, mean]);
        }
        let squares = self.mapped(Function::Sqr, NO_SCALARS, &[rows]);
        let total = self.reduced(Reduction::Sum, 1.0, squares);
        let variance = self.mapped(Function::Scale, [per_element(rows), epsilon], &[total]);
        let deviation = self.mapped(Function::Sqrt, NO_SCALARS, &[variance]);
        self.map(Function::Div, NO_SCALARS, output, &[rows, deviation]);
    }
}

const NO_SCALARS: [f32; 2] = [0.0; 2];

/// The factor that turns a row's sum into its mean. The mean of nothing is then NaN.
fn per_element(rows: Ref) -> f32 {
    (1.0 / rows.layout.shape[0] as f64) as f32
}
