//! Folds the norm or gate of a single row into the products that read it, where their backend has such a kernel.
//!
//! Each of the products then works it out again, which on a GPU takes less time than waiting for a task of its own.

use crate::kernel::{Instruction, Kernel, Program, Prologue, Register, Task};
use crate::plan::place::Placement;
use crate::plan::tasks::{PlannedTask, Role, Slots, count_uses};
use crate::plan::view::View;
use crate::{DType, Function, Precision};

/// How many tasks after the norm or gate its last reader may come.
const MAX_DISTANCE: usize = 64;

/// A task that computes `prologue(row) * factors`.
struct Candidate {
    prologue: Prologue,
    row: View,
    factors: View,
    result: View,
}

/// Whether an instruction multiplies `value` by the task's second input.
fn scales(instruction: &Instruction, value: Register) -> bool {
    let [x, y, _] = instruction.arguments;
    instruction.function == Function::Mul
        && ([x, y] == [value, Register::Input(1)] || [y, x] == [value, Register::Input(1)])
}

fn prologue_of(task: &Task<usize>) -> Option<Prologue> {
    match &task.kernel {
        Kernel::WithEpilogue(first, Program(program)) => match (&**first, &program[..]) {
            (&Kernel::Norm { centre: false, epsilon }, [times]) if scales(times, Register::Input(0)) => {
                Some(Prologue::Norm { epsilon })
            }
            _ => None,
        },
        Kernel::Map(Program(program)) => {
            let [gate, times] = &program[..] else { return None };
            let gates_row = gate.arguments == [Register::Input(0); 3] && gate.function.folds();
            (gates_row && scales(times, Register::Result(0)) && !task.is_double())
                .then_some(Prologue::Gate { function: gate.function, scalars: gate.scalars })
        }
        _ => None,
    }
}

impl Candidate {
    fn new(task: &Task<usize>) -> Option<Self> {
        let prologue = prologue_of(task)?;
        let [row, factors] = task.inputs[..] else { return None };
        let result = task.output;
        let is_one_row = result.layout.rows() == 1 && [row, factors].iter().all(|x| x.shape()[0] == result.shape()[0]);
        (result.layout.dtype == DType::F32 && is_one_row).then_some(Self { prologue, row, factors, result })
    }

    /// The task with this as its prologue, if it is a product that reads the result and may round it.
    fn folded_into(&self, task: &Task<usize>) -> Option<Task<usize>> {
        match (&task.kernel, &task.inputs[..]) {
            (Kernel::MatMul(Precision::Mixed | Precision::Rounded), &[a, b]) if b.same_elements(&self.result) => {
                let inputs = vec![a, self.row, self.factors];
                Some(Task::new(Kernel::MatMulWithPrologue(self.prologue), task.output, inputs))
            }
            _ => None,
        }
    }

    fn is_spoilt_by(&self, task: &Task<usize>) -> bool {
        task.outputs().any(|output| self.row.overlaps(output) || self.factors.overlaps(output))
    }
}

pub fn fold(tasks: &mut Vec<PlannedTask>, slots: &Slots, placement: &Placement) {
    let mut uses = count_uses(tasks, slots);
    let mut is_folded = vec![false; tasks.len()];
    for position in 0..tasks.len() {
        let PlannedTask { ref task, backend, role, .. } = tasks[position];
        let Some(candidate) = Candidate::new(task) else { continue };
        if role != Role::Plain || !slots.is_scratch(candidate.result.place) {
            continue;
        }
        let mut products = Vec::new();
        for (later, planned) in tasks.iter().enumerate().skip(position + 1).take(MAX_DISTANCE) {
            if candidate.is_spoilt_by(&planned.task) {
                break;
            }
            if let Some(product) = candidate.folded_into(&planned.task)
                && (planned.backend, planned.role) == (backend, Role::Plain)
                && placement.backends[backend].supports(&product.kernel, &product.layouts())
            {
                products.push((later, product));
            }
        }
        // The candidate can go only if those products are all its readers. Its own write is the other use.
        if products.len() + 1 == uses[candidate.result.place] {
            is_folded[position] = true;
            for (later, product) in products {
                uses[candidate.row.place] += 1;
                uses[candidate.factors.place] += 1;
                let (before, rest) = tasks.split_at_mut(later);
                rest[0].task = product;
                rest[0].absorb(&before[position]);
            }
        }
    }
    let mut is_folded = is_folded.into_iter();
    tasks.retain(|_| is_folded.next() == Some(false));
}
