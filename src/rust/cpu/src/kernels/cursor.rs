//! Steps through a [`Walk`] without dividing for each row.

use std::ops::Range;

use ggmlrs_runtime::{MAX_OPERANDS, Walk};

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    walk: &'a Walk,
    /// The number of the present row, which is a run along the first axis, and the position within that.
    row: usize,
    column: usize,
    /// The rows that follow it along the second axis.
    rows_left: usize,
    row_offsets: [usize; MAX_OPERANDS],
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(walk: &'a Walk, position: usize) -> Self {
        let extent = walk.axes[0].extent;
        let (row, column) = if position < extent { (0, position) } else { (position / extent, position % extent) };
        let rows = walk.axes.get(1).map_or(1, |axis| axis.extent);
        let within = if row < rows { row } else { row % rows };
        Self { walk, row, column, rows_left: rows - 1 - within, row_offsets: walk.offsets(position - column) }
    }

    #[inline(always)]
    pub fn left_in_row(&self) -> usize {
        self.walk.axes[0].extent - self.column
    }

    #[inline(always)]
    pub fn offset(&self, operand: usize) -> usize {
        self.row_offsets[operand] + self.column * self.walk.axes[0].strides[operand]
    }

    #[inline(always)]
    pub fn advance(&mut self, len: usize) {
        self.column += len;
        let extent = self.walk.axes[0].extent;
        if self.column < extent {
            return;
        }
        if self.rows_left == 0 || self.column > extent {
            *self = Self::new(self.walk, self.row * extent + self.column);
            return;
        }
        (self.row, self.column, self.rows_left) = (self.row + 1, 0, self.rows_left - 1);
        for (offset, stride) in self.row_offsets.iter_mut().zip(self.walk.axes[1].strides) {
            *offset += stride;
        }
    }

    /// Gives `each` a cursor at the start of each run of the next `len` positions, and that run's place among them.
    #[inline(always)]
    pub fn over_runs(mut self, len: usize, mut each: impl FnMut(&Self, Range<usize>)) {
        let mut done = 0;
        while done < len {
            let run = self.left_in_row().min(len - done);
            each(&self, done..done + run);
            self.advance(run);
            done += run;
        }
    }
}
