//! Merges chains of element-wise tasks, so that their intermediates never reach memory.
//!
//! Only neighbours are merged. Nothing is written between them, so moving the earlier one's reads to the later one is
//! safe unless the merged task overwrites them itself. Depth-first order makes neighbours of all the tasks of an
//! expression.

use super::{Backing, Draft, Ref, Role, Step};
use crate::{DType, Instruction, Kernel, MAX_INPUTS, MAX_INSTRUCTIONS, Program, RANK, Task, Value};

pub(super) fn fuse(draft: &mut Draft) {
    let mut uses = vec![0usize; draft.slots.len()];
    draft.steps.iter().flat_map(|step| step.task.operands()).for_each(|operand| uses[operand.place] += 1);
    let mut fused: Vec<Step> = Vec::with_capacity(draft.steps.len());
    for mut step in std::mem::take(&mut draft.steps) {
        while let Some(previous) = fused.last() {
            let between = previous.task.output;
            let reads = step.task.inputs.iter().filter(|input| input.same_elements(&between)).count();
            let private =
                matches!(draft.slots[between.place].backing, Backing::Scratch) && uses[between.place] == reads + 1;
            let together = previous.backend == step.backend && previous.role == Role::Plain;
            let Some(task) = (reads > 0 && private && together).then(|| merge(&previous.task, &step.task)).flatten()
            else {
                break;
            };
            previous.task.operands().chain(step.task.operands()).for_each(|operand| uses[operand.place] -= 1);
            task.operands().for_each(|operand| uses[operand.place] += 1);
            step.task = task;
            fused.pop();
        }
        fused.push(step);
    }
    draft.steps = fused;
}

/// One task for `second` and for `first`, whose output it reads.
fn merge(first: &Task<usize>, second: &Task<usize>) -> Option<Task<usize>> {
    let (Kernel::Map(Program(head)), Kernel::Map(Program(tail))) = (&first.kernel, &second.kernel) else { return None };
    let shape = second.output.layout.shape;
    // A walk tiles by one divisor along each axis, so merged inputs may only broadcast from extent 1.
    let plain = |input: &Ref| (0..RANK).all(|axis| [1, shape[axis]].contains(&input.layout.shape[axis]));
    // A narrower intermediate would lose its rounding.
    if first.output.layout.dtype != DType::F32
        || first.output.layout.shape != shape
        || head.len() + tail.len() > MAX_INSTRUCTIONS
        || !first.inputs.iter().chain(&second.inputs).all(plain)
    {
        return None;
    }

    let mut inputs: Vec<Ref> = Vec::new();
    let mut input_for = |operand: &Ref| {
        Value::Input(inputs.iter().position(|input| input.same_elements(operand)).unwrap_or_else(|| {
            inputs.push(*operand);
            inputs.len() - 1
        }))
    };
    let head_inputs: Vec<Value> = first.inputs.iter().map(&mut input_for).collect();
    let between = head.len().checked_sub(1).map_or_else(|| head_inputs[0], Value::Result);
    let tail_inputs: Vec<Value> = second
        .inputs
        .iter()
        .map(|input| if input.same_elements(&first.output) { between } else { input_for(input) })
        .collect();
    let renumber = |instruction: &Instruction, inputs: &[Value], shift: usize| Instruction {
        arguments: instruction.arguments.map(|value| match value {
            Value::Input(index) => inputs.get(index).copied().unwrap_or(value),
            Value::Result(index) => Value::Result(index + shift),
        }),
        ..*instruction
    };
    let instructions = (head.iter().map(|instruction| renumber(instruction, &head_inputs, 0)))
        .chain(tail.iter().map(|instruction| renumber(instruction, &tail_inputs, head.len())));
    let task = Task { kernel: Kernel::Map(Program(instructions.collect())), output: second.output, inputs };
    // Integers and doubles that are copied by way of F32 are rounded, which a direct copy of them would not be.
    let skips_rounding = head.is_empty() && tail.is_empty() && !task.output.layout.dtype.is_float();
    (task.inputs.len() <= MAX_INPUTS && !task.clobbers_input() && !skips_rounding).then_some(task)
}
