//! The Cholesky factor, and Gaussian elimination with partial pivoting.

use std::ops::Range;

use ggmlrs_ir::Side::{Lower, Upper};

use super::{half, panel_width};
use crate::panel::{MAX_PANEL, Panel};
use crate::plan::lower::emitter::Emitter;
use crate::plan::view::View;

/// Up to this side, an update of one triangle computes both.
const MAX_WHOLE_UPDATE: usize = 256;

impl Emitter<'_> {
    pub(super) fn factor_in_place(&mut self, a: View) {
        let len = a.shape()[0];
        if len <= MAX_PANEL {
            return self.panel(Panel::Cholesky, &[a], &[]);
        }
        let middle = half(len, MAX_PANEL);
        let [first, corner, last] = [(0..middle, 0..middle), (0..middle, middle..len), (middle..len, middle..len)]
            .map(|(rows, columns)| a.block(rows, columns));
        self.factor_in_place(first);
        self.substitute(first.transposed(), Lower, false, corner);
        self.subtract_squares(last, corner);
        self.factor_in_place(last);
        self.fill(0.0, a.block(middle..len, 0..middle));
    }

    /// Takes `x'x` off the upper triangle of `target`, and perhaps off some of the lower.
    fn subtract_squares(&mut self, target: View, x: View) {
        let len = target.shape()[0];
        if len <= MAX_WHOLE_UPDATE {
            return self.subtract_product(target, x.transposed(), x);
        }
        let middle = half(len, MAX_PANEL);
        let [left, right] = [x.slice(1, 0, middle), x.rest(1, middle)];
        self.subtract_squares(target.block(0..middle, 0..middle), left);
        self.subtract_product(target.block(0..middle, middle..len), left.transposed(), right);
        self.subtract_squares(target.block(middle..len, middle..len), right);
    }

    /// Eliminates below the diagonal in some columns of a square matrix, and swaps rows only within those.
    pub(super) fn eliminate(&mut self, a: View, pivots: View, columns: Range<usize>) {
        let len = a.shape()[0];
        let Range { start, end } = columns;
        let width = panel_width(len - start);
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
