//! What lowerings are made of: slots, tasks, element-wise functions and loops.

use std::ops::Range;

use ggmlrs_ir::{Rope, Table, TensorType};

use crate::device::{Backend, DeviceKind};
use crate::kernel::{Instruction, Kernel, Program, Register, Task};
use crate::plan::request::Request;
use crate::plan::tasks::{PlannedTask, Role, SlotKind, Slots};
use crate::plan::view::{Section, View};
use crate::{DType, Error, Function, Layout, RANK, Result, Shape, error, room};

/// The most rounds of all loops for one node.
const MAX_ROUNDS: usize = 1 << 20;
/// An operator whose temporaries would outgrow its operands works in sections that need about this many elements.
const SECTION_ELEMENTS: usize = 1 << 24;

/// How a task gets a value.
#[derive(Clone, Copy)]
pub enum Source {
    Memory(View),
    /// One number in every element. It becomes an instruction of each program that reads it.
    Constant(f64, TensorType),
}

/// The sines and cosines of the last RoPE, which the layers of a model share.
pub struct RopeTable {
    pub rope: Rope,
    /// The positions, and any factors on the frequencies.
    pub sources: Vec<View>,
    pub table: View,
    /// How many of the tasks are known to leave the sources alone.
    pub checked: usize,
}

/// Collects the tasks of a graph. A step that fails is recorded, and ends all loops, so a lowering needs no `?`.
pub struct Emitter<'a> {
    pub request: &'a Request<'a>,
    pub slots: Slots,
    pub tasks: Vec<PlannedTask>,
    /// That of the next task.
    pub role: Role,
    pub last_rope: Option<RopeTable>,
    node: usize,
    rounds: usize,
    failure: Option<Error>,
}

impl<'a> Emitter<'a> {
    pub fn new(request: &'a Request<'a>) -> Self {
        Self {
            request,
            slots: Slots::default(),
            tasks: Vec::new(),
            role: Role::Plain,
            last_rope: None,
            node: 0,
            rounds: 0,
            failure: None,
        }
    }

    /// The tasks that follow belong to this node.
    pub fn begin_node(&mut self, node: usize) {
        self.node = node;
        self.rounds = 0;
    }

    /// The backend that the current node is pinned to.
    pub fn pin(&self) -> Option<usize> {
        (self.request.pin)(self.node)
    }

    /// The value, or else nothing, with the error recorded.
    pub fn record<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure.get_or_insert(error)).ok()
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn slot(&mut self, kind: SlotKind, layout: Layout) -> View {
        View { place: self.slots.add(kind, layout.span(), None), offset: 0, layout }
    }

    pub fn port(&mut self, of: TensorType, is_written: bool) -> View {
        self.slot(SlotKind::Port { is_written }, of.packed())
    }

    pub fn temporary(&mut self, dtype: DType, shape: Shape) -> View {
        self.slot(SlotKind::Scratch, Layout::packed(dtype, shape))
    }

    pub fn table(&mut self, table: &Table) -> View {
        self.slot(SlotKind::Table(table.bytes.clone()), table.of.packed())
    }

    /// Whether every backend has this kernel, so that using it does not tie the node to one.
    pub fn all_have(&self, kernel: &Kernel, output: Layout, inputs: &[View]) -> bool {
        let layouts: Vec<Layout> = std::iter::once(output).chain(inputs.iter().map(|input| input.layout)).collect();
        self.request.backends.iter().all(|backend| backend.supports(kernel, &layouts))
    }

    /// The backend that the current node is pinned to, if that is a GPU's.
    pub fn pinned_gpu(&self) -> Option<&dyn Backend> {
        let backend = &*self.request.backends[self.pin()?];
        (backend.device().info().kind != DeviceKind::Cpu).then_some(backend)
    }

    /// Whether the plan has no other device. This only guides how work is cut up: every backend takes either cut.
    pub fn is_for_cpu(&self) -> bool {
        self.request.backends.iter().all(|backend| backend.device().info().kind == DeviceKind::Cpu)
    }

    /// Adds a task, by way of a temporary if it would overwrite what it has yet to read.
    pub fn emit(&mut self, kernel: Kernel, output: View, inputs: &[View]) {
        if output.layout.is_empty() || self.failure.is_some() {
            return;
        }
        // An empty slice may start beyond its slot.
        let in_bounds = |&input: &View| if input.layout.is_empty() { View { offset: 0, ..input } } else { input };
        let task = Task::new(kernel, output, inputs.iter().map(in_bounds).collect());
        if task.clobbers_input() {
            let between = self.temporary(output.layout.dtype, output.shape());
            self.emit(task.kernel, between, &task.inputs);
            return self.copy(between, output);
        }
        self.push(task);
    }

    /// Adds a task as it is.
    pub fn push(&mut self, task: Task<usize>) {
        let role = std::mem::replace(&mut self.role, Role::Plain);
        self.tasks.push(PlannedTask::new(task, self.node, role));
        self.record(room::check_growth(self.tasks.len(), 3 * size_of::<PlannedTask>()));
    }

    /// The same value in memory.
    pub fn in_memory(&mut self, source: Source) -> View {
        match source {
            Source::Memory(view) => view,
            Source::Constant(value, of) => {
                let view = self.temporary(of.dtype, of.shape);
                self.fill(value, view);
                view
            }
        }
    }

    /// Applies an element-wise function. Its inputs are tiled to the shape of `output`.
    pub fn map_sources(&mut self, function: Function, scalars: [f64; 2], output: View, sources: &[Source]) {
        let mut program = Vec::new();
        let mut inputs = Vec::new();
        let mut arguments = Vec::new();
        // The operands in memory decide the program's type, and a constant must be exact in that. A boolean output says
        // nothing about the type, so then an input stands in for it.
        let first_input = sources.iter().find_map(|source| match source {
            Source::Memory(view) => Some(view.layout.dtype),
            Source::Constant(..) => None,
        });
        let operand_type = first_input.filter(|_| output.layout.dtype == DType::Bool).unwrap_or(output.layout.dtype);
        for &source in sources {
            arguments.push(match source {
                Source::Constant(value, of) if is_exact_in(of.dtype, operand_type) => {
                    program.push(Instruction::new(Function::Fill, &[], [value, 0.0]));
                    Register::Result(program.len() - 1)
                }
                _ => {
                    inputs.push(self.in_memory(source));
                    Register::Input(inputs.len() - 1)
                }
            });
        }
        program.push(Instruction::new(function, &arguments, scalars));
        self.emit(Kernel::Map(Program(program)), output, &inputs);
    }

    pub fn map_with(&mut self, function: Function, scalars: [f64; 2], output: View, inputs: &[View]) {
        self.map_sources(function, scalars, output, &Vec::from_iter(inputs.iter().copied().map(Source::Memory)));
    }

    pub fn map(&mut self, function: Function, output: View, inputs: &[View]) {
        self.map_with(function, [0.0; 2], output, inputs);
    }

    pub fn fill(&mut self, value: f64, output: View) {
        self.map_with(Function::Fill, [value, 0.0], output, &[]);
    }

    /// A function of inputs that are not empty, in an F32 or F64 temporary of the shape that they broadcast to.
    pub fn mapped(&mut self, function: Function, inputs: &[View]) -> View {
        let shape = std::array::from_fn(|axis| inputs.iter().map(|input| input.shape()[axis]).fold(1, usize::max));
        let dtype = if inputs.iter().any(|input| input.layout.dtype == DType::F64) { DType::F64 } else { DType::F32 };
        let output = self.temporary(dtype, shape);
        self.map(function, output, inputs);
        output
    }

    /// The rounds of a loop, or none if the node would have too many.
    pub fn rounds(&mut self, count: usize) -> Range<usize> {
        self.rounds = self.rounds.saturating_add(count);
        if self.rounds > MAX_ROUNDS {
            let needed = self.rounds;
            let message =
                error!(Unsupported, "it needs {needed} passes, but the limit is {MAX_ROUNDS}. Compute it in parts.");
            self.failure.get_or_insert(message);
        }
        0..if self.failure.is_none() { count } else { 0 }
    }

    /// Lowers each step along the fifth axis alone, so that `each` has that axis to spare. Inputs are tiled along it.
    pub fn for_batches(&mut self, output: View, inputs: &[View], mut each: impl FnMut(&mut Self, View, &[View])) {
        for batch in self.rounds(output.shape()[4]) {
            let part = |view: &View| view.slice(4, batch % view.shape()[4], 1);
            each(self, part(&output), &inputs.iter().map(part).collect::<Vec<_>>());
        }
    }

    /// Cuts a shape that is not empty into sections, for work that needs `cost` temporary elements at each position.
    pub fn sections(&mut self, shape: Shape, cost: usize) -> Vec<Section> {
        // A section takes whole axes while they fit, an even share of the next, and one position of each after that.
        let mut room = (SECTION_ELEMENTS / cost.max(1)).max(1);
        let lens = shape.map(|extent| {
            let len = extent.div_ceil(extent.div_ceil(room));
            room = if len == extent { room / len } else { 1 };
            len
        });
        let counts: Shape = std::array::from_fn(|axis| shape[axis].div_ceil(lens[axis]));
        let section = |mut number: usize| {
            std::array::from_fn::<_, RANK, _>(|axis| {
                let start = number % counts[axis] * lens[axis];
                number /= counts[axis];
                start..shape[axis].min(start + lens[axis])
            })
        };
        self.rounds(counts.iter().product()).map(section).collect()
    }
}

/// Whether a program with an operand of this type computes in one that holds every value of `constant`.
fn is_exact_in(constant: DType, operand: DType) -> bool {
    constant == operand || (operand.is_real() && constant.is_float())
}
