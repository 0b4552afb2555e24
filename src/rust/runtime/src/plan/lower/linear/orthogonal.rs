//! Reductions by Householder reflectors: to a triangular matrix, and to a tridiagonal one.

use ggmlrs_ir::Side::{Lower, Upper};

use super::half;
use crate::Function;
use crate::panel::{MAX_PANEL, Panel};
use crate::plan::lower::emitter::Emitter;
use crate::plan::view::View;

/// Applying more reflectors at once costs more in their core than it gains in the products.
const MAX_BLOCK: usize = 128;

impl Emitter<'_> {
    pub(super) fn qr(&mut self, a: View, r: View, reflectors: Option<View>) {
        let [rows, columns, ..] = a.shape();
        let count = columns.min(rows - 1);
        let reduced = self.copied(a);
        let reflectors = reflectors.unwrap_or_else(|| self.matrix(a, [rows, count]));
        self.through_packed(a.layout.dtype, reflectors, |this, reflectors| {
            this.fill(0.0, reflectors);
            for start in (0..count).step_by(MAX_BLOCK) {
                let end = count.min(start + MAX_BLOCK);
                let block = reflectors.block(start..rows, start..end);
                this.triangularise(reduced.block(start..rows, start..end), block);
                this.reflect_in_place(block, true, reduced.block(start..rows, end..columns));
            }
        });
        self.formula(r, &[reduced.slice(0, 0, r.shape()[0])], |x| x[0].triangle(Upper));
    }

    /// For a matrix with more rows than columns.
    fn triangularise(&mut self, a: View, reflectors: View) {
        let [rows, columns, ..] = a.shape();
        let width = self.panel_width(rows);
        if columns <= width {
            return self.panel(Panel::Householder, &[a, reflectors], &[]);
        }
        let middle = half(columns, width);
        let first = reflectors.slice(1, 0, middle);
        self.triangularise(a.slice(1, 0, middle), first);
        self.reflect_in_place(first, true, a.rest(1, middle));
        self.triangularise(a.block(middle..rows, middle..columns), reflectors.block(middle..rows, middle..columns));
    }

    /// As [`ggmlrs_ir::Term::reflect`], for one block of reflectors.
    fn reflect_in_place(&mut self, block: View, transposed: bool, x: View) {
        if x.layout.is_empty() {
            return;
        }
        let core = self.product(block.transposed(), block);
        self.map_with(Function::Scale, [0.5, 0.0], core.diagonal(), &[core.diagonal()]);
        let weights = self.product(block.transposed(), x);
        self.substitute(core, if transposed { Lower } else { Upper }, false, weights);
        self.subtract_product(x, block, weights);
    }

    /// Multiplies `x` by the `Q` of the reflectors of [`Self::tridiagonalise`].
    pub(super) fn reflect_back(&mut self, reflectors: View, x: View) {
        let len = x.shape()[0];
        for start in (0..len - 1).step_by(MAX_BLOCK).rev() {
            let block = reflectors.block(start + 1..len, start..(len - 1).min(start + MAX_BLOCK));
            self.reflect_in_place(block, false, x.rest(0, start + 1));
        }
    }

    /// From the lower triangle of a matrix, its tridiagonal form as [`crate::panel::Spectral`] takes it, and the
    /// reflectors that lead there. Each of those starts one row below the diagonal.
    pub(super) fn tridiagonalise(&mut self, lower: View) -> [View; 2] {
        let len = lower.shape()[0];
        let [a, reflectors] = [(); 2].map(|()| self.matrix(lower, [len, len]));
        let bands = self.matrix(lower, [2, len]);
        self.formula(a, &[lower], |x| x[0].mirrored(Lower));
        self.fill(0.0, reflectors);
        // The updates of a panel's steps are held back, and are then made by one product.
        for start in (0..len).step_by(MAX_PANEL) {
            let end = len.min(start + MAX_PANEL);
            let updates = self.matrix(lower, [len, end - start]);
            for step in start..end {
                let so_far = |row: usize| {
                    [reflectors.block(row..len, start..step + 1), updates.block(row..len, 0..step + 1 - start)]
                };
                let [u, w] = so_far(step);
                self.panel(Panel::Reflect, &[u, bands.slice(1, step, 1)], &[a.block(step..len, step..step + 1), w]);
                if step + 1 < len {
                    let [u, w] = so_far(step + 1);
                    let rest = a.block(step + 1..len, step + 1..len);
                    let image = self.product(rest.transposed(), u.rest(1, step - start));
                    self.panel(Panel::Correct, &[w], &[image, u]);
                }
            }
            if end < len {
                let parts = [reflectors.block(end..len, start..end), updates.rest(0, end)];
                let half = self.product(parts[0], parts[1].transposed());
                let rest = a.block(end..len, end..len);
                // Adding the two halves first keeps the matrix exactly symmetric.
                let whole = self.mapped(Function::Add, &[half, half.transposed()]);
                self.map(Function::Sub, rest, &[rest, whole]);
            }
        }
        [bands, reflectors]
    }
}
