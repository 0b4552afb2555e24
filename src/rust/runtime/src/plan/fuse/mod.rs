//! Fuses tasks, so that their intermediates never reach memory.
//!
//! Element-wise programs, gathers, sums, maxima and the thinnest products are all loop nests ([`nest`]). [`inline`]
//! moves producers into their readers, also through the joins that [`pieces`] dissolves, and [`merge`] joins nests that
//! go over the same positions. Both go by dependence, and not by the order of the tasks. Between the two,
//! [`neighbours`] and [`prologue`] fold short programs into products and norms. [`strips`] runs what is still apart on
//! one strip of its data after another, and [`schedule`] fixes how each fused task is run.

mod cost;
mod from_task;
mod inline;
mod merge;
mod narrow;
mod neighbours;
mod nest;
mod pieces;
mod projection;
mod prologue;
mod schedule;
mod strips;
mod to_task;

use std::sync::Arc;

use self::neighbours::fuse_neighbours;
use self::nest::Nest;
use super::Passes;
use super::place::Placement;
use super::tasks::{PlannedTask, Slots};
use crate::device::{Backend, DeviceKind};
use crate::kernel::{Kernel, Task};

/// The kernel for reductions takes rows up to this length, and that for products with one row takes sums up to it.
const MAX_ROW: usize = 1 << 16;
/// Those kernels, and the one for gathers, waste their vectors on shorter rows.
const MIN_ROW: usize = 32;

/// The first passes, which need the backend of each task but no devices for the slots.
pub fn inline(tasks: Vec<PlannedTask>, slots: &mut Slots, backends: &[Arc<dyn Backend>]) -> Vec<PlannedTask> {
    let tasks = pieces::dissolve(tasks, slots);
    inline::inline(tasks, slots, backends)
}

/// The passes after [`inline()`].
pub fn fuse(mut tasks: Vec<PlannedTask>, slots: &mut Slots, placement: &Placement, passes: Passes) -> Vec<PlannedTask> {
    for planned in &mut tasks {
        let backend = &placement.backends[planned.backend];
        let is_on_cpu = slots.devices[placement.devices[planned.backend]].info().kind == DeviceKind::Cpu;
        if runs_better_as_nest(&planned.task, is_on_cpu)
            && let Some(task) = Nest::of(planned).map(|nest| nest.to_task())
            && backend.supports(&task.kernel, &task.layouts())
        {
            planned.task = task;
        }
    }
    if passes.join {
        // A gate is better left to the product after it than to the one before, since the two products that feed it can
        // then run together. So products take no epilogue until the prologues are folded.
        tasks = fuse_neighbours(tasks, slots, &placement.backends, |producer| !matches!(producer, Kernel::MatMul(_)));
        prologue::fold(&mut tasks, slots, placement);
        tasks = fuse_neighbours(tasks, slots, &placement.backends, |_| true);
        tasks = merge::merge(tasks, slots, &placement.backends);
    }
    if passes.strips {
        tasks = strips::mine(tasks, slots, placement);
    }
    tasks = schedule::schedule(tasks, slots, placement);
    if passes.join {
        narrow::narrow(&mut tasks, slots, &placement.backends);
    }
    tasks
}

/// Whether a task that may be a nest has shapes that do not suit its own kernel.
fn runs_better_as_nest(task: &Task<usize>, is_on_cpu: bool) -> bool {
    let Some(largest) = task.inputs.iter().map(|input| input.layout).max_by_key(|layout| layout.elements()) else {
        return false;
    };
    let is_packed = largest.strides[0] == largest.dtype.size();
    let has_good_rows = is_packed && (MIN_ROW..=MAX_ROW).contains(&largest.shape[0]);
    match task.kernel {
        Kernel::Reduce { .. } | Kernel::Distance => !has_good_rows,
        Kernel::MatMul(_) if is_on_cpu => {
            // Its kernels need long runs along one axis, and share out only the rows.
            let [depth, rows] = [largest.shape[0], largest.shape[1]];
            let is_across = largest.strides[1] == largest.dtype.size() && rows >= MIN_ROW;
            let has_runs = is_across || (is_packed && depth >= MIN_ROW);
            !has_runs || (depth > MAX_ROW && largest.rows() < if is_across { MAX_ROW } else { MIN_ROW })
        }
        Kernel::MatMul(_) => !has_good_rows,
        Kernel::GetRows => {
            task.output.shape()[0] < MIN_ROW || task.output.layout.strides[0] != task.inputs[0].layout.strides[0]
        }
        _ => false,
    }
}
