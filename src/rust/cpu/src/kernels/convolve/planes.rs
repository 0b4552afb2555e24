//! The input of a convolution, arranged so that each tap is a run of floats.
//!
//! The input under one tile of the output is copied into planes with their padding, one for each phase of the stride. A
//! tap is then one of those planes from another start. It also has the positions between one row of the tile and the
//! next, whose results are dropped.

use ggmlrs_runtime::{DType, Task, Window};

use crate::kernels::channels::{Area, Channels};
use crate::kernels::cut::Cut;
use crate::kernels::line::Line;
use crate::memory::Address;
use crate::simd::{Vector, copy_short};

/// About how many positions a tile has.
const TILE: usize = 512;

pub struct Planes {
    window: Window,
    pub tiles: [Cut; 2],
    /// The extents of a plane, and the phase of each that a channel has.
    size: [usize; 2],
    phases: Vec<[usize; 2]>,
    /// Where each tap starts among the planes of a channel.
    pub starts: Vec<usize>,
}

/// How far a tap starts from the first in a plane, at most.
fn reach(window: &Window, axis: usize) -> usize {
    (window.size[axis] - 1) * window.dilation[axis] / window.stride[axis]
}

/// # Safety
/// The line has `len` elements, which is not 0, and `to` has room for them.
#[inline(always)]
unsafe fn read_row<V: Vector>(line: Line, len: usize, to: *mut f32) {
    let from = line.element::<f32>(0);
    // SAFETY: the caller's promise. What lies between two elements exists too.
    unsafe {
        match (line.dtype, line.stride / size_of::<f32>()) {
            (DType::F32, 1) => copy_short::<V>(from, to, len),
            (DType::F32, 2) => {
                for first in (0..len).step_by(V::LANES) {
                    let count = V::LANES.min(len - first);
                    let span = 2 * count - 1;
                    let low = V::load_part(from.add(2 * first), span.min(V::LANES));
                    let high = V::load_part(from.wrapping_add(2 * first + V::LANES), span.saturating_sub(V::LANES));
                    low.even_lanes(high).store_part(to.add(first), count);
                }
            }
            _ => line.read::<V>(len, to),
        }
    }
}

impl Planes {
    pub fn new(task: &Task<Address>, window: &Window) -> Self {
        let [width, height, ..] = task.output.layout.shape;
        let across = Cut::evenly(width, if height == 1 { TILE } else { TILE / 4 });
        let tiles = [across, Cut::evenly(height, TILE / (across.per_chunk + reach(window, 0)))];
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
        Self { window: *window, tiles, size, phases, starts }
    }

    /// The floats of a channel's planes.
    pub fn per_channel(&self) -> usize {
        self.phases.len() * self.size[0] * self.size[1]
    }

    /// How many positions lie from a tile's first to its last.
    pub fn positions(&self, [xs, ys]: &Area) -> usize {
        (ys.len() - 1) * self.size[0] + xs.len()
    }

    /// Copies the results for those positions to their places in a plane of the output.
    ///
    /// # Safety
    /// Both exist.
    #[inline(always)]
    pub unsafe fn store<V: Vector>(&self, [xs, ys]: &Area, results: *const f32, plane: Channels) {
        for (line, y) in ys.clone().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                copy_short::<V>(results.add(line * self.size[0]), plane.line(0, [xs.start, y]).element(0), xs.len())
            };
        }
    }

    /// Fills the planes of these channels for a tile. It leaves their padding as it is.
    ///
    /// # Safety
    /// The channels exist, and `to` has room for their planes.
    #[inline(always)]
    pub unsafe fn fill<V: Vector>(&self, channels: Channels, tile: &Area, to: *mut f32) {
        V::out_of_line(
            #[inline(always)]
            move || {
                for (number, &phase) in self.phases.iter().enumerate() {
                    let start = number * self.size[0] * self.size[1];
                    // SAFETY: the caller's promise.
                    unsafe { self.fill_phase::<V>(channels, tile, phase, to.add(start)) };
                }
            },
        );
    }

    /// # Safety
    /// As for [`Self::fill`], where `to` is the first channel's plane for this phase.
    #[inline(always)]
    unsafe fn fill_phase<V: Vector>(&self, channels: Channels, tile: &Area, phase: [usize; 2], to: *mut f32) {
        let stride = self.window.stride;
        // Along each axis: the places of the plane that lie in the image, and where the first of them does.
        let [(xs, x), (ys, y)] = [0, 1].map(|axis| {
            let before = self.window.padding[axis] / 2;
            let start = tile[axis].start * stride[axis] + phase[axis];
            let [low, high] = [before, before + channels.extents[axis]]
                .map(|edge| edge.saturating_sub(start).div_ceil(stride[axis]).min(self.size[axis]));
            (low..high, (start + low * stride[axis]).saturating_sub(before))
        });
        for channel in (0..channels.count).filter(|_| !xs.is_empty()) {
            for (index, row) in ys.clone().enumerate() {
                let from = channels.line(channel, [x, y + index * stride[1]]);
                let from = from.with_stride(from.stride.wrapping_mul(stride[0]));
                // SAFETY: the caller's promise; only places in the image are read.
                unsafe {
                    read_row::<V>(from, xs.len(), to.add(channel * self.per_channel() + row * self.size[0] + xs.start))
                };
            }
        }
    }
}
