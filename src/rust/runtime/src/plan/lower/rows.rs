//! Sums, soft-max and normalisations.

use super::{Lowering, Ref};
use crate::Function::{Add, Clamp, Div, Exp, Log, Mul, Scale, Sqr, Sqrt, Sub};
use crate::{DType, Kernel, Layout, MAX_INPUTS, RANK, Reduction, around};

/// Longer rows are reduced in segments, so that one row can use a whole device and sums stay pairwise.
const LONG_ROW: usize = 1 << 16;
const SEGMENT: usize = 1 << 14;
/// The longest segment for the kernels that go through one in order.
pub(super) const SERIAL_SEGMENT: usize = 64;

/// The factor that turns a row's sum into its mean. The mean of nothing is then NaN.
pub(super) fn per_element(rows: Ref) -> f32 {
    (1.0 / rows.shape()[0] as f64) as f32
}

impl Lowering<'_, '_> {
    /// Room for reductions of `input`, with one extent changed.
    fn totals(&mut self, input: Ref, axis: usize, extent: usize) -> Ref {
        self.temporary(input.layout.dtype.accumulator(), input.layout.with_extent(axis, extent).shape)
    }

    pub fn reduce(&mut self, reduction: Reduction, scale: f32, output: Ref, mut rows: Ref) {
        while rows.layout.shape[0] > LONG_ROW {
            let segments = rows.layout.shape[0].div_ceil(SEGMENT);
            let partial = self.totals(rows, 0, segments);
            self.emit(Kernel::Reduce { reduction, scale: 1.0 }, partial, &[rows]);
            rows = partial;
        }
        self.emit(Kernel::Reduce { reduction, scale }, output, &[rows]);
    }

    fn reduced(&mut self, reduction: Reduction, scale: f32, rows: Ref) -> Ref {
        let output = self.totals(rows, 0, 1);
        self.reduce(reduction, scale, output, rows);
        output
    }

    /// As [`Self::reduce`], for rows that may be too short to be worth a kernel of their own.
    pub fn fold(&mut self, reduction: Reduction, scale: f32, output: Ref, rows: Ref) {
        let len = rows.shape()[0];
        if !(1..=MAX_INPUTS).contains(&len) {
            return self.reduce(reduction, scale, output, rows);
        }
        let function = reduction.function();
        let total =
            (1..len).fold(rows.slice(0, 0, 1), |total, index| self.mapped(function, &[total, rows.slice(0, index, 1)]));
        self.map_with(Scale, [scale, -0.0], output, &[total]);
    }

    pub fn sum(&mut self, scale: f32, output: Ref, input: Ref) {
        let rows = if input.layout.is_contiguous() { input } else { self.reduced(Reduction::Sum, 1.0, input) };
        self.reduce(Reduction::Sum, scale, output, rows.reshaped([rows.layout.elements()]));
    }

    /// The sum of the tiles of `input` that have the shape of `output`.
    pub fn sum_tiles(&mut self, output: Ref, input: Ref) {
        let mut rest = self.packed(input);
        for axis in (0..RANK).rev().filter(|&axis| input.shape()[axis] != output.shape()[axis]) {
            let sums = self.totals(rest, axis, output.shape()[axis]);
            let [inner, outer] = around(&sums.shape(), axis);
            let inner = inner * output.shape()[axis];
            let tiles = rest.reshaped([inner, input.shape()[axis] / output.shape()[axis], outer]);
            self.fold(Reduction::Sum, 1.0, sums.reshaped([1, inner, outer]), tiles.swapped(0, 1));
            rest = sums;
        }
        self.copy(rest, output);
    }

    /// Along each axis where `output` has 1. Neighbouring axes go together if they lie in order.
    pub fn reduce_axes(&mut self, reduction: Reduction, output: Ref, input: Ref) {
        if input.layout.is_empty() {
            return self.fill(reduction.identity() as f32, output);
        }
        let is_reduced = |axis: usize| output.shape()[axis] == 1;
        let mut rest = input;
        while let Some(axis) = (0..RANK).find(|&axis| is_reduced(axis) && rest.shape()[axis] > 1) {
            let Layout { shape, strides, .. } = &mut rest.layout;
            for next in (axis + 1..RANK).take_while(|&next| is_reduced(next)) {
                if strides[next] == strides[axis] * shape[axis] {
                    shape[axis] *= std::mem::replace(&mut shape[next], 1);
                }
            }
            let is_last = rest.layout.with_extent(axis, 1).shape == output.shape();
            let totals = if is_last { output } else { self.totals(rest, axis, 1) };
            self.fold(reduction, 1.0, totals.swapped(0, axis), rest.swapped(0, axis));
            rest = totals;
        }
        self.copy(rest, output);
    }

    pub fn scan(&mut self, reduction: Reduction, output: Ref, rows: Ref) {
        let segments = rows.shape()[0].div_ceil(SERIAL_SEGMENT);
        if segments <= 1 {
            return self.emit(Kernel::Scan(reduction), output, &[rows]);
        }
        let [totals, carries] = [(); 2].map(|()| self.totals(rows, 0, segments));
        self.emit(Kernel::Reduce { reduction, scale: 1.0 }, totals, &[rows]);
        self.scan(reduction, carries, totals);
        self.emit(Kernel::Scan(reduction), output, &[rows, carries]);
    }

    /// See [`Kernel::SoftMax`].
    pub fn soft_max(&mut self, masked: bool, output: Ref, rows: Ref) {
        if rows.shape()[0] <= LONG_ROW {
            return self.emit(Kernel::SoftMax { masked }, output, &[rows]);
        }
        let (lowest, least) = if masked { (f32::MIN, 1.0) } else { (f32::NEG_INFINITY, 0.0) };
        let largest = self.reduced(Reduction::Max, 1.0, rows);
        let largest = self.mapped_with(Clamp, [lowest, f32::INFINITY], &[largest]);
        let shifted = self.mapped(Sub, &[rows, largest]);
        let weights = self.mapped(Exp, &[shifted]);
        let total = self.reduced(Reduction::Sum, 1.0, weights);
        let total = self.mapped_with(Clamp, [least, f32::INFINITY], &[total]);
        self.map(Div, output, &[weights, total]);
    }

    /// ALiBi's factor on the mask for each head, along axis 2, unless there is no bias.
    pub fn slopes(&mut self, max_bias: f32, heads: usize) -> Option<Ref> {
        let whole = 1 << heads.ilog2();
        let slope = |head: usize| {
            let steps = if head < whole { head as f64 + 1.0 } else { (head - whole) as f64 + 0.5 };
            // Above 0, so that a closed key stays closed.
            (-f64::from(max_bias) * steps / whole as f64).exp2().max(f32::MIN_POSITIVE.into())
        };
        (max_bias > 0.0).then(|| self.table(DType::F32, heads, slope).swapped(0, 2))
    }

    pub fn masked(&mut self, scores: Ref, mask: Option<Ref>, slopes: Option<Ref>) -> Ref {
        let Some(mask) = mask else { return scores };
        let bias = slopes.map_or(mask, |slopes| self.mapped(Mul, &[mask, slopes]));
        self.mapped(Add, &[scores, bias])
    }

    pub fn scaled_soft_max(&mut self, scale: f32, max_bias: f32, output: Ref, rows: Ref, mask: Option<Ref>) {
        let (slopes, scores) = (self.slopes(max_bias, rows.shape()[2]), self.scaled(rows, scale));
        let scores = self.masked(scores, mask.map(|mask| mask.slice(1, 0, rows.shape()[1])), slopes);
        self.soft_max(false, output, scores);
    }

    fn row_dots(&mut self, scale: f32, a: Ref, b: Ref) -> Ref {
        let products = self.mapped(Mul, &[a, b]);
        self.reduced(Reduction::Sum, scale, products)
    }

    pub fn soft_max_back(&mut self, scale: f32, output: Ref, gradient: Ref, weights: Ref) {
        let mean = self.row_dots(1.0, gradient, weights);
        let centred = self.mapped(Sub, &[gradient, mean]);
        let centred = self.scaled(centred, scale);
        self.map(Mul, output, &[centred, weights]);
    }

    /// The mean square of each row, plus `epsilon`.
    fn variance(&mut self, epsilon: f32, rows: Ref) -> Ref {
        let total = self.row_dots(1.0, rows, rows);
        self.mapped_with(Scale, [per_element(rows), epsilon], &[total])
    }

    pub fn norm(&mut self, centre: bool, epsilon: f32, output: Ref, mut rows: Ref) {
        if rows.shape()[0] <= LONG_ROW {
            return self.emit(Kernel::Norm { centre, epsilon }, output, &[rows]);
        }
        if centre {
            let mean = self.reduced(Reduction::Sum, per_element(rows), rows);
            rows = self.mapped(Sub, &[rows, mean]);
        }
        let variance = self.variance(epsilon, rows);
        let deviation = self.mapped(Sqrt, &[variance]);
        self.map(Div, output, &[rows, deviation]);
    }

    /// `(gradient - x * mean(x * gradient) / variance) / sqrt(variance)`
    pub fn rms_norm_back(&mut self, epsilon: f32, output: Ref, gradient: Ref, x: Ref) {
        let (variance, covariance) = (self.variance(epsilon, x), self.row_dots(per_element(x), x, gradient));
        let (slope, deviation) = (self.mapped(Div, &[covariance, variance]), self.mapped(Sqrt, &[variance]));
        let along = self.mapped(Mul, &[x, slope]);
        let across = self.mapped(Sub, &[gradient, along]);
        self.map(Div, output, &[across, deviation]);
    }

    pub fn l2_norm(&mut self, epsilon: f32, output: Ref, rows: Ref) {
        let squares = self.mapped(Sqr, &[rows]);
        let total = self.reduced(Reduction::Sum, 1.0, squares);
        let length = self.mapped(Sqrt, &[total]);
        let length = self.mapped_with(Clamp, [epsilon, f32::INFINITY], &[length]);
        self.map(Div, output, &[rows, length]);
    }

    pub fn group_norm(&mut self, groups: usize, epsilon: f32, output: Ref, input: Ref) {
        let ([width, height, channels, images, batches], input) = (input.shape(), self.packed(input));
        let (image, group) = (width * height * channels, width * height * channels.div_ceil(groups));
        let whole = image - image % group;
        self.through_packed(output.layout.dtype, output, |this, output| {
            let [output, input] = [output, input].map(|operand| operand.reshaped([image, images * batches]));
            let groups = |operand: Ref| operand.slice(0, 0, whole).split(0, group);
            this.norm(true, epsilon, groups(output), groups(input));
            this.norm(true, epsilon, output.rest(0, whole), input.rest(0, whole));
        });
    }

    pub fn cross_entropy(&mut self, output: Ref, logits: Ref, labels: Ref) {
        let largest = self.reduced(Reduction::Max, 1.0, logits);
        let shifted = self.mapped(Sub, &[logits, largest]);
        let weights = self.mapped(Exp, &[shifted]);
        let total = self.reduced(Reduction::Sum, 1.0, weights);
        let offset = self.mapped(Log, &[total]);
        let surprise = self.mapped(Sub, &[offset, shifted]);
        let losses = self.mapped(Mul, &[surprise, labels]);
        self.sum((1.0 / logits.layout.rows() as f64) as f32, output, losses);
    }
}
