//! Convolutions and pooling, by overlapping views of padded data.

use super::{Lowering, Ref};
use crate::Function::{Add, Mul};
use crate::{DType, Kernel, Layout, MAX_REACH, Reduction, Window};

impl Window {
    /// The element of `data` that one tap covers, at each of the window's positions.
    fn tap(&self, data: Ref, tap: [usize; 2], positions: [usize; 2]) -> Ref {
        (0..2).fold(data, |view, axis| {
            view.every(axis, tap[axis] * self.dilation[axis], self.stride[axis], positions[axis])
        })
    }

    /// The bytes from one tap to the next along an axis.
    fn tap_stride(&self, data: Ref, axis: usize) -> usize {
        if self.size[axis] > 1 { self.dilation[axis] * data.layout.strides[axis] } else { 0 }
    }

    /// Each tap's coordinates, by its number.
    fn coordinates(&self, tap: usize) -> [usize; 2] {
        [tap % self.size[0], tap / self.size[0]]
    }
}

fn plane(operand: Ref) -> [usize; 2] {
    [operand.shape()[0], operand.shape()[1]]
}

impl Lowering<'_, '_> {
    /// Calls `each` with operands that have two axes for the window, two more, and one to spare.
    pub fn over_images(
        &mut self,
        window: &Window,
        output: Ref,
        inputs: &[Ref],
        mut each: impl FnMut(&mut Self, Ref, &[Ref]),
    ) {
        self.for_batches(output, inputs, |this, output, inputs| {
            if window.axes == 2 {
                return each(this, output, inputs);
            }
            let flat: Vec<Ref> = inputs.iter().map(|input| input.with_axis(1, 1, 0)).collect();
            this.for_batches(output.with_axis(1, 1, 0), &flat, &mut each);
        });
    }

    /// A contiguous copy with the window's padding, if it has any.
    fn padded(&mut self, window: &Window, value: f32, data: Ref) -> Ref {
        if window.padding == [0; 2] {
            return self.packed(data);
        }
        let shape = std::array::from_fn(|axis| data.shape()[axis] + window.padding.get(axis).unwrap_or(&0));
        let padded = self.temporary(data.layout.dtype, shape);
        self.pad(window.padding.map(|both| both / 2), value, padded, data);
        padded
    }

    pub fn im2col(&mut self, window: &Window, output: Ref, data: Ref) {
        let [width, height] = window.size;
        self.over_images(window, output, &[data], |this, output, inputs| {
            // The output's axis 0 is that of the taps, so the added axis of a 1-D window belongs one further up.
            let (output, data) =
                (if window.axes == 1 { output.swapped(1, 2) } else { output }, this.padded(window, 0.0, inputs[0]));
            let taps = output.split(0, width * height);
            for line in this.rounds(height) {
                let source = window.tap(data, [0, line], [output.shape()[1], output.shape()[2]]);
                let source = source.swapped(1, 2).swapped(0, 1).with_axis(0, width, window.tap_stride(data, 0));
                this.copy(source, taps.slice(0, line * width, width));
            }
        });
    }

    /// Without a kernel for it, this unfolds the patches of one block of the output at a time, and multiplies those.
    pub fn convolve(&mut self, window: &Window, output: Ref, kernel: Ref, data: Ref) {
        let [width, height, channels, filters, _] = kernel.shape();
        let depth = width * height * channels;
        let kernel = self.packed(kernel).reshaped([depth, filters]);
        let is_near =
            |axis: usize| window.size[axis].saturating_sub(1).saturating_mul(window.dilation[axis]) <= MAX_REACH;
        let (direct, layout) = (Kernel::Convolve(*window), Layout::packed(DType::F32, output.shape()));
        if depth > 0
            && !data.layout.is_empty()
            && (0..2).all(is_near)
            && self.all_have(&direct, layout, &[data, kernel])
        {
            return self.through_packed(DType::F32, output, |this, output| this.emit(direct, output, &[data, kernel]));
        }
        let data = self.padded(window, 0.0, data);
        let positions = window.tap(data, [0; 2], plane(output));
        for block in self.blocks(output.layout.with_extent(2, 1).shape, depth) {
            let part = |operand: Ref| {
                [0, 1, 3].into_iter().fold(operand, |view, axis| view.slice(axis, block[axis].start, block[axis].len()))
            };
            let [across, down, _, images, _] = block.clone().map(|range| range.len());
            // Channels and images follow each other in the padded data, so one axis serves both.
            let mut source = part(positions).slice(2, 0, channels * images).slice(3, 0, 1).with_axis(
                2,
                width,
                window.tap_stride(data, 0),
            );
            source = source.with_axis(3, height, window.tap_stride(data, 1));
            let patches = self.copied(source).reshaped([across * down, depth, images]);
            self.multiply(part(output), patches.swapped(0, 1), kernel);
        }
    }

    pub fn convolve_depthwise(&mut self, window: &Window, output: Ref, kernel: Ref, data: Ref) {
        let (data, mut sum) = (self.padded(window, 0.0, data), None);
        for tap in self.rounds(window.size[0] * window.size[1]).map(|tap| window.coordinates(tap)) {
            let weights = kernel.slice(0, tap[0], 1).slice(1, tap[1], 1).swapped(2, 3);
            let term = self.mapped(Mul, &[window.tap(data, tap, plane(output)), weights]);
            sum = Some(sum.map_or(term, |sum| self.mapped(Add, &[sum, term])));
        }
        sum.into_iter().for_each(|sum| self.copy(sum, output));
    }

    /// Mixes the channels for one tap at a time, and adds that to the elements which the tap reaches.
    pub fn convolve_transposed(&mut self, window: &Window, output: Ref, kernel: Ref, data: Ref) {
        let [width, height, channels, images, _] = data.shape();
        let pixels = self.packed(data).reshaped([width * height, channels, images]).swapped(0, 1);
        let shape = std::array::from_fn(|axis| output.shape()[axis] + window.padding.get(axis).unwrap_or(&0));
        let whole = self.temporary(DType::F32, shape);
        self.fill(0.0, whole);
        for tap in self.rounds(window.size[0] * window.size[1]).map(|tap| window.coordinates(tap)) {
            let weights = kernel.slice(0, tap[0], 1).slice(1, tap[1], 1).swapped(0, 3).swapped(1, 2);
            let reached = window.tap(whole, tap, [width, height]);
            let term = self.temporary(DType::F32, reached.shape());
            self.multiply(term, pixels, weights);
            self.map(Add, reached, &[reached, term]);
        }
        self.copy(
            (0..2).fold(whole, |view, axis| view.slice(axis, window.padding[axis] / 2, output.shape()[axis])),
            output,
        );
    }

    /// One axis after the other.
    pub fn pool(&mut self, reduction: Reduction, window: &Window, output: Ref, data: Ref) {
        let is_mean = reduction == Reduction::Sum;
        let mut rest = self.padded(window, if is_mean { 0.0 } else { f32::NEG_INFINITY }, data);
        for axis in 0..window.axes {
            let (size, positions) = (window.size[axis], rest.every(axis, 0, window.stride[axis], output.shape()[axis]));
            let pooled = if axis + 1 == window.axes { output } else { self.temporary(DType::F32, positions.shape()) };
            let windows = positions.with_axis(0, size, window.tap_stride(rest, axis));
            self.fold(reduction, if is_mean { 1.0 / size as f32 } else { 1.0 }, pooled.with_axis(0, 1, 0), windows);
            rest = pooled;
        }
        if is_mean && window.axes == 1 && window.padding[0] > 0 {
            let (size, first) = (window.size[0], window.padding[0] / 2);
            let correction = |position: usize| {
                let start = position * window.stride[0];
                size as f64 / (start + size).min(first + data.shape()[0]).saturating_sub(start.max(first)).max(1) as f64
            };
            let corrections = self.table(DType::F32, output.shape()[0], correction);
            self.map(Mul, output, &[output, corrections]);
        }
    }
}
