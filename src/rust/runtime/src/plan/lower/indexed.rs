//! Gathering, scattering and sorting.

use super::emitter::Emitter;
use super::scans::SERIAL_SEGMENT;
use crate::DType;
use crate::kernel::{Kernel, SORT_RUN};
use crate::plan::view::View;

/// Rows are scattered in order, so only this many at a time keeps each thread's share short.
const SCATTER_ROWS: usize = 1 << 12;

impl Emitter<'_> {
    pub fn get_rows(&mut self, output: View, table: View, indices: View) {
        let table = self.with_blocks_within(1, table);
        self.emit(Kernel::GetRows, output, &[table, indices.as_rows()]);
    }

    pub fn add_rows(&mut self, output: View, rows: View, indices: View) {
        self.fill(0.0, output);
        self.scatter(true, output, rows, indices);
    }

    /// In place, `table` is `output`, and is not copied.
    pub fn set_rows(&mut self, output: View, rows: View, indices: View, table: View) {
        self.copy(table, output);
        if output.layout.dtype.is_quantised() {
            let blocks = self.converted(rows, output.layout.dtype);
            self.scatter(false, output.bits(), blocks.bits(), indices);
        } else {
            let rows = self.dequantised(rows);
            self.scatter(false, output, rows, indices);
        }
    }

    fn scatter(&mut self, add: bool, output: View, rows: View, indices: View) {
        let [rows, indices] = [rows, indices].map(|input| self.apart_from(input, output));
        let count = if rows.layout.is_empty() { 0 } else { rows.shape()[1] };
        for start in self.rounds(count.div_ceil(SCATTER_ROWS)).map(|round| round * SCATTER_ROWS) {
            let parts = [rows, indices.as_rows()].map(|view| view.slice(1, start, SCATTER_ROWS.min(count - start)));
            self.emit(Kernel::Scatter { add }, output, &parts);
        }
    }

    /// A long row plays a tournament: the winners of its segments make up a shorter row.
    pub fn arg_max(&mut self, output: View, rows: View) {
        let mut inputs = vec![rows];
        let mut len = rows.shape()[0];
        while len > SERIAL_SEGMENT {
            len = len.div_ceil(SERIAL_SEGMENT);
            let winners = self.temporary(DType::I32, rows.layout.with_extent(0, len).shape);
            self.emit(Kernel::ArgMax, winners, &inputs);
            inputs = vec![rows, winners];
        }
        self.through_packed(DType::I32, output, |this, output| {
            this.emit(Kernel::ArgMax, output.reshaped(rows.layout.with_extent(0, 1).shape), &inputs);
        });
    }

    /// A merge sort, whose last pass writes the positions.
    pub fn sort(&mut self, descending: bool, output: View, rows: View) {
        let mut kernel = Kernel::Sort { descending };
        let mut inputs = vec![rows];
        let mut run = SORT_RUN;
        while run < rows.shape()[0] {
            let runs = self.temporary(DType::I64, rows.shape());
            self.emit(kernel, runs, &inputs);
            inputs = if rows.layout.dtype == DType::F64 { vec![runs, rows] } else { vec![runs] };
            kernel = Kernel::Merge { run, descending };
            run *= 2;
        }
        self.emit(kernel, output, &inputs);
    }

    pub fn count_equal(&mut self, output: View, inputs: &[View]) {
        self.fill(0.0, output.words());
        if !inputs[0].layout.is_empty() {
            self.emit(Kernel::CountEqual, output, inputs);
        }
    }
}
