//! Dissolves values that are put together from pieces: joined arrays, padding, and updates of large slices.
//!
//! Inlining needs a value with one writer, but `c(a, b) + y` has two. So each piece gets a slot of its own, and the
//! reader is cut where they meet, into `a + y[first]` and `b + y[rest]`. Its result is then in pieces too, and may be
//! dissolved in turn. A value that is read several times over stays whole, which keeps the cuts of a stencil from
//! multiplying at each step.

use std::collections::{BTreeSet, HashMap};

use crate::kernel::{Kernel, Task};
use crate::plan::tasks::{PlannedTask, Role, SlotKind, Slots};
use crate::plan::view::{Section, View, intersect};
use crate::{Layout, RANK, Shape};

/// The inside, faces, edges and corners of a box.
const MAX_PIECES: usize = 27;
/// Each cut adds tasks, so a value is cut only if it has this many bytes for each of its pieces.
const BYTES_PER_PIECE: usize = 32 << 10;

/// A slot that has been dissolved.
struct Whole {
    layout: Layout,
    /// Where each piece lies in it, and the piece's own memory.
    pieces: Vec<(Section, View)>,
}

/// The part of a packed layout that a view shows, if it is a plain slice.
fn section_of(view: &View, whole: &Layout) -> Option<Section> {
    let shape = view.shape();
    let mut section = shape.map(|len| 0..len);
    let mut bytes = view.offset;
    for axis in (0..RANK).rev() {
        let start = bytes / whole.strides[axis];
        bytes %= whole.strides[axis];
        section[axis] = start..start + shape[axis];
    }
    let runs_along = |axis: usize| shape[axis] == 1 || view.layout.strides[axis] == whole.strides[axis];
    let is_slice = (0..RANK).all(|axis| runs_along(axis) && section[axis].end <= whole.shape[axis]);
    (is_slice && bytes == 0 && view.layout.dtype == whole.dtype).then_some(section)
}

fn contains(outer: &Section, inner: &Section) -> bool {
    outer.iter().zip(inner).all(|(outer, inner)| outer.start <= inner.start && inner.end <= outer.end)
}

fn overlap(a: &Section, b: &Section) -> bool {
    a.iter().zip(b).all(|(a, b)| intersect(a, b))
}

/// Whether any part of its output can be computed alone, from the same parts of its inputs.
fn can_be_cut(planned: &PlannedTask) -> bool {
    let Task { kernel, output, inputs, .. } = &planned.task;
    let broadcasts = |input: &View| (0..RANK).all(|axis| [1, output.shape()[axis]].contains(&input.shape()[axis]));
    matches!(kernel, Kernel::Map(_))
        && planned.role == Role::Plain
        && !planned.writes_in_place
        && inputs.iter().all(|input| broadcasts(input) && input.place != output.place)
}

/// The packed layout of a slot of these bytes, if `part` has its strides.
fn layout_around(part: &Layout, bytes: usize) -> Option<Layout> {
    let mut shape: Shape = [1; RANK];
    for (axis, extent) in shape.iter_mut().enumerate() {
        *extent = part.strides.get(axis + 1).unwrap_or(&bytes).checked_div(part.strides[axis])?;
    }
    let layout = Layout::packed(part.dtype, shape);
    (!layout.is_empty() && layout.strides == part.strides && layout.span() == bytes).then_some(layout)
}

/// The tasks stay in their order. Each has its backend.
pub fn dissolve(tasks: Vec<PlannedTask>, slots: &mut Slots) -> Vec<PlannedTask> {
    let mut readers: Vec<Vec<usize>> = vec![Vec::new(); slots.count()];
    let mut last_writer = vec![None; slots.count()];
    let mut has_pieces = false;
    for (position, planned) in tasks.iter().enumerate() {
        planned.task.inputs.iter().for_each(|input| readers[input.place].push(position));
        planned.task.outputs().for_each(|output| has_pieces |= last_writer[output.place].replace(position).is_some());
    }
    if !has_pieces {
        return tasks;
    }
    readers.iter_mut().for_each(Vec::dedup);

    let mut done: Vec<PlannedTask> = Vec::with_capacity(tasks.len());
    // For each slot until its first reader, the positions of its writers among those.
    let mut writers: Vec<Vec<usize>> = vec![Vec::new(); slots.count()];
    let mut wholes: HashMap<usize, Whole> = HashMap::new();
    for (position, planned) in tasks.iter().enumerate() {
        for slot in planned.task.inputs.iter().map(|input| input.place) {
            let own_writers = std::mem::take(&mut writers[slot]);
            let is_complete = readers[slot][0] == position && last_writer[slot] < Some(position);
            if is_complete && slots.is_scratch(slot) && (2..=MAX_PIECES).contains(&own_writers.len()) {
                let own_readers = Vec::from_iter(readers[slot].iter().map(|&reader| &tasks[reader]));
                let whole = Whole::dissolving(slot, &mut done, &own_writers, &own_readers, slots);
                wholes.extend(whole.map(|whole| (slot, whole)));
            }
        }
        for task in cut_at_pieces(&planned.task, &wholes) {
            task.outputs().for_each(|output| writers[output.place].push(done.len()));
            done.push(PlannedTask { task, fused_nodes: planned.fused_nodes.clone(), ..*planned });
        }
    }
    done
}

impl Whole {
    /// Has each of a slot's `writers` among `tasks` write a slot of its own, if that is possible and worth it.
    fn dissolving(
        slot: usize,
        tasks: &mut [PlannedTask],
        writers: &[usize],
        readers: &[&PlannedTask],
        slots: &mut Slots,
    ) -> Option<Self> {
        let first = &tasks[writers[0]];
        let mut users = writers.iter().map(|&writer| &tasks[writer]).chain(readers.iter().copied());
        let is_plain = !first.task.output.layout.dtype.is_quantised();
        if !is_plain || !users.all(|planned| can_be_cut(planned) && planned.backend == first.backend) {
            return None;
        }
        let layout = layout_around(&first.task.output.layout, slots[slot].bytes)?;
        let section = |&writer: &usize| section_of(&tasks[writer].task.output, &layout);
        let sections: Vec<Section> = writers.iter().map(section).collect::<Option<_>>()?;
        let are_apart = (1..sections.len()).all(|at| !sections[..at].iter().any(|other| overlap(other, &sections[at])));
        let written: usize = writers.iter().map(|&writer| tasks[writer].task.output.layout.elements()).sum();

        // The positions of the readers that would have to be cut.
        let mut cut = 0;
        for Task { output, inputs, .. } in readers.iter().map(|reader| &reader.task) {
            let mut own: Vec<&View> = inputs.iter().filter(|input| input.place == slot).collect();
            own.dedup_by(|a, b| a.same_elements(b));
            for input in own {
                let read = section_of(input, &layout)?;
                cut += if sections.iter().any(|piece| contains(piece, &read)) { 0 } else { output.layout.elements() };
            }
        }
        let repays = cut == 0 || (cut <= written && layout.span() >= BYTES_PER_PIECE * sections.len());
        if !are_apart || written != layout.elements() || !repays {
            return None;
        }

        let mut own_slot = |&writer: &usize| {
            let output = &mut tasks[writer].task.output;
            let layout = Layout::packed(layout.dtype, output.shape());
            let place = slots.add(SlotKind::Scratch, layout.span(), slots[slot].device);
            *output = View { place, offset: 0, layout };
            *output
        };
        Some(Self { layout, pieces: sections.into_iter().zip(writers.iter().map(&mut own_slot)).collect() })
    }

    fn section(&self, view: &View) -> Section {
        section_of(view, &self.layout).expect("each reader has a plain slice")
    }

    /// The same elements as a view of it that lies within one piece.
    fn within_piece(&self, view: &View) -> View {
        let read = self.section(view);
        let (section, piece) = self.pieces.iter().find(|(section, _)| contains(section, &read)).expect("it was cut");
        let start = std::array::from_fn(|axis| read[axis].start - section[axis].start);
        piece.moved(piece.layout.part(&start, view.shape()))
    }
}

/// Tasks that do the work of one, and of which each reads only one piece of a whole through each input.
fn cut_at_pieces(task: &Task<usize>, wholes: &HashMap<usize, Whole>) -> Vec<Task<usize>> {
    if !task.inputs.iter().any(|input| wholes.contains_key(&input.place)) {
        return vec![task.clone()];
    }
    let mut cuts = task.output.shape().map(|extent| BTreeSet::from([0, extent]));
    for (input, whole) in task.inputs.iter().filter_map(|input| Some((input, wholes.get(&input.place)?))) {
        let read = whole.section(input);
        for (piece, _) in whole.pieces.iter().filter(|(piece, _)| overlap(piece, &read)) {
            for axis in 0..RANK {
                cuts[axis].insert(piece[axis].start.saturating_sub(read[axis].start));
            }
        }
    }
    let mut parts = vec![task.clone()];
    for (axis, cuts) in cuts.into_iter().map(Vec::from_iter).enumerate().filter(|(_, cuts)| cuts.len() > 2) {
        let part_of = |task: &Task<usize>, ends: &[usize]| {
            task.map_operands(
                |&view| if view.shape()[axis] == 1 { view } else { view.slice(axis, ends[0], ends[1] - ends[0]) },
            )
        };
        parts = cuts.windows(2).flat_map(|ends| parts.iter().map(move |task| part_of(task, ends))).collect();
    }
    for input in parts.iter_mut().flat_map(|part| &mut part.inputs) {
        *input = wholes.get(&input.place).map_or(*input, |whole| whole.within_piece(input));
    }
    parts
}
