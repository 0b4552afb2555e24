//! The Cholesky factor, and Gaussian elimination with partial pivoting.

use std::ops::Range;

use ggmlrs_ir::Side::{Lower, Upper};

use super::half;
use crate::panel::{MAX_PANEL, Panel};
use crate::plan::lower::emitter::Emitter;
use crate::plan::view::View;

/// Up to this many rows, an update of one triangle computes both. A GPU needs larger products to fill it.
const MAX_WHOLE_ROWS: usize = 256;
const MAX_WHOLE_ROWS_ON_GPU: usize = 1024;

impl Emitter<'_> {
    pub(super) fn cholesky(&mut self, a: View) {
        self.factor_in_place(a);
        // A single panel clears its own lower triangle.
        if a.shape()[0] > MAX_PANEL {
            self.formula(a, &[a], |x| x[0].triangle(Upper));
        }
    }

    /// Turns some rows of a matrix, from their diagonal to its last column, into those of its Cholesky factor.
    fn factor_in_place(&mut self, a: View) {
        let [len, columns, ..] = a.shape();
        if len <= MAX_PANEL {
            let square = a.slice(1, 0, len);
            self.panel(Panel::Cholesky, &[square], &[]);
            return self.substitute(square.transposed(), Lower, false, a.block(0..len, len..columns));
        }
        let middle = half(len, MAX_PANEL);
        self.factor_in_place(a.slice(0, 0, middle));
        self.subtract_squares(a.block(middle..len, middle..columns), a.block(0..middle, middle..columns));
        self.factor_in_place(a.block(middle..len, middle..columns));
    }

    /// Takes the first rows of `x'x` off `target`, from their diagonal on and perhaps before it.
    fn subtract_squares(&mut self, target: View, x: View) {
        let [len, columns, ..] = target.shape();
        if len <= if self.pinned_gpu().is_some() { MAX_WHOLE_ROWS_ON_GPU } else { MAX_WHOLE_ROWS } {
            return self.subtract_product(target, x.slice(1, 0, len).transposed(), x);
        }
        let middle = half(len, MAX_PANEL);
        self.subtract_squares(target.slice(0, 0, middle), x);
        self.subtract_squares(target.block(middle..len, middle..columns), x.rest(1, middle));
    }

    /// Eliminates below the diagonal in some columns of a square matrix, and swaps rows only within those.
    pub(super) fn eliminate(&mut self, a: View, pivots: View, columns: Range<usize>) {
        let len = a.shape()[0];
        let Range { start, end } = columns;
        let width = self.panel_width(len - start);
        if columns.len() <= width {
            let outputs = [a.block(start..len, columns.clone()), pivots.slice(0, start, columns.len())];
            return self.panel(Panel::Eliminate { first: start }, &outputs, &[]);
        }
        let middle = start + half(columns.len(), width);
        let swap = |this: &mut Self, steps: Range<usize>, within: Range<usize>| {
            let kernel = Panel::Swap { first: steps.start, is_reversed: false };
            this.panel(kernel, &[a.block(0..len, within)], &[pivots.slice(0, steps.start, steps.len())]);
        };
        self.eliminate(a, pivots, start..middle);
        swap(self, start..middle, middle..end);
        let corner = a.block(start..middle, middle..end);
        self.substitute(a.block(start..middle, start..middle), Lower, true, corner);
        self.subtract_product(a.block(middle..len, middle..end), a.block(middle..len, start..middle), corner);
        self.eliminate(a, pivots, middle..end);
        swap(self, middle..end, start..middle);
    }

    /// Solves in place, with the results of [`Self::eliminate`].
    pub(super) fn solve(&mut self, factors: View, pivots: View, transposed: bool, x: View) {
        let swap = |this: &mut Self| this.panel(Panel::Swap { first: 0, is_reversed: transposed }, &[x], &[pivots]);
        if transposed {
            self.substitute(factors.transposed(), Lower, false, x);
            self.substitute(factors.transposed(), Upper, true, x);
            swap(self);
        } else {
            swap(self);
            self.substitute(factors, Lower, true, x);
            self.substitute(factors, Upper, false, x);
        }
    }
}
