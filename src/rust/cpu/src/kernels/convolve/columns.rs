//! Depthwise convolutions with the small windows that networks use, which read their data in place.
//!
//! The lanes of a vector are neighbouring columns of the output, and the sums of several rows stay in registers. Each
//! vector of the data then serves every tap in one column of the window. The padding is the lanes that are not loaded.

use std::hint::select_unpredictable;
use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Window};

use super::operands::{Operands, Part};
use crate::kernels::channels::Channels;
use crate::kernels::cut::{CHUNK_ELEMENTS, Cut};
use crate::kernels::scratch::Scratch;
use crate::kernels::work::Work;
use crate::memory::Address;
use crate::simd::{Level, MAX_LANES, Vector, prefetch};

/// The rows that are summed side by side. The planes of most networks have a multiple of this.
const ROWS: usize = 7;
/// The most rows of the data that lie under those.
const MAX_COVERED: usize = covered(5, 2);
/// Narrower planes would leave most lanes idle.
const MIN_WIDTH: usize = 7;
/// With fewer lanes for each step of the stride, loading parts of vectors costs more than interleaving channels.
const MIN_LANES: usize = 8;
/// A tile has whole rows, which must stay in the cache.
const MAX_WIDTH: usize = 4096;

pub struct DownColumns {
    operands: Operands,
}

/// How many rows of the data lie under [`ROWS`] of the output.
const fn covered(window_height: usize, stride: usize) -> usize {
    (ROWS - 1) * stride + window_height
}

/// The data under one tap, for each lane. The row is padded with zeros, and `first` may lie in that padding.
///
/// # Safety
/// The row has `width` elements.
#[inline(always)]
unsafe fn under_tap<V: Vector, const STRIDE: usize>(row: *const f32, width: usize, first: isize) -> V {
    let lanes_from = |first: isize| {
        let [start, end] = [0, width as isize].map(|edge| (edge - first).clamp(0, V::LANES as isize) as usize);
        start..end
    };
    let second = first + V::LANES as isize;
    // SAFETY: only lanes within the row are read.
    unsafe {
        let low = V::load_lanes(row.wrapping_offset(first), lanes_from(first));
        if STRIDE == 1 { low } else { low.even_lanes(V::load_lanes(row.wrapping_offset(second), lanes_from(second))) }
    }
}

impl DownColumns {
    pub fn suits(task: &Task<Address>, window: &Window, level: Level) -> bool {
        let [width, height, ..] = task.output.layout.shape;
        matches!((window.size[1], window.stride), (3 | 5 | 7, [1, 1]) | (3 | 5, [2, 2]))
            && level.lanes() >= MIN_LANES * window.stride[0]
            && window.dilation == [1; 2]
            && width >= MIN_WIDTH
            && task.inputs[0].layout.shape[0] + window.padding[0] <= MAX_WIDTH
            && height >= ROWS
            && Channels::new(&task.inputs[0]).first_row.as_floats().is_some()
    }

    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let [width, height, channels, ..] = task.output.layout.shape;
        let across = Cut { items: width, per_chunk: width };
        let row_cost = width.next_multiple_of(MAX_LANES) * window.stride[0] * (1 + window.taps() / 8);
        let down = Cut::evenly(height, CHUNK_ELEMENTS / row_cost).in_multiples_of(ROWS);
        Self {
            operands: Operands::new(task, window, [across, down], Cut::by_cost(channels, row_cost * down.per_chunk)),
        }
    }

    /// The results for [`ROWS`] vectors from column `x` of the output on, where the window is `HEIGHT` taps high.
    ///
    /// # Safety
    /// `rows` are those of the data under these results, and have `width` elements. The weights of a window exist.
    #[inline(always)]
    unsafe fn sums<V: Vector, const HEIGHT: usize, const STRIDE: usize>(
        &self,
        (rows, width): (&[*const f32; MAX_COVERED], usize),
        weights: *const f32,
        x: usize,
    ) -> [V; ROWS] {
        let Window { size, padding, .. } = self.operands.window;
        let mut sums = [V::splat(0.0); ROWS];
        for column in 0..size[0] {
            let first = (x * STRIDE + column) as isize - (padding[0] / 2) as isize;
            let mut values = [V::splat(0.0); MAX_COVERED];
            for (value, &row) in values[..covered(HEIGHT, STRIDE)].iter_mut().zip(rows) {
                // SAFETY: the caller's promise.
                *value = unsafe { under_tap::<V, STRIDE>(row, width, first) };
            }
            for line in 0..HEIGHT {
                // SAFETY: the caller's promise.
                let weight = V::splat(unsafe { *weights.add(line * size[0] + column) });
                for (row, sum) in sums.iter_mut().enumerate() {
                    *sum = values[row * STRIDE + line].mul_add(weight, *sum);
                }
            }
        }
        sums
    }

    /// # Safety
    /// As for a chunk. `zeros` is as long as a row of the data, and `buffer` has room for the weights of a window.
    #[inline(always)]
    unsafe fn convolve<V: Vector, const HEIGHT: usize, const STRIDE: usize>(
        &self,
        Part { tile: [xs, ys], filters, data, output }: Part,
        [zeros, buffer]: [*mut f32; 2],
    ) {
        let Operands { window, weights, .. } = &self.operands;
        let [width, height] = data.extents;
        let mut rows = [zeros.cast_const(); MAX_COVERED];
        for channel in filters {
            // SAFETY: the caller's promise.
            unsafe {
                let weights = weights.row(channel).view::<V>(window.taps(), buffer);
                for y in ys.clone().step_by(ROWS) {
                    let mut line = (y * STRIDE).wrapping_sub(window.padding[1] / 2);
                    let mut start = data.line(channel, [0; 2]).shifted(line.wrapping_mul(data.row_stride));
                    for row in &mut rows[..covered(HEIGHT, STRIDE)] {
                        *row = select_unpredictable(line < height, start.element(0), zeros);
                        line = line.wrapping_add(1);
                        start = start.shifted(data.row_stride);
                    }
                    for x in xs.clone().step_by(V::LANES) {
                        // Going down columns of long rows is an order that the processor does not foresee.
                        for row in 0..if width > 2 * V::LANES { ROWS * STRIDE } else { 0 } {
                            let later = start.shifted(row * data.row_stride).skip(x * STRIDE);
                            (0..STRIDE).for_each(|vector| prefetch(later.element(vector * V::LANES)));
                        }
                        let sums = self.sums::<V, HEIGHT, STRIDE>((&rows, width), weights, x);
                        let mut to = output.line(channel, [x, y]);
                        for (row, sum) in sums.into_iter().enumerate() {
                            if y + row < ys.end {
                                sum.store_part(to.element(0), V::LANES.min(xs.end - x));
                            }
                            to = to.shifted(output.row_stride);
                        }
                    }
                }
            }
        }
    }
}

impl Work for DownColumns {
    fn chunks(&self) -> usize {
        self.operands.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let window = &self.operands.window;
        let part = self.operands.part(chunk);
        let buffers = scratch.arrays([part.data.extents[0], window.taps()]);
        // SAFETY: the caller's promise.
        unsafe {
            buffers[0].write_bytes(0, part.data.extents[0]);
            match (window.size[1], window.stride[1]) {
                (3, 1) => self.convolve::<V, 3, 1>(part, buffers),
                (3, _) => self.convolve::<V, 3, 2>(part, buffers),
                (5, 1) => self.convolve::<V, 5, 1>(part, buffers),
                (5, _) => self.convolve::<V, 5, 2>(part, buffers),
                _ => self.convolve::<V, 7, 1>(part, buffers),
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        self.operands.written(chunk, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.operands.rebind(places);
    }
}
