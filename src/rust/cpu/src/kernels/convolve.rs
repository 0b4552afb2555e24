//! Convolution as a matrix product whose patches are never unfolded.
//!
//! A chunk copies the input under one tile of the output into planes with their padding, one for each channel and
//! each phase of the stride. A tap is then the same plane from another start, so the micro-kernel reads it in place.
//! It also computes the positions between one row of the tile and the next, which are dropped.

use ggmlrs_runtime::{Result, Task, Walk, Window};

use super::cut::Cut;
use super::gemm::{DEPTH, PITCH};
use super::line::Line;
use super::matrix::{Matrix, PACKING};
use super::micro_kernel::{MAX_COLUMNS, Tile, columns, multiply};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector};

/// About how many positions a tile has.
const TILE: usize = 512;
const MAX_FILTERS: usize = 20 * MAX_COLUMNS;

pub struct Convolve {
    window: Window,
    images: Walk,
    /// Along the rows of the input, with its extents and strides for rows and channels.
    data: Line,
    extents: [usize; 2],
    strides: [usize; 2],
    weights: Matrix,
    output: Address,
    tiles: [Cut; 2],
    filters: Cut,
    channels: Cut,
    /// The extents of a plane, and the phase of each that a channel has.
    plane: [usize; 2],
    phases: Vec<[usize; 2]>,
    /// Where each tap of a step's channels starts.
    taps: Vec<usize>,
}

impl Convolve {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let data = &task.inputs[0].layout;
        let [width, height, filters, ..] = task.output.layout.shape;
        let reach = [0, 1].map(|axis| (window.size[axis] - 1) * window.dilation[axis] / window.stride[axis]);
        let across = Cut::evenly(width, TILE / 4 * if height == 1 { 4 } else { 1 });
        let tiles = [across, Cut::evenly(height, TILE / (across.per_chunk + reach[0]))];
        let plane = [0, 1].map(|axis| tiles[axis].per_chunk + reach[axis]);
        let mut phases = Vec::new();
        let count = window.size[0] * window.size[1];
        let start_of = |tap: usize| {
            let at = [tap % window.size[0] * window.dilation[0], tap / window.size[0] * window.dilation[1]];
            let phase = [0, 1].map(|axis| at[axis] % window.stride[axis]);
            let number = phases.iter().position(|&other| other == phase).unwrap_or_else(|| {
                phases.push(phase);
                phases.len() - 1
            });
            (number * plane[1] + at[1] / window.stride[1]) * plane[0] + at[0] / window.stride[0]
        };
        let (starts, channels): (Vec<usize>, _) =
            ((0..count).map(start_of).collect(), Cut::evenly(data.shape[2], DEPTH / count));
        let per_channel = phases.len() * plane[0] * plane[1];
        let mut filters = Cut::evenly(filters, MAX_FILTERS);
        filters.per_chunk = filters.per_chunk.next_multiple_of(MAX_COLUMNS);
        Self {
            window: *window,
            images: task.walk(),
            data: Line::along(&task.inputs[0], 0),
            extents: [data.shape[0], data.shape[1]],
            strides: [data.strides[1], data.strides[2]],
            weights: Matrix::new(&task.inputs[1]),
            output: task.output.place,
            taps: (0..channels.per_chunk * count).map(|k| k / count * per_channel + starts[k % count]).collect(),
            tiles,
            filters,
            channels,
            plane,
            phases,
        }
    }

    /// Fills the plane of one phase, for the tile from `corner`.
    ///
    /// # Safety
    /// `channel` is the first row of one, and `to` has room for a plane.
    #[inline(always)]
    unsafe fn fill<V: Vector>(&self, channel: Line, corner: [usize; 2], phase: [usize; 2], to: *mut f32) {
        // Along each axis: the places of the plane that lie in the image, and where the first of them does.
        let [(xs, x), (ys, y)] = [0, 1].map(|axis| {
            let stride = self.window.stride[axis];
            let before = self.window.padding[axis] / 2;
            let start = corner[axis] * stride + phase[axis];
            let [low, high] = [before, before + self.extents[axis]]
                .map(|edge| edge.saturating_sub(start).div_ceil(stride).min(self.plane[axis]));
            (low..high, (start + low * stride).saturating_sub(before))
        });
        // SAFETY: the caller's promise; only places in the image are read.
        unsafe {
            to.write_bytes(0, self.plane[0] * self.plane[1]);
            for (index, row) in ys.enumerate().filter(|_| !xs.is_empty()) {
                let from = channel.shifted((y + index * self.window.stride[1]) * self.strides[0]).skip(x);
                let from = from.with_stride(from.stride.wrapping_mul(self.window.stride[0]));
                from.read::<V>(xs.len(), to.add(row * self.plane[0] + xs.start));
            }
        }
    }
}

impl Work for Convolve {
    fn chunks(&self) -> usize {
        self.images.positions() * self.tiles[0].chunks() * self.tiles[1].chunks() * self.filters.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, mut chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [xs, ys, filters] = [self.tiles[0], self.tiles[1], self.filters].map(|cut| {
            let own = chunk % cut.chunks();
            chunk /= cut.chunks();
            cut.range(own)
        });
        let width = 2 * V::LANES;
        let height = columns::<V>();
        let offsets = self.images.offsets(chunk);
        let area = self.plane[0] * self.plane[1];
        let count = self.taps.len() / self.channels.per_chunk;
        let positions = ((ys.len() - 1) * self.plane[0] + xs.len()).next_multiple_of(width);
        let [planes, weights, sums, buffers] = scratch.arrays([
            self.channels.per_chunk * self.phases.len() * area + 2 * MAX_LANES,
            self.filters.per_chunk * PITCH,
            self.filters.per_chunk * positions,
            PACKING,
        ]);
        // SAFETY: see the module above. The micro-kernel reads at most a panel beyond the planes, and whole groups of
        // filters, for both of which scratch has room.
        unsafe {
            for channels in (0..self.channels.chunks()).map(|step| self.channels.range(step)) {
                let depth = channels.start * count..channels.end * count;
                self.weights.part(filters.clone(), depth.clone()).pack::<V, f32>(weights, PITCH, buffers);
                let mut plane = planes;
                for channel in channels.clone().map(|channel| self.data.shifted(offsets[1] + channel * self.strides[1]))
                {
                    for &phase in &self.phases {
                        self.fill::<V>(channel, [xs.start, ys.start], phase, plane);
                        plane = plane.add(area);
                    }
                }
                let taps = &self.taps[..depth.len()];
                for filter in (0..filters.len()).step_by(height) {
                    for first in (0..positions).step_by(width) {
                        let a = |k: usize| planes.add(first + taps[k]);
                        let b = weights.add(filter * PITCH);
                        let to = sums.add(filter * positions + first);
                        let size = [width, height.min(filters.len() - filter)];
                        multiply::<V, PITCH, 1, false>(
                            a,
                            b,
                            taps.len(),
                            Tile { to, stride: positions, size, add: channels.start > 0 },
                        );
                    }
                }
            }
            let output = self.output.0.add(offsets[0]).cast::<f32>();
            let [columns, rows] = self.tiles.map(|cut| cut.items);
            for (index, filter) in filters.enumerate() {
                for (line, y) in ys.clone().enumerate() {
                    let to = output.add((filter * rows + y) * columns + xs.start);
                    to.copy_from_nonoverlapping(sums.add(index * positions + line * self.plane[0]), xs.len());
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output = places[0];
        self.data.rebind(places[1]);
        self.weights.rebind(places[2]);
    }
}
