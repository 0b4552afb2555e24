//! Convolutions, by overlapping views of padded data.

use ggmlrs_ir::Composite;

use super::emitter::Emitter;
use crate::Function::{Add, Mul};
use crate::kernel::{Kernel, MAX_POOLING, MAX_REACH};
use crate::plan::view::View;
use crate::{DType, Layout, Reduction, Window, shape_of};

/// The element of `data` that one tap of the window covers, at each of the window's positions.
fn under_tap(window: &Window, data: View, tap: [usize; 2], positions: [usize; 2]) -> View {
    (0..2).fold(data, |view, axis| {
        view.every(axis, tap[axis] * window.dilation[axis], window.stride[axis], positions[axis])
    })
}

/// The bytes from one tap to the next along an axis.
fn tap_stride(window: &Window, data: View, axis: usize) -> usize {
    if window.size[axis] > 1 { window.dilation[axis] * data.layout.strides[axis] } else { 0 }
}

/// A tap's coordinates, by its number.
fn coordinates(window: &Window, tap: usize) -> [usize; 2] {
    [tap % window.size[0], tap / window.size[0]]
}

fn plane(view: View) -> [usize; 2] {
    [view.shape()[0], view.shape()[1]]
}

impl Emitter<'_> {
    /// Calls `each` with views that have two axes for the window, two more, and one to spare.
    pub fn over_images(
        &mut self,
        window: &Window,
        output: View,
        inputs: &[View],
        mut each: impl FnMut(&mut Self, View, &[View]),
    ) {
        self.for_batches(output, inputs, |this, output, inputs| {
            if window.axes == 2 {
                return each(this, output, inputs);
            }
            let lines: Vec<View> = inputs.iter().map(|input| input.with_axis(1, 1, 0)).collect();
            this.for_batches(output.with_axis(1, 1, 0), &lines, &mut each);
        });
    }

    /// The data, contiguous and with the window's padding of zeros.
    fn padded(&mut self, window: &Window, data: View) -> View {
        self.padded_as(data.layout.dtype, window, data)
    }

    fn padded_as(&mut self, dtype: DType, window: &Window, data: View) -> View {
        if window.padding == [0; 2] && data.layout.dtype == dtype {
            return self.packed(data);
        }
        let padded = self.temporary(dtype, window.padded(data.shape()));
        self.pad(window.start(), 0.0, padded, data);
        padded
    }

    /// It copies one line of the window at a time, since all of it would need six axes.
    pub fn im2col(&mut self, window: &Window, output: View, data: View) {
        let [width, height] = window.size;
        self.over_images(window, output, &[data], |this, output, inputs| {
            // The output's axis 0 is that of the taps, so the added axis of a 1-D window belongs one further up.
            let output = if window.axes == 1 { output.swapped(1, 2) } else { output };
            let data = this.padded(window, inputs[0]);
            let taps = output.split(0, width * height);
            for line in this.rounds(height) {
                let first_taps = under_tap(window, data, [0, line], [output.shape()[1], output.shape()[2]]);
                let channels_first = first_taps.swapped(1, 2).swapped(0, 1);
                let source = channels_first.with_axis(0, width, tap_stride(window, data, 0));
                this.copy(source, taps.slice(0, line * width, width));
            }
        });
    }

    pub fn convolve(&mut self, window: &Window, output: View, kernel: View, data: View) {
        let [width, height, channels, filters, _] = kernel.shape();
        let depth = width * height * channels;
        let kernel = self.packed(kernel).reshaped([depth, filters]);
        if plane(data) == window.size
            && plane(output) == [1; 2]
            && (window.padding, window.dilation) == ([0; 2], [1; 2])
        {
            // The window covers all of an image once, so this is a dense layer.
            let images = self.packed(data).reshaped([depth, output.layout.elements() / filters]);
            return self.broadcast_matmul(output, kernel, images);
        }
        if !self.by_direct_kernel(Kernel::Convolve(*window), window, output, [data, kernel]) {
            self.convolve_by_patches(window, output, kernel, data);
        }
    }

    /// Uses a kernel that reads the data in place if it can, and says whether it has.
    fn by_direct_kernel(&mut self, direct: Kernel, window: &Window, output: View, inputs: [View; 2]) -> bool {
        let is_direct = inputs.iter().all(|input| !input.layout.is_empty())
            && (0..2).all(|axis| window.reach(axis) - 1 <= MAX_REACH)
            && self.all_have(&direct, Layout::packed(DType::F32, output.shape()), &inputs);
        if is_direct {
            self.through_packed(DType::F32, output, |this, output| this.emit(direct, output, &inputs));
        }
        is_direct
    }

    /// Unfolds the patches of one section of the output at a time, and multiplies them by the rows of `filters`.
    fn convolve_by_patches(&mut self, window: &Window, output: View, filters: View, data: View) {
        let channels = data.shape()[2];
        let depth = filters.shape()[0];
        let data = self.padded(window, data);
        let first_taps = under_tap(window, data, [0; 2], plane(output));
        for section in self.sections(output.layout.with_extent(2, 1).shape, depth) {
            let part = |whole: View| {
                [0, 1, 3]
                    .into_iter()
                    .fold(whole, |view, axis| view.slice(axis, section[axis].start, section[axis].len()))
            };
            let [across, down, _, images, _] = section.clone().map(|range| range.len());
            // Channels and images follow each other in the padded data, so one axis serves both.
            let planes = part(first_taps).slice(2, 0, channels * images).slice(3, 0, 1);
            let lines = planes.with_axis(2, window.size[0], tap_stride(window, data, 0));
            let windows = lines.with_axis(3, window.size[1], tap_stride(window, data, 1));
            let patches = self.copied(windows).reshaped([across * down, depth, images]);
            self.broadcast_matmul(part(output), patches.swapped(0, 1), filters);
        }
    }

    pub fn filter_gradient(&mut self, window: &Window, output: View, g: View, data: View) {
        let [width, height, channels, filters, _] = output.shape();
        let depth = width * height * channels;
        if g.layout.is_empty() {
            return self.fill(0.0, output);
        }
        let direct = Kernel::FilterGradient(*window);
        self.through_packed(DType::F32, output, |this, output| {
            let output = output.reshaped([depth, filters]);
            let whole = Layout::packed(DType::F32, window.padded(data.shape()));
            if !this.all_have(&direct, output.layout, &[g, View { layout: whole, ..data }]) {
                let data = this.padded(window, data);
                return this.filter_gradient_by_patches(window, output, g, data);
            }
            let inputs = [this.packed(g), this.padded_as(DType::F32, window, data)];
            // A small result is too little to share out, so the CPU's threads take parts of the positions as well.
            let positions = g.layout.elements() / filters;
            let to_share = (positions >> 10).min((1 << 20) / (depth * filters)).min(32);
            let parts = Layout::packed(DType::F32, shape_of([depth, filters, to_share.max(positions >> 14)]));
            let has_parts = parts.shape[2] > 1 && this.all_have(&direct, parts, &inputs);
            let sums = if has_parts { this.temporary(DType::F32, parts.shape) } else { output };
            this.emit(direct, sums, &inputs);
            this.reduce_axes(Reduction::Sum, output, sums);
        });
    }

    /// Unfolds the patches of one section of `g` at a time, and sums their products along all its positions.
    fn filter_gradient_by_patches(&mut self, window: &Window, output: View, g: View, data: View) {
        let [depth, filters, ..] = output.shape();
        let [width, height] = window.size;
        let channels = data.shape()[2];
        // With the images before the channels, the positions are the first three axes.
        let first_taps = |line: usize| under_tap(window, data, [0, line], plane(g)).swapped(2, 3);
        let g = g.swapped(2, 3);
        for (number, section) in self.sections(g.layout.with_extent(3, 1).shape, depth).into_iter().enumerate() {
            let part = |whole: View| {
                (0..3).fold(whole, |view, axis| view.slice(axis, section[axis].start, section[axis].len()))
            };
            let [across, down, images, ..] = section.clone().map(|range| range.len());
            let patches = self.temporary(data.layout.dtype, [across, down, images, width, height * channels]);
            for line in self.rounds(height) {
                let taps = part(first_taps(line)).with_axis(3, width, tap_stride(window, data, 0));
                self.copy(taps, patches.every(4, line, height, channels));
            }
            let positions = across * down * images;
            let cotangents = self.packed(part(g)).reshaped([positions, filters]);
            let term = if number == 0 { output } else { self.temporary(DType::F32, output.shape()) };
            self.broadcast_matmul(term, patches.reshaped([positions, depth]), cotangents);
            if number > 0 {
                self.map(Add, output, &[output, term]);
            }
        }
    }

    /// Some composite operators have a kernel on some backends. This uses it if it can, and says whether it has.
    pub fn by_window_kernel(&mut self, composite: &Composite, output: View, inputs: &[View]) -> bool {
        let is_small = |window: &Window| window.size.iter().chain(&window.stride).all(|&extent| extent <= MAX_POOLING);
        let (kernel, inputs) = match composite {
            Composite::Pool(Reduction::Max, window) if is_small(window) => (Kernel::MaxPool(**window), vec![inputs[0]]),
            Composite::MaxPoolBack(window) if is_small(window) => {
                (Kernel::MaxPool(**window), vec![inputs[1], inputs[0]])
            }
            Composite::PickTaps(taps) if output.layout.dtype == DType::F32 => {
                (Kernel::PickTaps(taps.clone()), inputs.to_vec())
            }
            _ => return false,
        };
        let has_kernel =
            inputs.iter().all(|input| !input.layout.is_empty()) && self.all_have(&kernel, output.layout, &inputs);
        if has_kernel {
            let inputs = Vec::from_iter(inputs.into_iter().map(|input| self.packed(input)));
            self.through_packed(DType::F32, output, |this, output| this.emit(kernel, output, &inputs));
        }
        has_kernel
    }

    /// Without a kernel of its own it is a sum over the taps, which fuses into a few programs.
    pub fn convolve_depthwise(&mut self, window: &Window, output: View, kernel: View, data: View) {
        let kernel = self.packed(kernel);
        let filters = kernel.reshaped([window.taps(), kernel.shape()[3]]);
        if self.by_direct_kernel(Kernel::Depthwise(*window), window, output, [data, filters]) {
            return;
        }
        let data = self.padded(window, data);
        let mut sum = None;
        for tap in self.rounds(window.taps()).map(|tap| coordinates(window, tap)) {
            let weights = kernel.slice(0, tap[0], 1).slice(1, tap[1], 1).swapped(2, 3);
            let term = self.mapped(Mul, &[under_tap(window, data, tap, plane(output)), weights]);
            sum = Some(sum.map_or(term, |sum| self.mapped(Add, &[sum, term])));
        }
        if let Some(sum) = sum {
            self.copy(sum, output);
        }
    }

    /// Mixes the channels for one tap at a time, and adds that to the elements which the tap reaches.
    pub fn convolve_transposed(&mut self, window: &Window, output: View, kernel: View, data: View) {
        let [width, height, channels, images, _] = data.shape();
        let pixels = self.packed(data).reshaped([width * height, channels, images]).swapped(0, 1);
        let whole = self.temporary(DType::F32, window.padded(output.shape()));
        self.fill(0.0, whole);
        for tap in self.rounds(window.taps()).map(|tap| coordinates(window, tap)) {
            let weights = kernel.slice(0, tap[0], 1).slice(1, tap[1], 1).swapped(0, 3).swapped(1, 2);
            let reached = under_tap(window, whole, tap, [width, height]);
            let term = self.temporary(DType::F32, reached.shape());
            self.broadcast_matmul(term, pixels, weights);
            self.map(Add, reached, &[reached, term]);
        }
        self.copy(whole.moved(whole.layout.part(&window.start(), output.shape())), output);
    }
}
