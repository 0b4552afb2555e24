//! Eigenvalues and singular values, with their vectors.

use ggmlrs_ir::passes::expand::singular;
use ggmlrs_ir::{Linear, RANK};

use super::half;
use crate::kernel::Kernel;
use crate::panel::{MAX_PANEL, Spectral};
use crate::plan::lower::emitter::Emitter;
use crate::plan::tasks::Role;
use crate::plan::view::View;

impl Emitter<'_> {
    fn spectral(&mut self, step: Spectral, outputs: &[View], inputs: &[View]) {
        self.role = Role::MayTravel;
        self.step(Kernel::Spectral(step), outputs, inputs);
    }

    pub(super) fn eigen(&mut self, a: View, values: View, vectors: Option<View>) {
        let len = a.shape()[0];
        let [bands, reflectors] = self.tridiagonalise(a);
        let Some(vectors) = vectors else {
            let found = self.matrix(a, [len, 1]);
            self.spectral(Spectral::Block { first: 0 }, &[found], &[bands]);
            return self.copy(found, values);
        };
        let found = self.divide_and_conquer(bands, 0, len);
        self.copy(found[0], values);
        self.on_copy(found[1], vectors, |this, vectors| this.reflect_back(reflectors, vectors));
    }

    /// The values and the vectors of a block of a tridiagonal matrix, by Cuppen's method. Only its products are cubic.
    fn divide_and_conquer(&mut self, bands: View, first: usize, len: usize) -> [View; 2] {
        let [values, vectors] = [1, len].map(|columns| self.matrix(bands, [len, columns]));
        if len <= MAX_PANEL {
            self.spectral(Spectral::Block { first }, &[values, vectors], &[bands]);
            return [values, vectors];
        }
        let split = half(len, MAX_PANEL);
        let [upper_values, upper] = self.divide_and_conquer(bands, first, split);
        let [lower_values, lower] = self.divide_and_conquer(bands, first + split, len - split);
        let poles = self.stacked([upper_values, lower_values]);
        let edges = self.stacked([upper.rest(0, split - 1).transposed(), lower.slice(0, 0, 1).transposed()]);
        let mixing = self.matrix(bands, [len, len]);
        self.spectral(Spectral::Join { middle: first + split, split }, &[values, mixing], &[bands, poles, edges]);
        for (block, start) in [(upper, 0), (lower, split)] {
            let rows = |matrix: View| matrix.slice(0, start, block.shape()[0]);
            let product = self.product(block, rows(mixing));
            self.copy(product, rows(vectors));
        }
        [values, vectors]
    }

    /// Two columns as one.
    fn stacked(&mut self, [upper, lower]: [View; 2]) -> View {
        let split = upper.shape()[0];
        let both = self.matrix(upper, [split + lower.shape()[0], 1]);
        self.copy(upper, both.slice(0, 0, split));
        self.copy(lower, both.rest(0, split));
        both
    }

    /// `outputs` are the values, and perhaps the left and the right vectors.
    pub(super) fn svd(&mut self, a: View, outputs: &[Option<View>]) {
        let [rows, side, ..] = a.shape();
        if rows > side {
            let vectors = outputs[1..].iter().any(Option::is_some);
            return self.formulas(outputs, &[a], |x| {
                let [r, reflectors] = x[0].qr();
                let values = r.then(Linear::Svd { vectors });
                let left = || reflectors.reflect(values.sibling(1).padded([0; RANK], x[0].shape(), 0.0), false);
                if vectors { vec![values, left(), values.sibling(2)] } else { vec![values] }
            });
        }
        let mut found = vec![self.matrix(a, [side, 1])];
        let has_vectors = outputs[1..].iter().any(Option::is_some);
        if has_vectors {
            found.push(self.matrix(a, [side, side]));
        }
        if side <= MAX_PANEL {
            let packed = self.copied(a);
            self.spectral(Spectral::Jacobi, &found, &[packed]);
        } else {
            let wanted = Vec::from_iter(found.iter().copied().map(Some));
            self.formulas(&wanted, &[a], |x| singular::by_polar_factor(x[0], has_vectors));
        }
        let inputs = [&[a], &found[..]].concat();
        self.formulas(outputs, &inputs, |x| match has_vectors {
            true => vec![x[1], singular::left_vectors(x[0], x[2]), x[2]],
            false => vec![x[1]],
        });
    }
}
