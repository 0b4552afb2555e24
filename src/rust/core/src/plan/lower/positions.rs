//! Counting, and the embeddings of positions.

use super::{Lowering, Ref};
use crate::Function::{Add, Cos, Div, Mul, Scale, Sin, Sub};
use crate::{DType, Kernel, Pairing, Rope, shape_of};

impl Lowering<'_> {
    /// The vector 0, 1, 2 and so on.
    pub fn counted(&mut self, len: usize) -> Ref {
        let ones = self.table(DType::F32, 1, |_| 1.0).with_axis(0, len.saturating_sub(1), 0);
        let counts = self.temporary(DType::F32, shape_of([len]));
        if len > 0 {
            self.fill(0.0, counts.slice(0, 0, 1));
            self.running_sum(counts.rest(0, 1), ones);
        }
        counts
    }

    pub fn sequence(&mut self, start: f32, step: f32, output: Ref) {
        let counts = self.counted(output.shape()[0]);
        self.map_with(Scale, [step, start], output, &[counts]);
    }

    pub fn embed_timesteps(&mut self, max_period: f32, output: Ref, timesteps: Ref) {
        let half = output.shape()[0] / 2;
        let frequencies =
            self.table(DType::F32, half, |index| f64::from(max_period).powf(-(index as f64) / half as f64));
        let angles = self.mapped(Mul, &[frequencies, timesteps.as_rows()]);
        self.map(Cos, output.slice(0, 0, half), &[angles]);
        self.map(Sin, output.slice(0, half, half), &[angles]);
        self.fill(0.0, output.rest(0, 2 * half));
    }

    /// For each pair and token.
    fn angles(&mut self, rope: &Rope, tokens: usize, positions: Ref, factors: Option<Ref>) -> Ref {
        let mut positions = self.packed(positions).reshaped([tokens, rope.positions_per_token()]);
        if rope.positions_per_token() > 1 {
            let own = self.temporary(DType::I32, shape_of([tokens, rope.pairs()]));
            self.gather(1, own, positions, |pair| rope.section(pair).0);
            positions = own;
        }
        let frequencies = self.table(DType::F32, rope.pairs(), |pair| rope.frequency(pair));
        let angles = self.mapped(Mul, &[frequencies, positions.swapped(0, 1).swapped(1, 2)]);
        factors.map_or(angles, |factors| self.mapped(Div, &[angles, factors.slice(0, 0, rope.pairs())]))
    }

    pub fn rope(&mut self, rope: &Rope, output: Ref, inputs: &[Ref]) {
        let (pairs, angles) = (rope.pairs(), self.angles(rope, output.shape()[2], inputs[1], inputs.get(2).copied()));
        let [cosines, sines] = [(Cos, 1.0), (Sin, if rope.backward { -1.0 } else { 1.0 })].map(|(function, sign)| {
            let values = self.mapped(function, &[angles]);
            self.scaled(values, sign * rope.magnitude())
        });
        let halves = |rows: Ref| match rope.pairing {
            Pairing::Neighbours => [0, 1].map(|start| rows.every(0, start, 2, pairs)),
            _ => [0, pairs].map(|start| rows.slice(0, start, pairs)),
        };
        let ([x, y], [new_x, new_y]) = (halves(self.apart(inputs[0].slice(0, 0, 2 * pairs), output)), halves(output));
        for (function, to, factors) in [(Sub, new_x, [cosines, sines]), (Add, new_y, [sines, cosines])] {
            let terms = [self.mapped(Mul, &[x, factors[0]]), self.mapped(Mul, &[y, factors[1]])];
            self.map(function, to, &terms);
        }
        self.copy(inputs[0].rest(0, 2 * pairs), output.rest(0, 2 * pairs));
    }

    pub fn relative_positions(&mut self, output: Ref, table: Ref) {
        let (side, [width, _, planes, blocks, batches]) = (output.shape()[1], table.shape());
        let distances = self.table(DType::I32, side * side, |index| (side - 1 - index % side + index / side) as f64);
        self.emit(
            Kernel::GetRows,
            output.reshaped([width, side * side, planes, blocks, batches]),
            &[table, distances.swapped(0, 1)],
        );
    }

    pub fn add_relative_positions(&mut self, output: Ref, inputs: &[Ref]) {
        let (side, queries) = (inputs[1].shape()[0], output.layout.rows());
        let [scores, across, down] = [0, 1, 2].map(|index| self.packed(inputs[index]));
        let sum = self.mapped(Add, &[scores.reshaped([side, side, queries]), across.reshaped([side, 1, queries])]);
        self.map(Add, output.reshaped([side, side, queries]), &[sum, down.reshaped([1, side, queries])]);
    }
}
