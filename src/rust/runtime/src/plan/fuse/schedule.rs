//! Orders the axes of each fused task, and cuts long reductions into segments.

use super::nest::{Access, Nest, value_type};
use crate::device::DeviceKind;
use crate::fusion::Segments;
use crate::kernel::{Kernel, Program, Task};
use crate::plan::place::Placement;
use crate::plan::tasks::{PlannedTask, SlotKind, Slots};
use crate::plan::view::View;
use crate::{Layout, RANK, Shape};

/// How a kind of device shares out a reduction. A unit is a workgroup, or what one thread takes at a time.
pub struct Sharing {
    /// How many neighbouring results a unit has, if the lanes are not reduced.
    width: usize,
    /// With fewer units, part of the device may be idle.
    units: usize,
    /// The elements of a unit. The most bounds both its time and the growth of rounding errors.
    least: usize,
    most: usize,
}

const ON_CPU: Sharing = Sharing { width: 1024, units: 128, least: 1 << 15, most: 1 << 20 };
const ON_GPU: Sharing = Sharing { width: 128, units: 2048, least: 1 << 13, most: 1 << 19 };
pub const ON_ONE_THREAD: Sharing = Sharing { units: 1, ..ON_CPU };

/// Segments along the lanes start at multiples of this, which keeps their vectors aligned.
const SEGMENT_ALIGNMENT: usize = 64;
/// The least elements of a program that the CPU runs as a fusion, and of one of its rows. A row of a multiple of
/// that length is whole blocks.
const MIN_FUSED_PROGRAM: usize = 1 << 13;
const MIN_FUSED_ROW: usize = 256;

pub fn schedule(tasks: Vec<PlannedTask>, slots: &mut Slots, placement: &Placement) -> Vec<PlannedTask> {
    let mut all = Vec::with_capacity(tasks.len());
    for mut planned in tasks {
        let device = placement.devices[planned.backend];
        let is_on_cpu = slots.devices[device].info().kind == DeviceKind::Cpu;
        if is_on_cpu && let Some(task) = program_as_fusion(&planned) {
            planned.task = task;
        }
        if !matches!(planned.task.kernel, Kernel::Fused(_)) {
            all.push(planned);
            continue;
        }
        let sharing = if is_on_cpu { &ON_CPU } else { &ON_GPU };
        for task in scheduled(planned.task.clone(), sharing, |bytes| slots.add(SlotKind::Scratch, bytes, Some(device)))
        {
            all.push(PlannedTask { task, fused_nodes: std::mem::take(&mut planned.fused_nodes), ..planned });
        }
    }
    all
}

/// The CPU's kernel for programs has to copy an input that is broadcast along its rows, and all operands where a block
/// spans two rows. That for fusions does neither, so it takes such a program if that is large and has long rows.
pub fn program_as_fusion(planned: &PlannedTask) -> Option<Task<usize>> {
    let Kernel::Map(Program(instructions)) = &planned.task.kernel else { return None };
    if instructions.len() < 2 || planned.task.output.layout.elements() < MIN_FUSED_PROGRAM {
        return None;
    }
    let nest = Nest::of(planned)?.collapsed();
    let lanes = nest.lane_axis();
    let row = nest.shape[lanes];
    let spans_rows = row < nest.positions() && !row.is_multiple_of(MIN_FUSED_ROW);
    let would_copy = spans_rows || nest.loads().any(|access| access.strides[lanes] == 0);
    (row >= MIN_FUSED_ROW && would_copy).then(|| nest.to_fused([false; RANK], None))
}

/// The tasks that do the work of one. `add_slot` is given the bytes of each intermediate that they need.
pub fn scheduled(task: Task<usize>, sharing: &Sharing, mut add_slot: impl FnMut(usize) -> usize) -> Vec<Task<usize>> {
    let Kernel::Fused(fusion) = &task.kernel else { return vec![task] };
    let mut tasks = Vec::new();
    let mut next = Some(Nest::of_fusion(&task, fusion));
    while let Some(nest) = next.take() {
        let mut nest = ordered(nest);
        let reduced = nest.reduced_axes();
        let segments = reduced.map(|reduced| segments_of(&nest.shape, reduced, sharing));
        if let Some(segments) = segments.filter(|segments| segments.len < nest.shape[segments.axis]) {
            next = Some(divert_to_totals(&mut nest, segments, &mut add_slot));
        }
        tasks.push(nest.to_fused(reduced.unwrap_or_default(), segments));
    }
    tasks
}

/// With the lanes first, and then the other axes as its largest operand has them.
fn ordered(nest: Nest) -> Nest {
    let mut nest = nest.collapsed();
    let lanes = nest.lane_axis();
    let largest = nest.accesses().max_by_key(|access| nest.bytes_of(access)).expect("a nest writes something");
    let mut order: Shape = std::array::from_fn(|axis| axis);
    order.sort_by_key(|&axis| (axis != lanes, nest.shape[axis] == 1, largest.strides[axis]));
    nest.reorder(order);
    nest
}

fn segments_of(shape: &Shape, reduced: [bool; RANK], sharing: &Sharing) -> Segments {
    let axes = |wanted: bool| (0..RANK).filter(move |&axis| reduced[axis] == wanted);
    let [results, terms] = [false, true].map(|wanted| axes(wanted).map(|axis| shape[axis]).product::<usize>());
    let width = if reduced[0] { 1 } else { shape[0].min(sharing.width) };
    let elements = width.saturating_mul(terms);
    let wanted = (sharing.units / results.div_ceil(width)).min(elements / sharing.least);
    // A second kernel costs more than a few segments gain.
    let count = if wanted < 4 { 1 } else { wanted }.max(elements.div_ceil(sharing.most));

    let axis = axes(true).max_by_key(|&axis| shape[axis]).expect("a reduction has an axis");
    let len = shape[axis].div_ceil(count).max(2).next_multiple_of(if axis == 0 { SEGMENT_ALIGNMENT } else { 1 });
    Segments { axis, len: len.min(shape[axis]) }
}

/// Has each reduction write the totals of its segments to a new slot. Gives the nest that reduces those.
fn divert_to_totals(
    nest: &mut Nest,
    Segments { axis, len }: Segments,
    mut add_slot: impl FnMut(usize) -> usize,
) -> Nest {
    let reduced = nest.reduced_axes().expect("it has reductions");
    let mut shape: Shape = std::array::from_fn(|other| if reduced[other] { 1 } else { nest.shape[other] });
    shape[axis] = nest.shape[axis].div_ceil(len);
    let mut rest = Nest::new(shape);
    for write in nest.writes.iter_mut().filter(|write| write.store.reduction.is_some()) {
        let layout = Layout::packed(value_type(write.access.dtype), shape);
        let totals = Access::of(&View { place: add_slot(layout.span()), offset: 0, layout });
        let value = rest.load(totals);
        rest.write(std::mem::replace(&mut write.access, totals), value, write.store.reduction);
    }
    rest
}
