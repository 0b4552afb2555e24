//! Decompositions and solvers. Each halves its matrix until the parts are [panels](crate::panel), and joins those with
//! products. So one algorithm serves every backend, at nearly the speed of its products, and can be interrupted.

mod eliminations;
mod fourier;
mod orthogonal;
mod sparse;
mod spectra;

use std::ops::Range;

use ggmlrs_ir::{Linear, Pattern, Side};

use super::emitter::Emitter;
use crate::kernel::{Kernel, Task};
use crate::nested::Nested;
use crate::panel::{MAX_PANEL, MAX_TRIANGLE, Panel};
use crate::plan::view::View;
use crate::{DType, Function, Precision};

/// One thread of the CPU does a panel, whose work is its rows times the square of its columns.
const MAX_PANEL_WORK: usize = 1 << 22;
const MAX_TALL_PANEL: usize = 16;

/// Where to cut `len` rows or columns in two, so that the first part is whole panels of this width.
fn half(len: usize, width: usize) -> usize {
    (len / 2).next_multiple_of(width)
}

impl View {
    fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        self.slice(0, rows.start, rows.len()).slice(1, columns.start, columns.len())
    }

    fn transposed(self) -> Self {
        self.swapped(0, 1)
    }

    /// The diagonal of a square matrix, as a column.
    fn diagonal(self) -> Self {
        let mut column = self.slice(1, 0, 1);
        column.layout.strides[0] += self.layout.strides[1];
        column
    }
}

impl Emitter<'_> {
    /// Writes each result that has an output.
    pub fn linear(&mut self, linear: &Linear, inputs: &[View], outputs: &[Option<View>]) {
        let a = inputs[0];
        let first = outputs[0].expect("the first result is always needed");
        match *linear {
            Linear::Require(ref message) => {
                let [flags, checked] = [inputs[1], a].map(|input| self.copied(input));
                self.nested(Nested::Require(message.clone()), &[flags, checked], &[checked]);
                self.copy(checked, first);
            }
            Linear::Cholesky => self.on_copy(a, first, Self::cholesky),
            Linear::TriangularSolve(side) => {
                self.on_copy(inputs[1], first, |this, x| this.substitute(a, side, false, x));
            }
            Linear::Lu => {
                let pivots = outputs[1].unwrap_or_else(|| self.matrix_like(a, DType::I32, [a.shape()[0], 1]));
                self.on_copy(a, first, |this, factors| this.eliminate(factors, pivots, 0..a.shape()[0]));
            }
            Linear::Solve { transposed } => {
                self.on_copy(inputs[3], first, |this, x| this.solve(inputs[1], inputs[2], transposed, x));
            }
            Linear::LogDeterminant if a.layout.is_empty() => self.fill(0.0, first),
            Linear::LogDeterminant => {
                self.formula(first, &[inputs[1].diagonal()], |x| {
                    x[0].apply(Function::Abs).apply(Function::Log).sum_along(0)
                });
            }
            Linear::SparseProduct { .. } => self.sparse_product(a, inputs[1], Pattern::pair(inputs)[0], first),
            Linear::Fourier => self.fourier(inputs, first, outputs[1]),
            Linear::Qr => self.qr(a, first, outputs[1]),
            Linear::Eigen { .. } => self.eigen(a, first, outputs.get(1).copied().flatten()),
            Linear::Svd { .. } => self.svd(a, outputs),
        }
    }

    /// The most columns of a panel with this many rows. A GPU shares the rows among its workgroups.
    fn panel_width(&self, rows: usize) -> usize {
        if self.pinned_gpu().is_some() {
            return MAX_PANEL;
        }
        1 << (MAX_PANEL_WORK / rows).isqrt().clamp(1, MAX_TALL_PANEL).ilog2()
    }

    /// Has `change` work in place on a contiguous copy of `input`, which ends up in `output`.
    fn on_copy(&mut self, input: View, output: View, change: impl FnOnce(&mut Self, View)) {
        self.through_packed(output.layout.dtype, output, |this, copy| {
            this.copy(input, copy);
            change(this, copy);
        });
    }

    /// A temporary matrix for each of the batch of `like`.
    fn matrix_like(&mut self, like: View, dtype: DType, [rows, columns]: [usize; 2]) -> View {
        self.temporary(dtype, like.layout.with_extent(0, rows).with_extent(1, columns).shape)
    }

    /// A temporary of the type and the batch of `like`.
    fn matrix(&mut self, like: View, extents: [usize; 2]) -> View {
        self.matrix_like(like, like.layout.dtype, extents)
    }

    /// `outputs` and `inputs` may interleave in memory, as the blocks of one matrix do.
    fn panel(&mut self, panel: Panel, outputs: &[View], inputs: &[View]) {
        self.step(Kernel::Panel(panel), outputs, inputs);
    }

    fn step(&mut self, kernel: Kernel, outputs: &[View], inputs: &[View]) {
        if !outputs[0].layout.is_empty() {
            self.push(Task {
                kernel,
                output: outputs[0],
                inputs: inputs.to_vec(),
                further_outputs: outputs[1..].to_vec(),
            });
        }
    }

    /// The product of `a` and `b`, in a temporary.
    fn product(&mut self, a: View, b: View) -> View {
        let product = self.matrix(b, [a.shape()[0], b.shape()[1]]);
        self.emit(Kernel::MatMul(Precision::Exact), product, &[a.transposed(), b]);
        product
    }

    fn subtract_product(&mut self, target: View, a: View, b: View) {
        let product = self.product(a, b);
        self.map(Function::Sub, target, &[target, product]);
    }

    /// Solves `matrix X = x` in place, from one triangle.
    fn substitute(&mut self, matrix: View, side: Side, is_unit: bool, x: View) {
        let len = matrix.shape()[0];
        let most = if self.pinned_gpu().is_some() { MAX_TRIANGLE } else { MAX_PANEL };
        if len <= most {
            return self.panel(Panel::Substitute { side, is_unit }, &[x], &[matrix]);
        }
        let middle = half(len, most);
        let [early, late] = if side == Side::Lower { [0..middle, middle..len] } else { [middle..len, 0..middle] };
        let rows = |range: &Range<usize>| x.slice(0, range.start, range.len());
        self.substitute(matrix.block(early.clone(), early.clone()), side, is_unit, rows(&early));
        self.subtract_product(rows(&late), matrix.block(late.clone(), early.clone()), rows(&early));
        self.substitute(matrix.block(late.clone(), late.clone()), side, is_unit, rows(&late));
    }
}
