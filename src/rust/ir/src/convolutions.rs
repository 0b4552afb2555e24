//! Convolutions as formulas: of doubles, transposed, and as products with all their patches.

use crate::dtype::DType;
use crate::op::{Composite, Op};
use crate::passes::expand::Patches;
use crate::settings::{Convolution, Precision, Window};
use crate::shape::{Shape, shape_of};
use crate::term::Term;

/// The taps along one axis that reach the elements at one phase of the stride.
struct Phase {
    /// From the last to the first.
    taps: Vec<usize>,
    /// How far apart the window's positions are from which they do.
    dilation: usize,
    /// How many positions before the first the first of those lies, for the phase's first element.
    lead: isize,
}

impl Phase {
    fn new(window: &Window, axis: usize, phase: usize) -> Self {
        let stride = window.stride[axis] as isize;
        let lead = |tap: usize| (tap * window.dilation[axis]) as isize - (phase + window.start()[axis]) as isize;
        let taps = Vec::from_iter((0..window.size[axis]).rev().filter(|&tap| lead(tap) % stride == 0));
        let dilation = if let [last, before, ..] = taps[..] { (lead(last) - lead(before)) / stride } else { 1 };
        Self { dilation: dilation as usize, lead: taps.first().map_or(0, |&last| lead(last) / stride), taps }
    }
}

/// In these, `self` is the kernel, and the window has two axes. No term has a fifth, and none is empty.
impl Term<'_> {
    /// As [`Op::Convolve`] of a dense or a depthwise kernel, but also of doubles.
    pub fn convolve(self, data: Self, kind: Convolution, window: &Window, precision: Precision) -> Self {
        if self.dtype() != DType::F64 {
            return self.then_with(Op::Convolve(kind, Box::new(*window), precision), data);
        }
        let padded = window.padded(data.shape());
        let count = |axis: usize| (padded[axis] - window.reach(axis)) / window.stride[axis] + 1;
        let result = [count(0), count(1), self.shape()[3], data.shape()[3], 1];
        by_patches(kind, window, self, data, result).reshaped(result)
    }

    /// The transpose of [`Self::convolve`] as a function of data whose planes have this `size`.
    ///
    /// The elements at each phase of the stride are reached by taps of their own, so they are an ordinary convolution
    /// of `g` with those taps. With a stride of 2 and 3 taps, every other element gets the middle tap, and the rest get
    /// the outer two.
    pub fn convolve_back(
        self,
        g: Self,
        size: [usize; 2],
        kind: Convolution,
        window: &Window,
        precision: Precision,
    ) -> Self {
        let channels = self.shape()[if kind == Convolution::Dense { 2 } else { 3 }];
        let images = g.shape()[3];
        let counts = [0, 1].map(|axis| window.stride[axis].min(size[axis]));
        let [across, down] = [0, 1].map(|axis| size[axis].div_ceil(counts[axis]));
        let part = |x: usize, y: usize| {
            let phases = [Phase::new(window, 0, x), Phase::new(window, 1, y)];
            let shape = shape_of([1, across, 1, down, channels * images]);
            if phases.iter().any(|phase| phase.taps.is_empty()) {
                return g.full(shape, 0.0);
            }
            let (g, window) = window_of_phases(g, &phases, [across, down]);
            self.taps_of_phases(&phases, kind).convolve(g, kind, &window, precision).reshaped(shape)
        };
        let lines = (0..counts[1]).map(|y| Term::concat(&Vec::from_iter((0..counts[0]).map(|x| part(x, y))), 0));
        let whole = Term::concat(&Vec::from_iter(lines), 2);
        let whole = whole.reshaped([counts[0] * across, counts[1] * down, channels, images]);
        whole.cropped([0; 5], [size[0], size[1], channels, images, 1])
    }

    /// The kernel of one phase along each axis. It goes from this one's output channels to its input channels.
    fn taps_of_phases(self, [across, down]: &[Phase; 2], kind: Convolution) -> Self {
        let [width, height, inner, outer, _] = self.shape();
        let taps = down.taps.iter().flat_map(|line| across.taps.iter().map(move |tap| tap + line * width));
        let kernel = self.reshaped([width * height, inner, outer]);
        let picked =
            if width * height == 1 { kernel.swapped(1, 2) } else { kernel.then(Composite::PickTaps(taps.collect())) };
        let [inner, outer] = if kind == Convolution::Dense { [outer, inner] } else { [inner, outer] };
        picked.reshaped([across.taps.len(), down.taps.len(), inner, outer])
    }
}

/// A window with the taps of these phases, and `g` with whatever padding or cropping gives that `counts` positions.
fn window_of_phases<'a>(mut g: Term<'a>, phases: &[Phase; 2], counts: [usize; 2]) -> (Term<'a>, Window) {
    let mut window = Window::new(2);
    for (axis, phase) in phases.iter().enumerate() {
        window.size[axis] = phase.taps.len();
        window.dilation[axis] = phase.dilation;
        let needed = counts[axis] - 1 + window.reach(axis);
        let len = g.shape()[axis];
        if needed >= len && ((needed - len) / 2) as isize == phase.lead {
            window.padding[axis] = needed - len;
            continue;
        }
        let before = phase.lead.max(0) as usize;
        let skipped = (-phase.lead).max(0) as usize;
        let mut start = [0; 5];
        start[axis] = before;
        g = g.padded(start, g.shape_with(axis, (before + len).max(skipped + needed)), 0.0).slice(axis, skipped, needed);
    }
    (g, window)
}

/// The four extents after those of the window.
fn later_extents(window: &Window, shape: Shape) -> [usize; 4] {
    std::array::from_fn(|axis| shape.get(window.axes + axis).copied().unwrap_or(1))
}

/// The elements of the convolution, in order. `result` is its shape.
pub fn by_patches<'a>(kind: Convolution, window: &Window, kernel: Term<'a>, data: Term<'a>, result: Shape) -> Term<'a> {
    let [inner, outer, kernel_blocks, kernel_batches] = later_extents(window, kernel.shape());
    let [channels, images, blocks, batches] = later_extents(window, data.shape());
    let taps = window.taps();
    let filters = kernel.reshaped([taps * inner, outer, 1, kernel_blocks, kernel_batches]);
    let patches = match kind {
        Convolution::Transposed => Patches::new(window, result, &data.shape()),
        Convolution::Dense | Convolution::Depthwise => Patches::new(window, data.shape(), &result),
    };
    let positions = patches.per_plane();
    match kind {
        Convolution::Dense => {
            let columns = match data.dtype() {
                DType::F64 => patches.unfold(data, 0.0).reshaped([taps, positions, channels, images]).swapped(1, 2),
                _ => data.then(Op::Im2col(Box::new(*window), DType::F32)),
            };
            filters.exact_matmul(columns.reshaped([taps * channels, positions, images, blocks, batches])).transposed()
        }
        Convolution::Depthwise => {
            let planes = channels * images;
            let covered = patches.unfold(data, 0.0).reshaped([taps, positions, planes, blocks, batches]);
            let weights = filters.swapped(1, 2).tiled([taps, 1, planes, kernel_blocks, kernel_batches]);
            (covered * weights).sum_along(0)
        }
        Convolution::Transposed => {
            let pixels = data.reshaped([positions, channels, images, blocks, batches]).transposed();
            patches.fold_columns(filters.transposed().exact_matmul(pixels), inner)
        }
    }
}
