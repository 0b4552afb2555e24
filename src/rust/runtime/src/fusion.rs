//! Kernels that run several element-wise operators, gathers and reductions in one loop.
//!
//! A [`Fusion`] goes over every position of a shape. At each it runs its steps, and then stores some of their values or
//! adds them to reductions. Its outputs overlap none of its inputs.

pub use ggmlrs_ir::Literal;

pub use crate::plan::Passes;
use crate::{DType, Function, RANK, Reduction, Shape};

/// The most steps, inputs and outputs of one fusion. They bound the time to plan and to compile it.
pub const MAX_STEPS: usize = 320;
pub const MAX_LOADS: usize = 64;
pub const MAX_STORES: usize = 12;

/// Computes one value at each position. Its arguments are the numbers of earlier steps. `I` names an input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation<I> {
    Load(I),
    /// Reads `stride` bytes further for each unit of the I32 `index`. One that is not below `count` is an error.
    Gather {
        table: I,
        index: usize,
        stride: usize,
        count: usize,
    },
    /// From another type, as a copy between the two would.
    Convert(usize),
    /// The arguments have the step's own type, which is F32 or F64. They and the scalars are as in an
    /// [`Instruction`](crate::Instruction), but a function without arguments has zeros.
    Apply {
        function: Function,
        arguments: [usize; 3],
        scalars: [Literal; 2],
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step<I = usize> {
    /// F32, F64 or I32. A 16-bit float is F32 from its load to its store.
    pub dtype: DType,
    pub operation: Operation<I>,
}

impl<I: Copy> Step<I> {
    pub fn arguments(&self) -> &[usize] {
        match &self.operation {
            Operation::Load(_) => &[],
            Operation::Gather { index: argument, .. } | Operation::Convert(argument) => std::slice::from_ref(argument),
            Operation::Apply { function, arguments, .. } => &arguments[..function.arity()],
        }
    }

    pub fn input(&self) -> Option<I> {
        match self.operation {
            Operation::Load(input) | Operation::Gather { table: input, .. } => Some(input),
            Operation::Convert(_) | Operation::Apply { .. } => None,
        }
    }

    /// The same step, with another input and other numbers for its arguments.
    pub fn renamed<J>(&self, mut input: impl FnMut(I) -> J, number: impl Fn(usize) -> usize) -> Step<J> {
        let operation = match self.operation {
            Operation::Load(from) => Operation::Load(input(from)),
            Operation::Gather { table, index, stride, count } => {
                Operation::Gather { table: input(table), index: number(index), stride, count }
            }
            Operation::Convert(value) => Operation::Convert(number(value)),
            Operation::Apply { function, arguments, scalars } => {
                let arguments = if function.arity() == 0 { arguments } else { arguments.map(number) };
                Operation::Apply { function, arguments, scalars }
            }
        };
        Step { dtype: self.dtype, operation }
    }
}

/// What becomes of the value of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Store {
    pub value: usize,
    /// A sum or a maximum over the reduced axes. Without one, each position has an element of its own.
    pub reduction: Option<Reduction>,
}

/// The reduced axis that is cut, so that a long reduction can use a whole device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segments {
    pub axis: usize,
    /// The length of all but the last. A reduction has a result for each, and its stride along the axis is from one of
    /// those to the next.
    pub len: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fusion {
    /// Backends put the lanes of their vectors along axis 0. Unused axes come last.
    pub shape: Shape,
    /// The axes along which all the reductions go.
    pub reduced: [bool; RANK],
    /// There are some if there is any reduction, though perhaps only one.
    pub segments: Option<Segments>,
    /// They name inputs by their positions among the task's operands.
    pub steps: Vec<Step>,
    /// One for each output.
    pub stores: Vec<Store>,
    /// For each of the task's operands, the bytes from one position to the next along each axis. The operand's layout
    /// says only which bytes may be touched.
    pub strides: Vec<Shape>,
}

impl Fusion {
    /// Each store, with the position of its output among the task's operands.
    pub fn outputs(&self) -> impl Iterator<Item = (usize, Store)> + Clone {
        let further = self.strides.len() + 1 - self.stores.len()..self.strides.len();
        std::iter::once(0).chain(further).zip(self.stores.iter().copied())
    }

    /// The number of axes in use, which is at least 1.
    pub fn rank(&self) -> usize {
        self.shape.iter().rposition(|&extent| extent > 1).map_or(1, |last| last + 1)
    }

    pub fn segment_count(&self) -> usize {
        self.segments.map_or(1, |Segments { axis, len }| self.shape[axis].div_ceil(len))
    }

    /// The shape, with a whole segment in place of the axis that is cut.
    pub fn segment_shape(&self) -> Shape {
        let mut shape = self.shape;
        if let Some(Segments { axis, len }) = self.segments {
            shape[axis] = len;
        }
        shape
    }

    /// For each step, a bit for each axis along which its value may change.
    pub fn varying_axes(&self) -> Vec<u32> {
        let mut axes: Vec<u32> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let own = step.input().map_or(0, |input| axis_bits(self.strides[input].map(|stride| stride != 0)));
            axes.push(step.arguments().iter().fold(own, |bits, &argument| bits | axes[argument]));
        }
        axes
    }

    /// The arithmetic at one position, counted in additions of floats.
    pub fn work(&self) -> usize {
        self.steps.iter().map(work_of).sum()
    }
}

/// A bit for each axis that is marked.
pub fn axis_bits(marks: [bool; RANK]) -> u32 {
    marks.into_iter().enumerate().map(|(axis, is_marked)| u32::from(is_marked) << axis).sum()
}

/// The time of a step, counted in additions of floats. The memory that it reads is not counted.
pub(crate) fn work_of<I>(step: &Step<I>) -> usize {
    let work = match step.operation {
        Operation::Load(_) => 0,
        Operation::Gather { .. } => 8,
        Operation::Convert(_) => 1,
        Operation::Apply { function, .. } => function_work(function),
    };
    if step.dtype == DType::F64 { 2 * work } else { work }
}

/// The time of a function of floats, counted in additions.
pub fn function_work(function: Function) -> usize {
    use Function::*;
    match function {
        Fill => 0,
        _ if function.is_rare() => 100,
        Sin | Cos => 40,
        Exp | Expm1 | Log | Log1p | Tanh | Sigmoid | Softplus | Elu | Silu | Gelu | GeluErf | GeluQuick => 12,
        Div | Sqrt => 4,
        _ => 1,
    }
}
