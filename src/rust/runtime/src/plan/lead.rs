//! Folds a small norm or gate into the products that read it, where their backend has such a kernel.
//!
//! Each of the products then works it out again, which on a GPU takes less time than waiting for a task of its own.

use super::place::Placement;
use super::{Backing, Draft, Ref, Role, Step};
use crate::{DType, Function, Instruction, Kernel, Lead, Precision, Program, Task, Value};

/// How many steps after the norm or gate its last reader may come.
const REACH: usize = 64;

/// The task as a lead, with its operand and the factor on that.
fn as_lead(task: &Task<usize>) -> Option<(Lead, [Ref; 2])> {
    let multiplies = |instruction: &Instruction, value: Value| match (instruction.function, instruction.arguments) {
        (Function::Mul, [x, Value::Input(1), _] | [Value::Input(1), x, _]) => x == value,
        _ => false,
    };
    let lead = match &task.kernel {
        Kernel::Then(first, Program(program)) => match (&**first, &program[..]) {
            (&Kernel::Norm { centre: false, epsilon }, [times]) if multiplies(times, Value::Input(0)) => {
                Lead::Norm { epsilon }
            }
            _ => return None,
        },
        Kernel::Map(Program(program)) => match program[..] {
            [Instruction { function, arguments: [Value::Input(0), Value::Input(0), _], scalars }, ref times]
                if multiplies(times, Value::Result(0)) && function.folds() && !task.is_double() =>
            {
                Lead::Gate { function, scalars }
            }
            _ => return None,
        },
        _ => return None,
    };
    let inputs: [Ref; 2] = task.inputs[..].try_into().ok()?;
    let (output, lens) = (&task.output.layout, inputs.map(|input| input.layout.shape[0]));
    (output.dtype == DType::F32 && output.rows() == 1 && lens == [output.shape[0]; 2]).then_some((lead, inputs))
}

pub(super) fn fold_leads(draft: &mut Draft, placement: &Placement) {
    let mut uses = vec![0usize; draft.slots.len()];
    draft.steps.iter().flat_map(|step| step.task.operands()).for_each(|operand| uses[operand.place] += 1);
    let mut folded = vec![false; draft.steps.len()];
    for (index, folded) in folded.iter_mut().enumerate() {
        let Step { ref task, backend, role, .. } = draft.steps[index];
        let (between, Some((lead, sources))) = (task.output, as_lead(task)) else { continue };
        if role != Role::Plain || !matches!(draft.slots[between.place].backing, Backing::Scratch) {
            continue;
        }
        let spoils = |step: &Step| sources.iter().any(|source| source.overlaps(&step.task.output));
        let led = |(at, step): (usize, &Step)| {
            let (Kernel::MatMul(Precision::Mixed | Precision::Rounded), &[a, b]) =
                (&step.task.kernel, &step.task.inputs[..])
            else {
                return None;
            };
            let task = Task {
                kernel: Kernel::LedMatMul(lead),
                output: step.task.output,
                inputs: vec![a, sources[0], sources[1]],
            };
            let suits = b.same_elements(&between) && (step.backend, step.role) == (backend, Role::Plain);
            (suits && placement.backends[backend].supports(&task.kernel, &task.layouts())).then_some((at, task))
        };
        let following =
            draft.steps.iter().enumerate().skip(index + 1).take(REACH).take_while(|(_, step)| !spoils(step));
        let readers: Vec<_> = following.filter_map(led).collect();
        if readers.len() + 1 == uses[between.place] {
            *folded = true;
            for (at, task) in readers {
                sources.iter().for_each(|source| uses[source.place] += 1);
                draft.steps[at].task = task;
            }
        }
    }
    let mut folded = folded.into_iter();
    draft.steps.retain(|_| folded.next() == Some(false));
}
