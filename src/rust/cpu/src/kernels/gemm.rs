//! The packed matrix product, `c[m, n] = sum over k of a[k, m] * b[k, n]`, and squared distances likewise.
//!
//! A chunk is one tile of `c`, and packs its own operands, so threads share nothing and never wait. Packing converts
//! any type and strides to F32, or doubles to F64, in the order in which the micro-kernel reads:
//!
//! - `a` becomes panels of two vectors' width in `m`, with `k` running down each. A block of them stays in L2.
//! - `b` keeps its rows along `k`. The few that one micro-kernel call broadcasts from stay in L1.
//!
//! Each element is summed in the same order however the tiles are cut. Of a matrix times itself, only the triangle
//! where `m >= n` is summed, and is then mirrored.

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{Kernel, Result, Task, Walk};

use super::cut::Cut;
use super::element::Element;
use super::matrix::{MAX_TILE, Matrix, PACKING, each_row};
use super::micro_kernel::{MAX_COLUMNS, Tile, columns, multiply};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Lanes, MAX_LANES, Vector};

/// Elements along `k` that are packed at a time.
pub const DEPTH: usize = 384;
/// Fewer doubles, so that the rows of `b` still fit L1.
const DOUBLE_DEPTH: usize = 256;
/// Packed rows of `b` are this far apart. The padding keeps them in different cache sets.
pub const PITCH: usize = DEPTH + 16;
/// Rows of `a` that are packed at a time.
const BLOCK_ROWS: usize = 128;
/// Shorter sums cost less than their mirroring.
const MIN_MIRRORED: usize = 64;
/// Multiplications in a chunk: enough to be worth a thread, and few enough to stop soon after an interrupt.
const CHUNK_WORK: Range<usize> = 1 << 18..1 << 31;

pub struct Gemm<T> {
    distance: bool,
    /// Both sides then have the same tiles.
    is_symmetric: bool,
    batches: Walk,
    a: Matrix,
    b: Matrix,
    c: Address,
    /// The tiles along `m` and along `n`.
    tiles: [Cut; 2],
    /// All tiles of all batches.
    cut: Cut,
    element: PhantomData<T>,
}

impl<T: Element> Gemm<T> {
    pub fn new(task: &Task<Address>, threads: usize) -> Self {
        let batches = task.walk();
        let a = Matrix::new(&task.inputs[0]);
        let b = Matrix::new(&task.inputs[1]);
        let [left, right] = [&task.inputs[0], &task.inputs[1]];
        let is_symmetric = left.place.0 == right.place.0 && left.layout == right.layout && a.depth >= MIN_MIRRORED;
        // Packing costs the edge of a tile and serves its area, so tiles are as large and as square as balance allows.
        let extents = [a.rows, b.rows];
        let steps = [2 * MAX_LANES, if is_symmetric { 2 * MAX_LANES } else { MAX_COLUMNS }];
        let cut = |counts: [usize; 2]| {
            [0, 1].map(|side| Cut {
                items: extents[side],
                per_chunk: extents[side].div_ceil(counts[side]).next_multiple_of(steps[side]),
            })
        };
        let work = |tiles: [Cut; 2]| (tiles[0].per_chunk * tiles[1].per_chunk).saturating_mul(a.depth.max(8));
        let mut counts = extents.map(|extent| extent.div_ceil(MAX_TILE));
        loop {
            let tiles = cut(counts);
            let computed = if is_symmetric { counts[0] * (counts[0] + 1) / 2 } else { counts[0] * counts[1] };
            let too_few = threads > 1 && batches.positions() * computed < 2 * threads;
            let side = usize::from(tiles[1].per_chunk > tiles[0].per_chunk);
            let wanted = work(tiles) > CHUNK_WORK.end || (too_few && work(tiles) >= 2 * CHUNK_WORK.start);
            if !wanted || tiles[side].per_chunk <= steps[0] {
                let items = batches.positions() * tiles[0].chunks() * tiles[1].chunks();
                let cut = Cut { items, per_chunk: (CHUNK_WORK.start / work(tiles)).max(1) };
                let distance = task.kernel == Kernel::Distance;
                let c = task.output.place;
                return Self { distance, is_symmetric, batches, a, b, c, tiles, cut, element: PhantomData };
            }
            match is_symmetric {
                true => counts = [counts[0] + 1; 2],
                false => counts[side] *= 2,
            }
        }
    }

    /// The batch, the rows and the columns of each tile of a chunk that is summed.
    #[inline(always)]
    fn tiles_of(&self, chunk: usize) -> impl Iterator<Item = (usize, [Range<usize>; 2])> {
        let [across, down] = self.tiles.map(Cut::chunks);
        let tile = move |tile: usize| {
            (tile / (across * down), [self.tiles[0].range(tile % across), self.tiles[1].range(tile / across % down)])
        };
        self.cut.range(chunk).map(tile).filter(|(_, [rows, columns])| !self.is_symmetric || rows.start >= columns.start)
    }
}

/// Copies the elements of a tile that lie below the diagonal to their places above it.
///
/// # Safety
/// `c` is a square matrix of this extent, which has the tile.
#[inline(never)]
unsafe fn mirror<T: Copy>(c: *mut T, extent: usize, [rows, columns]: [Range<usize>; 2]) {
    for first in columns.clone().step_by(MAX_LANES) {
        for row in rows.clone() {
            for column in first..columns.end.min(first + MAX_LANES).min(row) {
                // SAFETY: the caller's promise.
                unsafe { *c.add(row * extent + column) = *c.add(column * extent + row) };
            }
        }
    }
}

impl<T: Element> Work for Gemm<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let width = 2 * T::Lanes::<V>::LANES;
        let height = columns::<V>();
        let [packed_a, packed_b, buffers] =
            scratch.arrays_of::<T, 3>([BLOCK_ROWS * DEPTH, self.tiles[1].per_chunk * PITCH, PACKING]);
        // Equal steps along k, so that the last is not a sliver.
        let unit = self.a.first_row.dtype.block_len().max(MAX_LANES);
        let most = if T::IS_DOUBLE { DOUBLE_DEPTH } else { DEPTH };
        let steps = self.a.depth.div_ceil(most - most % unit).max(1);
        let depths = Cut { items: self.a.depth, per_chunk: self.a.depth.div_ceil(steps).next_multiple_of(unit) };
        for (batch, [rows, columns]) in self.tiles_of(chunk) {
            let offsets = self.batches.offsets(batch);
            let a = self.a.shifted(offsets[1]);
            let b = self.b.shifted(offsets[2]);
            // SAFETY: see the module above. The micro-kernel reads whole panels, which scratch has room for. What lies
            // beyond a matrix there only reaches elements that are not stored.
            unsafe {
                let c = self.c.0.add(offsets[0]).cast::<T>().add(columns.start * a.rows);
                for step in 0..steps {
                    let depth = depths.range(step);
                    b.part(columns.clone(), depth.clone()).pack::<V, T>(packed_b, PITCH, buffers);
                    for first in rows.clone().step_by(BLOCK_ROWS) {
                        let end = rows.end.min(first + BLOCK_ROWS);
                        let copied = a.part(first..end, depth.clone()).copy_panels::<V, T>(packed_a);
                        for row in (first + copied..end).step_by(width) {
                            let panel = packed_a.add((row - first) * depth.len());
                            a.part(row..end.min(row + width), depth.clone())
                                .transposed()
                                .pack::<V, T>(panel, width, buffers);
                        }
                        for column in (0..columns.len()).step_by(height) {
                            for row in (first..end).step_by(width) {
                                if self.is_symmetric && row + width <= columns.start + column {
                                    continue;
                                }
                                let to = c.add(column * a.rows + row);
                                let panel = packed_a.add((row - first) * depth.len());
                                let size = [width.min(end - row), height.min(columns.len() - column)];
                                let left = |k| panel.add(k * width);
                                let right = packed_b.add(column * PITCH);
                                let tile = Tile { to, stride: a.rows, size, add: step > 0 };
                                match self.distance {
                                    true => multiply::<T::Lanes<V>, PITCH, 1, true>(left, right, depth.len(), tile),
                                    false => multiply::<T::Lanes<V>, PITCH, 1, false>(left, right, depth.len(), tile),
                                }
                            }
                        }
                    }
                }
                if self.is_symmetric {
                    mirror(self.c.0.add(offsets[0]).cast::<T>(), a.rows, [rows, columns]);
                }
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        for (batch, [rows, columns]) in self.tiles_of(chunk) {
            if self.is_symmetric && rows != columns {
                each_row([self.a.rows; 2], batch, [columns.clone(), rows.clone()], each);
            }
            each_row([self.a.rows, self.b.rows], batch, [rows, columns], each);
        }
    }

    fn rebind(&mut self, places: &[Address]) {
        self.c = places[0];
        self.a.rebind(places[1]);
        self.b.rebind(places[2]);
    }
}
