//! Merges chains of element-wise tasks, so that their intermediates never reach memory, and folds them into the
//! product or norm before them.
//!
//! Only neighbours are merged. Nothing is written between them, so moving the earlier one's reads to the later one is
//! safe unless the merged task overwrites them itself. Depth-first order makes neighbours of all the tasks of an
//! expression.

use super::place::Placement;
use super::{Backing, Draft, Ref, Role, Step, lead};
use crate::{DType, Instruction, Kernel, Layout, MAX_EXTRAS, MAX_INPUTS, MAX_INSTRUCTIONS, Program, RANK, Task, Value};

pub(super) fn fuse(draft: &mut Draft, placement: &Placement) {
    // A gate is better left to the product after it, since the two before it can then run together.
    fuse_neighbours(draft, |first| !matches!(first, Kernel::MatMul(_)));
    lead::fold_leads(draft, placement);
    fuse_neighbours(draft, |_| true);
}

fn fuse_neighbours(draft: &mut Draft, may_lead: impl Fn(&Kernel) -> bool) {
    let mut uses = vec![0usize; draft.slots.len()];
    draft.steps.iter().flat_map(|step| step.task.operands()).for_each(|operand| uses[operand.place] += 1);
    let mut fused: Vec<Step> = Vec::with_capacity(draft.steps.len());
    for mut step in std::mem::take(&mut draft.steps) {
        while let Some(previous) = fused.last() {
            let between = previous.task.output;
            let reads = step.task.inputs.iter().filter(|input| input.place == between.place).count();
            let private =
                matches!(draft.slots[between.place].backing, Backing::Scratch) && uses[between.place] == reads + 1;
            let together =
                previous.backend == step.backend && previous.role == Role::Plain && may_lead(&previous.task.kernel);
            let Some(task) = (reads > 0 && private && together).then(|| join(&previous.task, &step.task)).flatten()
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
fn join(first: &Task<usize>, second: &Task<usize>) -> Option<Task<usize>> {
    if !second.inputs.iter().all(|input| input.place != first.output.place || input.same_elements(&first.output)) {
        return redirect(first, second);
    }
    if first.kernel.inputs_before_program().is_none() {
        return merge(first, second);
    }
    let (head, program) = first.parts();
    let copy = || Task { kernel: Kernel::Map(Program::default()), output: first.output, inputs: vec![first.output] };
    let Task { kernel: Kernel::Map(program), output, inputs } = merge(&program.unwrap_or_else(copy), second)? else {
        return None;
    };
    let suits = [output, first.output].iter().all(|side| side.layout.dtype == DType::F32)
        && program.0.iter().all(|instruction| instruction.function.folds())
        && output.layout.is_contiguous()
        && inputs.len() <= 1 + MAX_EXTRAS.min(MAX_INPUTS - head.inputs.len());
    let output = Ref { layout: Layout::packed(DType::F32, output.layout.shape), ..output };
    let kernel = if program.0.is_empty() { head.kernel } else { Kernel::Then(Box::new(head.kernel), program) };
    let task = Task { kernel, output, inputs: [&head.inputs, &inputs[1..]].concat() };
    (suits && !task.clobbers_input()).then_some(task)
}

/// Has a program write where `second` would copy its output, which it sees in another shape.
fn redirect(first: &Task<usize>, second: &Task<usize>) -> Option<Task<usize>> {
    let (Kernel::Map(Program(head)), Kernel::Map(Program(tail))) = (&first.kernel, &second.kernel) else { return None };
    let (written, read, to) = (first.output, *second.inputs.first()?, second.output);
    let copies_all = tail.is_empty() && read.bytes() == written.bytes() && read.layout.shape == to.layout.shape;
    let orderly = read.layout.is_contiguous() && written.layout.is_dense();
    let singles = !second.is_double() && [written, read].iter().all(|side| side.layout.dtype == DType::F32);
    if head.is_empty() || !copies_all || !orderly || !singles {
        return None;
    }
    let mut layout = Layout { dtype: to.layout.dtype, ..written.layout };
    let packed = Layout::packed(DType::F32, read.layout.shape);
    for (stride, &extent) in layout.strides.iter_mut().zip(&written.layout.shape).filter(|(_, extent)| **extent > 1) {
        let holds = |&axis: &usize| {
            let (step, whole) = (packed.strides[axis], packed.strides[axis] * packed.shape[axis]);
            stride.is_multiple_of(step) && whole.is_multiple_of(*stride * extent)
        };
        let axis = (0..RANK).find(holds)?;
        *stride = *stride / packed.strides[axis] * to.layout.strides[axis];
    }
    (0..RANK).filter(|&axis| layout.shape[axis] == 1).for_each(|axis| layout.strides[axis] = layout.dtype.size());
    Some(Task { output: Ref { layout, ..to }, ..first.clone() }).filter(|task| !task.clobbers_input())
}

/// As [`join`], for two programs. The inputs of the first keep their numbers.
fn merge(first: &Task<usize>, second: &Task<usize>) -> Option<Task<usize>> {
    let (Kernel::Map(Program(head)), Kernel::Map(Program(tail))) = (&first.kernel, &second.kernel) else { return None };
    let shape = second.output.layout.shape;
    // A walk tiles by one divisor along each axis, so merged inputs may only broadcast from extent 1.
    let plain = |input: &Ref| (0..RANK).all(|axis| [1, shape[axis]].contains(&input.layout.shape[axis]));
    // A narrower intermediate would lose its rounding.
    let double = first.is_double() || second.is_double();
    if first.output.layout.dtype != if double { DType::F64 } else { DType::F32 }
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
    // Integers that are copied by way of a float are rounded, which a direct copy of them would not be.
    let skips_rounding = head.is_empty() && tail.is_empty() && !task.output.layout.dtype.is_float();
    let fits = task.inputs.len() <= MAX_INPUTS && task.is_double() == double;
    (fits && !task.clobbers_input() && !skips_rounding).then_some(task)
}
