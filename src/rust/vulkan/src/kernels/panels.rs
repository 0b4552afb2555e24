//! The small steps of decompositions. See `shaders/panel.glsl`.

use ggmlrs_runtime::panel::{MAX_PANEL, MAX_TRIANGLE, Panel, Side};
use ggmlrs_runtime::{Layout, Result};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use super::workspace::sliced;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// Most steps wait for memory more than they compute, so a workgroup has only this many rows or invocations.
const SMALL_GROUP: usize = 64;
/// Each workgroup of a QR step adds up what all of them found.
const MAX_HOUSEHOLDER_GROUPS: usize = GROUP_SIZE;
const MAX_SHORT_ROWS: usize = 1 << 13;
/// An invocation goes through all the swaps, and a workgroup through all rows for a dot product.
const MAX_SQUARE_ROWS: usize = 1 << 16;
const MAX_TALL_ROWS: usize = 1 << 26;
/// As in `shaders/swap.comp`.
const SWAPPED_COLUMNS: usize = 8;
/// Each invocation follows up to this many swaps sooner than a dispatch for that would.
const MAX_UNTRACED: usize = 128;
/// Swaps stash this many elements at a time, or one column of each matrix.
const MAX_STASHED: usize = 1 << 24;

pub fn has_kernel(panel: Panel, layouts: &[Layout]) -> bool {
    layouts[0].shape[0] <= if panel == Panel::Householder { MAX_TALL_ROWS } else { MAX_SQUARE_ROWS }
}

/// A dispatch of one of the shaders that include `shaders/panel.glsl`.
#[derive(Clone, Copy)]
struct Step<'a> {
    shader: Shader,
    /// The size of a workgroup, and then the shader's own.
    constants: &'a [usize],
    /// The workgroups of one matrix, and the elements that each of them touches.
    groups: usize,
    touched: usize,
    /// The parameters `step`, `first` and `count`.
    numbers: [usize; 3],
}

impl Dispatches<'_> {
    pub(super) fn panel(&mut self, task: &Bound, panel: Panel) -> Result<()> {
        match panel {
            Panel::Cholesky => self.cholesky(task),
            Panel::Substitute { side, is_unit } => self.substitute(task, side, is_unit),
            Panel::Eliminate { first } => self.eliminate(task, first)?,
            Panel::Swap { first, is_reversed } => self.swap(task, first, is_reversed)?,
            Panel::Householder => self.householder(task)?,
            Panel::Reflect | Panel::Correct => self.tridiagonal(task, panel)?,
        }
        Ok(())
    }

    fn cholesky(&mut self, task: &Bound) {
        let side = task.output.layout.shape[0].next_power_of_two().max(8);
        let touched = 4 * SMALL_GROUP * side;
        let step =
            Step { shader: Shader::Cholesky, constants: &[SMALL_GROUP, side], groups: 1, touched, numbers: [0; 3] };
        self.launch_step(task, step, (task.walk().positions() * side).div_ceil(SMALL_GROUP));
    }

    fn substitute(&mut self, task: &Bound, side: Side, is_unit: bool) {
        let [rows, columns, ..] = task.output.layout.shape;
        let invocations = if rows <= MAX_PANEL { MAX_PANEL } else { MAX_TRIANGLE };
        // More columns share the reading of the triangle, and leave fewer workgroups.
        let quads = if columns >= 16 * self.gpu.adapter.limits.units { 4 } else { 1 };
        let constants = &[invocations, quads, (side == Side::Upper).into(), is_unit.into()];
        let groups = columns.div_ceil(4 * quads);
        self.step(task, Step { shader: Shader::Substitute, constants, groups, touched: rows * rows, numbers: [0; 3] });
    }

    fn eliminate(&mut self, task: &Bound, first: usize) -> Result<()> {
        let [rows, columns, ..] = task.output.layout.shape;
        let groups = rows.div_ceil(SMALL_GROUP);
        let task = self.with_stash(task, [MAX_PANEL + 2, 2 * (groups + 1)])?;
        for step in 0..=columns {
            let touched = 2 * SMALL_GROUP * MAX_PANEL;
            self.step(
                &task,
                Step {
                    shader: Shader::Eliminate,
                    constants: &[GROUP_SIZE],
                    groups,
                    touched,
                    numbers: [step, first, 0],
                },
            );
        }
        Ok(())
    }

    fn swap(&mut self, task: &Bound, first: usize, is_reversed: bool) -> Result<()> {
        let columns = task.output.layout.shape[1];
        let count = task.inputs[0].layout.shape[0];
        if count == 0 {
            return Ok(());
        }
        let at_once = (MAX_STASHED / (2 * count * task.walk().positions())).clamp(1, columns);
        let mut part = self.with_stash(task, [2 * count, at_once + 1])?;
        let is_traced = count > MAX_UNTRACED;
        let constants = &[SMALL_GROUP, is_reversed.into(), is_traced.into()];
        let down = (2 * count).div_ceil(SMALL_GROUP);
        for start in (0..columns).step_by(at_once) {
            part.output = sliced(task.output, 1, start..columns.min(start + at_once));
            let moving = [down * part.output.layout.shape[1].div_ceil(SWAPPED_COLUMNS), 4 * SWAPPED_COLUMNS];
            // The workgroups of each step, and the elements for an invocation.
            let steps = [[down, count / 8], moving, moving];
            for (step, [groups, own]) in steps.into_iter().enumerate().skip((!is_traced).into()) {
                let touched = SMALL_GROUP * own;
                self.step(
                    &part,
                    Step { shader: Shader::Swap, constants, groups, touched, numbers: [step, first, count] },
                );
            }
        }
        Ok(())
    }

    fn householder(&mut self, task: &Bound) -> Result<()> {
        let [rows, columns, ..] = task.output.layout.shape;
        let chunk = if rows <= MAX_SHORT_ROWS { SMALL_GROUP } else { GROUP_SIZE };
        let own_rows = rows.div_ceil(MAX_HOUSEHOLDER_GROUPS).next_multiple_of(chunk);
        let groups = rows.div_ceil(own_rows);
        let task = self.with_stash(task, [MAX_PANEL + 1, 2 * (groups + 1)])?;
        for step in 0..=columns {
            let touched = 2 * own_rows * columns;
            self.step(
                &task,
                Step {
                    shader: Shader::Householder,
                    constants: &[GROUP_SIZE, chunk],
                    groups,
                    touched,
                    numbers: [step, 0, own_rows],
                },
            );
        }
        Ok(())
    }

    fn tridiagonal(&mut self, task: &Bound, panel: Panel) -> Result<()> {
        let [rows, columns, ..] = task.output.layout.shape;
        let by_rows = rows.div_ceil(SMALL_GROUP);
        let task = self.with_stash(task, [(rows + 2 * by_rows).max(2 * columns), 1])?;
        // The invocations and the stage of each dispatch, and its workgroups.
        let stages = match panel {
            Panel::Reflect => [([GROUP_SIZE, 0], by_rows), ([SMALL_GROUP, 1], by_rows)],
            _ => [([GROUP_SIZE, 2], 2 * columns - 1), ([GROUP_SIZE, 3], by_rows)],
        };
        for (constants, groups) in &stages {
            let touched = (2 * rows * columns).div_ceil(*groups);
            self.step(
                &task,
                Step { shader: Shader::Tridiagonal, constants, groups: *groups, touched, numbers: [0; 3] },
            );
        }
        Ok(())
    }

    /// The task with one more output, which has a matrix of these extents for each of its own.
    fn with_stash(&mut self, task: &Bound, [rows, columns]: [usize; 2]) -> Result<Bound> {
        let shape = task.output.layout.with_extent(0, rows).with_extent(1, columns).shape;
        let mut task = task.clone();
        task.further_outputs.extend(self.reserve([Layout::packed(task.output.layout.dtype, shape)])?);
        Ok(task)
    }

    fn step(&mut self, task: &Bound, step: Step) {
        self.launch_step(task, step, task.walk().positions() * step.groups);
    }

    fn launch_step(&mut self, task: &Bound, step: Step, all_groups: usize) {
        let walk = task.walk();
        let [rows, columns, ..] = task.output.layout.shape;
        let mut strides = [0; 10];
        for (pair, operand) in strides.chunks_mut(2).zip(task.operands()) {
            pair.copy_from_slice(&[0, 1].map(|axis| stride(operand, axis)));
        }
        let counts = [walk.positions(), step.groups, rows, columns].into_iter().chain(step.numbers);
        let mut constants = Vec::from_iter(step.constants.iter().map(|&constant| constant as u32));
        constants.insert(1, self.gpu.adapter.divides_doubles_exactly.into());
        self.launch(Launch {
            shader: step.shader,
            task,
            walk: &walk,
            constants: &constants,
            parameters: &Vec::from_iter(counts.map(|count| count as u32).chain(strides)),
            groups: all_groups,
            work: step.touched * ELEMENT_WORK,
        });
    }
}
