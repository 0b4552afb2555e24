//! Adding many rows by index, with atomic operations on integers. See `shaders/scatter_add.comp`.

use ggmlrs_runtime::{DType, Layout, Lookup, Result, Task, shape_of};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use super::workspace::sliced;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// Up to this many rows, adding them in order is quicker and rounds little.
const MAX_IN_ORDER: usize = 64;
/// Rows that are added in order go this many at a time, which keeps each invocation's share short.
const ROUND: usize = 1 << 12;
/// Columns go in strips of about this many cells, which bounds the workspace and keeps it in a large cache.
const STRIP_CELLS: usize = 1 << 21;
/// Where rows are contiguous, a tile has at least this many columns, so that it reads whole sectors of memory.
const MIN_SPAN: usize = 8;
/// Larger copies of a table would leave room for too few workgroups on a unit.
const MAX_SHARED_BYTES: usize = 48 << 10;
/// The least and the most elements for one workgroup.
const MIN_SHARE: usize = 8 * GROUP_SIZE;
const MAX_SHARE: usize = 256 * GROUP_SIZE;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Elect,
    FindTops,
    Add,
    Finish,
}

/// How the sums are laid out, in the shader's terms.
#[derive(Clone, Copy)]
struct Tables {
    slots: usize,
    span: usize,
    is_elected: bool,
    shared_cells: usize,
}

/// The 32-bit words of a cell.
fn cell_words(task: &Bound) -> usize {
    if task.is_double() { 5 } else { 4 }
}

impl Dispatches<'_> {
    pub(super) fn scatter_add(&mut self, task: &Bound) -> Result<()> {
        let [width, rows, ..] = task.inputs[0].layout.shape;
        let output_rows = task.output.layout.shape[1];
        if rows <= MAX_IN_ORDER {
            return self.scatter(task, true);
        }
        let tables = self.tables(task);
        let batches = task.walk().positions();
        let tile_cells = batches * tables.slots * tables.span;
        let strip = tables.span * (STRIP_CELLS / tile_cells).clamp(1, width.div_ceil(tables.span));
        let words = |count: usize| Layout::packed(DType::I32, shape_of([count]));
        let layouts = [
            words(strip / tables.span * tile_cells * cell_words(task)),
            words(if tables.is_elected { batches * output_rows } else { 0 }),
        ];
        if !self.has_room(&layouts) {
            return (0..rows).step_by(ROUND).try_for_each(|first| {
                let inputs = task.inputs.iter().map(|&input| sliced(input, 1, first..rows.min(first + ROUND)));
                self.scatter(&Task { inputs: inputs.collect(), ..task.clone() }, true)
            });
        }

        let [cells, elected] = self.reserve(layouts)?;
        let columns = |columns: std::ops::Range<usize>| Task {
            kernel: task.kernel.clone(),
            output: sliced(task.output, 0, columns.clone()),
            inputs: vec![sliced(task.inputs[0], 0, columns), task.inputs[1]],
            further_outputs: if tables.is_elected { vec![cells, elected] } else { vec![cells] },
        };
        if tables.is_elected {
            self.pass(Pass::Elect, &columns(0..1), Tables { span: 1, ..tables })?;
        }
        for first in (0..width).step_by(strip) {
            self.clear(cells);
            for pass in [Pass::FindTops, Pass::Add, Pass::Finish] {
                self.pass(pass, &columns(first..width.min(first + strip)), tables)?;
            }
        }
        Ok(())
    }

    fn tables(&self, task: &Bound) -> Tables {
        let values = &task.inputs[0].layout;
        let [width, rows, ..] = values.shape;
        let output_rows = task.output.layout.shape[1];
        let is_elected = output_rows > rows;
        let slots = output_rows.min(rows);
        // Where neighbouring rows are closer in memory than a row's elements, each column is a tile of its own.
        let widest = if values.strides[1] < values.strides[0] { 1 } else { width.next_power_of_two().min(GROUP_SIZE) };
        let mut span = widest;
        let bytes = MAX_SHARED_BYTES.min(self.gpu.adapter.driver_limits.max_compute_shared_memory_size as usize);
        // The shader's array has one word to spare.
        let room = (bytes / 4 - 1) / cell_words(task) / GROUP_SIZE * GROUP_SIZE;
        while span > MIN_SPAN && slots * span > room {
            span /= 2;
        }
        // A copy pays only if many rows meet in each slot.
        if slots * span <= room && rows >= 4 * slots {
            return Tables { slots, span, is_elected, shared_cells: (slots * span).next_multiple_of(GROUP_SIZE) };
        }
        Tables { slots, span: widest.min(4 * MIN_SPAN), is_elected, shared_cells: 0 }
    }

    fn pass(&mut self, pass: Pass, task: &Bound, tables: Tables) -> Result<()> {
        let Tables { slots, span, is_elected, shared_cells } = tables;
        let [values, indices] = [&task.inputs[0], &task.inputs[1]];
        let [width, rows, ..] = values.layout.shape;
        let walk = task.walk();
        let table_count = walk.positions() * width.div_ceil(span);
        let shared_cells = if pass == Pass::Finish { 0 } else { shared_cells };
        // Each copy costs its cells to hand in, so there are only as many as fill the device.
        let filling = (rows * span * table_count / (4 * self.gpu.adapter.limits.units)).max(2 * shared_cells);
        let elements = if shared_cells > 0 { filling.clamp(MIN_SHARE, MAX_SHARE) } else { MIN_SHARE };
        let share = elements.next_multiple_of(4 * GROUP_SIZE) / span;
        let visited = if pass == Pass::Finish { slots } else { rows };

        let status = self.status(Lookup::GetRowsBack)?;
        let counts = [rows, task.output.layout.shape[1], slots, width, share].map(|count| count as u32);
        let column_strides = [&task.output, values].map(|operand| stride(operand, 0));
        let row_strides = [&task.output, values, indices].map(|operand| stride(operand, 1));
        self.launch(Launch {
            shader: Shader::ScatterAdd,
            task,
            walk: &walk,
            constants: &[pass as u32, span as u32, is_elected.into(), shared_cells as u32],
            parameters: &[&status[..], &counts, &column_strides, &row_strides].concat(),
            groups: table_count * visited.div_ceil(share),
            work: 8 * share * span * ELEMENT_WORK,
        });
        Ok(())
    }
}
