//! Rotary position embedding.

use ggmlrs_ir::{Pairing, Rope, Term};

use super::emitter::{Emitter, RopeTable};
use crate::Function::{Add, Cos, Mul, Scale, Sin};
use crate::plan::view::View;
use crate::{DType, shape_of};

/// The angle of each pair along axis 0, and of each token along axis 2.
fn angles<'a>(rope: &Rope, tokens: usize, positions: Term<'a>, factors: Option<Term<'a>>) -> Term<'a> {
    let builder = positions.builder();
    let each = rope.positions_per_token();
    let mut positions = positions.reshaped([tokens, each]);
    if each > 1 {
        positions = positions.gather(1, builder.indices(each, rope.pairs(), |pair| rope.section(pair).0));
    }
    let frequencies = builder.table(DType::F32, rope.pairs(), |pair| rope.frequency(pair));
    let angles = frequencies * positions.permuted([2, 0, 1, 3, 4]);
    factors.map_or(angles, |factors| angles / factors.slice(0, 0, rope.pairs()))
}

impl Emitter<'_> {
    /// `sources` are the positions, and perhaps factors on the frequencies.
    pub fn rope(&mut self, rope: &Rope, output: View, input: View, sources: &[View]) {
        let pairs = rope.pairs();
        self.turn_pairs(rope, output, input, sources);
        self.copy(input.rest(0, 2 * pairs), output.rest(0, 2 * pairs));
    }

    /// A pair `(x, y)` becomes `x * (cos, sin) + y * (-sin, cos)`. Its two elements lie along an axis of their own, so
    /// that this is one program.
    fn turn_pairs(&mut self, rope: &Rope, output: View, input: View, sources: &[View]) {
        let pairs = rope.pairs();
        if pairs == 0 {
            return;
        }
        let table = self.rope_table(rope, output.shape()[2], sources).with_axis(2, 1, 0);
        let paired = |rows: View| match rope.pairing {
            Pairing::Neighbours => rows.every(0, 0, 2, pairs).with_axis(1, 2, rows.layout.strides[0]),
            _ => rows.slice(0, 0, pairs).with_axis(1, 2, pairs * rows.layout.strides[0]),
        };
        let rotated = self.apart_from(input.slice(0, 0, 2 * pairs), output);
        self.for_batches(output, &[rotated], |this, output, inputs| {
            let from_x = this.mapped(Mul, &[paired(inputs[0]).slice(1, 0, 1), table.slice(1, 1, 2)]);
            let from_y = this.mapped(Mul, &[paired(inputs[0]).slice(1, 1, 1), table.slice(1, 0, 2)]);
            this.map(Add, paired(output), &[from_x, from_y]);
        });
    }

    /// Minus the sine, the cosine and the sine, along axis 1, for each pair and token.
    fn rope_table(&mut self, rope: &Rope, tokens: usize, sources: &[View]) -> View {
        if let Some(table) = self.shared_rope_table(rope, tokens, sources) {
            return table;
        }
        let all_angles = self.temporary(DType::F32, shape_of([rope.pairs(), 1, tokens]));
        self.formula(all_angles, sources, |terms| angles(rope, tokens, terms[0], terms.get(1).copied()));
        let table = self.temporary(DType::F32, shape_of([rope.pairs(), 3, tokens]));
        let direction = if rope.backward { -1.0 } else { 1.0 };
        for (index, (function, sign)) in [(Sin, -direction), (Cos, 1.0), (Sin, direction)].into_iter().enumerate() {
            let values = self.mapped(function, &[all_angles]);
            self.map_with(Scale, [sign * f64::from(rope.magnitude()), -0.0], table.slice(1, index, 1), &[values]);
        }
        self.last_rope = Some(RopeTable { rope: *rope, sources: sources.to_vec(), table, checked: self.tasks.len() });
        table
    }

    /// The table of the last RoPE, if it had the same settings and sources, and nothing has written to those since.
    fn shared_rope_table(&mut self, rope: &Rope, tokens: usize, sources: &[View]) -> Option<View> {
        let last = self.last_rope.as_mut()?;
        let is_alike = last.rope == *rope
            && last.table.shape()[2] == tokens
            && last.sources.len() == sources.len()
            && last.sources.iter().zip(sources).all(|(old, new)| old.same_elements(new));
        let mut outputs = self.tasks[last.checked..].iter().map(|planned| planned.task.output);
        if !is_alike || outputs.any(|output| sources.iter().any(|source| source.overlaps(&output))) {
            return None;
        }
        last.checked = self.tasks.len();
        Some(last.table)
    }
}
