//! The packed matrix product, `c[m, n] = sum over k of a[k, m] * b[k, n]`, and squared distances likewise.
//!
//! A chunk is one tile of `c`, and packs its own operands, so threads share nothing and never wait. Packing converts
//! any type and strides to F32, or doubles to F64, in the order in which the micro-kernel reads:
//!
//! - `a` becomes panels of two vectors' width in `m`, with `k` running down each. A block of them stays in L2.
//! - `b` keeps its rows along `k`. The few that one micro-kernel call broadcasts from stay in L1.
//!
//! While one part is multiplied, the next is fetched. Where `b` has so few rows that packing `a` would take about as
//! long as using it, `a` is read in place if it can be.
//!
//! Each element is summed in the same order however the tiles are cut. Of a matrix times itself, only the triangle
//! where `m >= n` is summed, and is then mirrored.

mod block;
mod tiles;

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{Kernel, Result, Task, Walk};

use self::block::Block;
use self::tiles::{cut_tiles, into_chunks};
use super::ahead::Ahead;
use super::cut::Cut;
use super::element::Element;
use super::matrix::{Matrix, PACKING, each_row};
use super::micro_kernel::{self, MAX_COLUMNS, MAX_WIDTH, Tile, multiply_by};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Lanes, MAX_LANES, Vector, prefetch};

/// Elements along `k` that are packed at a time.
pub const DEPTH: usize = 384;
/// Fewer doubles, so that the rows of `b` still fit L1.
const DOUBLE_DEPTH: usize = 256;
/// Packed rows of `b` are this far apart. The padding keeps them in different cache sets.
pub const PITCH: usize = DEPTH + 16;
/// Rows of `a` that are packed at a time.
const BLOCK_ROWS: usize = 128;
/// Rows of `b` that are packed at a time. They are whole vectors, and whole calls of the micro-kernel.
const BAND_ROWS: usize = 4 * MAX_COLUMNS;
/// The steps along `k` where `a` is read in place. They are short, since its rows may all fall in the same cache sets.
const IN_PLACE_DEPTH: usize = 64;
/// How far ahead the micro-kernel asks for `a`: along `k` where that is packed in L2, and otherwise along `m`.
const DEPTH_AHEAD: usize = 8;
const PANELS_AHEAD: usize = 2;
/// Shorter sums cost less than their mirroring.
const MIN_MIRRORED: usize = 64;

pub struct Gemm<T> {
    distance: bool,
    /// Both sides then have the same tiles.
    is_symmetric: bool,
    reads_a_in_place: bool,
    batches: Walk,
    a: Matrix,
    b: Matrix,
    c: Address,
    /// The tiles along `m` and along `n`.
    tiles: [Cut; 2],
    /// The steps along `k`.
    depths: Cut,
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
        let reads_a_in_place = b.rows <= BAND_ROWS && T::array(a.transposed().first_row).is_some();
        let most = match T::IS_DOUBLE {
            _ if reads_a_in_place => IN_PLACE_DEPTH,
            true => DOUBLE_DEPTH,
            false => DEPTH,
        };
        // Equal steps, so that the last is not a sliver.
        let unit = a.first_row.dtype.block_len().max(MAX_LANES);
        let per_step = Cut::evenly(a.depth.max(1), most - most % unit).in_multiples_of(unit).per_chunk;
        let tiles = cut_tiles([a.rows, b.rows], a.depth, is_symmetric, batches.positions(), threads);
        let items = batches.positions() * tiles[0].chunks() * tiles[1].chunks();
        Self {
            distance: task.kernel == Kernel::Distance,
            is_symmetric,
            reads_a_in_place,
            batches,
            a,
            b,
            c: task.output.place,
            tiles,
            depths: Cut { items: a.depth, per_chunk: per_step },
            cut: into_chunks(items, tiles, a.depth),
            element: PhantomData,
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

    /// One call of the micro-kernel. With each `k` of `a`, it asks for what lies `lead` elements further on.
    ///
    /// # Safety
    /// As for [`multiply_by`], with a [`Block::panel`] and packed rows of `b`.
    #[inline(always)]
    unsafe fn multiply<V: Vector>(
        &self,
        (a, step): (*mut T, usize),
        lead: usize,
        b: *const T,
        depth: usize,
        tile: Tile<T>,
        ahead: &mut Ahead,
    ) {
        let distance = self.distance;
        V::out_of_line(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe {
                let left = |k: usize| {
                    let later = a.wrapping_add(k * step).wrapping_add(lead).cast::<u8>();
                    (0..2 * size_of::<V>()).step_by(64).for_each(|at| prefetch(later.wrapping_add(at)));
                    a.add(k * step)
                };
                let right = |column: usize, k: usize| b.add(column * PITCH + k);
                match distance {
                    true => multiply_by::<T::Lanes<V>, 2, true>(left, right, depth, tile, Some(ahead)),
                    false if tile.size[0] <= T::Lanes::<V>::LANES => {
                        multiply_by::<T::Lanes<V>, 1, false>(left, right, depth, tile, Some(ahead))
                    }
                    false => multiply_by::<T::Lanes<V>, 2, false>(left, right, depth, tile, Some(ahead)),
                }
            },
        );
    }

    /// As [`Self::sum_tile`], where `a` is read in place and `b` is one band. Each panel serves all of `b` at once.
    /// So memory is read in one stream for each `k`, which the processor foresees.
    #[inline(always)]
    unsafe fn sum_thin_tile<V: Vector>(
        &self,
        [a, b]: [Matrix; 2],
        c: *mut T,
        [rows, columns]: [Range<usize>; 2],
        scratch: &mut Scratch,
    ) {
        let width = 2 * T::Lanes::<V>::LANES;
        let height = micro_kernel::columns::<V>();
        let [packed_a, packed_b, buffers] = scratch.arrays_of::<T, 3>([MAX_WIDTH * DEPTH, BAND_ROWS * PITCH, PACKING]);
        let pitch = a.first_row.stride / size_of::<T>();
        let mut nothing = Ahead::NOTHING;
        for step in 0..self.depths.chunks().max(1) {
            let depths = self.depths.range(step);
            // SAFETY: the caller's promise. The micro-kernel reads whole panels, which scratch has room for.
            unsafe {
                let block = Block::new::<V>(a.part(rows.clone(), depths.clone()), true, packed_a, buffers);
                pack_band::<V, T>(b.part(columns.clone(), depths.clone()), packed_b, buffers);
                for row in (0..rows.len()).step_by(width) {
                    // Near the end of the rows, the next panels are those of the next step.
                    let lead = match row + PANELS_AHEAD * width < rows.len() {
                        true => PANELS_AHEAD * width,
                        false => (depths.len() * pitch + PANELS_AHEAD * width).wrapping_sub(rows.len()),
                    };
                    for column in (0..columns.len()).step_by(height) {
                        let to = c.add((columns.start + column) * a.rows + rows.start + row);
                        let size = [width.min(rows.len() - row), height.min(columns.len() - column)];
                        let tile = Tile { to, stride: a.rows, size, add: step > 0 };
                        let b = packed_b.add(column * PITCH);
                        self.multiply::<V>(block.panel::<V>(row), lead, b, depths.len(), tile, &mut nothing);
                    }
                }
            }
        }
    }

    /// Sums one tile of a product.
    ///
    /// # Safety
    /// The matrices exist, and `c` is their product's.
    #[inline(always)]
    unsafe fn sum_tile<V: Vector>(
        &self,
        [a, b]: [Matrix; 2],
        c: *mut T,
        [rows, columns]: [Range<usize>; 2],
        scratch: &mut Scratch,
    ) {
        let width = 2 * T::Lanes::<V>::LANES;
        let height = micro_kernel::columns::<V>();
        // Where `a` is one block, each band of `b` is used once, and the next takes its place.
        let keeps_bands = rows.len() > BLOCK_ROWS;
        let room = if keeps_bands { columns.len().next_multiple_of(MAX_COLUMNS) } else { BAND_ROWS };
        let [packed_a, packed_b, buffers] = scratch.arrays_of::<T, 3>([BLOCK_ROWS * DEPTH, room * PITCH, PACKING]);
        let block_from =
            |first: usize, step: usize| a.part(first..rows.end.min(first + BLOCK_ROWS), self.depths.range(step));
        let band_from =
            |first: usize, step: usize| b.part(first..columns.end.min(first + BAND_ROWS), self.depths.range(step));
        let steps = self.depths.chunks().max(1);
        for step in 0..steps {
            let depth = self.depths.range(step).len();
            for first_row in rows.clone().step_by(BLOCK_ROWS) {
                // SAFETY: the caller's promise. The micro-kernel reads whole panels, which scratch has room for.
                unsafe {
                    let block = Block::new::<V>(block_from(first_row, step), false, packed_a, buffers);
                    for first_column in columns.clone().step_by(BAND_ROWS) {
                        let band = band_from(first_column, step);
                        let packed = packed_b.add(if keeps_bands { (first_column - columns.start) * PITCH } else { 0 });
                        if first_row == rows.start {
                            pack_band::<V, T>(band, packed, buffers);
                        }
                        let [next_row, next_column] = [first_row + BLOCK_ROWS, first_column + BAND_ROWS];
                        let next = match next_column < columns.end {
                            true if first_row == rows.start => Ahead::of(band_from(next_column, step)),
                            true => Ahead::of(Matrix::of_array(packed.add(BAND_ROWS * PITCH), [PITCH, BAND_ROWS])),
                            false if next_row < rows.end => Ahead::of(block_from(next_row, step)),
                            false if step + 1 < steps => Ahead::of(block_from(rows.start, step + 1)),
                            false => Ahead::NOTHING,
                        };
                        let calls = band.rows.div_ceil(height) * block.matrix.rows.div_ceil(width);
                        let mut ahead = next.spread_over(calls * depth);
                        for column in (0..band.rows).step_by(height) {
                            for row in (0..block.matrix.rows).step_by(width) {
                                if self.is_symmetric && first_row + row + width <= first_column + column {
                                    continue;
                                }
                                let to = c.add((first_column + column) * a.rows + first_row + row);
                                let size = [width.min(block.matrix.rows - row), height.min(band.rows - column)];
                                let tile = Tile { to, stride: a.rows, size, add: step > 0 };
                                tile.fetch();
                                let (panel, b) = (block.panel::<V>(row), packed.add(column * PITCH));
                                self.multiply::<V>(panel, DEPTH_AHEAD * width, b, depth, tile, &mut ahead);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Packs rows of `b`, and zeros for the rest of the micro-kernel's last call.
///
/// # Safety
/// As for [`Matrix::pack`], with room for those.
#[inline(always)]
unsafe fn pack_band<V: Vector, T: Element>(band: Matrix, to: *mut T, buffers: *mut T) {
    // SAFETY: the caller's promise.
    unsafe {
        band.pack::<V, T>(to, PITCH, buffers);
        for row in band.rows..band.rows.next_multiple_of(micro_kernel::columns::<V>() / 3) {
            to.add(row * PITCH).write_bytes(0, band.depth);
        }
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
        for (batch, tile) in self.tiles_of(chunk) {
            let offsets = self.batches.offsets(batch);
            let operands = [self.a.shifted(offsets[1]), self.b.shifted(offsets[2])];
            // SAFETY: see the module above.
            unsafe {
                let c = self.c.0.add(offsets[0]).cast::<T>();
                match self.reads_a_in_place {
                    true => self.sum_thin_tile::<V>(operands, c, tile.clone(), scratch),
                    false => self.sum_tile::<V>(operands, c, tile.clone(), scratch),
                }
                if self.is_symmetric {
                    mirror(c, self.a.rows, tile);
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
