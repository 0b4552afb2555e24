//! Gathering, scattering and sorting.

use super::rows::SERIAL_SEGMENT;
use super::{Lowering, Ref};
use crate::{DType, Kernel, SORT_RUN};

/// Rows are scattered in order, so only this many at a time keeps each thread's share short.
const SCATTER_ROWS: usize = 1 << 12;

impl Lowering<'_, '_> {
    /// Sets each position of `output` along an axis from the position of `input` that `source` gives. They have one
    /// type.
    pub fn gather(&mut self, axis: usize, output: Ref, input: Ref, source: impl Fn(usize) -> usize) {
        let dtype = if i32::try_from(input.shape()[axis]).is_ok() { DType::I32 } else { DType::I64 };
        let indices = self.table(dtype, output.shape()[axis], |index| source(index) as f64);
        self.emit(Kernel::GetRows, output.swapped(axis, 1), &[input.swapped(axis, 1), indices.swapped(0, 1)]);
    }

    pub fn get_rows(&mut self, output: Ref, table: Ref, indices: Ref) {
        let table = self.with_blocks_within(1, table);
        self.emit(Kernel::GetRows, output, &[table, indices.as_rows()]);
    }

    /// The inputs start with the rows and their indices. Sums start from zeros.
    pub fn scatter(&mut self, add: bool, output: Ref, inputs: &[Ref]) {
        if output.layout.dtype.is_quantised() {
            let blocks = self.converted(inputs[0], output.layout.dtype);
            return self.scatter(add, output.bits(), &[blocks.bits(), inputs[1]]);
        }
        let [rows, indices] = [self.plain(inputs[0]), inputs[1]].map(|input| self.apart(input, output));
        if add {
            self.fill(0.0, output);
        }
        let count = if rows.layout.is_empty() { 0 } else { rows.shape()[1] };
        for start in self.rounds(count.div_ceil(SCATTER_ROWS)).map(|round| round * SCATTER_ROWS) {
            let parts =
                [rows, indices.as_rows()].map(|operand| operand.slice(1, start, SCATTER_ROWS.min(count - start)));
            self.emit(Kernel::Scatter { add }, output, &parts);
        }
    }

    pub fn arg_max(&mut self, output: Ref, rows: Ref) {
        let (mut inputs, mut len) = (vec![rows], rows.shape()[0]);
        while len > SERIAL_SEGMENT {
            len = len.div_ceil(SERIAL_SEGMENT);
            let winners = self.temporary(DType::I32, rows.layout.with_extent(0, len).shape);
            self.emit(Kernel::ArgMax, winners, &inputs);
            inputs = vec![rows, winners];
        }
        self.emit(Kernel::ArgMax, output.reshaped(rows.layout.with_extent(0, 1).shape), &inputs);
    }

    pub fn sort(&mut self, descending: bool, output: Ref, rows: Ref) {
        let (mut kernel, mut inputs, mut run) = (Kernel::Sort { descending }, vec![rows], SORT_RUN);
        while run < rows.shape()[0] {
            let runs = self.temporary(DType::I64, rows.shape());
            self.emit(kernel, runs, &inputs);
            inputs = if rows.layout.dtype == DType::F64 { vec![runs, rows] } else { vec![runs] };
            (kernel, run) = (Kernel::Merge { run, descending }, 2 * run);
        }
        self.emit(kernel, output, &inputs);
    }

    pub fn top(&mut self, output: Ref, rows: Ref) {
        let order = self.temporary(DType::I32, rows.shape());
        self.sort(true, order, rows);
        self.copy(order.slice(0, 0, output.shape()[0]), output);
    }

    pub fn count_equal(&mut self, output: Ref, inputs: &[Ref]) {
        self.fill(0.0, output.words());
        if !inputs[0].layout.is_empty() {
            self.emit(Kernel::CountEqual, output, inputs);
        }
    }
}
