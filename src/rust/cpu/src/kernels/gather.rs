//! Rows read or written by index.

use ggmlrs_core::{Lookup, Result, Task, Walk};

use super::line::Line;
use super::{Cut, Scratch, Work, first_rows};
use crate::memory::Address;
use crate::simd::Vector;

pub struct GetRows {
    walk: Walk,
    output: Line,
    table: Line,
    indices: Line,
    len: usize,
    rows: usize,
    row_stride: usize,
    cut: Cut,
}

impl GetRows {
    pub fn new(task: &Task<Address>) -> Self {
        let (walk, table) = (task.walk(), &task.inputs[0].layout);
        Self {
            output: Line::along(&task.output, 0),
            table: Line::along(&task.inputs[0], 0),
            indices: Line::along(&task.inputs[1], 0),
            len: table.shape[0],
            rows: table.shape[1],
            row_stride: table.strides[1],
            cut: Cut::by_cost(walk.positions(), table.shape[0] + 16),
            walk,
        }
    }
}

impl Work for GetRows {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for offsets in self.cut.range(chunk).map(|row| self.walk.offsets(row)) {
            // SAFETY: see the module above; the index is checked. An output that converts is contiguous F32.
            unsafe {
                let row = Lookup::GetRows.check(self.indices.shifted(offsets[2]).get_index(0), self.rows)?;
                let (from, to) =
                    (self.table.shifted(offsets[1] + row * self.row_stride), self.output.shifted(offsets[0]));
                match to.as_floats() {
                    Some(floats) => from.read::<V>(self.len, floats),
                    None => from.copy_to(self.len, to),
                }
            }
        }
        Ok(())
    }
}

/// The columns that one chunk has, of all rows of one matrix. So rows are written in order, whatever the threads do.
const STRIP: usize = 256;

pub struct Scatter {
    add: bool,
    batches: Walk,
    /// Of the output, the rows and the indices, as are the strides.
    lines: Vec<Line>,
    row_strides: Vec<usize>,
    output_rows: usize,
    rows: usize,
    strips: Cut,
    cut: Cut,
}

impl Scatter {
    pub fn new(task: &Task<Address>, add: bool) -> Self {
        let (batches, [width, rows, ..]) = (task.walk(), task.inputs[0].layout.shape);
        let strips = Cut { items: width, per_chunk: STRIP };
        Self {
            add,
            lines: first_rows(task),
            row_strides: task.operands().map(|operand| operand.layout.strides[1]).collect(),
            output_rows: task.output.layout.shape[1],
            rows,
            strips,
            cut: Cut::by_cost(batches.positions() * strips.chunks(), rows * width.min(STRIP)),
            batches,
        }
    }
}

impl Work for Scatter {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [buffer] = scratch.arrays([STRIP]);
        for item in self.cut.range(chunk) {
            let (offsets, columns) =
                (self.batches.offsets(item / self.strips.chunks()), self.strips.range(item % self.strips.chunks()));
            let line = |operand: usize, row: usize| {
                self.lines[operand].shifted(offsets[operand] + row * self.row_strides[operand])
            };
            for row in 0..self.rows {
                // SAFETY: see the module above; the index is checked.
                unsafe {
                    let target = Lookup::of_scatter(self.add).check(line(2, row).get_index(0), self.output_rows)?;
                    let (from, to) = (line(1, row).skip(columns.start), line(0, target).skip(columns.start));
                    if !self.add && from.dtype == to.dtype {
                        from.copy_to(columns.len(), to);
                        continue;
                    }
                    from.read::<V>(columns.len(), buffer);
                    if self.add {
                        (0..columns.len()).for_each(|column| *buffer.add(column) += to.get(column));
                    }
                    to.write::<V>(columns.len(), buffer);
                }
            }
        }
        Ok(())
    }
}
