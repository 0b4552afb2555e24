//! Turns each long run of tiny tasks on the CPU into one scalar program.
//!
//! A loop over single numbers in R leaves tens of thousands of such tasks, and starting one takes far longer than its
//! arithmetic. So the tasks are run symbolically, element by element. A copy then costs nothing, and a slot that only
//! such tasks touch never exists. A value that a later run needs goes there through a slot of spilled values.

mod kernels;
mod program;

use std::collections::HashMap;
use std::sync::Arc;

use self::program::{Draft, Number};
use super::tasks::{PlannedTask, Role, SlotKind, Slots};
use super::view::View;
use crate::device::{Backend, DeviceKind};
use crate::kernel::Kernel;
use crate::{DType, Layout, shape_of};

/// Fewer tasks are left to fusion, unless they are in the body of a loop.
const MIN_RUN: usize = 32;

/// The tasks stay in their order. Each has its position among the `backends`.
pub fn gather(
    tasks: Vec<PlannedTask>,
    slots: &mut Slots,
    backends: &[Arc<dyn Backend>],
    is_loop_body: bool,
) -> Vec<PlannedTask> {
    let min_run = if is_loop_body { 2 } else { MIN_RUN };
    if tasks.len() < min_run {
        return tasks;
    }
    let is_cpu = Vec::from_iter(backends.iter().map(|backend| backend.device().info().kind == DeviceKind::Cpu));
    let is_tiny = |planned: &PlannedTask| is_cpu[planned.backend] && kernels::is_tiny(&planned.task);
    let belong_together = |a: &PlannedTask, b: &PlannedTask| a.backend == b.backend && is_tiny(a) && is_tiny(b);
    let lengths = Vec::from_iter(tasks.chunk_by(belong_together).map(<[PlannedTask]>::len));
    if lengths.iter().all(|&len| len < min_run) {
        return tasks;
    }
    let mut tasks = tasks.into_iter();
    let runs: Vec<Vec<PlannedTask>> = lengths.into_iter().map(|len| tasks.by_ref().take(len).collect()).collect();

    let mut machine = Machine::new(&runs, min_run, slots);
    for run in runs.iter().filter(|run| run.len() >= min_run) {
        machine.begin_program();
        run.iter().for_each(|planned| kernels::execute(&mut machine, &planned.task));
    }
    let mut drafts = machine.drafts.into_iter();
    let replaced = |run: Vec<PlannedTask>| match run.len() >= min_run {
        true => Vec::from_iter(one_task(drafts.next().expect("each long run has a program"), &run)),
        false => run,
    };
    runs.into_iter().flat_map(replaced).collect()
}

/// There is none if nothing needs what the run computes.
fn one_task(draft: Draft, run: &[PlannedTask]) -> Option<PlannedTask> {
    let (last, earlier) = run.split_last().expect("a run has tasks");
    let mut planned = PlannedTask::new(draft.into_task()?, last.node, Role::Plain);
    planned.absorb_all(run);
    planned.backend = last.backend;
    planned.writes_in_place = last.writes_in_place || earlier.iter().any(|planned| planned.writes_in_place);
    Some(planned)
}

/// Runs tasks on the numbers of programs, and not on values.
struct Machine<'a> {
    slots: &'a mut Slots,
    /// For each slot, whether its elements must be read from memory and written there.
    is_in_memory: Vec<bool>,
    /// For the other slots, by slot and offset, the position of the program that has each element, and its number there.
    held: HashMap<(usize, usize), (usize, Number)>,
    /// By slot and then by offset, the elements in memory that the current program has read or written.
    seen: HashMap<usize, HashMap<usize, Number>>,
    /// The last is the current one.
    drafts: Vec<Draft>,
}

impl<'a> Machine<'a> {
    fn new(runs: &[Vec<PlannedTask>], min_run: usize, slots: &'a mut Slots) -> Self {
        let mut is_in_memory = Vec::from_iter((0..slots.count()).map(|slot| !slots.is_scratch(slot)));
        for run in runs {
            for task in run.iter().map(|planned| &planned.task) {
                match task.kernel {
                    _ if run.len() < min_run => task.operands().for_each(|view| is_in_memory[view.place] = true),
                    Kernel::GetRows => is_in_memory[task.inputs[0].place] = true,
                    Kernel::Scatter { .. } => is_in_memory[task.output.place] = true,
                    _ => {}
                }
            }
        }
        Self { slots, is_in_memory, held: HashMap::new(), seen: HashMap::new(), drafts: Vec::new() }
    }

    fn begin_program(&mut self) {
        self.seen.clear();
        self.drafts.push(Draft::default());
    }

    fn draft(&mut self) -> &mut Draft {
        self.drafts.last_mut().expect("a program has begun")
    }

    /// `element` is a view of just one.
    fn read(&mut self, element: View) -> Number {
        let View { place, offset, .. } = element;
        if self.is_in_memory[place] {
            let known = self.seen.get(&place).and_then(|seen| seen.get(&offset)).copied();
            let number = known.unwrap_or_else(|| self.draft().load(element, None));
            self.seen.entry(place).or_default().insert(offset, number);
            return number;
        }
        let current = self.drafts.len() - 1;
        let number = match self.held.get(&(place, offset)) {
            Some(&(program, number)) if program == current => return number,
            Some(&(program, number)) => self.brought_from(program, number),
            // Only one of ggml's views can show what was never written.
            None => self.draft().constant(0.0),
        };
        self.held.insert((place, offset), (current, number));
        number
    }

    fn write(&mut self, element: View, number: Number) {
        let View { place, offset, .. } = element;
        if self.is_in_memory[place] {
            self.draft().store(element, None, number);
            self.seen.entry(place).or_default().insert(offset, number);
        } else {
            self.held.insert((place, offset), (self.drafts.len() - 1, number));
        }
    }

    /// A number of an earlier program, in the current one.
    fn brought_from(&mut self, program: usize, number: Number) -> Number {
        let earlier = &mut self.drafts[program];
        if let Some(value) = earlier.value_of(number) {
            return self.draft().constant(value);
        }
        let place = *earlier.spills.get_or_insert_with(|| self.slots.add(SlotKind::Scratch, 0, None));
        let element =
            View { place, offset: self.slots[place].bytes, layout: Layout::packed(DType::F64, shape_of([1])) };
        self.slots[place].bytes += element.layout.span();
        earlier.store(element, None, number);
        self.draft().load(element, None)
    }
}
