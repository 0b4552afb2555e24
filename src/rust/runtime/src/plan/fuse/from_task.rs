//! The loop nest of each kind of task that can be fused.

use std::sync::Arc;

use super::nest::{Access, Nest, Write, value_type};
use crate::device::Backend;
use crate::fusion::{Fusion, Operation, Step};
use crate::kernel::{Kernel, Program, Register, Task};
use crate::plan::tasks::{PlannedTask, Role};
use crate::plan::view::View;
use crate::{DType, Function, RANK, Reduction, Shape};

/// A product or a distance with sums up to this long is written out term by term, as an element-wise formula.
const MAX_TERMS: usize = 4;

fn broadcasts(view: &View, shape: &Shape) -> bool {
    (0..RANK).all(|axis| [1, shape[axis]].contains(&view.shape()[axis]))
}

impl Nest {
    /// That of a task whose backend lets it be joined with others.
    pub fn to_join(planned: &PlannedTask, backends: &[Arc<dyn Backend>]) -> Option<Self> {
        Self::of(planned).filter(|_| backends[planned.backend].fuses())
    }

    pub fn of(planned: &PlannedTask) -> Option<Self> {
        let task = &planned.task;
        let is_number =
            |view: &View| (view.layout.dtype.is_real() || view.layout.dtype == DType::I32) && !view.layout.is_empty();
        let works_in_place = task.inputs.iter().any(|input| task.outputs().any(|output| input.overlaps(output)));
        // By way of F32, a copy between 16-bit floats could change the bits of a NaN.
        let copies_halves = task.copies_bits() && task.output.layout.dtype.size() == 2;
        if planned.role != Role::Plain || !task.operands().all(is_number) || works_in_place || copies_halves {
            return None;
        }
        match &task.kernel {
            Kernel::Map(program) => of_map(task, program),
            &Kernel::Reduce { reduction, scale: 1.0 } => of_reduce(task, reduction),
            Kernel::GetRows => of_gather(task),
            Kernel::MatMul(_) | Kernel::Distance => of_product(task),
            Kernel::Fused(fusion) => Some(Self::of_fusion(task, fusion)),
            _ => None,
        }
    }

    /// For a fusion that has not been cut into segments.
    pub fn of_fusion(task: &Task<usize>, fusion: &Fusion) -> Self {
        let access = |(view, &strides): (&View, &Shape)| Access { strides, ..Access::of(view) };
        let accesses: Vec<Access> = task.operands().zip(&fusion.strides).map(access).collect();
        Self {
            shape: fusion.shape,
            steps: fusion.steps.iter().map(|step| step.renamed(|input| accesses[input], |number| number)).collect(),
            writes: fusion.outputs().map(|(operand, store)| Write { access: accesses[operand], store }).collect(),
        }
    }
}

fn of_map(task: &Task<usize>, Program(instructions): &Program) -> Option<Nest> {
    let mut nest = Nest::new(task.output.shape());
    let dtype = if task.copies_bits() { task.output.layout.dtype } else { task.compute_type() };
    if (dtype == DType::I32 && !instructions.is_empty())
        || !task.inputs.iter().all(|input| broadcasts(input, &nest.shape))
    {
        return None;
    }
    let value_of = |nest: &mut Nest, results: &[usize], register: Register| match register {
        Register::Result(index) => results[index],
        Register::Input(index) => {
            let loaded = nest.load(Access::of(&task.inputs[index]));
            nest.convert(loaded, dtype)
        }
    };
    let mut results = Vec::new();
    for instruction in instructions {
        let registers = &instruction.arguments[..instruction.function.arity()];
        let arguments: Vec<usize> = registers.iter().map(|&register| value_of(&mut nest, &results, register)).collect();
        results.push(nest.apply(dtype, instruction.function, &arguments, instruction.scalars));
    }
    let value = results.last().copied().unwrap_or_else(|| value_of(&mut nest, &[], Register::Input(0)));
    nest.write(Access::of(&task.output), value, None);
    Some(nest)
}

/// A product stays with its own kernel, which multiplies in an order that cannot overflow early.
fn of_reduce(task: &Task<usize>, reduction: Reduction) -> Option<Nest> {
    let [rows, output] = [task.inputs[0], task.output];
    let is_whole = rows.shape()[0] > 1 && rows.layout.with_extent(0, 1).shape == output.shape();
    let dtype = task.compute_type();
    if reduction == Reduction::Product || !is_whole || value_type(output.layout.dtype) != dtype {
        return None;
    }
    let mut nest = Nest::new(rows.shape());
    let value = nest.load(Access::of(&rows));
    nest.write(Access::of(&output), value, Some(reduction));
    Some(nest)
}

fn of_gather(task: &Task<usize>) -> Option<Nest> {
    let [table, indices] = [task.inputs[0], task.inputs[1]];
    let first_row = table.slice(1, 0, 1);
    let mut nest = Nest::new(task.output.shape());
    let count = table.shape()[1];
    if ![first_row, indices].iter().all(|view| broadcasts(view, &nest.shape)) || i32::try_from(count).is_err() {
        return None;
    }
    let index = nest.load(Access::of(&indices));
    let operation =
        Operation::Gather { table: Access::of(&first_row), index, stride: Access::of(&table).strides[1], count };
    let value = nest.push(Step { dtype: value_type(table.layout.dtype), operation });
    nest.write(Access::of(&task.output), value, None);
    Some(nest)
}

/// Only a product with very short sums, or with one row on a side. Any other needs the tiles of its own kernel.
fn of_product(task: &Task<usize>) -> Option<Nest> {
    let dtype = task.compute_type();
    let depth = task.inputs[0].shape()[0];
    if task.operands().any(|operand| operand.layout.dtype != dtype || operand.shape()[RANK - 1] > 1) {
        return None;
    }
    // With the summed axis first, and then those of the output.
    let [a, b, output] =
        [(task.inputs[0], 2), (task.inputs[1], 1), (task.output, 0)].map(|(view, axis)| view.with_axis(axis, 1, 0));
    let mut shape = output.shape();
    shape[0] = depth;
    if !broadcasts(&a, &shape) || !broadcasts(&b, &shape) {
        return None;
    }
    let term = |nest: &mut Nest, sides: [View; 2]| {
        let sides = sides.map(|side| nest.load(Access::of(&side)));
        if task.kernel != Kernel::Distance {
            return nest.apply(dtype, Function::Mul, &sides, [0.0; 2]);
        }
        let difference = nest.apply(dtype, Function::Sub, &sides, [0.0; 2]);
        nest.apply(dtype, Function::Sqr, &[difference], [0.0; 2])
    };

    if depth <= MAX_TERMS {
        let mut nest = Nest::new(output.shape());
        // The sum starts from zero, as that of the kernel does, so that it is never a negative zero.
        let first = term(&mut nest, [a, b].map(|side| side.slice(0, 0, 1)));
        let mut sum = nest.apply(dtype, Function::Scale, &[first], [1.0, 0.0]);
        for index in 1..depth {
            let next = term(&mut nest, [a, b].map(|side| side.slice(0, index, 1)));
            sum = nest.apply(dtype, Function::Add, &[sum, next], [0.0; 2]);
        }
        nest.write(Access::of(&output), sum, None);
        return Some(nest);
    }
    if shape[1].min(shape[2]) > 1 {
        return None;
    }
    let mut nest = Nest::new(shape);
    let value = term(&mut nest, [a, b]);
    nest.write(Access::of(&output), value, Some(Reduction::Sum));
    Some(nest)
}
