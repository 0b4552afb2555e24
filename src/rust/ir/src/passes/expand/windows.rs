//! Pooling, and the patches that a sliding window sees.

use crate::dtype::DType;
use crate::function::Function::Equal;
use crate::settings::{Positions, Reduction, Window};
use crate::shape::{Shape, shape_of};
use crate::term::Term;

/// A window over a stack of planes. All the data's later axes count as one, and a 1-D window has planes of one line.
pub struct Patches<'w> {
    window: &'w Window,
    /// The width and height of a plane, and their number.
    planes: Shape,
    /// How many positions the window has across a plane, and down it.
    counts: [usize; 2],
}

impl<'w> Patches<'w> {
    /// `counts` starts with the number of the window's positions along each axis that it slides on.
    pub fn new(window: &'w Window, data: Shape, counts: &[usize]) -> Self {
        let height = |shape: &[usize]| if window.axes == 2 { shape[1] } else { 1 };
        let planes = shape_of([data[0], height(&data), data[window.axes..].iter().product()]);
        Self { window, planes, counts: [counts[0], height(counts)] }
    }

    /// The number of patches in a plane.
    pub fn per_plane(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    fn padded<'a>(&self, data: Term<'a>, value: f64) -> Term<'a> {
        data.reshaped(self.planes).padded(self.window.start(), self.window.padded(self.planes), value)
    }

    /// Where the patches lie in the padded planes. The axes are the window's two, the two of its position, and the
    /// plane.
    fn positions(&self) -> Positions {
        let Window { size, dilation, stride, .. } = *self.window;
        let [line, lines, planes, ..] = self.window.padded(self.planes);
        Positions {
            shape: [size[0], size[1], self.counts[0], self.counts[1], planes],
            strides: [
                dilation[0],
                dilation[1].saturating_mul(line),
                stride[0],
                stride[1].saturating_mul(line),
                line * lines,
            ],
            first: 0,
        }
    }

    /// All the patches of `data`, which is padded with `value`.
    pub fn unfold<'a>(&self, data: Term<'a>, value: f64) -> Term<'a> {
        self.padded(data, value).strided(self.positions())
    }

    /// The transpose of [`Self::unfold`]: adds each element of the patches to the place in the planes that it covers.
    pub fn fold<'a>(&self, patches: Term<'a>) -> Term<'a> {
        let positions = self.positions();
        let padded = patches.reshaped(positions.shape).spread(positions, self.window.padded(self.planes));
        padded.cropped(self.window.start(), self.planes)
    }

    /// As [`Self::fold`], from the rows of taps and channels that `Op::Im2col` gives.
    pub fn fold_columns<'a>(&self, columns: Term<'a>, channels: usize) -> Term<'a> {
        let images = self.planes[2] / channels;
        self.fold(columns.reshaped([self.window.taps(), channels, self.per_plane(), images]).swapped(1, 2))
    }
}

/// It reduces across and then down, which takes less work than whole windows do where they overlap.
pub fn pool<'a>(data: Term<'a>, reduction: Reduction, window: &Window, result: Shape) -> Term<'a> {
    let patches = Patches::new(window, data.shape(), &result);
    let mut planes = patches.padded(data, reduction.identity());
    for axis in 0..window.axes {
        let [width, height, count, ..] = planes.shape();
        let size = window.size[axis];
        let pooled = planes.shape_with(axis, result[axis]);
        let mut steps = [1, width];
        let within_window = steps[axis];
        steps[axis] = steps[axis].saturating_mul(window.stride[axis]);
        let windows = planes.strided(Positions {
            shape: shape_of([size, pooled[0], pooled[1], count]),
            strides: [within_window, steps[0], steps[1], width * height, 0],
            first: 0,
        });
        let totals = windows.reduce(reduction, windows.shape_with(0, 1));
        let scale = if reduction == Reduction::Sum { 1.0 / size as f64 } else { 1.0 };
        planes = (totals * scale).reshaped(pooled);
    }
    if reduction == Reduction::Sum && window.axes == 1 && window.padding[0] > 0 {
        return planes * without_padding(data, window, result[0]);
    }
    planes
}

/// As [`pool`] for a maximum, in one reduction, whose gradient is shared equally among all ties in a window.
pub fn whole_window_maxima<'a>(data: Term<'a>, window: &Window, result: Shape) -> Term<'a> {
    let windows = Patches::new(window, data.shape(), &result).unfold(data, f64::NEG_INFINITY);
    let [_, _, across, down, planes] = windows.shape();
    windows.reduce(Reduction::Max, [1, 1, across, down, planes]).reshaped([across, down, planes])
}

/// For each position of a 1-D window, the factor that takes the padding out of its mean.
fn without_padding<'a>(data: Term<'a>, window: &Window, positions: usize) -> Term<'a> {
    let size = window.size[0];
    let first = window.start()[0];
    let end = first + data.shape()[0];
    data.builder().table(DType::F32, positions, |position| {
        let start = position * window.stride[0];
        let covered = (start + size).min(end).saturating_sub(start.max(first));
        size as f64 / covered.max(1) as f64
    })
}

/// Gives `g` to the elements of `x` that equal their maximum. A tie is shared equally.
pub fn shared_among_largest<'a>(g: Term<'a>, x: Term<'a>, largest: Term<'a>) -> Term<'a> {
    let wins = x.zip(Equal, largest);
    (g / wins.reduce(Reduction::Sum, largest.shape())).chain(wins)
}

pub fn max_pool_back<'a>(g: Term<'a>, x: Term<'a>, z: Term<'a>, window: &Window) -> Term<'a> {
    let patches = Patches::new(window, x.shape(), &z.shape());
    let windows = patches.unfold(x, f64::NEG_INFINITY);
    let [_, _, across, down, planes] = windows.shape();
    let [g, z] = [g, z].map(|each| each.reshaped([1, 1, across, down, planes]));
    patches.fold(shared_among_largest(g, windows, z)).reshaped(x.shape())
}

pub fn pick_taps<'a>(kernel: Term<'a>, taps: &[usize]) -> Term<'a> {
    let indices = kernel.builder().indices(kernel.shape()[0], taps.len(), |position| taps[position]);
    kernel.gather(0, indices).swapped(1, 2)
}
