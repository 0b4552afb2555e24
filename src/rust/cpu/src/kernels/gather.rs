//! Rows picked by index.

use ggmlrs_core::{Error, Result, Task, Walk};

use super::line::Line;
use super::{Cut, Scratch, Work};
use crate::memory::Address;
use crate::simd::Vector;

pub struct GetRows {
    walk: Walk,
    output: Line,
    table: Line,
    indices: Address,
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
            indices: task.inputs[1].place,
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
                let index = self.indices.0.add(offsets[2]).cast::<i32>().read();
                let row = usize::try_from(index)
                    .ok()
                    .filter(|&row| row < self.rows)
                    .ok_or_else(|| Error::bad_row(index, self.rows))?;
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
