//! Folds an element-wise program into the product, convolution or norm just before it, or into another program.
//!
//! This also takes the programs that are no nests, because they work in place or on integers. Nothing is written between
//! neighbours, so moving the earlier one's reads to the later one is safe unless the merged task overwrites them itself.

use std::sync::Arc;

use crate::device::Backend;
use crate::kernel::{Instruction, Kernel, MAX_EXTRAS, MAX_INPUTS, MAX_INSTRUCTIONS, Program, Register, Task};
use crate::plan::tasks::{PlannedTask, Role, Slots, count_uses};
use crate::plan::view::View;
use crate::{DType, Function, Layout, RANK, Shape};

/// The most programs that may lie between a kernel and its epilogue.
const MAX_PASSED: usize = 3;

pub fn fuse_neighbours(
    tasks: Vec<PlannedTask>,
    slots: &Slots,
    backends: &[Arc<dyn Backend>],
    may_produce: impl Fn(&Kernel) -> bool,
) -> Vec<PlannedTask> {
    let mut uses = count_uses(&tasks, slots);
    let mut fused: Vec<PlannedTask> = Vec::with_capacity(tasks.len());
    for mut consumer in tasks {
        while let Some(position) = neighbour(&fused, &consumer.task) {
            let producer = &fused[position];
            let between = producer.task.output.place;
            let reads = consumer.task.inputs.iter().filter(|input| input.place == between).count();
            let is_private = reads > 0 && slots.is_scratch(between) && uses[between] == reads + 1;
            let may_join = producer.backend == consumer.backend
                && producer.role == Role::Plain
                && may_produce(&producer.task.kernel);
            if !is_private || !may_join {
                break;
            }
            let is_supported = |task: &Task<usize>| {
                let backend = &backends[consumer.backend];
                let is_narrow =
                    task.kernel.inputs_before_epilogue().is_some() && task.output.layout.dtype != DType::F32;
                (!is_narrow || backend.has_narrow_outputs())
                    && (!task.kernel.is_only_for_cpu() || backend.supports(&task.kernel, &task.layouts()))
            };
            let Some(task) = join(&producer.task, &consumer.task).filter(is_supported) else { break };
            producer.task.operands().chain(consumer.task.operands()).for_each(|operand| uses[operand.place] -= 1);
            task.operands().for_each(|operand| uses[operand.place] += 1);
            consumer.task = task;
            consumer.absorb(producer);
            fused.remove(position);
        }
        fused.push(consumer);
    }
    fused
}

/// The position of the task that `consumer` might join, which is mostly the last. A kernel that takes an epilogue may
/// also wait for the few programs after it, if they have nothing to do with it. They often make the epilogue's factors.
fn neighbour(tasks: &[PlannedTask], consumer: &Task<usize>) -> Option<usize> {
    let last = tasks.len().checked_sub(1)?;
    let is_program = |task: &Task<usize>| matches!(task.kernel, Kernel::Map(_));
    let first_other = (last.saturating_sub(MAX_PASSED)..=last).rfind(|&position| !is_program(&tasks[position].task));
    let can_wait = |&position: &usize| {
        let kernel = &tasks[position].task;
        let touches = |task: &Task<usize>, view: View| task.operands().any(|operand| operand.place == view.place);
        let is_apart =
            |later: &PlannedTask| !touches(kernel, later.task.output) && !touches(&later.task, kernel.output);
        kernel.kernel.inputs_before_epilogue().is_some()
            && touches(consumer, kernel.output)
            && tasks[position + 1..].iter().all(is_apart)
    };
    Some(first_other.filter(can_wait).unwrap_or(last))
}

/// One task that does the work of both, if there is one.
fn join(producer: &Task<usize>, consumer: &Task<usize>) -> Option<Task<usize>> {
    let reads_as_written = |consumer: &Task<usize>| {
        let mut reads = consumer.inputs.iter().filter(|input| input.place == producer.output.place);
        reads.all(|input| input.same_elements(&producer.output))
    };
    if producer.kernel.inputs_before_epilogue().is_some() {
        extend_epilogue(producer, &in_shape(consumer, producer.output.shape()).filter(reads_as_written)?)
    } else if reads_as_written(consumer) {
        merge_programs(producer, consumer)
    } else {
        write_through_copy(producer, consumer)
    }
}

/// An element-wise task that goes over its positions in another shape. A dense layer, for example, multiplies all the
/// steps of all its sequences as one matrix, and then adds its bias to those sequences.
fn in_shape(task: &Task<usize>, shape: Shape) -> Option<Task<usize>> {
    let own = task.output.shape();
    if own == shape {
        return Some(task.clone());
    }
    let is_whole = |view: &View| view.shape() == own && view.layout.is_contiguous();
    if !matches!(task.kernel, Kernel::Map(_))
        || task.output.layout.elements() != shape.iter().product::<usize>()
        || !is_whole(&task.output)
    {
        return None;
    }
    let common_axes = (0..RANK).take_while(|&axis| own[axis] == shape[axis]).count();
    let leading = |shape: Shape, axes: usize| std::array::from_fn(|axis| if axis < axes { shape[axis] } else { 1 });
    let in_new_shape = |view: &View| {
        if view.shape()[common_axes..].iter().all(|&extent| extent == 1) {
            return Some(*view);
        }
        // It may fill the first axes and repeat along the rest, as a bias does that has been cut into heads.
        let fills_first_axes = view.layout.is_contiguous() && (0..=RANK).any(|axes| view.shape() == leading(own, axes));
        let has_its_size = |part: &Shape| part.iter().product::<usize>() == view.layout.elements();
        let part = (0..=RANK).map(|axes| leading(shape, axes)).find(has_its_size)?;
        fills_first_axes.then(|| view.reshaped(part))
    };
    let inputs = task.inputs.iter().map(in_new_shape).collect::<Option<_>>()?;
    Some(Task { output: task.output.reshaped(shape), inputs, ..task.clone() })
}

/// Appends an element-wise consumer to the program that a product or a norm runs on its own result.
fn extend_epilogue(producer: &Task<usize>, consumer: &Task<usize>) -> Option<Task<usize>> {
    let (head, epilogue) = producer.split_epilogue();
    let result = producer.output;
    let epilogue = epilogue.unwrap_or_else(|| Task::new(Kernel::Map(Program::default()), result, vec![result]));
    let Task { kernel: Kernel::Map(program), output, inputs, .. } = merge_programs(&epilogue, consumer)? else {
        return None;
    };
    // The first input is the kernel's own result.
    let extras = &inputs[1..];
    let can_narrow = matches!(head.kernel, Kernel::MatMul(_) | Kernel::Norm { .. });
    let fits = result.layout.dtype == DType::F32
        && (output.layout.dtype == DType::F32
            || (can_narrow && matches!(output.layout.dtype, DType::F16 | DType::BF16)))
        && output.layout.is_contiguous()
        && program.0.iter().all(|instruction| instruction.function.folds())
        && extras.len() <= MAX_EXTRAS.min(MAX_INPUTS - head.inputs.len());
    if !fits {
        return None;
    }
    let kernel = if program.0.is_empty() { head.kernel } else { Kernel::WithEpilogue(Box::new(head.kernel), program) };
    let task = Task::new(kernel, output.reshaped(output.shape()), [&head.inputs, extras].concat());
    (!task.clobbers_input()).then_some(task)
}

/// Where the consumer only copies the producer's whole result, but sees it in another shape, the producer can write
/// straight to the copy's destination.
///
/// RoPE, for example, writes a row of 8 as 4 × 2, and a copy then puts that row of 8 into a cache. With this, RoPE
/// writes 4 × 2 into the cache.
fn write_through_copy(producer: &Task<usize>, consumer: &Task<usize>) -> Option<Task<usize>> {
    let (Kernel::Map(Program(computed)), Kernel::Map(Program(copied))) = (&producer.kernel, &consumer.kernel) else {
        return None;
    };
    if computed.is_empty() || !copied.is_empty() {
        return None;
    }
    let (written, read, destination) = (producer.output, consumer.inputs[0], consumer.output);
    let copies_all = read.bytes() == written.bytes() && read.shape() == destination.shape();
    let has_no_gaps = read.layout.is_contiguous() && written.layout.is_dense();
    let is_f32 = !consumer.is_double() && [written, read].iter().all(|view| view.layout.dtype == DType::F32);
    if !copies_all || !has_no_gaps || !is_f32 {
        return None;
    }
    let layout = layout_at_destination(&written.layout, &destination.layout)?;
    let task = Task { output: View { layout, ..destination }, ..producer.clone() };
    (!task.clobbers_input()).then_some(task)
}

/// Where a copy puts each element of `written`, if it reads their memory contiguously in the shape of `destination`.
/// There is no such layout if a step along an axis of `written` could carry from one axis of the copy into the next.
fn layout_at_destination(written: &Layout, destination: &Layout) -> Option<Layout> {
    let read = Layout::packed(written.dtype, destination.shape);
    let mut strides = [destination.dtype.size(); RANK];
    for axis in (0..RANK).filter(|&axis| written.shape[axis] > 1) {
        let stride = written.strides[axis];
        let lies_along = |&other: &usize| {
            let whole_axis = read.strides[other] * read.shape[other];
            stride.is_multiple_of(read.strides[other]) && whole_axis.is_multiple_of(stride * written.shape[axis])
        };
        let along = (0..RANK).find(lies_along)?;
        strides[axis] = stride / read.strides[along] * destination.strides[along];
    }
    Some(Layout { dtype: destination.dtype, shape: written.shape, strides })
}

/// Joins two programs into one. The producer's inputs keep their numbers.
fn merge_programs(producer: &Task<usize>, consumer: &Task<usize>) -> Option<Task<usize>> {
    let (Kernel::Map(Program(head)), Kernel::Map(Program(tail))) = (&producer.kernel, &consumer.kernel) else {
        return None;
    };
    let shape = consumer.output.shape();
    // A walk tiles by one divisor along each axis, so merged inputs may only broadcast from extent 1.
    let broadcasts = |input: &View| (0..RANK).all(|axis| [1, shape[axis]].contains(&input.shape()[axis]));
    let compute_type = common_compute_type(producer, consumer)?;
    if !keeps_its_value(producer, head, compute_type)
        || producer.output.shape() != shape
        || head.len() + tail.len() > MAX_INSTRUCTIONS
        || !producer.inputs.iter().chain(&consumer.inputs).all(broadcasts)
    {
        return None;
    }

    let mut inputs: Vec<View> = Vec::new();
    let head_inputs: Vec<Register> = producer.inputs.iter().map(|input| input_for(&mut inputs, input)).collect();
    let intermediate = head.len().checked_sub(1).map_or_else(|| head_inputs[0], Register::Result);
    let is_intermediate = |input: &View| input.same_elements(&producer.output);
    let tail_inputs: Vec<Register> = (consumer.inputs.iter())
        .map(|input| if is_intermediate(input) { intermediate } else { input_for(&mut inputs, input) })
        .collect();
    let instructions = renumbered(head, &head_inputs, 0).chain(renumbered(tail, &tail_inputs, head.len()));
    let task = Task::new(Kernel::Map(Program(instructions.collect())), consumer.output, inputs);

    // Integers that are copied by way of a float are rounded, which a direct copy of them would not be.
    let skips_rounding = head.is_empty() && tail.is_empty() && !task.output.layout.dtype.is_float();
    let fits = task.inputs.len() <= MAX_INPUTS && task.compute_type() == compute_type;
    (fits && !task.clobbers_input() && !skips_rounding).then_some(task)
}

/// The type in which one program can do the work of both. Only F32 is widened, to F64.
fn common_compute_type(producer: &Task<usize>, consumer: &Task<usize>) -> Option<DType> {
    match (producer.compute_type(), consumer.compute_type()) {
        (first, second) if first == second => Some(first),
        (DType::F32, DType::F64) | (DType::F64, DType::F32) => Some(DType::F64),
        _ => None,
    }
}

/// Whether a program's result is the same if it stays in this type, and is not converted to that of its output.
fn keeps_its_value(producer: &Task<usize>, program: &[Instruction], compute_type: DType) -> bool {
    use Function::{And, Equal, IsNan, Less, LessEqual, Or};
    // A comparison of reals may give NaN, which only the conversion to Bool turns into 0.
    let gives_0_or_1 = |last: &Instruction| match last.function {
        IsNan => producer.compute_type() == compute_type,
        Less | LessEqual | Equal | And | Or => compute_type == DType::I32,
        _ => false,
    };
    match producer.output.layout.dtype {
        DType::Bool => program.last().is_some_and(gives_0_or_1),
        dtype => dtype == compute_type,
    }
}

/// The position of `view` among a program's inputs, to which it is added if it is new.
fn input_for(inputs: &mut Vec<View>, view: &View) -> Register {
    Register::Input(inputs.iter().position(|input| input.same_elements(view)).unwrap_or_else(|| {
        inputs.push(*view);
        inputs.len() - 1
    }))
}

/// Instructions with `inputs` in place of their own, that follow `earlier` other instructions.
fn renumbered(instructions: &[Instruction], inputs: &[Register], earlier: usize) -> impl Iterator<Item = Instruction> {
    instructions.iter().map(move |instruction| Instruction {
        arguments: instruction.arguments.map(|argument| match argument {
            // A function of no arguments names the first input even if there is none.
            Register::Input(index) => inputs.get(index).copied().unwrap_or(argument),
            Register::Result(index) => Register::Result(index + earlier),
        }),
        ..*instruction
    })
}
