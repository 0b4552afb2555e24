//! The input of a convolution, arranged so that each tap is a run of floats.
//!
//! The input under one tile of the output is copied into planes with their padding, one for each phase of the stride. A
//! tap is then one of those planes from another start. It also has the positions between one row of the tile and the
//! next, whose results are dropped.

use std::ops::Range;

use ggmlrs_runtime::{Task, Window};

use super::cut::Cut;
use super::line::Line;
use super::micro_kernel::MAX_WIDTH;
use crate::memory::Address;
use crate::simd::Vector;

/// About how many positions a tile has.
const TILE: usize = 512;

pub struct Planes {
    window: Window,
    /// Those of the input.
    extents: [usize; 2],
    row_stride: usize,
    pub tiles: [Cut; 2],
    /// The extents of a plane, and the phase of each that a channel has.
    pub size: [usize; 2],
    phases: Vec<[usize; 2]>,
    /// Where each tap starts among the planes of a channel.
    pub starts: Vec<usize>,
}

/// How far a tap starts from the first in a plane, at most.
fn reach(window: &Window, axis: usize) -> usize {
    (window.size[axis] - 1) * window.dilation[axis] / window.stride[axis]
}

/// Most rows are too short to pay for a call of `memcpy`. They are copied as two pieces, which may overlap.
///
/// # Safety
/// Both have `len` floats, and are apart.
#[inline(always)]
unsafe fn copy_row(from: *const f32, to: *mut f32, len: usize) {
    // SAFETY: the caller's promise, and no piece is longer than the row.
    unsafe {
        for piece in [4, 8, 16, 32] {
            if (piece..2 * piece).contains(&len) {
                to.copy_from_nonoverlapping(from, piece);
                return to.add(len - piece).copy_from_nonoverlapping(from.add(len - piece), piece);
            }
        }
        to.copy_from_nonoverlapping(from, len);
    }
}

impl Planes {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let data = &task.inputs[0].layout;
        let [width, height, ..] = task.output.layout.shape;
        let is_pointwise = (window.size, window.stride, window.padding) == ([1; 2], [1; 2], [0; 2]);
        if is_pointwise && data.strides[1] == width * data.strides[0] {
            // The whole image is one row.
            let tiles = [Cut::evenly(width * height, TILE).in_multiples_of(MAX_WIDTH), Cut::evenly(1, 1)];
            return Self { extents: [width * height, 1], ..Self::with_tiles(task, window, tiles) };
        }
        let across = Cut::evenly(width, TILE / 4 * if height == 1 { 4 } else { 1 });
        Self::with_tiles(task, window, [across, Cut::evenly(height, TILE / (across.per_chunk + reach(window, 0)))])
    }

    pub fn with_tiles(task: &Task<Address>, window: &Window, tiles: [Cut; 2]) -> Self {
        let data = &task.inputs[0].layout;
        let size = [0, 1].map(|axis| tiles[axis].per_chunk + reach(window, axis));
        let mut phases = Vec::new();
        let start_of = |tap: usize| {
            let at = [tap % window.size[0] * window.dilation[0], tap / window.size[0] * window.dilation[1]];
            let phase = [0, 1].map(|axis| at[axis] % window.stride[axis]);
            let number = phases.iter().position(|&other| other == phase).unwrap_or_else(|| {
                phases.push(phase);
                phases.len() - 1
            });
            (number * size[1] + at[1] / window.stride[1]) * size[0] + at[0] / window.stride[0]
        };
        let starts = (0..window.taps()).map(start_of).collect();
        let extents = [data.shape[0], data.shape[1]];
        Self { window: *window, extents, row_stride: data.strides[1], tiles, size, phases, starts }
    }

    /// The floats of a channel's planes.
    pub fn per_channel(&self) -> usize {
        self.phases.len() * self.size[0] * self.size[1]
    }

    pub fn tile_count(&self) -> usize {
        self.tiles[0].chunks() * self.tiles[1].chunks()
    }

    /// The columns and the rows of a tile, by its number.
    pub fn tile(&self, number: usize) -> [Range<usize>; 2] {
        let across = self.tiles[0].chunks();
        [self.tiles[0].range(number % across), self.tiles[1].range(number / across)]
    }

    /// How many positions lie from a tile's first to its last.
    pub fn positions(&self, [xs, ys]: &[Range<usize>; 2]) -> usize {
        (ys.len() - 1) * self.size[0] + xs.len()
    }

    /// Copies the results for those positions to their places in a plane of the output.
    ///
    /// # Safety
    /// Both exist.
    #[inline(always)]
    pub unsafe fn store(&self, [xs, ys]: &[Range<usize>; 2], results: *const f32, plane: *mut f32) {
        for (line, y) in ys.clone().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let to = plane.add(y * self.tiles[0].items + xs.start);
                copy_row(results.add(line * self.size[0]), to, xs.len());
            }
        }
    }

    /// Fills the planes of one channel for a tile.
    ///
    /// # Safety
    /// `channel` is the first row of one, and `to` has room for its planes.
    #[inline(always)]
    pub unsafe fn fill<V: Vector>(&self, channel: Line, [xs, ys]: &[Range<usize>; 2], to: *mut f32) {
        for (number, &phase) in self.phases.iter().enumerate() {
            let start = number * self.size[0] * self.size[1];
            // SAFETY: the caller's promise.
            unsafe { self.fill_phase::<V>(channel, [xs.start, ys.start], phase, to.add(start)) };
        }
    }

    /// # Safety
    /// As for [`Self::fill`], with room for one plane.
    #[inline(always)]
    unsafe fn fill_phase<V: Vector>(&self, channel: Line, corner: [usize; 2], phase: [usize; 2], to: *mut f32) {
        // Along each axis: the places of the plane that lie in the image, and where the first of them does.
        let [(xs, x), (ys, y)] = [0, 1].map(|axis| {
            let stride = self.window.stride[axis];
            let before = self.window.padding[axis] / 2;
            let start = corner[axis] * stride + phase[axis];
            let [low, high] = [before, before + self.extents[axis]]
                .map(|edge| edge.saturating_sub(start).div_ceil(stride).min(self.size[axis]));
            (low..high, (start + low * stride).saturating_sub(before))
        });
        // SAFETY: the caller's promise; only places in the image are read.
        unsafe {
            to.write_bytes(0, self.size[0] * self.size[1]);
            for (index, row) in ys.enumerate().filter(|_| !xs.is_empty()) {
                let from = channel.shifted((y + index * self.window.stride[1]) * self.row_stride).skip(x);
                let from = from.with_stride(from.stride.wrapping_mul(self.window.stride[0]));
                let to = to.add(row * self.size[0] + xs.start);
                match from.as_floats() {
                    Some(floats) => copy_row(floats, to, xs.len()),
                    None => from.read::<V>(xs.len(), to),
                }
            }
        }
    }
}
