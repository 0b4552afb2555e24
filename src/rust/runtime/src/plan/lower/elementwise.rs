//! Chains of element-wise functions, which the next pass fuses.

use super::{Lowering, Ref};
use crate::Function::{Clamp, Mul, Neg, Scale, Sigmoid};
use crate::Gate;

impl Lowering<'_, '_> {
    pub fn glu(&mut self, gate: Gate, swapped: bool, output: Ref, inputs: &[Ref]) {
        let width = output.shape()[0];
        let half = |second: bool| inputs[0].slice(0, usize::from(second != swapped) * width, width);
        let [mut opener, mut value] = inputs.try_into().unwrap_or_else(|_| [false, true].map(half));
        if gate == Gate::BoundedSilu {
            value = self.mapped_with(Clamp, [-Gate::LIMIT, Gate::LIMIT], &[value]);
            value = self.mapped_with(Scale, [1.0, 1.0], &[value]);
            opener = self.mapped_with(Clamp, [f32::NEG_INFINITY, Gate::LIMIT], &[opener]);
        }
        let opening = self.mapped(gate.function(), &[opener]);
        self.map(Mul, output, &[opening, value]);
    }

    /// The slope is `sigmoid(x) * (1 + x * sigmoid(-x))`.
    pub fn silu_back(&mut self, output: Ref, gradient: Ref, x: Ref) {
        let mut factor = self.mapped(Neg, &[x]);
        factor = self.mapped(Sigmoid, &[factor]);
        factor = self.mapped(Mul, &[factor, x]);
        factor = self.mapped_with(Scale, [1.0, 1.0], &[factor]);
        let sigmoid = self.mapped(Sigmoid, &[x]);
        let slope = self.mapped(Mul, &[factor, sigmoid]);
        self.map(Mul, output, &[slope, gradient]);
    }
}
