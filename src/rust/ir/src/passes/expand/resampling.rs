//! Interpolation, as weighted sums of gathered elements.

use crate::dtype::DType;
use crate::settings::{Filter, Resampling};
use crate::shape::{Shape, around};
use crate::term::Term;

/// It goes one axis at a time. Those that shrink go first, so that no intermediate outgrows the operands.
pub fn interpolate(mut x: Term, resampling: Resampling, shape: Shape) -> Term {
    let mut axes: Vec<usize> = (0..4).filter(|&axis| x.shape()[axis] != shape[axis]).collect();
    axes.sort_by_key(|&axis| shape[axis] > x.shape()[axis]);
    let nearest = Resampling { filter: Filter::Nearest, align_corners: false };
    for axis in axes {
        let taps = Taps::new(if axis < 2 { resampling } else { nearest }, x.shape()[axis], shape[axis]);
        x = resampled(x, axis, &taps);
    }
    x
}

fn resampled<'a>(x: Term<'a>, axis: usize, taps: &Taps) -> Term<'a> {
    let Taps { inputs, outputs, count, .. } = *taps;
    let sources = x.builder().indices(inputs, count * outputs, |index| taps.source(index / count, index % count));
    let picked = x.gather(axis, sources);
    if taps.filter == Filter::Nearest {
        return picked;
    }
    let weights = x.builder().table(DType::F32, count * outputs, |index| taps.weight(index / count, index % count));
    let weights = weights.reshaped([1, count, outputs]);
    let [inner, outer] = around(&x.shape(), axis);
    let sums = (picked.reshaped([inner, count, outputs, outer]) * weights).sum_along(1);
    let means = if taps.filter == Filter::Antialiased { sums / weights.sum_along(1) } else { sums };
    means.reshaped(x.shape_with(axis, outputs))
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
