//! Chains of element-wise functions, which the next pass fuses.

use super::{Lowering, Ref};
use crate::Function::{Clamp, Gelu, GeluErf, GeluQuick, Mul, Neg, Relu, Scale, Sigmoid, Silu};
use crate::Gate;

/// That of gpt-oss, whose activation is the one of [`GeluQuick`].
const GATE_LIMIT: f32 = 7.0;

impl Lowering<'_, '_> {
    pub fn glu(&mut self, gate: Gate, swapped: bool, output: Ref, inputs: &[Ref]) {
        let width = output.shape()[0];
        let half = |second: bool| inputs[0].slice(0, usize::from(second != swapped) * width, width);
        let [mut opener, mut value] = inputs.try_into().unwrap_or_else(|_| [false, true].map(half));
        let function = match gate {
            Gate::Relu => Relu,
            Gate::Gelu => Gelu,
            Gate::Silu => Silu,
            Gate::GeluErf => GeluErf,
            Gate::GeluQuick => GeluQuick,
            Gate::BoundedSilu => {
                value = self.mapped_with(Clamp, [-GATE_LIMIT, GATE_LIMIT], &[value]);
                value = self.mapped_with(Scale, [1.0, 1.0], &[value]);
                opener = self.mapped_with(Clamp, [f32::NEG_INFINITY, GATE_LIMIT], &[opener]);
                GeluQuick
            }
        };
        let opening = self.mapped(function, &[opener]);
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
