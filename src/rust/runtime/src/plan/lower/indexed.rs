//! Gathering, scattering and sorting.

use super::emitter::Emitter;
use super::scans::has_interleaved_rows;
use crate::device::Backend;
use crate::kernel::{Kernel, SORT_RUN, Task};
use crate::plan::view::View;
use crate::{DType, Layout};

/// Rows replace others in order, so only this many at a time keeps each thread's share short.
const SCATTER_ROWS: usize = 1 << 12;
/// The elements of which one invocation finds the largest.
const TOURNAMENT_SEGMENT: usize = 64;
/// The length of the blocks among which the top elements are sought. Longer ones are slow to read on a GPU.
const MIN_BLOCK: usize = 4;
const MAX_BLOCK: usize = 16;

/// From this length on, a GPU sorts a row faster by digits than by merging.
const MIN_BY_RADIX: usize = 1 << 15;

/// The blocks of a row among which its `count` top elements are sought. If they can, the chosen ones make a single run.
fn blocks_for_top(len: usize, count: usize) -> usize {
    len.div_ceil((SORT_RUN / count).clamp(MIN_BLOCK, MAX_BLOCK))
}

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
        let at_once = if add { count.max(1) } else { SCATTER_ROWS };
        for start in self.rounds(count.div_ceil(at_once)).map(|round| round * at_once) {
            let parts = [rows, indices.as_rows()].map(|view| view.slice(1, start, at_once.min(count - start)));
            self.emit(Kernel::Scatter { add }, output, &parts);
        }
    }

    /// A long row plays a tournament: the winners of its segments make up a shorter row.
    pub fn arg_max(&mut self, output: View, rows: View) {
        let mut inputs = vec![rows];
        let mut len = rows.shape()[0];
        while len > TOURNAMENT_SEGMENT {
            len = len.div_ceil(TOURNAMENT_SEGMENT);
            let winners = self.shorter_rows(rows, DType::I32, len);
            self.emit(Kernel::ArgMax, winners, &inputs);
            inputs = vec![rows, winners];
        }
        self.through_packed(DType::I32, output, |this, output| {
            this.emit(Kernel::ArgMax, output.reshaped(rows.layout.with_extent(0, 1).shape), &inputs);
        });
    }

    /// Room for `len` elements for each of `rows`. If neighbouring rows are closer in memory than a row's elements, they
    /// are here too, so that a kernel writes in the order in which it reads.
    fn shorter_rows(&mut self, rows: View, dtype: DType, len: usize) -> View {
        let mut shape = rows.layout.with_extent(0, len).shape;
        if !has_interleaved_rows(rows) {
            return self.temporary(dtype, shape);
        }
        shape.swap(0, 1);
        self.temporary(dtype, shape).swapped(0, 1)
    }

    /// The positions of the k largest elements of each row, where k is the length of the output's rows.
    ///
    /// Cut a row into blocks, and rank those by their largest elements. An element outside the first k blocks then has
    /// k others before it, so only those blocks need to be sorted. Finding them is the same problem on a shorter row.
    pub fn top(&mut self, output: View, rows: View) {
        let count = output.shape()[0];
        let len = rows.shape()[0];
        if len <= SORT_RUN {
            return self.emit(Kernel::Top { block_len: 1 }, output, &[rows]);
        }
        let blocks = blocks_for_top(len, count);
        if blocks < 2 * count {
            let order = self.temporary(DType::I32, rows.shape());
            self.sort(true, order, rows);
            return self.copy(order.slice(0, 0, count), output);
        }
        let is_half = matches!(rows.layout.dtype, DType::F16 | DType::BF16);
        let rows = if is_half { self.converted(rows, DType::F32) } else { rows };
        let largest = self.shorter_rows(rows, rows.layout.dtype, blocks);
        self.emit(Kernel::Largest, largest, &[rows]);
        let chosen = self.temporary(DType::I32, output.shape());
        self.top(chosen, largest);
        self.emit(Kernel::Top { block_len: len.div_ceil(blocks) }, output, &[rows, chosen]);
    }

    /// The positions and the values of [`Self::top`], if a sort by digits finds them. That has the values at hand,
    /// where gathering them would take a third of the time.
    pub fn top_by_radix(&mut self, outputs: [View; 2], rows: View) -> bool {
        let [count, len] = [outputs[0], rows].map(|view| view.shape()[0]);
        let suits = matches!(rows.layout.dtype, DType::F32 | DType::I32)
            && blocks_for_top(len, count) < 2 * count
            && self.sorts_by_radix(rows);
        if suits {
            let [order, values] = outputs.map(|output| {
                let is_ready = count == len && output.layout.is_contiguous() && output.place != rows.place;
                if is_ready { output } else { self.temporary(output.layout.dtype, rows.shape()) }
            });
            self.radix_sort(true, order, Some(values), rows);
            for (sorted, output) in [order, values].into_iter().zip(outputs).filter(|(sorted, output)| sorted != output)
            {
                self.copy(sorted.slice(0, 0, count), output);
            }
        }
        suits
    }

    fn sorts_by_radix(&self, rows: View) -> bool {
        let [order, entries] = [DType::I32, DType::I64].map(|dtype| Layout::packed(dtype, rows.shape()));
        let can_sort = |gpu: &dyn Backend| {
            // The CPU could not take over.
            let holds_all =
                [entries, rows.layout].iter().all(|layout| layout.span() <= gpu.device().info().max_allocation);
            holds_all && gpu.supports(&Kernel::RadixPass { pass: 0, descending: true }, &[order, rows.layout])
        };
        rows.shape()[0] >= MIN_BY_RADIX && self.pinned_gpu().is_some_and(can_sort)
    }

    /// A merge sort, whose last pass writes the positions.
    pub fn sort(&mut self, descending: bool, output: View, rows: View) {
        if self.sorts_by_radix(rows) {
            return self.radix_sort(descending, output, None, rows);
        }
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

    /// `values` is contiguous and apart from the rows.
    fn radix_sort(&mut self, descending: bool, output: View, values: Option<View>, rows: View) {
        let last = if rows.layout.dtype == DType::F64 { 7 } else { 3 };
        let mut inputs = vec![rows];
        for pass in 0..last {
            let entries = self.temporary(DType::I64, rows.shape());
            self.emit(Kernel::RadixPass { pass, descending }, entries, &inputs);
            inputs = vec![rows, entries];
        }
        let kernel = Kernel::RadixPass { pass: last, descending };
        match values {
            Some(values) => self.push(Task { further_outputs: vec![values], ..Task::new(kernel, output, inputs) }),
            None => self.emit(kernel, output, &inputs),
        }
    }

    pub fn count_equal(&mut self, output: View, inputs: &[View]) {
        self.fill(0.0, output.words());
        if !inputs[0].layout.is_empty() {
            self.emit(Kernel::CountEqual, output, inputs);
        }
    }
}
