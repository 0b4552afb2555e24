//! What each kind of tiny task does to single elements.

use super::Machine;
use super::program::{Number, Row};
use crate::kernel::{Kernel, Lookup, Program, Register, Task};
use crate::plan::view::View;
use crate::{DType, Function, Layout, RANK, Reduction, Shape};

/// Above these, a kernel on vectors is the faster.
const MAX_ELEMENTS: usize = 16;
const MAX_TERMS: usize = 64;

pub fn is_tiny(task: &Task<usize>) -> bool {
    let elements = task.output.layout.elements();
    let first_elements = task.inputs.first().map_or(0, |input| input.layout.elements());
    let is_small = match &task.kernel {
        Kernel::Map(Program(instructions)) => {
            // The product of two I32 need not be exact in a double.
            let wraps =
                task.compute_type() == DType::I32 && instructions.iter().any(|each| each.function == Function::Mul);
            elements <= MAX_ELEMENTS && !wraps
        }
        Kernel::Iota => elements <= MAX_ELEMENTS,
        Kernel::GetRows => elements <= MAX_ELEMENTS && u32::try_from(task.inputs[0].shape()[1]).is_ok(),
        Kernel::Scatter { .. } => first_elements <= MAX_ELEMENTS && u32::try_from(task.output.shape()[1]).is_ok(),
        &Kernel::Reduce { scale, .. } => {
            scale == 1.0 && task.output.shape()[0] == 1 && first_elements.max(elements) <= MAX_TERMS
        }
        Kernel::Scan(_) => task.inputs.len() == 1 && elements <= MAX_ELEMENTS,
        Kernel::MatMul(_) => elements.saturating_mul(task.inputs[0].shape()[0].max(1)) <= MAX_TERMS,
        _ => false,
    };
    is_small && task.operands().all(|view| matches!(view.layout.dtype, DType::F32 | DType::F64 | DType::I32))
}

/// All the positions within a shape, in order.
fn positions(shape: Shape) -> impl Iterator<Item = Shape> {
    (0..shape.iter().product()).map(move |mut rest: usize| {
        shape.map(|extent| {
            let index = rest % extent;
            rest /= extent;
            index
        })
    })
}

/// The element at a position, with the view tiled to reach it.
fn element(view: View, at: Shape) -> View {
    let bytes: usize = (0..RANK).map(|axis| at[axis] % view.shape()[axis] * view.layout.strides[axis]).sum();
    view.moved((Layout::packed(view.layout.dtype, [1; RANK]), bytes))
}

fn moved_to(mut at: Shape, axis: usize, index: usize) -> Shape {
    at[axis] = index;
    at
}

/// For a task that [is tiny](is_tiny).
pub fn execute(machine: &mut Machine, task: &Task<usize>) {
    let dtype = if task.copies_bits() { task.output.layout.dtype } else { task.compute_type() };
    let mut tiny = Tiny { machine, task, dtype };
    if let Kernel::Scatter { add } = task.kernel {
        return tiny.scatter(add);
    }
    // The output may be an input too, so all is read before anything is written.
    let results = Vec::from_iter(positions(task.output.shape()).map(|at| (at, tiny.result(at))));
    for (at, number) in results {
        let number = machine.draft().converted(number, dtype, task.output.layout.dtype);
        machine.write(element(task.output, at), number);
    }
}

struct Tiny<'a, 'b> {
    machine: &'a mut Machine<'b>,
    task: &'a Task<usize>,
    /// The type that it computes in.
    dtype: DType,
}

impl Tiny<'_, '_> {
    fn input(&mut self, input: usize, at: Shape) -> Number {
        let view = self.task.inputs[input];
        let number = self.machine.read(element(view, at));
        self.machine.draft().converted(number, view.layout.dtype, self.dtype)
    }

    fn apply(&mut self, function: Function, x: Number, y: Number) -> Number {
        self.machine.draft().apply(function, self.dtype, [x, y, y], [0.0; 2])
    }

    fn result(&mut self, at: Shape) -> Number {
        let task = self.task;
        let first_len = || task.inputs[0].shape()[0];
        match &task.kernel {
            Kernel::Map(program) => self.program(program, at),
            Kernel::Iota => self.machine.draft().constant(at[0] as f64),
            &Kernel::Reduce { reduction, .. } => {
                self.reduced(reduction, first_len(), |this, index| this.input(0, moved_to(at, 0, index)))
            }
            &Kernel::Scan(reduction) => {
                self.reduced(reduction, at[0] + 1, |this, index| this.input(0, moved_to(at, 0, index)))
            }
            Kernel::MatMul(_) => self.reduced(Reduction::Sum, first_len(), |this, index| {
                let [a, b] = [0, 1].map(|side| this.factor(side, index, at));
                this.apply(Function::Mul, a, b)
            }),
            Kernel::GetRows => {
                let table = task.inputs[0];
                let row = self.row(table, at, Lookup::GetRows);
                let number = self.machine.draft().load(element(table, moved_to(at, 1, 0)), Some(row));
                self.machine.draft().converted(number, table.layout.dtype, self.dtype)
            }
            kernel => unreachable!("a {} is never tiny", kernel.name()),
        }
    }

    fn program(&mut self, Program(instructions): &Program, at: Shape) -> Number {
        let mut results: Vec<Number> = Vec::new();
        for instruction in instructions {
            let arguments = instruction.arguments.map(|register| match register {
                _ if instruction.function == Function::Fill => self.machine.draft().constant(0.0),
                Register::Input(input) => self.input(input, at),
                Register::Result(index) => results[index],
            });
            results.push(self.machine.draft().apply(instruction.function, self.dtype, arguments, instruction.scalars));
        }
        results.pop().unwrap_or_else(|| self.input(0, at))
    }

    fn reduced(&mut self, reduction: Reduction, count: usize, term: impl Fn(&mut Self, usize) -> Number) -> Number {
        let mut total = None;
        for index in 0..count {
            let term = term(self, index);
            total = Some(total.map_or(term, |so_far| self.apply(reduction.function(), so_far, term)));
        }
        total.unwrap_or_else(|| self.machine.draft().constant(reduction.identity()))
    }

    /// One side of a term of the product's element at `at`. Each batch of an input serves a run of the output's.
    fn factor(&mut self, side: usize, index: usize, at: Shape) -> Number {
        let [own, all] = [self.task.inputs[side].shape(), self.task.output.shape()];
        let batch = |axis: usize| at[axis] * own[axis] / all[axis];
        self.input(side, [index, at[side], batch(2), batch(3), batch(4)])
    }

    /// The row of `table` that the task's index for `at` names.
    fn row(&mut self, table: View, at: Shape, lookup: Lookup) -> Row {
        let index = self.machine.read(element(self.task.inputs[1], at));
        self.machine.draft().row(index, table.shape()[1], table.layout.strides[1], lookup)
    }

    fn scatter(&mut self, add: bool) {
        let table = self.task.output;
        for at in positions(self.task.inputs[0].shape()) {
            let row = self.row(table, at, Lookup::of_scatter(add));
            let target = element(table, moved_to(at, 1, 0));
            let mut number = self.input(0, at);
            if add {
                let old = self.machine.draft().load(target, Some(row));
                number = self.apply(Function::Add, old, number);
            }
            let number = self.machine.draft().converted(number, self.dtype, table.layout.dtype);
            self.machine.draft().store(target, Some(row), number);
        }
        self.machine.seen.remove(&table.place);
    }
}
