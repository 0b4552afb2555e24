//! Interpolation, as weighted sums of gathered elements.

use super::{Lowering, Ref};
use crate::Function::{Div, Mul};
use crate::{DType, Filter, Reduction, Resampling, around, shape_of};

impl Lowering<'_, '_> {
    pub fn interpolate(&mut self, resampling: Resampling, output: Ref, input: Ref) {
        let passes = passes(resampling, input, output);
        let resampled = passes.iter().fold(input, |rest, (axis, taps)| self.resampled(taps, *axis, rest));
        self.copy(resampled, output);
    }

    pub fn interpolate_back(&mut self, resampling: Resampling, output: Ref, gradient: Ref) {
        let passes = passes(resampling, output, gradient);
        let shares = passes.iter().rfold(gradient, |rest, (axis, taps)| self.shared_out(taps, *axis, rest));
        self.copy(shares, output);
    }

    /// The weight of each tap of each output, along axes 1 and 2.
    fn weights(&mut self, taps: &Taps) -> Ref {
        let count = taps.count;
        let weights = self.table(DType::F32, count * taps.outputs, |index| taps.weight(index / count, index % count));
        weights.reshaped([1, count, taps.outputs])
    }

    /// Divides each output by the sum of its weights, unless that is 1.
    fn evened(&mut self, taps: &Taps, weights: Ref, outputs: Ref) -> Ref {
        if taps.filter != Filter::Antialiased {
            return outputs;
        }
        let totals = self.temporary(DType::F32, shape_of([1, 1, taps.outputs]));
        self.fold(Reduction::Sum, 1.0, totals, weights.swapped(0, 1));
        self.mapped(Div, &[outputs, totals])
    }

    fn resampled(&mut self, taps: &Taps, axis: usize, input: Ref) -> Ref {
        let (count, shape) = (taps.count, input.layout.with_extent(axis, taps.outputs).shape);
        let picked = self.temporary(input.layout.dtype, input.layout.with_extent(axis, count * taps.outputs).shape);
        self.gather(axis, picked, input, |index| taps.source(index / count, index % count));
        if taps.filter == Filter::Nearest {
            return picked;
        }
        let ([inner, outer], weights) = (around(&shape, axis), self.weights(taps));
        let terms = self.mapped(Mul, &[picked.reshaped([inner, count, taps.outputs, outer]), weights]);
        let sums = self.temporary(DType::F32, shape_of([inner, 1, taps.outputs, outer]));
        self.fold(Reduction::Sum, 1.0, sums.swapped(0, 1), terms.swapped(0, 1));
        self.evened(taps, weights, sums).reshaped(shape)
    }

    /// The transpose of [`Self::resampled`].
    fn shared_out(&mut self, taps: &Taps, axis: usize, gradient: Ref) -> Ref {
        let (count, [inner, outer]) = (taps.count, around(&gradient.shape(), axis));
        let mut terms = self.packed(gradient).reshaped([inner, 1, taps.outputs, outer]);
        if taps.filter != Filter::Nearest {
            let weights = self.weights(taps);
            let evened = self.evened(taps, weights, terms);
            terms = self.mapped(Mul, &[evened, weights]);
        }
        let sources =
            self.table(DType::I32, count * taps.outputs, |index| taps.source(index / count, index % count) as f64);
        let shares = self.temporary(DType::F32, gradient.layout.with_extent(axis, taps.inputs).shape);
        let rows = terms.reshaped([inner, count * taps.outputs, outer]);
        self.scatter(true, shares.reshaped([inner, taps.inputs, outer]), &[rows, sources]);
        shares
    }
}

/// One axis after the other. Those that shrink go first, so that no temporary outgrows the operands.
fn passes(resampling: Resampling, input: Ref, output: Ref) -> Vec<(usize, Taps)> {
    let mut axes: Vec<usize> = (0..4).filter(|&axis| input.shape()[axis] != output.shape()[axis]).collect();
    axes.sort_by_key(|&axis| output.shape()[axis] > input.shape()[axis]);
    let nearest = Resampling { filter: Filter::Nearest, align_corners: false };
    let taps = |axis| Taps::new(if axis < 2 { resampling } else { nearest }, input.shape()[axis], output.shape()[axis]);
    axes.into_iter().map(|axis| (axis, taps(axis))).collect()
}

/// Where each output along one axis takes its values from, and with what weights.
struct Taps {
    filter: Filter,
    inputs: usize,
    outputs: usize,
    /// The inputs for each output, as a fraction.
    ratio: (usize, usize),
    /// Where in an element its position is.
    centre: f64,
    /// How far from a position the filter reaches.
    radius: f64,
    count: usize,
}

impl Taps {
    fn new(Resampling { filter, align_corners }: Resampling, inputs: usize, outputs: usize) -> Self {
        let ratio =
            if align_corners && inputs > 1 && outputs > 1 { (inputs - 1, outputs - 1) } else { (inputs, outputs) };
        let radius = match filter {
            Filter::Nearest => 0.5,
            Filter::Linear => 1.0,
            Filter::Cubic => 2.0,
            Filter::Antialiased => (ratio.0 as f64 / ratio.1 as f64).max(1.0),
        };
        let centre = if align_corners { 0.0 } else { 0.5 };
        Self { filter, inputs, outputs, ratio, centre, radius, count: (2.0 * radius).ceil() as usize }
    }

    /// A tap's input, which may be beyond the edge, and its distance from the output's position.
    fn locate(&self, output: usize, tap: usize) -> (f64, f64) {
        let position = (output as f64 + self.centre) * self.ratio.0 as f64 / self.ratio.1 as f64 - self.centre;
        let input = (position - self.radius).floor() + 1.0 + tap as f64;
        (input, (input - position).abs())
    }

    fn source(&self, output: usize, tap: usize) -> usize {
        let input = match self.filter {
            Filter::Nearest => (output as u128 * self.ratio.0 as u128 / self.ratio.1 as u128) as usize,
            _ => self.locate(output, tap).0 as usize,
        };
        input.min(self.inputs - 1)
    }

    /// Those of the antialiased filter do not add up to 1.
    fn weight(&self, output: usize, tap: usize) -> f64 {
        // Keys' cubic, with the parameter that PyTorch uses.
        const A: f64 = -0.75;
        let (input, x) = self.locate(output, tap);
        match self.filter {
            Filter::Cubic if x <= 1.0 => ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0,
            Filter::Cubic => A * (((x - 5.0) * x + 8.0) * x - 4.0),
            Filter::Antialiased if !(0.0..self.inputs as f64).contains(&input) => 0.0,
            _ => (1.0 - x / self.radius).max(0.0),
        }
    }
}
