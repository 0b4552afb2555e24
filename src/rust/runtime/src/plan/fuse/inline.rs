//! Moves element-wise producers into the tasks that read them, so that their results are never stored.
//!
//! A reader may see the result through any view: a slice, a broadcast, a transpose or another shape. A producer with
//! several readers is computed by each, if that is cheaper than storing it.

use std::collections::HashMap;
use std::sync::Arc;

use super::nest::{Access, Nest, value_type};
use super::projection::{Projection, Search};
use crate::device::{Backend, DeviceKind};
use crate::fusion::Operation;
use crate::kernel::Kernel;
use crate::plan::tasks::{PlannedTask, Slots};

/// How a slot is used.
#[derive(Clone, Default)]
struct Uses {
    /// The positions of the tasks that write it.
    writers: Vec<usize>,
    last_reader: usize,
    /// How many loads of nests read it, and how many elements they take, counting repeats.
    loads: usize,
    elements_read: usize,
    /// Some nest that reads it has a reduction.
    is_reduced: bool,
    /// Some task reads it that is no nest, or reads it as the table of a gather.
    needs_memory: bool,
}

/// A task whose readers should compute its result themselves.
struct Producer {
    position: usize,
    /// It is collapsed, so that as many views as possible can be projected onto it.
    nest: Nest,
    /// What the task does, if that has changed. It is needed only if some reader cannot take the producer.
    changed: Option<Nest>,
    /// The position of the first task that overwrites a slot that it reads.
    spoilt_at: usize,
    is_stored: bool,
}

fn count_uses(tasks: &[PlannedTask], nests: &[Option<Nest>], slots: &Slots) -> Vec<Uses> {
    let mut uses = vec![Uses::default(); slots.count()];
    for (position, (planned, nest)) in tasks.iter().zip(nests).enumerate() {
        planned.task.outputs().for_each(|output| uses[output.place].writers.push(position));
        let Some(nest) = nest else {
            planned.task.inputs.iter().for_each(|input| uses[input.place].needs_memory = true);
            continue;
        };
        for step in &nest.steps {
            match step.operation {
                Operation::Load(Access { slot, .. }) => {
                    uses[slot].last_reader = position;
                    uses[slot].loads += 1;
                    uses[slot].is_reduced |= nest.reduced_axes().is_some();
                    uses[slot].elements_read = uses[slot].elements_read.saturating_add(nest.positions());
                }
                Operation::Gather { table, .. } => uses[table.slot].needs_memory = true,
                _ => {}
            }
        }
    }
    uses
}

/// The tasks stay in their order. Each has its position among the `backends`.
pub fn inline(mut tasks: Vec<PlannedTask>, slots: &Slots, backends: &[Arc<dyn Backend>]) -> Vec<PlannedTask> {
    let nests: Vec<Option<Nest>> = tasks.iter().map(|planned| Nest::to_join(planned, backends)).collect();
    let kinds: Vec<DeviceKind> = backends.iter().map(|backend| backend.device().info().kind).collect();
    let uses = count_uses(&tasks, &nests, slots);
    // By the slot that each writes, until its last reader.
    let mut producers: HashMap<usize, Producer> = HashMap::new();
    let mut is_gone = vec![false; tasks.len()];
    for (position, nest) in nests.into_iter().enumerate() {
        let Some(mut nest) = nest else { continue };
        let (earlier, [reader, ..]) = tasks.split_at_mut(position) else { unreachable!("the task is there") };
        let mut sources: Vec<usize> = nest.loads().map(|access| access.slot).collect();
        sources.sort_unstable();
        sources.dedup();

        let mut has_changed = false;
        for slot in sources {
            let Some(producer) = producers.get_mut(&slot) else { continue };
            let planned = &mut earlier[producer.position];
            let may_move = position < producer.spoilt_at && planned.backend == reader.backend;
            match may_move.then(|| substituted(&nest, &producer.nest, kinds[reader.backend])).flatten() {
                Some(fused) => {
                    nest = fused;
                    has_changed = true;
                    reader.absorb(planned);
                }
                None => producer.is_stored = true,
            }
            if uses[slot].last_reader == position {
                let Producer { position, changed, is_stored, .. } = producers.remove(&slot).expect("it was found");
                if !is_stored {
                    is_gone[position] = true;
                    planned.fused_nodes = Vec::new();
                } else if let Some(nest) = changed {
                    planned.task = nest.to_task();
                }
            }
        }

        // An epilogue stores its result for nothing, so several readers do better to share that. So does a reduction
        // after a convolution, whose planes are often too small for a fusion.
        let is_shared = uses[nest.writes[0].access.slot].loads > 1;
        let suits_epilogue = |kernel: &Kernel| match kernel {
            Kernel::Convolve(_) | Kernel::Depthwise(_) => true,
            _ => is_shared && kernel.inputs_before_epilogue().is_some(),
        };
        let follows_kernel = |access: Access| {
            let writer = uses[access.slot].writers.last().and_then(|&writer| earlier.get(writer));
            writer.is_some_and(|writer| suits_epilogue(&writer.task.kernel)) && uses[access.slot].loads == 1
        };
        let is_epilogue = kinds[reader.backend] == DeviceKind::Cpu
            && (is_shared || uses[nest.writes[0].access.slot].is_reduced)
            && nest.loads().any(follows_kernel)
            && matches!(nest.to_task().kernel, Kernel::Map(_));
        if !is_epilogue && is_worth_inlining(&nest, &uses, slots, kinds[reader.backend]) {
            let next_writer = |access: Access| {
                let writers = &uses[access.slot].writers;
                writers.get(writers.partition_point(|&writer| writer <= position)).copied()
            };
            let producer = Producer {
                position,
                spoilt_at: nest.reads().filter_map(next_writer).min().unwrap_or(usize::MAX),
                changed: has_changed.then(|| nest.clone()),
                nest: nest.collapsed(),
                is_stored: false,
            };
            producers.insert(producer.nest.writes[0].access.slot, producer);
        } else if has_changed {
            reader.task = nest.to_task();
        }
    }
    let mut is_gone = is_gone.into_iter();
    tasks.retain(|_| is_gone.next() == Some(false));
    tasks
}

fn is_worth_inlining(nest: &Nest, uses: &[Uses], slots: &Slots, device: DeviceKind) -> bool {
    let [write] = nest.writes[..] else { return false };
    let Access { slot, dtype, .. } = write.access;
    let Uses { ref writers, loads, elements_read, needs_memory, .. } = uses[slot];
    // A 16-bit result is rounded by its store.
    let keeps_its_value = write.store.reduction.is_none() && value_type(dtype) == dtype;
    let is_private = slots.is_scratch(slot) && writers.len() == 1 && !needs_memory;
    keeps_its_value && is_private && elements_read > 0 && nest.is_cheaper_to_repeat(loads, elements_read, device)
}

/// The reader, with the producer's steps in place of each load of its result.
fn substituted(reader: &Nest, producer: &Nest, device: DeviceKind) -> Option<Nest> {
    let result = producer.writes[0];
    let is_result = |access: &Access| access.slot == result.access.slot;
    let mut reader = reader.clone();
    for index in 0..reader.loads().filter(is_result).count() {
        let load = |nest: &Nest| nest.loads().filter(is_result).nth(index).expect("a split keeps the loads");
        Projection::with_splits(&mut reader, load, producer, &result.access)?;
    }

    let mut fused = Nest::new(reader.shape);
    let mut is_complete = true;
    let numbers = fused.append(&reader, |fused, access| {
        let search =
            is_result(access).then(|| Projection::search(&fused.shape, access, &producer.shape, &result.access))?;
        let Search::Found(projection) = search else {
            is_complete = false;
            return None;
        };
        Some(fused.append(&projection.apply(producer, fused.shape), |_, _| None)[result.store.value])
    });
    fused.append_writes(&reader, &numbers);

    // A plain copy has a kernel that transposes by tiles, so fusing it must not leave that to the producer.
    let is_copy = reader.steps.len() == 1 && reader.reduced_axes().is_none();
    let transposes_more =
        is_copy && producer.steps.len() > 1 && fused.transposed_bytes(device) > producer.transposed_bytes(device);
    (is_complete && fused.is_within_limits() && !transposes_more).then_some(fused)
}
