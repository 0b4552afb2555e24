//! The tasks that run a group strip by strip.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::super::nest::{Access, Nest};
use super::super::schedule::{ON_ONE_THREAD, program_as_fusion, scheduled};
use super::cut::{Share, SlotAxis, Target, Touch};
use super::group::Group;
use super::sizing::Sizing;
use crate::kernel::{Kernel, Operand, Program, Task};
use crate::plan::arena::Arena;
use crate::plan::tasks::{PlannedTask, Role, SlotKind, Slots};
use crate::plan::view::View;
use crate::strips::{Body, Place, Strips};
use crate::{DType, Function, Layout, Reduction, shape_of};

/// Local slots and the totals of strips start at whole cache lines.
const ALIGNMENT: usize = 64;

/// A slot as the tasks of one strip see it.
#[derive(Clone, Copy, PartialEq)]
enum StripSlot {
    Local {
        bytes: usize,
    },
    /// A slot of the plan, from `step` bytes further for each earlier strip.
    Window {
        slot: usize,
        step: usize,
    },
}

/// The tasks of one strip, each with the position of its member. Their places are positions in `slots`.
#[derive(Default)]
struct Strip {
    slots: Vec<StripSlot>,
    tasks: Vec<(usize, Task<usize>)>,
}

pub struct Emission<'a> {
    group: &'a Group,
    /// The tasks that the members were.
    members: &'a [PlannedTask],
    locals: &'a BTreeSet<usize>,
    sizing: Sizing,
    device: usize,
    /// By the slot of each reduction along the cut, the results of all strips. Each of those is a row.
    totals: BTreeMap<usize, View>,
}

impl Strip {
    fn add_slot(&mut self, slot: StripSlot) -> usize {
        self.slots.push(slot);
        self.slots.len() - 1
    }

    fn window(&mut self, slot: usize, step: usize) -> usize {
        let window = StripSlot::Window { slot, step };
        self.slots.iter().position(|&known| known == window).unwrap_or_else(|| self.add_slot(window))
    }

    /// Adds a member's task, with whatever its kernel needs now that its output has changed.
    fn add_task(&mut self, member: usize, mut task: Task<usize>, starts_a_total: bool) {
        let output = task.output;
        if starts_a_total && task.kernel.updates_output() {
            let zeros = Kernel::Map(Program::single(Function::Fill, [0.0; 2]));
            self.tasks.push((member, Task::new(zeros, output, Vec::new())));
        }
        let needs_packing = matches!(task.kernel, Kernel::MatMul(_) | Kernel::Distance | Kernel::WithEpilogue(..));
        if !needs_packing || output.layout.is_contiguous() {
            return self.tasks.push((member, task));
        }
        let layout = Layout::packed(output.layout.dtype, output.shape());
        task.output = View { place: self.add_slot(StripSlot::Local { bytes: layout.span() }), offset: 0, layout };
        let copy = Task::new(Kernel::Map(Program::default()), output, vec![task.output]);
        self.tasks.extend([(member, task), (member, copy)]);
    }

    /// `operands` are those of the task that runs all strips.
    fn into_body(mut self, operands: &[View]) -> Body {
        let mut tasks = Vec::new();
        for (_, task) in std::mem::take(&mut self.tasks) {
            let task = program_as_fusion(&PlannedTask::new(task.clone(), 0, Role::Plain)).unwrap_or(task);
            tasks.extend(scheduled(task, &ON_ONE_THREAD, |bytes| self.add_slot(StripSlot::Local { bytes })));
        }
        let mut last_use = vec![0; self.slots.len()];
        for (position, task) in tasks.iter().enumerate() {
            task.operands().for_each(|operand| last_use[operand.place] = position);
        }
        let mut arena = Arena::new(ALIGNMENT, usize::MAX);
        let mut ranges = vec![None; self.slots.len()];
        let mut placed = Vec::new();
        for (position, task) in tasks.iter().enumerate() {
            placed.push(task.map_operands(|&View { place, offset, layout }| match self.slots[place] {
                StripSlot::Local { bytes } => {
                    let range = ranges[place].get_or_insert_with(|| arena.take(bytes));
                    Operand { place: Place::Local, offset: range.offset + offset, layout }
                }
                StripSlot::Window { slot, step } => {
                    let operand = operands.iter().position(|view| view.place == slot).expect("it is an operand");
                    Operand {
                        place: Place::Shared { operand, step },
                        offset: offset - operands[operand].offset,
                        layout,
                    }
                }
            }));
            let dead = task.operands().filter(|operand| last_use[operand.place] == position);
            dead.filter_map(|operand| ranges[operand.place].take()).for_each(|range| arena.give_back(range));
        }
        Body { tasks: placed, local_bytes: arena.sizes.iter().sum() }
    }
}

impl<'a> Emission<'a> {
    pub fn new(
        group: &'a Group,
        members: &'a [PlannedTask],
        locals: &'a BTreeSet<usize>,
        sizing: Sizing,
        slots: &mut Slots,
    ) -> Self {
        let device = slots.device_of(members[0].task.output.place);
        let mut totals = BTreeMap::new();
        let touches = group.members.iter().flat_map(|cut| &cut.touches);
        for Touch { view, .. } in touches.filter(|touch| matches!(touch.share, Share::Total(_))) {
            let mut layout = Layout::packed(view.layout.dtype, shape_of([view.layout.elements(), sizing.count]));
            layout.strides[1] = layout.strides[1].next_multiple_of(ALIGNMENT);
            let place = slots.add(SlotKind::Scratch, layout.span(), Some(device));
            totals.insert(view.place, View { place, offset: 0, layout });
        }
        Self { group, members, locals, sizing, device, totals }
    }

    /// The tasks that do the work of all strips.
    pub fn strips(&self, slots: &mut Slots) -> Vec<PlannedTask> {
        let Sizing { len, count, is_per_thread, .. } = self.sizing;
        let strips = [len, self.group.extent - (count - 1) * len].map(|len| self.strip(len, slots));
        if is_per_thread { vec![self.as_one_task(strips)] } else { self.unrolled(&strips, slots) }
    }

    fn strip(&self, len: usize, slots: &Slots) -> Strip {
        let mut strip = Strip::default();
        let mut shrunk: BTreeMap<usize, (usize, SlotAxis)> = BTreeMap::new();
        for &slot in self.locals {
            let stride = self.group.uses[&slot].stride.expect("a local slot is aligned");
            let axis = SlotAxis { stride, extent: self.group.extent };
            let bytes = slots[slot].bytes.div_ceil(stride * axis.extent) * stride * len;
            shrunk.insert(slot, (strip.add_slot(StripSlot::Local { bytes }), axis));
        }
        for (member, cut) in self.group.members.iter().enumerate() {
            let task = cut.strip(len, |&Touch { view, share, .. }| match (share, shrunk.get(&view.place)) {
                (_, Some(&(place, axis))) => Target::Shrunk(place, axis),
                (Share::Whole, _) => Target::Window(strip.window(view.place, 0)),
                (Share::Part { stride, .. }, _) => Target::Window(strip.window(view.place, stride * self.sizing.len)),
                (Share::Total(_), _) => {
                    let totals = self.totals[&view.place];
                    Target::Start(strip.window(totals.place, totals.layout.strides[1]))
                }
            });
            strip.add_task(member, task, matches!(cut.touches[0].share, Share::Total(_)));
        }
        strip
    }

    fn for_member(&self, member: usize, task: Task<usize>) -> PlannedTask {
        let original = &self.members[member];
        PlannedTask { task, fused_nodes: original.fused_nodes.clone(), ..*original }
    }

    fn unrolled(&self, strips: &[Strip; 2], slots: &mut Slots) -> Vec<PlannedTask> {
        let mut tasks = Vec::new();
        for number in 0..self.sizing.count {
            let strip = &strips[usize::from(number + 1 == self.sizing.count)];
            let start_of = |slot: &StripSlot| match *slot {
                StripSlot::Local { bytes } => (slots.add(SlotKind::Scratch, bytes, Some(self.device)), 0),
                StripSlot::Window { slot, step } => (slot, number * step),
            };
            let starts: Vec<(usize, usize)> = strip.slots.iter().map(start_of).collect();
            for (member, task) in &strip.tasks {
                let moved = |view: &View| {
                    let (place, start) = starts[view.place];
                    View { place, offset: start + view.offset, ..*view }
                };
                tasks.push(self.for_member(*member, task.map_operands(moved)));
            }
        }
        tasks
    }

    fn as_one_task(&self, strips: [Strip; 2]) -> PlannedTask {
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        for (slot, used) in self.group.uses.iter().filter(|(slot, _)| !self.locals.contains(slot)) {
            let [first, last] = used.members;
            let operands = self.members[first..=last].iter().flat_map(|planned| planned.task.operands());
            let view = self.totals.get(slot).copied().or_else(|| covering(operands.filter(|view| view.place == *slot)));
            if used.is_written { &mut outputs } else { &mut inputs }.extend(view);
        }
        let further_outputs = outputs.split_off(1);
        let operands = [&outputs[..], &inputs, &further_outputs].concat();
        let bodies = strips.map(|strip| strip.into_body(&operands));
        let kernel = Kernel::Strips(Arc::new(Strips { count: self.sizing.count, bodies }));

        let mut planned = self.for_member(0, Task { kernel, output: outputs[0], inputs, further_outputs });
        planned.absorb_all(&self.members[1..]);
        planned
    }

    /// The tasks that reduce the totals of the strips.
    pub fn ending(&self, slots: &mut Slots) -> Vec<PlannedTask> {
        let mut tasks = Vec::new();
        for (member, cut) in self.group.members.iter().enumerate() {
            let mut own = Vec::new();
            for touch in &cut.touches {
                if let Share::Total(reduction) = touch.share {
                    let adds = cut.kernel().is_some_and(Kernel::updates_output);
                    own.extend(self.reduction_of_totals(touch.view, reduction, adds, slots));
                }
            }
            tasks.extend(own.into_iter().map(|task| self.members[member].helper(task)));
        }
        tasks
    }

    /// If it `adds`, what the result holds is a further term.
    fn reduction_of_totals(
        &self,
        result: View,
        reduction: Reduction,
        adds: bool,
        slots: &mut Slots,
    ) -> Vec<Task<usize>> {
        let totals = self.totals[&result.place];
        let result =
            View { layout: Layout::packed(result.layout.dtype, shape_of([result.layout.elements()])), ..result };
        let mut sums = result;
        if adds {
            sums = View {
                place: slots.add(SlotKind::Scratch, result.layout.span(), Some(self.device)),
                offset: 0,
                ..result
            };
        }
        let mut nest = Nest::new(totals.shape());
        let value = nest.load(Access::of(&totals));
        nest.write(Access::of(&sums), value, Some(reduction));
        let addition = Task::new(Kernel::Map(Program::single(Function::Add, [0.0; 2])), result, vec![result, sums]);
        [nest.to_task()].into_iter().chain(adds.then_some(addition)).collect()
    }
}

/// One of several views of a slot that spans all their bytes, or else just those bytes.
fn covering<'a>(views: impl Iterator<Item = &'a View> + Clone) -> Option<View> {
    let start = views.clone().map(|view| view.offset).min()?;
    let end = views.clone().map(|view| view.bytes().end).max()?;
    let rank = |view: &&View| view.shape().iter().filter(|&&extent| extent > 1).count();
    let place = views.clone().next()?.place;
    let bytes = View { place, offset: start, layout: Layout::packed(DType::I8, shape_of([end - start])) };
    Some(views.filter(|view| view.bytes() == (start..end)).max_by_key(rank).copied().unwrap_or(bytes))
}
