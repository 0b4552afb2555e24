//! Interpolation, as weighted sums of gathered elements.

use super::{Lowering, Ref};
use crate::Function::{Div, Mul};
use crate::{DType, Filter, Reduction, Resampling, shape_of};

impl Lowering<'_, '_> {
    /// One axis after the other. Those that shrink go first, so that no temporary outgrows the operands.
    pub fn interpolate(&mut self, resampling: Resampling, output: Ref, input: Ref) {
        let mut axes: Vec<usize> = (0..4).filter(|&axis| input.shape()[axis] != output.shape()[axis]).collect();
        axes.sort_by_key(|&axis| output.shape()[axis] > input.shape()[axis]);
        let resampled = axes.into_iter().fold(input, |rest, axis| {
            let resampling =
                if axis < 2 { resampling } else { Resampling { filter: Filter::Nearest, align_corners: false } };
            self.resampled(&Taps::new(resampling, rest.shape()[axis], output.shape()[axis]), axis, rest)
        });
        self.copy(resampled, output);
    }

    fn resampled(&mut self, taps: &Taps, axis: usize, input: Ref) -> Ref {
        let (count, shape) = (taps.count, input.layout.with_extent(axis, taps.outputs).shape);
        let picked = self.temporary(input.layout.dtype, input.layout.with_extent(axis, count * taps.outputs).shape);
        self.gather(axis, picked, input, |index| taps.source(index / count, index % count));
        if taps.filter == Filter::Nearest {
            return picked;
        }
        let [inner, outer] = [&shape[..axis], &shape[axis + 1..]].map(|extents| extents.iter().product());
        let weights = self.table(DType::F32, count * taps.outputs, |index| taps.weight(index / count, index % count));
        let weights = weights.reshaped([count, 1, taps.outputs]);
        let terms = self.mapped(Mul, &[picked.reshaped([inner, count, taps.outputs, outer]), weights.swapped(0, 1)]);
        let mut sums = self.temporary(DType::F32, shape_of([inner, 1, taps.outputs, outer]));
        self.fold(Reduction::Sum, 1.0, sums.swapped(0, 1), terms.swapped(0, 1));
        if taps.filter == Filter::Antialiased {
            let totals = self.temporary(DType::F32, shape_of([1, 1, taps.outputs]));
            self.fold(Reduction::Sum, 1.0, totals, weights);
            sums = self.mapped(Div, &[sums, totals]);
        }
        sums.reshaped(shape)
    }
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
