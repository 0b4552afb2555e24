//! Convolutions that have a filter for each channel.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Window};

use super::operands::{Operands, Part};
use super::planes::Planes;
use crate::kernels::ahead::Ahead;
use crate::kernels::channels::Interleaved;
use crate::kernels::cut::Cut;
use crate::kernels::matrix::PACKING;
use crate::kernels::scratch::Scratch;
use crate::kernels::work::Work;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector};

/// The vectors that are summed side by side.
const CHAINS: usize = 8;
/// About how many pixels of the data a tile of interleaved channels covers, and the most along a row.
const TILE: usize = 2048;
const MAX_WIDTH: usize = 256;

/// The lanes of a vector are channels.
pub struct AcrossChannels {
    operands: Operands,
    /// The extents of the padded data under a tile.
    size: [usize; 2],
    /// The pixels from the first tap to each.
    taps: Vec<usize>,
    /// The first tap of each pixel of a whole tile, row by row, and then enough zeros to fill [`CHAINS`].
    corners: Vec<usize>,
    /// That of a whole tile.
    width: usize,
}

impl AcrossChannels {
    /// With fewer channels, most lanes would be idle.
    pub fn suits(task: &Task<Address>) -> bool {
        task.output.layout.shape[2] >= MAX_LANES / 2
    }

    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let [width, height, channels, ..] = task.output.layout.shape;
        let covered = |cut: Cut, axis: usize| (cut.per_chunk - 1) * window.stride[axis] + window.reach(axis);
        let across = Cut::evenly(width, if height == 1 { TILE } else { MAX_WIDTH } / window.stride[0]);
        let down = Cut::evenly(height, TILE / covered(across, 0) / window.stride[1]);
        let size = [covered(across, 0), covered(down, 1)];
        let tap = |tap: usize| {
            tap / window.size[0] * window.dilation[1] * size[0] + tap % window.size[0] * window.dilation[0]
        };
        let corner =
            |at: usize| at / across.per_chunk * window.stride[1] * size[0] + at % across.per_chunk * window.stride[0];
        let cost = size[0] * size[1] + across.per_chunk * down.per_chunk * (1 + window.taps() / 4);
        let groups = Cut::by_cost(channels, cost).in_multiples_of(MAX_LANES);
        Self {
            operands: Operands::new(task, window, [across, down], groups),
            size,
            taps: (0..window.taps()).map(tap).collect(),
            corners: (0..across.per_chunk * down.per_chunk).map(corner).chain([0; CHAINS]).collect(),
            width: across.per_chunk,
        }
    }

    /// Writes a vector for each pixel of so many rows of a whole tile.
    ///
    /// # Safety
    /// `data` has the padded tile, and `weights` a vector for each tap. `to` has room for whole [`CHAINS`].
    #[inline(always)]
    unsafe fn sum<V: Vector>(
        &self,
        data: Interleaved,
        weights: *const f32,
        rows: usize,
        to: *mut f32,
        mut ahead: Ahead,
    ) {
        for first in (0..self.width * rows).step_by(CHAINS) {
            ahead.fetch();
            let mut corners = [data.start; CHAINS];
            for (corner, offset) in corners.iter_mut().zip(&self.corners[first..first + CHAINS]) {
                *corner = corner.wrapping_add(offset * V::LANES);
            }
            let mut totals = [V::splat(0.0); CHAINS];
            // SAFETY: the caller's promise.
            unsafe {
                for (tap, &offset) in self.taps.iter().enumerate() {
                    let weight = V::load(weights.add(tap * V::LANES));
                    for (total, corner) in totals.iter_mut().zip(corners) {
                        *total = V::load(corner.add(offset * V::LANES)).mul_add(weight, *total);
                    }
                }
                for (chain, total) in totals.into_iter().enumerate() {
                    total.store(to.add((first + chain) * V::LANES));
                }
            }
        }
    }
}

impl Work for AcrossChannels {
    fn chunks(&self) -> usize {
        self.operands.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let Part { tile, filters, data, output } = self.operands.part(chunk);
        let extents = [tile[0].len(), tile[1].len()];
        let room = self.size[0] * self.size[1] * V::LANES;
        let sums = (self.width * extents[1] + CHAINS) * V::LANES;
        let [padded, sums, weights, buffers] = scratch.arrays([room, sums, self.taps.len() * V::LANES, PACKING]);
        let padded = Interleaved { start: padded, pitch: self.size[0] };
        let (area, corner) = data.under(&self.operands.window, [tile[0].start, tile[1].start], self.size);
        // SAFETY: see the module above. Lanes beyond the last channel give no result.
        unsafe {
            padded.start.write_bytes(0, room);
            weights.write_bytes(0, self.taps.len() * V::LANES);
            for first in filters.clone().step_by(V::LANES) {
                let own = first..filters.end.min(first + V::LANES);
                let taps = self.operands.weights.part(own.clone(), 0..self.taps.len());
                taps.transposed().pack::<V, f32>(weights, V::LANES, buffers);
                data.part(own.clone()).interleave::<V>(&area, padded.from::<V>(corner));
                let results = output.part(own.clone()).rows_as_matrix(tile[1].clone());
                let ahead = if extents[0] == output.extents[0] { Ahead::of(results) } else { Ahead::NOTHING };
                self.sum::<V>(padded, weights, extents[1], sums, ahead);
                output.part(own).set_from::<V>(&tile, Interleaved { start: sums, pitch: self.width });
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

/// The lanes of a vector are neighbouring positions in [`Planes`].
pub struct AlongRows {
    operands: Operands,
    planes: Planes,
}

impl AlongRows {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let planes = Planes::new(task, window);
        let channels = Cut::by_cost(task.output.layout.shape[2], planes.per_channel() * (2 + window.taps() / 8));
        Self { operands: Operands::new(task, window, planes.tiles, channels), planes }
    }
}

impl Work for AlongRows {
    fn chunks(&self) -> usize {
        self.operands.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let Part { tile, filters, data, output } = self.operands.part(chunk);
        let planes = &self.planes;
        let width = CHAINS * V::LANES;
        let positions = planes.positions(&tile).next_multiple_of(width);
        let room = planes.per_channel() + width;
        let [filled, sums, buffer] = scratch.arrays([room, positions, planes.starts.len()]);
        // SAFETY: see the module above. The sums read less than `width` beyond the planes.
        unsafe {
            filled.write_bytes(0, room);
            for channel in filters {
                planes.fill::<V>(data.part(channel..channel + 1), &tile, filled);
                let factors = self.operands.weights.row(channel).view::<V>(planes.starts.len(), buffer);
                for first in (0..positions).step_by(width) {
                    let mut totals = [V::splat(0.0); CHAINS];
                    for (tap, &start) in planes.starts.iter().enumerate() {
                        let factor = V::splat(*factors.add(tap));
                        for (chain, total) in totals.iter_mut().enumerate() {
                            *total = V::load(filled.add(start + first + chain * V::LANES)).mul_add(factor, *total);
                        }
                    }
                    for (chain, total) in totals.into_iter().enumerate() {
                        total.store(sums.add(first + chain * V::LANES));
                    }
                }
                planes.store::<V>(&tile, sums, output.part(channel..channel + 1));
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
