//! Counting, and the embeddings of positions.

use super::{Lowering, Ref};
use crate::Function::{Add, Cos, Div, Mul, Scale, Sin};
use crate::{DType, Kernel, Pairing, Reduction, Rope, shape_of};

/// The sines and cosines of the last RoPE, which the layers of a model share.
pub(super) struct Turns {
    rope: Rope,
    /// The positions, and any factors on the frequencies.
    sources: Vec<Ref>,
    table: Ref,
    /// How many of the draft's steps are known to leave the sources alone.
    checked: usize,
}

impl Lowering<'_, '_> {
    /// The vector 0, 1, 2 and so on.
    pub fn counted(&mut self, len: usize) -> Ref {
        let ones = self.table(DType::F32, 1, |_| 1.0).with_axis(0, len.saturating_sub(1), 0);
        let counts = self.temporary(DType::F32, shape_of([len]));
        if len > 0 {
            self.fill(0.0, counts.slice(0, 0, 1));
            self.scan(Reduction::Sum, counts.rest(0, 1), ones);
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

    /// Minus the sine, the cosine and the sine, along axis 1, for each pair and token.
    fn turns(&mut self, rope: &Rope, tokens: usize, sources: &[Ref]) -> Ref {
        let steps = &self.draft.steps;
        if let Some(last) = &mut self.shared.turns
            && (last.rope, last.sources.len(), last.table.shape()[2]) == (*rope, sources.len(), tokens)
            && last.sources.iter().zip(sources).all(|(old, new)| old.same_elements(new))
            && steps[last.checked..].iter().all(|step| !sources.iter().any(|source| source.overlaps(&step.task.output)))
        {
            last.checked = steps.len();
            return last.table;
        }
        let angles = self.angles(rope, tokens, sources[0], sources.get(1).copied());
        let (table, sign) =
            (self.temporary(DType::F32, shape_of([rope.pairs(), 3, tokens])), if rope.backward { -1.0 } else { 1.0 });
        for (index, (function, sign)) in [(Sin, -sign), (Cos, 1.0), (Sin, sign)].into_iter().enumerate() {
            let values = self.mapped(function, &[angles]);
            self.map_with(Scale, [sign * rope.magnitude(), -0.0], table.slice(1, index, 1), &[values]);
        }
        self.shared.turns =
            Some(Turns { rope: *rope, sources: sources.to_vec(), table, checked: self.draft.steps.len() });
        table
    }

    /// Both halves of a pair are one expression, along an axis of their own.
    pub fn rope(&mut self, rope: &Rope, output: Ref, inputs: &[Ref]) {
        let (pairs, turns) = (rope.pairs(), self.turns(rope, output.shape()[2], &inputs[1..]).with_axis(2, 1, 0));
        let halves = |rows: Ref| match rope.pairing {
            Pairing::Neighbours => rows.every(0, 0, 2, pairs).with_axis(1, 2, rows.layout.strides[0]),
            _ => rows.slice(0, 0, pairs).with_axis(1, 2, pairs * rows.layout.strides[0]),
        };
        let turned = self.apart(inputs[0].slice(0, 0, 2 * pairs), output);
        self.for_batches(output, &[turned], |this, output, inputs| {
            let terms = [0, 1]
                .map(|half| this.mapped(Mul, &[halves(inputs[0]).slice(1, half, 1), turns.slice(1, 1 - half, 2)]));
            this.map(Add, halves(output), &terms);
        });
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
