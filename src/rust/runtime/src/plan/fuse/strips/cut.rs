//! The ways in which one task can be cut into strips.

use super::super::nest::{Access, Nest};
use crate::fusion::Operation;
use crate::kernel::{Kernel, Task};
use crate::plan::tasks::{PlannedTask, Role};
use crate::plan::view::View;
use crate::{DType, RANK, Reduction};

/// A shorter axis is not cut.
pub const MIN_EXTENT: usize = 16;

/// An axis along which some task goes through a slot.
#[derive(Clone, Copy, PartialEq)]
pub struct SlotAxis {
    pub stride: usize,
    pub extent: usize,
}

impl SlotAxis {
    /// Where an offset or a stride ends up, if the slot keeps only `len` positions along this axis.
    pub fn shrunk(self, bytes: usize, len: usize) -> usize {
        let period = self.stride * self.extent;
        bytes / period * self.stride * len + bytes % period
    }
}

/// What each strip has of an operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Share {
    Whole,
    /// Its positions along the axis, which are `stride` bytes apart. If it `is_aligned`, those are the same bytes as
    /// for any other aligned operand with this stride in this slot.
    Part {
        stride: usize,
        is_aligned: bool,
    },
    /// A result of its own, which is reduced with those of the other strips in the end.
    Total(Reduction),
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub view: View,
    pub share: Share,
    pub is_write: bool,
}

/// Where an operand of a strip goes.
pub enum Target {
    /// The same bytes of another slot.
    Window(usize),
    /// A slot that has only one strip's positions along this axis.
    Shrunk(usize, SlotAxis),
    /// The start of another slot.
    Start(usize),
}

enum Form {
    Nest {
        nest: Nest,
        axis: usize,
    },
    /// For each operand, the axis that is cut, unless it is whole or a total.
    Views {
        task: Task<usize>,
        axes: Vec<Option<usize>>,
    },
}

pub struct Cut {
    pub extent: usize,
    /// A nest has its reads and then its writes, and any other task its operands.
    pub touches: Vec<Touch>,
    /// The epilogue of a product that is cut along its sums, which must wait for their totals.
    pub rest: Option<Task<usize>>,
    form: Form,
}

/// `rows` is the stride and the count of a gather's table.
fn part_of(view: &View, axis: usize, rows: Option<SlotAxis>) -> Share {
    let along = |axis: usize| SlotAxis { stride: view.layout.strides[axis], extent: view.shape()[axis] };
    let SlotAxis { stride, extent } = along(axis);
    if stride == 0 {
        return Share::Part { stride, is_aligned: false };
    }
    let period = stride * extent;
    let others = (0..RANK).filter(|&other| other != axis).map(along).chain(rows);
    let inner = others.filter(|other| !other.stride.is_multiple_of(period));
    let reach: usize = inner.map(|other| other.stride * (other.extent - 1)).sum();
    Share::Part { stride, is_aligned: view.offset % period + reach + view.layout.dtype.size() <= stride }
}

impl Cut {
    /// `axes_of` gives the axes that other tasks see in a slot, which a nest may have collapsed into one.
    pub fn all_of<'a>(planned: &PlannedTask, axes_of: impl Fn(usize) -> &'a [SlotAxis]) -> Vec<Self> {
        let task = &planned.task;
        let is_plain = |view: &View| !view.layout.dtype.is_quantised() && !view.layout.is_empty();
        if planned.role != Role::Plain || planned.writes_in_place || !task.operands().all(is_plain) {
            return Vec::new();
        }
        let is_loop = matches!(task.kernel, Kernel::Map(_) | Kernel::Fused(_));
        let mut cuts = match Nest::of(planned).filter(|_| is_loop) {
            Some(nest) => of_nest(nest, axes_of),
            None => of_views(task),
        };
        cuts.retain(|cut| cut.extent >= MIN_EXTENT && cut.touches.iter().all(can_be_totalled));
        cuts
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        if let Form::Views { task, .. } = &self.form { Some(task.kernel.without_epilogue()) } else { None }
    }

    /// The task for a strip of `len` positions. `target` is asked about each of the touches.
    pub fn strip(&self, len: usize, target: impl FnMut(&Touch) -> Target) -> Task<usize> {
        let mut targets = self.touches.iter().map(target);
        let mut next = || targets.next().expect("each operand has a touch");
        match &self.form {
            Form::Nest { nest, axis } => {
                let mut nest = nest.clone();
                nest.shape[*axis] = len;
                for step in &mut nest.steps {
                    let (Access { slot, offset, strides, .. }, rows) = match &mut step.operation {
                        Operation::Load(access) => (access, None),
                        Operation::Gather { table, stride, .. } => (table, Some(stride)),
                        Operation::Convert(_) | Operation::Apply { .. } => continue,
                    };
                    next().apply(len, slot, offset, strides.iter_mut().chain(rows));
                }
                for Access { slot, offset, strides, .. } in nest.writes.iter_mut().map(|write| &mut write.access) {
                    next().apply(len, slot, offset, strides.iter_mut());
                }
                nest.collapsed().to_task()
            }
            Form::Views { task, axes } => {
                let mut task = task.clone();
                for (View { place, offset, layout }, axis) in task.operands_mut().zip(axes) {
                    axis.iter().for_each(|&axis| layout.shape[axis] = len);
                    next().apply(len, place, offset, layout.strides.iter_mut());
                }
                task
            }
        }
    }
}

impl Target {
    fn apply<'a>(self, len: usize, slot: &mut usize, offset: &mut usize, strides: impl Iterator<Item = &'a mut usize>) {
        match self {
            Self::Window(place) => *slot = place,
            Self::Start(place) => (*slot, *offset) = (place, 0),
            Self::Shrunk(place, axis) => {
                (*slot, *offset) = (place, axis.shrunk(*offset, len));
                strides.for_each(|stride| *stride = axis.shrunk(*stride, len));
            }
        }
    }
}

/// The totals of strips are not rounded, and are reduced as vectors.
fn can_be_totalled(Touch { view, share, .. }: &Touch) -> bool {
    let suits = matches!(view.layout.dtype, DType::F32 | DType::F64) && view.layout.is_dense();
    suits || !matches!(share, Share::Total(_))
}

fn of_nest<'a>(nest: Nest, axes_of: impl Fn(usize) -> &'a [SlotAxis]) -> Vec<Cut> {
    let mut forms: Vec<(Nest, usize)> =
        (0..RANK).filter(|&axis| nest.shape[axis] >= MIN_EXTENT).map(|axis| (nest.clone(), axis)).collect();
    // Each is the nest's own axis, the positions of that which lie within one step, and the number of steps.
    let mut known: Vec<[usize; 3]> = (0..RANK).map(|axis| [axis, 1, nest.shape[axis]]).collect();
    for access in nest.accesses() {
        for &SlotAxis { stride, extent } in axes_of(access.slot) {
            for axis in (0..RANK).filter(|&axis| access.strides[axis] > 0) {
                let inner = stride / access.strides[axis];
                let fits =
                    stride.is_multiple_of(access.strides[axis]) && nest.shape[axis].is_multiple_of(inner * extent);
                if fits && !known.contains(&[axis, inner, extent]) {
                    known.push([axis, inner, extent]);
                    forms.extend(with_axis_within(nest.clone(), axis, inner, extent));
                }
            }
        }
    }
    forms.into_iter().map(|(nest, axis)| along_nest(nest, axis)).collect()
}

/// Splits an axis into `inner` positions, `extent` runs of those, and the rest. Gives the number of the middle one.
fn with_axis_within(mut nest: Nest, mut axis: usize, inner: usize, extent: usize) -> Option<(Nest, usize)> {
    if inner > 1 {
        axis = nest.split(axis, inner)? + 1;
    }
    if nest.shape[axis] > extent {
        axis = nest.split(axis, extent)?;
    }
    Some((nest, axis))
}

fn along_nest(nest: Nest, axis: usize) -> Cut {
    let touch = |access: Access, rows: Option<SlotAxis>, reduction: Option<Reduction>, is_write: bool| {
        let view = access.view(&nest.shape);
        let share = match access.strides[axis] {
            0 => reduction.map_or(Share::Whole, Share::Total),
            _ => part_of(&view, axis, rows),
        };
        Touch { view, share, is_write }
    };
    let reads = nest.steps.iter().filter_map(|step| match step.operation {
        Operation::Load(access) => Some(touch(access, None, None, false)),
        Operation::Gather { table, stride, count, .. } => {
            Some(touch(table, Some(SlotAxis { stride, extent: count }), None, false))
        }
        Operation::Convert(_) | Operation::Apply { .. } => None,
    });
    let writes = nest.writes.iter().map(|write| touch(write.access, None, write.store.reduction, true));
    let touches = reads.chain(writes).collect();
    Cut { extent: nest.shape[axis], touches, rest: None, form: Form::Nest { nest, axis } }
}

fn of_views(task: &Task<usize>) -> Vec<Cut> {
    // `own` has the axes of the first operands. The others go along `axis`, as the output does.
    let along = |axis: usize, own: &[Option<usize>]| {
        let axes = own.iter().copied().chain(std::iter::repeat(Some(axis)));
        along_views(task.clone(), task.output.shape()[axis], axes)
    };
    let batches = |first: usize| (first..RANK).map(move |axis| along(axis, &[]));
    let cuts: Vec<Option<Cut>> = match task.kernel.without_epilogue() {
        Kernel::Map(_) => batches(0).collect(),
        Kernel::MatMul(_) | Kernel::Distance => {
            let (product, rest) = task.split_epilogue();
            let sums = along_views(product, task.inputs[0].shape()[0], [None, Some(0), Some(0)].into_iter());
            let sides = [along(0, &[Some(0), Some(1), None]), along(1, &[Some(1), None, Some(1)])];
            batches(2).chain(sides).chain([sums.map(|cut| Cut { rest, ..cut })]).collect()
        }
        Kernel::GetRows => batches(2).chain([along(0, &[]), along(1, &[Some(1), None])]).collect(),
        Kernel::Scatter { add: true } => {
            let rows = along_views(task.clone(), task.inputs[0].shape()[1], [None, Some(1), Some(1)].into_iter());
            batches(2).chain([along(0, &[]), rows]).collect()
        }
        Kernel::Reduce { .. }
        | Kernel::SoftMax { .. }
        | Kernel::Norm { .. }
        | Kernel::Scan(_)
        | Kernel::ArgMax
        | Kernel::Largest
        | Kernel::Top { .. }
        | Kernel::Sort { .. }
        | Kernel::Merge { .. } => batches(1).collect(),
        _ => Vec::new(),
    };
    cuts.into_iter().flatten().collect()
}

/// An operand with the extent 1 on its axis is whole, and an output without an axis is a sum. There is no such cut if
/// an operand is tiled along its axis.
fn along_views(task: Task<usize>, extent: usize, axes: impl Iterator<Item = Option<usize>>) -> Option<Cut> {
    let axes: Vec<Option<usize>> =
        task.operands().zip(axes).map(|(view, axis)| axis.filter(|&axis| view.shape()[axis] > 1)).collect();
    let mut touches = Vec::new();
    for (&view, &axis) in task.operands().zip(&axes) {
        let is_write = touches.is_empty();
        let share = match axis {
            Some(axis) if view.shape()[axis] == extent => part_of(&view, axis, None),
            Some(_) => return None,
            None if is_write => Share::Total(Reduction::Sum),
            None => Share::Whole,
        };
        touches.push(Touch { view, share, is_write });
    }
    Some(Cut { extent, touches, rest: None, form: Form::Views { task, axes } })
}
