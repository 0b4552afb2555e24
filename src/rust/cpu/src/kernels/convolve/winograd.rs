//! Convolutions with windows of 3 × 3 and many channels, by Winograd's minimal filtering F(2 × 2, 3 × 3).
//!
//! A *square* of 2 × 2 results comes from 4 × 4 inputs. Those inputs and each window of weights are transformed to 16
//! *terms*, by sums and halving alone. Each term is then one matrix product over the channels, and sums of the 16
//! products give the square. That takes 16 multiplications in place of 36.
//!
//! The lanes of a vector are channels in the input's transform, and filters everywhere else.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Window};

use super::operands::{Operands, Part};
use crate::kernels::ahead::Ahead;
use crate::kernels::channels::{Area, Channels, Interleaved};
use crate::kernels::cut::Cut;
use crate::kernels::micro_kernel::{MAX_COLUMNS, MAX_WIDTH, Tile, columns, multiply};
use crate::kernels::scratch::Scratch;
use crate::kernels::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector};

const TERMS: usize = 16;
const TAPS: usize = 9;
/// With fewer channels or filters, the transforms cost what they save.
const MIN_CHANNELS: usize = 32;
/// More would outgrow the scratch memory.
const MAX_CHANNELS: usize = 2048;
/// The channels that one call of the micro-kernel sums.
const BLOCK: usize = 64;
/// About how many floats a tile's transformed input has, so that it stays in L2.
const TILE_FLOATS: usize = 13 << 14;

pub struct Winograd {
    operands: Operands,
    channels: usize,
    /// The extents of the padded data under a tile.
    size: [usize; 2],
    /// The squares of a whole tile, with room for the micro-kernel to read whole groups of them.
    room: usize,
}

#[inline(always)]
fn input_terms<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
    [a - c, b + c, c - b, b - d]
}

#[inline(always)]
fn weight_terms<V: Vector>([a, b, c]: [V; 3]) -> [V; 4] {
    let (ends, middle) = ((a + c) * V::splat(0.5), b * V::splat(0.5));
    [a, ends + middle, ends - middle, c]
}

#[inline(always)]
fn results<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
    [a + b + c, b - c - d]
}

/// Applies `transform` along both axes of `IN` × `IN` vectors, and stores `OUT` × `OUT`. Each has the steps from one
/// column to the next, and from one row to the next.
///
/// # Safety
/// Those vectors exist.
#[inline(always)]
unsafe fn transform_square<V: Vector, const IN: usize, const OUT: usize>(
    transform: impl Fn([V; IN]) -> [V; OUT],
    (from, from_steps): (*const f32, [usize; 2]),
    (to, to_steps): (*mut f32, [usize; 2]),
) {
    let mut columns = [[V::splat(0.0); IN]; OUT];
    // SAFETY: the caller's promise.
    unsafe {
        for y in 0..IN {
            let mut row = [V::splat(0.0); IN];
            for (x, value) in row.iter_mut().enumerate() {
                *value = V::load(from.add(x * from_steps[0] + y * from_steps[1]));
            }
            for (column, value) in columns.iter_mut().zip(transform(row)) {
                column[y] = value;
            }
        }
        for (x, column) in columns.into_iter().enumerate() {
            for (y, value) in transform(column).into_iter().enumerate() {
                value.store(to.add(x * to_steps[0] + y * to_steps[1]));
            }
        }
    }
}

/// The floats from one term's matrix to the next. The padding keeps them in different cache sets.
fn term_pitch(floats: usize) -> usize {
    floats + MAX_LANES
}

/// The first pixel of each square of a tile, counted from the tile's first.
#[inline(always)]
fn corners([xs, ys]: &Area) -> impl Iterator<Item = [usize; 2]> + use<> {
    let width = xs.len();
    (0..ys.len()).step_by(2).flat_map(move |y| (0..width).step_by(2).map(move |x| [x, y]))
}

fn square_count([xs, ys]: &Area) -> usize {
    xs.len().div_ceil(2) * ys.len().div_ceil(2)
}

impl Winograd {
    pub fn suits(task: &Task<Address>, window: &Window) -> bool {
        (window.size, window.stride, window.dilation) == ([3; 2], [1; 2], [1; 2])
            && (MIN_CHANNELS..=MAX_CHANNELS).contains(&task.inputs[0].layout.shape[2])
            && task.output.layout.shape[2] >= MIN_CHANNELS
    }

    pub fn new(task: &Task<Address>, window: &Window, threads: usize) -> Self {
        let channels = task.inputs[0].layout.shape[2];
        let [width, height, ..] = task.output.layout.shape;
        let most = (TILE_FLOATS / (TERMS * channels)).clamp(2 * MAX_COLUMNS, 10 * MAX_COLUMNS);
        let across = Cut::evenly(width.div_ceil(2), most.min(32)).per_chunk;
        let down = Cut::evenly(height.div_ceil(2), most / across).per_chunk;
        let tiles = [Cut { items: width, per_chunk: 2 * across }, Cut { items: height, per_chunk: 2 * down }];
        let operands = Operands::balanced(task, window, tiles, MAX_WIDTH, threads);
        let size = tiles.map(|cut| cut.per_chunk + 2);
        Self { operands, channels, size, room: (across * down).next_multiple_of(MAX_COLUMNS) }
    }

    /// For each block of channels and each term, writes a row of [`BLOCK`] for each square of the tile.
    ///
    /// # Safety
    /// The image exists, `to` has room for that, and `pixels` for the padded data under a tile.
    #[inline(always)]
    unsafe fn transform_input<V: Vector>(&self, data: Channels, tile: &Area, pixels: Interleaved, to: *mut f32) {
        let pitch = term_pitch(self.room * BLOCK);
        let squares = square_count(tile);
        let (area, corner) = data.under(&self.operands.window, [tile[0].start, tile[1].start], self.size);
        // SAFETY: the caller's promise.
        unsafe {
            pixels.start.write_bytes(0, self.size[0] * self.size[1] * V::LANES);
            for term in 0..self.channels.div_ceil(BLOCK) * TERMS {
                let beyond = squares.next_multiple_of(MAX_COLUMNS / 3) - squares;
                to.add(term * pitch + squares * BLOCK).write_bytes(0, beyond * BLOCK);
            }
            for first in (0..self.channels).step_by(V::LANES) {
                data.part(first..self.channels.min(first + V::LANES)).interleave::<V>(&area, pixels.from::<V>(corner));
                let to = to.add(first / BLOCK * TERMS * pitch + first % BLOCK);
                for (square, corner) in corners(tile).enumerate() {
                    let from = (pixels.at::<V>(corner).cast_const(), [V::LANES, pixels.pitch * V::LANES]);
                    transform_square(input_terms::<V>, from, (to.add(square * BLOCK), [pitch, 4 * pitch]));
                }
            }
        }
    }

    /// For each term, writes two vectors of these filters for each channel of a block. Lanes beyond the last filter
    /// have that again.
    ///
    /// # Safety
    /// The weights exist, `to` has room for that, and `taps` and `buffers` for those of `LANES` filters and channels.
    #[inline(always)]
    unsafe fn transform_weights<V: Vector>(
        &self,
        filters: Range<usize>,
        channels: Range<usize>,
        [taps, buffers, to]: [*mut f32; 3],
    ) {
        let width = 2 * V::LANES;
        let pitch = term_pitch(BLOCK * width);
        // SAFETY: the caller's promise.
        unsafe {
            for half in [0, V::LANES] {
                for first in channels.clone().step_by(V::LANES) {
                    let count = V::LANES.min(channels.end - first);
                    let mut lines = [std::ptr::null(); MAX_LANES];
                    for (lane, line) in lines.iter_mut().enumerate().take(V::LANES) {
                        let row = self.operands.weights.row((filters.start + half + lane).min(filters.end - 1));
                        let (from, buffer) = (row.skip(first * TAPS), buffers.add(lane * TAPS * V::LANES));
                        *line = buffer;
                        match count == V::LANES {
                            true => *line = from.view::<V>(count * TAPS, buffer),
                            false => from.read::<V>(count * TAPS, buffer),
                        }
                    }
                    for k in (0..count * TAPS).step_by(V::LANES) {
                        V::transpose(&lines, k, taps.add(k * V::LANES), V::LANES);
                    }
                    for channel in 0..count {
                        let from = (taps.add(channel * TAPS * V::LANES).cast_const(), [V::LANES, 3 * V::LANES]);
                        let to = to.add((first + channel - channels.start) * width + half);
                        transform_square(weight_terms::<V>, from, (to, [pitch, 4 * pitch]));
                    }
                }
            }
        }
    }

    /// Sums the products of the terms to the results of a tile, and stores those for the filters of a panel.
    ///
    /// # Safety
    /// The products and the output exist, and `pixels` has room for a tile.
    #[inline(always)]
    unsafe fn store_results<V: Vector>(
        &self,
        output: Channels,
        tile: &Area,
        products: *const f32,
        pixels: Interleaved,
    ) {
        let width = 2 * V::LANES;
        let pitch = term_pitch(self.room * width);
        // SAFETY: the caller's promise.
        unsafe {
            for first in (0..output.count).step_by(V::LANES) {
                for (square, corner) in corners(tile).enumerate() {
                    let from = (products.add(square * width + first), [pitch, 4 * pitch]);
                    transform_square(results::<V>, from, (pixels.at::<V>(corner), [V::LANES, pixels.pitch * V::LANES]));
                }
                output.part(first..output.count.min(first + V::LANES)).set_from::<V>(tile, pixels);
            }
        }
    }
}

impl Work for Winograd {
    fn chunks(&self) -> usize {
        self.operands.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let Part { tile, filters, data, output } = self.operands.part(chunk);
        let (width, height) = (2 * V::LANES, columns::<V>());
        let blocks = Cut { items: self.channels, per_chunk: BLOCK };
        let pitches = [self.room * BLOCK, BLOCK * width, self.room * width].map(term_pitch);
        let [inputs, weights, products, pixels, taps, buffers] = scratch.arrays([
            blocks.chunks() * TERMS * pitches[0],
            TERMS * pitches[1],
            TERMS * pitches[2],
            self.size[0] * self.size[1] * V::LANES,
            V::LANES * TAPS * V::LANES,
            V::LANES * TAPS * V::LANES,
        ]);
        let pixels = Interleaved { start: pixels, pitch: self.size[0] };
        let squares = square_count(&tile);
        let panel_from = |first: usize| first..filters.end.min(first + width);
        // SAFETY: see the module above. The micro-kernel reads whole groups of squares, which scratch has room for.
        unsafe {
            self.transform_input::<V>(data, &tile, pixels, inputs);
            for own in filters.clone().step_by(width).map(panel_from) {
                for (block, channels) in blocks.ranges().enumerate() {
                    self.transform_weights::<V>(own.clone(), channels.clone(), [taps, buffers, weights]);
                    let (next_filters, next) = match block + 1 < blocks.chunks() {
                        true => (own.clone(), blocks.range(block + 1)),
                        false => (panel_from(own.end), blocks.range(0)),
                    };
                    let mut ahead =
                        Ahead::of(self.operands.weights.part(next_filters, next.start * TAPS..next.end * TAPS));
                    for term in 0..TERMS {
                        for square in (0..squares).step_by(height) {
                            let a = |channel| weights.add(term * pitches[1] + channel * width);
                            let b = inputs.add((block * TERMS + term) * pitches[0] + square * BLOCK);
                            let to = products.add(term * pitches[2] + square * width);
                            let size = [width, height.min((squares - square).next_multiple_of(height / 3))];
                            let part = Tile { to, stride: width, size, add: block > 0 };
                            multiply::<V, BLOCK, 1, false>(a, b, channels.len(), part, Some(&mut ahead));
                        }
                    }
                }
                self.store_results::<V>(output.part(own), &tile, products, pixels);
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
