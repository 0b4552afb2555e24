//! Rows read or written by index.

use ggmlrs_runtime::{DType, Lookup, Result, Task, Walk};

use super::cut::Cut;
use super::line::{Line, first_rows, rebind_lines};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

/// As [`Lookup::check`], without a call for a good index.
#[inline(always)]
pub fn check(lookup: Lookup, index: i64, count: usize) -> Result<usize> {
    if (index as u64) < count as u64 { Ok(index as usize) } else { Err(lookup.error(index, count)) }
}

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
        let walk = task.walk();
        let table = &task.inputs[0].layout;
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

    /// For rows of one element, which is a `T` on both sides.
    unsafe fn get_each<T: Copy>(&self, chunk: usize) -> Result<()> {
        let strides = self.walk.axes[0].strides;
        for (run, offsets) in self.walk.runs(self.cut.range(chunk)) {
            let [output, table, indices] = [(self.output, 0), (self.table, 1), (self.indices, 2)]
                .map(|(line, operand)| line.shifted(offsets[operand]).with_stride(strides[operand]));
            for index in 0..run.len() {
                // SAFETY: see the module above; the index is checked.
                unsafe {
                    let row = check(Lookup::GetRows, indices.get_index(index), self.rows)?;
                    *output.element::<T>(index) = *table.shifted(row * self.row_stride).element(index);
                }
            }
        }
        Ok(())
    }
}

impl Work for GetRows {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.table.dtype {
                dtype if self.len != 1 || dtype != self.output.dtype => {}
                DType::F32 | DType::I32 => return self.get_each::<u32>(chunk),
                DType::F64 | DType::I64 => return self.get_each::<u64>(chunk),
                _ => {}
            }
        }
        for offsets in self.cut.range(chunk).map(|row| self.walk.offsets(row)) {
            // SAFETY: see the module above; the index is checked. An output that converts is contiguous F32.
            unsafe {
                let row = check(Lookup::GetRows, self.indices.shifted(offsets[2]).get_index(0), self.rows)?;
                let from = self.table.shifted(offsets[1] + row * self.row_stride);
                let to = self.output.shifted(offsets[0]);
                match to.as_floats() {
                    Some(floats) => from.read::<V>(self.len, floats),
                    None => from.copy_to(self.len, to),
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output.rebind(places[0]);
        self.table.rebind(places[1]);
        self.indices.rebind(places[2]);
    }
}

/// The columns that one chunk has, of all rows of one matrix. So rows are written in order, whatever the threads do.
const STRIP: usize = 256;

/// Rows that replace others.
pub struct Scatter {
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
    pub fn new(task: &Task<Address>) -> Self {
        let batches = task.walk();
        let [width, rows, ..] = task.inputs[0].layout.shape;
        let strips = Cut { items: width, per_chunk: STRIP };
        Self {
            lines: first_rows(task),
            row_strides: task.operands().map(|operand| operand.layout.strides[1]).collect(),
            output_rows: task.output.layout.shape[1],
            rows,
            strips,
            cut: Cut::by_cost(batches.positions() * strips.chunks(), rows * width.min(STRIP)),
            batches,
        }
    }

    /// For one column, which is of `T` on both sides. The lines go from row to row.
    unsafe fn put_each<T: Copy>(&self, [output, values, indices]: [Line; 3]) -> Result<()> {
        for row in 0..self.rows {
            // SAFETY: see the module above; the index is checked.
            unsafe {
                let target = check(Lookup::SetRows, indices.get_index(row), self.output_rows)?;
                *output.element::<T>(target) = *values.element(row);
            }
        }
        Ok(())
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
            let offsets = self.batches.offsets(item / self.strips.chunks());
            let columns = self.strips.range(item % self.strips.chunks());
            let line = |operand: usize, row: usize| {
                self.lines[operand].shifted(offsets[operand] + row * self.row_strides[operand])
            };
            if self.strips.items == 1 && self.lines[0].dtype == self.lines[1].dtype {
                let lines = [0, 1, 2].map(|operand| line(operand, 0).with_stride(self.row_strides[operand]));
                // SAFETY: the caller's promise.
                let done = unsafe {
                    match lines[0].dtype {
                        DType::F32 | DType::I32 => Some(self.put_each::<u32>(lines)),
                        DType::F64 | DType::I64 => Some(self.put_each::<u64>(lines)),
                        _ => None,
                    }
                };
                if done.transpose()?.is_some() {
                    continue;
                }
            }
            for row in 0..self.rows {
                // SAFETY: see the module above; the index is checked.
                unsafe {
                    let target = check(Lookup::SetRows, line(2, row).get_index(0), self.output_rows)?;
                    let from = line(1, row).skip(columns.start);
                    let to = line(0, target).skip(columns.start);
                    if from.dtype == to.dtype {
                        from.copy_to(columns.len(), to);
                    } else {
                        from.read::<V>(columns.len(), buffer);
                        to.write::<V>(columns.len(), buffer);
                    }
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
