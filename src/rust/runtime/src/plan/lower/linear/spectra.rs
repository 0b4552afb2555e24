//! Eigenvalues and singular values, with their vectors.

use ggmlrs_ir::passes::expand::singular;
use ggmlrs_ir::{Linear, RANK};

use super::half;
use crate::DType;
use crate::kernel::Kernel;
use crate::panel::{JoinStage, MAX_PANEL, Spectral};
use crate::plan::lower::emitter::Emitter;
use crate::plan::tasks::Role;
use crate::plan::view::View;

/// The products that join blocks of up to this many rows take less time than the transfers to a GPU would.
const MAX_ON_CPU: usize = 256;

/// Some rows of a tridiagonal matrix, and the same columns.
#[derive(Clone, Copy)]
struct Block {
    first: usize,
    len: usize,
}

impl Block {
    /// Its two halves, or itself if it is small enough.
    fn parts(self) -> Vec<Self> {
        let Self { first, len } = self;
        if len <= MAX_PANEL {
            return vec![self];
        }
        let split = half(len, MAX_PANEL);
        vec![Self { first, len: split }, Self { first: first + split, len: len - split }]
    }
}

/// The joining of a block's halves.
struct Join {
    middle: usize,
    /// The inputs of [`Spectral::Join`], and then the outputs of its stages.
    operands: [View; 7],
    /// The vectors of the halves, and those of the whole.
    halves: [View; 2],
    vectors: View,
}

impl Emitter<'_> {
    fn spectral(&mut self, step: Spectral, outputs: &[View], inputs: &[View]) {
        self.role = Role::MayTravel;
        self.step(Kernel::Spectral(step), outputs, inputs);
    }

    /// Keeps the tasks that `emit` adds from going to the node's GPU.
    fn on_cpu_if<T>(&mut self, condition: bool, emit: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.tasks.len();
        let result = emit(self);
        if condition && self.pinned_gpu().is_some() {
            self.tasks[first..].iter_mut().for_each(|planned| planned.role = Role::OnCpu);
        }
        result
    }

    pub(super) fn eigen(&mut self, a: View, values: View, vectors: Option<View>) {
        let len = a.shape()[0];
        let [bands, reflectors] = self.tridiagonalise(a);
        let Some(vectors) = vectors else {
            let found = self.matrix(a, [len, 1]);
            self.spectral(Spectral::Block { first: 0 }, &[found], &[bands]);
            return self.copy(found, values);
        };
        let found = self.divide_and_conquer(bands, &[Block { first: 0, len }])[0];
        self.copy(found[0], values);
        self.on_copy(found[1], vectors, |this, vectors| this.reflect_back(reflectors, vectors));
    }

    /// The values and the vectors of blocks of a tridiagonal matrix, by Cuppen's method. Only its products are cubic.
    /// Each step is done for all blocks before the next, so the work passes to the CPU once for each halving.
    fn divide_and_conquer(&mut self, bands: View, blocks: &[Block]) -> Vec<[View; 2]> {
        let room = |this: &mut Self, len: usize| [1, len].map(|columns| this.matrix(bands, [len, columns]));
        let parts = Vec::from_iter(blocks.iter().flat_map(|block| block.parts()));
        if parts.len() == blocks.len() {
            let solve = |&Block { first, len }: &Block| {
                let found = room(self, len);
                self.spectral(Spectral::Block { first }, &found, &[bands]);
                found
            };
            return blocks.iter().map(solve).collect();
        }

        let mut of_parts = self.divide_and_conquer(bands, &parts).into_iter();
        let mut found = Vec::new();
        let mut joins = Vec::new();
        for &Block { first, len } in blocks {
            let mut next = || of_parts.next().expect("each part has been solved");
            let [upper_values, upper] = next();
            if len <= MAX_PANEL {
                found.push([upper_values, upper]);
                continue;
            }
            let [lower_values, lower] = next();
            let split = upper.shape()[0];
            let poles = self.on_cpu_if(true, |this| this.stacked([upper_values, lower_values]));
            let edges = [upper.rest(0, split - 1), lower.slice(0, 0, 1)].map(View::transposed);
            let edges = self.on_cpu_if(split <= MAX_ON_CPU, |this| this.stacked(edges));
            let [values, vectors] = room(self, len);
            let mixing = self.matrix(bands, [len, len]);
            let [roots, weights] = [2, 1].map(|rows| self.matrix_like(bands, DType::I64, [rows, len]));
            let operands = [bands, poles, edges, roots, weights, values, mixing];
            joins.push(Join { middle: first + split, operands, halves: [upper, lower], vectors });
            found.push([values, vectors]);
        }
        for (stage, outputs) in [(JoinStage::Roots, 3..4), (JoinStage::Weights, 4..5), (JoinStage::Vectors, 5..7)] {
            for &Join { middle, ref operands, halves: [upper, _], .. } in &joins {
                let step = Spectral::Join { middle, split: upper.shape()[0], stage };
                self.spectral(step, &operands[outputs.clone()], &operands[..outputs.start]);
            }
        }
        for Join { operands: [.., mixing], halves: [upper, lower], vectors, .. } in joins {
            for (block, start) in [(upper, 0), (lower, upper.shape()[0])] {
                let rows = |matrix: View| matrix.slice(0, start, block.shape()[0]);
                self.on_cpu_if(mixing.shape()[0] <= MAX_ON_CPU, |this| {
                    let product = this.product(block, rows(mixing));
                    this.copy(product, rows(vectors));
                });
            }
        }
        found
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
