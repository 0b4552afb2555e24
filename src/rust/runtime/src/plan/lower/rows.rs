//! Reductions, softmax and norms.

use ggmlrs_ir::around;
use ggmlrs_ir::passes::expand::{norm_in_passes, soft_max_in_passes};

use super::emitter::Emitter;
use crate::kernel::{Kernel, MAX_INPUTS};
use crate::plan::view::View;
use crate::{Layout, RANK, Reduction};

/// Longer rows are reduced in segments, so that one row can use a whole device and sums stay pairwise.
const LONG_ROW: usize = 1 << 16;
const SEGMENT: usize = 1 << 14;

impl Emitter<'_> {
    /// Room for reductions of `input`, with one extent changed.
    pub fn totals(&mut self, input: View, axis: usize, extent: usize) -> View {
        self.temporary(input.layout.dtype.accumulator(), input.layout.with_extent(axis, extent).shape)
    }

    fn reduce_rows(&mut self, reduction: Reduction, output: View, mut rows: View) {
        // Very short rows are not worth a kernel of their own. These tasks fuse into one program.
        let len = rows.shape()[0];
        if (2..=MAX_INPUTS).contains(&len) {
            let mut total = rows.slice(0, 0, 1);
            for index in 1..len - 1 {
                total = self.mapped(reduction.function(), &[total, rows.slice(0, index, 1)]);
            }
            return self.map(reduction.function(), output, &[total, rows.slice(0, len - 1, 1)]);
        }
        // Long sums and maxima are cut into segments only after they have been fused.
        while reduction == Reduction::Product && rows.shape()[0] > LONG_ROW {
            let segments = self.totals(rows, 0, rows.shape()[0].div_ceil(SEGMENT));
            self.emit(Kernel::Reduce { reduction, scale: 1.0 }, segments, &[rows]);
            rows = segments;
        }
        self.emit(Kernel::Reduce { reduction, scale: 1.0 }, output, &[rows]);
    }

    /// Reduces along each axis where `output` has 1.
    pub fn reduce_axes(&mut self, reduction: Reduction, output: View, input: View) {
        if input.layout.is_empty() {
            return self.fill(reduction.identity(), output);
        }
        let is_reduced = |axis: usize| output.shape()[axis] == 1;
        let mut rest = input;
        while let Some(axis) = (0..RANK).find(|&axis| is_reduced(axis) && rest.shape()[axis] > 1) {
            // The reduced axes that follow become part of this one, if they lie in order.
            let Layout { shape, strides, .. } = &mut rest.layout;
            for next in (axis + 1..RANK).take_while(|&next| is_reduced(next)) {
                if strides[next] == strides[axis] * shape[axis] {
                    shape[axis] *= std::mem::replace(&mut shape[next], 1);
                }
            }
            let is_last = rest.layout.with_extent(axis, 1).shape == output.shape();
            let totals = if is_last { output } else { self.totals(rest, axis, 1) };
            self.reduce_rows(reduction, totals.swapped(0, axis), rest.swapped(0, axis));
            rest = totals;
        }
        self.copy(rest, output);
    }

    /// The sum of the tiles of `input` that have the shape of `output`.
    pub fn sum_tiles(&mut self, output: View, input: View) {
        let mut rest = self.packed(input);
        for axis in (0..RANK).rev().filter(|&axis| input.shape()[axis] != output.shape()[axis]) {
            let sums = self.totals(rest, axis, output.shape()[axis]);
            let [before, after] = around(&sums.shape(), axis);
            let tile_len = before * output.shape()[axis];
            let tiles = rest.reshaped([tile_len, input.shape()[axis] / output.shape()[axis], after]);
            self.reduce_rows(Reduction::Sum, sums.reshaped([1, tile_len, after]), tiles.swapped(0, 1));
            rest = sums;
        }
        self.copy(rest, output);
    }

    pub fn soft_max(&mut self, masked: bool, output: View, rows: View) {
        if rows.shape()[0] <= LONG_ROW {
            self.emit(Kernel::SoftMax { masked }, output, &[rows]);
        } else {
            self.formula(output, &[rows], |rows| soft_max_in_passes(rows[0], masked));
        }
    }

    pub fn norm(&mut self, centre: bool, epsilon: f32, output: View, rows: View) {
        if rows.shape()[0] <= LONG_ROW {
            self.emit(Kernel::Norm { centre, epsilon }, output, &[rows]);
        } else {
            self.formula(output, &[rows], |rows| norm_in_passes(rows[0], centre, epsilon));
        }
    }
}
