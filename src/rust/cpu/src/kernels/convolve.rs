//! Convolutions on [`Planes`], so that the patches are never unfolded. For a dense one, the micro-kernel of products
//! reads each tap in place.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Walk, Window};

use super::cut::Cut;
use super::gemm::{DEPTH, PITCH};
use super::line::Line;
use super::matrix::{Matrix, PACKING, each_row};
use super::micro_kernel::{MAX_COLUMNS, Tile, columns, multiply_by};
use super::planes::Planes;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector, prefetch};

const MAX_FILTERS: usize = 24 * MAX_COLUMNS;

/// Up to so many positions, copying the weights would take about as long as using them.
const FEW_POSITIONS: usize = 128;

/// The vectors of a depthwise convolution that are summed side by side.
const CHAINS: usize = 4;

/// What all kernels for convolutions have.
pub struct Operands {
    pub planes: Planes,
    images: Walk,
    /// Along the rows of the input.
    data: Line,
    channel_stride: usize,
    /// It has a row for each filter.
    pub weights: Matrix,
    output: Address,
}

impl Operands {
    pub fn new(task: &Task<Address>, planes: Planes) -> Self {
        Self {
            planes,
            images: task.walk(),
            data: Line::along(&task.inputs[0], 0),
            channel_stride: task.inputs[0].layout.strides[2],
            weights: Matrix::new(&task.inputs[1]),
            output: task.output.place,
        }
    }

    pub fn tile_count(&self) -> usize {
        self.images.positions() * self.planes.tile_count()
    }

    /// In multiples of `unit`. Where there are few chunks, each thread should get as many as the others.
    pub fn cut_filters(&self, unit: usize, threads: usize) -> Cut {
        let filters = self.weights.rows;
        let mut parts = filters.div_ceil(MAX_FILTERS);
        let is_uneven = |chunks: usize| chunks < 4 * threads && !chunks.is_multiple_of(threads);
        while is_uneven(parts * self.tile_count()) && filters / (parts + 1) >= 2 * MAX_COLUMNS {
            parts += 1;
        }
        Cut { items: filters, per_chunk: filters.div_ceil(parts).next_multiple_of(unit) }
    }

    /// The first row of an image's channel, and the plane of the output for that image and a filter.
    #[inline(always)]
    pub fn of_image(&self, image: usize) -> (impl Fn(usize) -> Line, impl Fn(usize) -> *mut f32) {
        let offsets = self.images.offsets(image);
        let area = self.planes.tiles[0].items * self.planes.tiles[1].items;
        let output = self.output.0.wrapping_add(offsets[0]).cast::<f32>();
        (
            move |channel| self.data.shifted(offsets[1] + channel * self.channel_stride),
            move |filter: usize| output.wrapping_add(filter * area),
        )
    }

    /// The tile, the filters and the image of a chunk.
    #[inline(always)]
    pub fn part(&self, chunk: usize, filters: Cut) -> ([Range<usize>; 2], Range<usize>, usize) {
        let (tile, rest) = (chunk % self.planes.tile_count(), chunk / self.planes.tile_count());
        (self.planes.tile(tile), filters.range(rest % filters.chunks()), rest / filters.chunks())
    }

    pub fn written(&self, chunk: usize, filters: Cut, each: &mut dyn FnMut(Range<usize>)) {
        let (tile, own, image) = self.part(chunk, filters);
        let [width, height] = self.planes.tiles.map(|cut| cut.items);
        for plane in own.map(|filter| image * filters.items + filter) {
            match tile[0].len() == width {
                true => each((plane * height + tile[1].start) * width..(plane * height + tile[1].end) * width),
                false => each_row([width, height], plane, tile.clone(), each),
            }
        }
    }

    pub fn rebind(&mut self, places: &[Address]) {
        self.output = places[0];
        self.data.rebind(places[1]);
        self.weights.rebind(places[2]);
    }
}

pub struct Convolve {
    operands: Operands,
    filters: Cut,
    channels: Cut,
    /// Where each tap of a step's channels starts.
    taps: Vec<usize>,
}

impl Convolve {
    pub fn new(task: &Task<Address>, window: &Window, threads: usize) -> Self {
        let operands = Operands::new(task, Planes::new(task, window));
        let planes = &operands.planes;
        let count = window.taps();
        let channels = Cut::evenly(task.inputs[0].layout.shape[2], DEPTH / count);
        let taps = (0..channels.per_chunk * count).map(|k| k / count * planes.per_channel() + planes.starts[k % count]);
        let filters = operands.cut_filters(MAX_COLUMNS / 3, threads);
        Self { taps: taps.collect(), operands, filters, channels }
    }
}

impl Work for Convolve {
    fn chunks(&self) -> usize {
        self.operands.tile_count() * self.filters.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let Operands { planes, weights, .. } = &self.operands;
        let (tile, filters, image) = self.operands.part(chunk, self.filters);
        let (channel_of, output_of) = self.operands.of_image(image);
        let width = 2 * V::LANES;
        let height = columns::<V>();
        let count = planes.starts.len();
        let positions = planes.positions(&tile).next_multiple_of(width);
        let [data, packed, sums, buffers] = scratch.arrays([
            self.channels.per_chunk * planes.per_channel() + 2 * MAX_LANES,
            MAX_COLUMNS * PITCH,
            self.filters.per_chunk * positions,
            PACKING,
        ]);
        // SAFETY: see the module above. The micro-kernel reads at most a panel beyond the planes, and whole groups of
        // filters, for both of which scratch has room. Only whole groups are read in place.
        unsafe {
            for channels in self.channels.ranges() {
                for (index, channel) in channels.clone().enumerate() {
                    planes.fill::<V>(channel_of(channel), &tile, data.add(index * planes.per_channel()));
                }
                let taps = &self.taps[..channels.len() * count];
                for first_filter in filters.clone().step_by(height) {
                    let own = first_filter..filters.end.min(first_filter + height);
                    let group = weights.part(own, channels.start * count..channels.end * count);
                    let in_place =
                        group.first_row.as_floats().filter(|_| positions <= FEW_POSITIONS && group.rows == height);
                    if in_place.is_none() {
                        group.pack::<V, f32>(packed, PITCH, buffers);
                    }
                    for first in (0..positions).step_by(width) {
                        let a = |k: usize| data.add(first + taps[k]);
                        let to = sums.add((first_filter - filters.start) * positions + first);
                        let part = Tile { to, stride: positions, size: [width, group.rows], add: channels.start > 0 };
                        match in_place {
                            Some(b) => {
                                // The next group comes from memory meanwhile, a line of the cache for each `k`.
                                let a = |k: usize| {
                                    let later = (height + k % 16) * group.row_stride + k / 16 * 64;
                                    prefetch(b.cast::<u8>().wrapping_add(later));
                                    a(k)
                                };
                                let b = |row: usize, k| b.byte_add(row * group.row_stride).add(k).cast_const();
                                multiply_by::<V, false>(a, b, taps.len(), Tile { size: [width, height], ..part });
                            }
                            None => multiply_by::<V, false>(a, |row, k| packed.add(row * PITCH + k), taps.len(), part),
                        }
                    }
                }
            }
            for (index, filter) in filters.enumerate() {
                planes.store(&tile, sums.add(index * positions), output_of(filter));
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        self.operands.written(chunk, self.filters, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.operands.rebind(places);
    }
}

pub struct Depthwise {
    operands: Operands,
    channels: Cut,
}

impl Depthwise {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let operands = Operands::new(task, Planes::new(task, window));
        let channels = Cut::by_cost(operands.weights.rows, operands.planes.per_channel() * (2 + window.taps() / 8));
        Self { operands, channels }
    }
}

impl Work for Depthwise {
    fn chunks(&self) -> usize {
        self.operands.tile_count() * self.channels.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let Operands { planes, weights, .. } = &self.operands;
        let (tile, channels, image) = self.operands.part(chunk, self.channels);
        let (channel_of, output_of) = self.operands.of_image(image);
        let width = CHAINS * V::LANES;
        let positions = planes.positions(&tile).next_multiple_of(width);
        let [data, sums, buffer] = scratch.arrays([planes.per_channel() + width, positions, planes.starts.len()]);
        for channel in channels {
            // SAFETY: see the module above. The sums read less than `width` beyond the planes.
            unsafe {
                planes.fill::<V>(channel_of(channel), &tile, data);
                let factors = weights.row(channel).view::<V>(planes.starts.len(), buffer);
                for first in (0..positions).step_by(width) {
                    let mut totals = [V::splat(0.0); CHAINS];
                    for (tap, &start) in planes.starts.iter().enumerate() {
                        let factor = V::splat(*factors.add(tap));
                        for (chain, total) in totals.iter_mut().enumerate() {
                            *total = V::load(data.add(start + first + chain * V::LANES)).mul_add(factor, *total);
                        }
                    }
                    for (chain, total) in totals.into_iter().enumerate() {
                        total.store(sums.add(first + chain * V::LANES));
                    }
                }
                planes.store(&tile, sums, output_of(channel));
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        self.operands.written(chunk, self.channels, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.operands.rebind(places);
    }
}
