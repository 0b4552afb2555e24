//! The gradient of a convolution by its kernel, as a product that reads the patches in place.
//!
//! The filters lie along the lanes, so only the cotangent is packed. A weight's element of the patch at some position
//! is at the sum of two offsets, one for the weight and one for the position, and the micro-kernel broadcasts it from
//! there.

use ggmlrs_runtime::{DType, Result, Task, Window};

use super::cut::Cut;
use super::line::Line;
use super::matrix::{Matrix, PACKING};
use super::micro_kernel::{MAX_COLUMNS, Tile, columns, multiply_by};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector};

/// The positions of one step, whose panel of the cotangent fits the first-level cache.
const POSITIONS: usize = 192;
/// The sums of a chunk fit the second-level cache.
const MAX_WEIGHTS: usize = 48 * MAX_COLUMNS;
/// The weights of one call of the micro-kernel. Each needs a register for its address.
const MAX_ROWS: usize = 8;
const MAX_FILTERS: usize = 4 * MAX_LANES;

pub struct FilterGradient {
    window: Window,
    output: Address,
    g: Line,
    data: Address,
    /// The width and the height of the window's positions.
    counts: [usize; 2],
    /// The elements of the data from one line, one channel and one image to the next.
    strides: [usize; 3],
    /// The weights of one filter.
    weights: Cut,
    filters: Cut,
    parts: usize,
    /// Those of all images.
    positions: usize,
}

impl FilterGradient {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let [across, down, _, images, _] = task.inputs[0].layout.shape;
        let [width, height, channels, ..] = task.inputs[1].layout.shape;
        let [weights, filters, parts, ..] = task.output.layout.shape;
        let mut weights = Cut::evenly(weights, MAX_WEIGHTS);
        weights.per_chunk = weights.per_chunk.next_multiple_of(2 * MAX_COLUMNS);
        Self {
            window: *window,
            output: task.output.place,
            g: Line::new(&task.inputs[0], task.inputs[0].layout.dtype.size()),
            data: task.inputs[1].place,
            counts: [across, down],
            strides: [width, width * height, width * height * channels],
            weights,
            filters: Cut { items: filters, per_chunk: MAX_FILTERS },
            parts,
            positions: across * down * images,
        }
    }

    fn offset_of_weight(&self, weight: usize) -> usize {
        let Window { size: [width, height], dilation, .. } = self.window;
        let line = weight / width;
        weight % width * dilation[0] + line % height * dilation[1] * self.strides[0] + line / height * self.strides[1]
    }

    /// Those of the positions from `first` on.
    fn find_offsets(&self, first: usize, offsets: &mut [usize]) {
        let [across, down] = self.counts;
        let mut x = first % across;
        let mut y = first / across % down;
        let mut image = first / across / down;
        for offset in offsets {
            *offset = x * self.window.stride[0] + y * self.window.stride[1] * self.strides[0] + image * self.strides[2];
            x += 1;
            if x == across {
                x = 0;
                y = (y + 1) % down;
                image += usize::from(y == 0);
            }
        }
    }

    /// The cotangent of one image, with a row for each filter.
    fn cotangent(&self, image: usize) -> Matrix {
        let pixels = self.counts[0] * self.counts[1];
        let first_row = self.g.skip(image * pixels * self.filters.items);
        Matrix { first_row, row_stride: pixels * self.g.stride, rows: self.filters.items, depth: pixels }
    }
}

impl Work for FilterGradient {
    fn chunks(&self) -> usize {
        self.filters.chunks() * self.weights.chunks() * self.parts
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let width = 2 * V::LANES;
        let height = columns::<V>().min(MAX_ROWS);
        let filters = self.filters.range(chunk % self.filters.chunks());
        let weights = self.weights.range(chunk / self.filters.chunks() % self.weights.chunks());
        let part = chunk / self.filters.chunks() / self.weights.chunks();
        let [start, end] = [part, part + 1].map(|part| part * self.positions / self.parts);
        let pixels = self.counts[0] * self.counts[1];
        // Beyond the last weight, the micro-kernel reads that one again.
        let starts: [usize; MAX_WEIGHTS] =
            std::array::from_fn(|index| self.offset_of_weight((weights.start + index).min(weights.end - 1)));
        let mut offsets = [0; POSITIONS];
        let [panel, sums, buffers] = scratch.arrays([POSITIONS * width, MAX_WEIGHTS * MAX_FILTERS, PACKING]);
        // SAFETY: see the module above. The lanes of a panel beyond the filters only reach sums that are not read.
        unsafe {
            for first in (start..end).step_by(POSITIONS) {
                let offsets = &mut offsets[..POSITIONS.min(end - first)];
                self.find_offsets(first, offsets);
                for filter in filters.clone().step_by(width) {
                    let mut done = 0;
                    while done < offsets.len() {
                        let pixel = (first + done) % pixels;
                        let len = (pixels - pixel).min(offsets.len() - done);
                        let rows = filter..filters.end.min(filter + width);
                        let piece = self.cotangent((first + done) / pixels).part(rows, pixel..pixel + len);
                        piece.transposed().pack::<V, f32>(panel.add(done * width), width, buffers);
                        done += len;
                    }
                    for weight in (0..weights.len()).step_by(height) {
                        let data = self.data.0.cast::<f32>().cast_const();
                        let rows: [*const f32; MAX_COLUMNS] =
                            std::array::from_fn(|column| data.add(starts[weight + column % height]));
                        let tile = Tile {
                            to: sums.add(weight * MAX_FILTERS + filter - filters.start),
                            stride: MAX_FILTERS,
                            size: [width, height.min(weights.len() - weight)],
                            add: first > start,
                        };
                        let patch = |column: usize, k: usize| rows[column].add(*offsets.get_unchecked(k));
                        multiply_by::<V, 2, false>(|k| panel.add(k * width), patch, offsets.len(), tile, None);
                    }
                }
            }
            let sums = Matrix {
                first_row: Line::of_array(sums.cast_const(), DType::F32),
                row_stride: MAX_FILTERS * size_of::<f32>(),
                rows: weights.len(),
                depth: filters.len(),
            };
            let corner = (part * self.filters.items + filters.start) * self.weights.items + weights.start;
            sums.transposed().pack::<V, f32>(self.output.0.cast::<f32>().add(corner), self.weights.items, buffers);
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output = places[0];
        self.g.rebind(places[1]);
        self.data = places[2];
    }
}
