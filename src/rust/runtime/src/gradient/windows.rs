//! Convolutions and pooling in terms of overlapping views, for their gradients. They hold all the patches at once.

use crate::Function::{Clamp, Log};
use crate::{Convolution, Reduction, Shape, Term, Window, shape_of};

/// A window over planes, all of whose later axes count as one.
struct Frame {
    plane: Shape,
    padded: Shape,
    start: Shape,
    /// The two axes of the window, the two of its positions, and the planes.
    patches: Shape,
    strides: Shape,
}

impl Frame {
    fn new(window: &Window, data: Shape, positions: Shape) -> Self {
        let height = |shape: Shape| if window.axes == 2 { shape[1] } else { 1 };
        let plane = shape_of([data[0], height(data), data[window.axes..].iter().product()]);
        let padded = shape_of([plane[0] + window.padding[0], plane[1] + window.padding[1], plane[2]]);
        let ([across, down], [step, step_down], line) = (window.dilation, window.stride, padded[0]);
        Self {
            plane,
            padded,
            start: [window.padding[0] / 2, window.padding[1] / 2, 0, 0, 0],
            patches: [window.size[0], window.size[1], positions[0], height(positions), plane[2]],
            strides: [across, down.saturating_mul(line), step, step_down.saturating_mul(line), line * padded[1]],
        }
    }

    fn taps(&self) -> usize {
        self.patches[0] * self.patches[1]
    }

    fn positions(&self) -> usize {
        self.patches[2] * self.patches[3]
    }

    fn pad<'a>(&self, data: Term<'a>) -> Term<'a> {
        data.reshaped(self.plane).padded(self.start, self.padded)
    }

    fn unfold<'a>(&self, padded: Term<'a>) -> Term<'a> {
        padded.strided(self.patches, self.strides, 0)
    }

    /// For each position, a row of taps and channels.
    fn columns<'a>(&self, data: Term<'a>, channels: usize) -> Term<'a> {
        let images = self.plane[2] / channels;
        self.unfold(self.pad(data)).reshaped([self.taps(), self.positions(), channels, images]).swapped(1, 2)
    }
}

/// The four axes after those of the window.
fn later(window: &Window, shape: Shape) -> [usize; 4] {
    std::array::from_fn(|axis| shape.get(window.axes + axis).copied().unwrap_or(1))
}

pub(super) fn im2col<'a>(window: &Window, data: Term<'a>, result: Shape) -> Term<'a> {
    Frame::new(window, data.shape(), shape_of([result[1], result[2]])).columns(data, data.shape()[window.axes])
}

pub(super) fn convolve<'a>(kind: Convolution, window: &Window, inputs: &[Term<'a>], result: Shape) -> Term<'a> {
    let (kernel, data) = (inputs[0], inputs[1]);
    let ([inner, outer, own_blocks, own_batches], [channels, images, blocks, batches]) =
        (later(window, kernel.shape()), later(window, data.shape()));
    let frame = match kind {
        Convolution::Transposed => Frame::new(window, result, data.shape()),
        _ => Frame::new(window, data.shape(), result),
    };
    let (taps, positions) = (frame.taps(), frame.positions());
    let filters = kernel.reshaped([taps * inner, outer, 1, own_blocks, own_batches]);
    match kind {
        Convolution::Dense => {
            let columns = frame.columns(data, channels).reshaped([taps * channels, positions, images, blocks, batches]);
            filters.product(columns).transposed()
        }
        Convolution::Depthwise => {
            let patches = frame.unfold(frame.pad(data)).reshaped([taps, positions, channels * images, blocks, batches]);
            let weights = filters.swapped(1, 2).tiled([taps, 1, channels * images, own_blocks, own_batches]);
            (patches * weights).sum_along(0)
        }
        Convolution::Transposed => {
            let pixels = data.reshaped([positions, channels, images, blocks, batches]).transposed();
            let columns = filters.transposed().product(pixels);
            let patches = columns.reshaped([taps, inner, positions, images * blocks * batches]).swapped(1, 2);
            patches.reshaped(frame.patches).spread(frame.padded, frame.strides, 0).cropped(frame.start, frame.plane)
        }
    }
}

pub(super) fn pool<'a>(reduction: Reduction, window: &Window, data: Term<'a>, result: Shape) -> Term<'a> {
    let frame = Frame::new(window, data.shape(), result);
    let pooled = |padded: Term<'a>| {
        let [_, _, across, down, planes] = frame.patches;
        frame.unfold(padded).reduce(reduction, [1, 1, across, down, planes])
    };
    let is_inside = frame.pad(data.full(data.shape(), 1.0));
    match reduction {
        Reduction::Max if frame.padded == frame.plane => pooled(frame.pad(data)),
        Reduction::Max => pooled(frame.pad(data) + is_inside.apply(Log)),
        _ if window.axes == 1 => pooled(frame.pad(data)) / pooled(is_inside).apply_with(Clamp, [1.0, f32::INFINITY]),
        _ => pooled(frame.pad(data)) * (frame.taps() as f32).recip(),
    }
}
