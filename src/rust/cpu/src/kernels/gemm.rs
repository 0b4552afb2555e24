//! The packed matrix product, `c[m, n] = sum over k of a[k, m] * b[k, n]`, and squared distances likewise.
//!
//! A chunk is one tile of `c`, and packs its own operands, so threads share nothing and never wait. Packing converts
//! any type and strides to F32, or doubles to F64, in the order in which the micro-kernel reads:
//!
//! - `a` becomes panels of two vectors' width in `m`, with `k` running down each. A block of them stays in L2.
//! - `b` keeps its rows along `k`. The few that one micro-kernel call broadcasts from stay in L1.
//!
//! Each element is summed in the same order however the tiles are cut.

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{Kernel, Operand, Result, Task, Walk};

use super::element::Element;
use super::line::Line;
use super::{Cut, Scratch, Work};
use crate::memory::Address;
use crate::simd::{Lanes, MAX_LANES, Vector, prefetch};

/// The most that [`columns`] can be. Each level's number divides it.
pub const MAX_COLUMNS: usize = 12;
/// Elements along `k` that are packed at a time.
pub const DEPTH: usize = 384;
/// Fewer doubles, so that the rows of `b` still fit L1.
const DOUBLE_DEPTH: usize = 256;
/// Packed rows of `b` are this far apart. The padding keeps them in different cache sets.
pub const PITCH: usize = DEPTH + 16;
/// Rows of `a` that are packed at a time.
const BLOCK_ROWS: usize = 128;
const MAX_TILE: usize = 1536;
const FETCHED: usize = 8192;
/// The elements that [`Matrix::pack`] needs to work in.
pub const PACKING: usize = MAX_LANES * MAX_TILE;
/// Multiplications in a chunk: enough to be worth a thread, and few enough to stop soon after an interrupt.
const CHUNK_WORK: Range<usize> = 1 << 18..1 << 31;

/// Rows of `b` in one micro-kernel call. With two vectors of `a`, three quarters of the registers are accumulators.
pub const fn columns<V: Lanes>() -> usize {
    V::REGISTERS * 3 / 8
}

/// The first matrix of an input.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub first_row: Line,
    pub row_stride: usize,
    pub rows: usize,
    pub depth: usize,
}

impl Matrix {
    pub fn new(operand: &Operand<Address>) -> Self {
        let layout = &operand.layout;
        // Of a quantised matrix, only the axis that runs through the blocks may look packed.
        let stride =
            |axis| if layout.dtype.is_quantised() && layout.shape[axis] == 1 { 0 } else { layout.strides[axis] };
        Self {
            first_row: Line::new(operand, stride(0)),
            row_stride: stride(1),
            rows: layout.shape[1],
            depth: layout.shape[0],
        }
    }

    #[inline(always)]
    pub fn shifted(self, stride: usize) -> Self {
        Self { first_row: self.first_row.shifted(stride), ..self }
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> Line {
        self.first_row.shifted(index * self.row_stride)
    }

    /// The bytes to the same place in a later row, which is far enough ahead to hide the latency of memory when `rows`
    /// are read at a time.
    #[inline(always)]
    pub fn fetch_distance(self, rows: usize) -> usize {
        let step = rows * self.first_row.dtype.stride_bytes(self.row_stride);
        step * (FETCHED / step.max(1)).max(1)
    }

    #[inline(always)]
    pub fn part(self, rows: Range<usize>, depth: Range<usize>) -> Self {
        Self { first_row: self.row(rows.start).skip(depth.start), rows: rows.len(), depth: depth.len(), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let first_row = self.first_row.with_stride(self.row_stride);
        Self { first_row, row_stride: self.first_row.stride, rows: self.depth, depth: self.rows }
    }

    /// If neighbouring rows are adjacent and need no conversion, fills all whole panels together, which reads memory
    /// in longer runs than [`Self::pack`] would. Gives the number of rows done.
    ///
    /// # Safety
    /// The matrix exists, and `to` has room for it.
    #[inline(always)]
    unsafe fn copy_panels<V: Lanes<Element: Element>>(self, to: *mut V::Element) -> usize {
        let (source, width) = (self.transposed(), 2 * V::LANES);
        let rows = V::Element::array(source.first_row).map_or(0, |_| self.rows - self.rows % width);
        for k in 0..self.depth {
            let [from, later] = [k, k + 8].map(|k| source.row(k).element::<V::Element>(0));
            for row in (0..rows).step_by(width) {
                for half in [0, V::LANES] {
                    prefetch(later.wrapping_add(row + half).cast());
                    // SAFETY: the caller's promise.
                    unsafe { V::load(from.add(row + half)).store(to.add(row * self.depth + k * width + half)) }
                }
            }
        }
        rows
    }

    /// Writes each row as `T`, `pitch` after the last. It reads along whichever axis is closer together in memory.
    ///
    /// # Safety
    /// The matrix exists, `to` has room for it, and `buffers` for [`PACKING`] elements. No extent is above `MAX_TILE`.
    #[inline(always)]
    pub unsafe fn pack<V: Vector, T: Element>(self, to: *mut T, pitch: usize, buffers: *mut T) {
        let lanes = T::Lanes::<V>::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            let along_rows = match self.first_row.dtype.is_quantised() {
                true => self.first_row.is_packed(),
                false => self.first_row.stride <= self.row_stride || self.rows == 1,
            };
            if along_rows {
                for row in 0..self.rows {
                    T::read::<V>(self.row(row), self.depth, to.add(row * pitch));
                }
                return;
            }
            let source = self.transposed();
            for first in (0..source.rows).step_by(lanes) {
                let count = lanes.min(source.rows - first);
                let mut lines = [std::ptr::null(); MAX_LANES];
                for (lane, line) in lines.iter_mut().enumerate().take(count) {
                    // Rows are read in short pieces, which the processor does not foresee.
                    let later = source.row(first + lane + 2 * lanes);
                    if later.dtype.is_real() && later.is_packed() {
                        (0..source.depth * later.stride)
                            .step_by(64)
                            .for_each(|at| prefetch(later.start.0.wrapping_add(at)));
                    }
                    *line = T::view::<V>(source.row(first + lane), source.depth, buffers.add(lane * MAX_TILE));
                }
                let whole = if count == lanes { source.depth - source.depth % lanes } else { 0 };
                for row in (0..whole).step_by(lanes) {
                    T::Lanes::<V>::transpose(&lines, row, to.add(row * pitch + first), pitch);
                }
                for row in whole..source.depth {
                    for (lane, line) in lines[..count].iter().enumerate() {
                        *to.add(row * pitch + first + lane) = *line.add(row);
                    }
                }
            }
        }
    }
}

pub struct Gemm<T> {
    distance: bool,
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
        let (batches, a, b) = (task.walk(), Matrix::new(&task.inputs[0]), Matrix::new(&task.inputs[1]));
        // Packing costs the edge of a tile and serves its area, so tiles are as large and as square as balance allows.
        let (extents, steps) = ([a.rows, b.rows], [2 * MAX_LANES, MAX_COLUMNS]);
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
            let too_few = threads > 1 && batches.positions() * counts[0] * counts[1] < 2 * threads;
            let side = usize::from(tiles[1].per_chunk > tiles[0].per_chunk);
            let wanted = work(tiles) > CHUNK_WORK.end || (too_few && work(tiles) >= 2 * CHUNK_WORK.start);
            if !wanted || tiles[side].per_chunk <= steps[0] {
                let items = batches.positions() * tiles[0].chunks() * tiles[1].chunks();
                let cut = Cut { items, per_chunk: (CHUNK_WORK.start / work(tiles)).max(1) };
                let distance = task.kernel == Kernel::Distance;
                return Self { distance, batches, a, b, c: task.output.place, tiles, cut, element: PhantomData };
            }
            counts[side] *= 2;
        }
    }
}

impl<T: Element> Work for Gemm<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let (width, height) = (2 * T::Lanes::<V>::LANES, columns::<V>());
        let [packed_a, packed_b, buffers] =
            scratch.arrays_of::<T, 3>([BLOCK_ROWS * DEPTH, self.tiles[1].per_chunk * PITCH, PACKING]);
        let [across, down] = self.tiles.map(Cut::chunks);
        // Equal steps along k, so that the last is not a sliver.
        let unit = self.a.first_row.dtype.block_len().max(MAX_LANES);
        let most = if T::IS_DOUBLE { DOUBLE_DEPTH } else { DEPTH };
        let steps = self.a.depth.div_ceil(most - most % unit).max(1);
        let depths = Cut { items: self.a.depth, per_chunk: self.a.depth.div_ceil(steps).next_multiple_of(unit) };
        for tile in self.cut.range(chunk) {
            let offsets = self.batches.offsets(tile / (across * down));
            let (rows, columns) = (self.tiles[0].range(tile % across), self.tiles[1].range(tile / across % down));
            let (a, b) = (self.a.shifted(offsets[1]), self.b.shifted(offsets[2]));
            // SAFETY: see the module above. The micro-kernel reads whole panels, which scratch has room for. What lies
            // beyond a matrix there only reaches elements that are not stored.
            unsafe {
                let c = self.c.0.add(offsets[0]).cast::<T>().add(columns.start * a.rows);
                for step in 0..steps {
                    let depth = depths.range(step);
                    b.part(columns.clone(), depth.clone()).pack::<V, T>(packed_b, PITCH, buffers);
                    for first in rows.clone().step_by(BLOCK_ROWS) {
                        let end = rows.end.min(first + BLOCK_ROWS);
                        let copied = a.part(first..end, depth.clone()).copy_panels::<T::Lanes<V>>(packed_a);
                        for row in (first + copied..end).step_by(width) {
                            let panel = packed_a.add((row - first) * depth.len());
                            a.part(row..end.min(row + width), depth.clone())
                                .transposed()
                                .pack::<V, T>(panel, width, buffers);
                        }
                        for column in (0..columns.len()).step_by(height) {
                            for row in (first..end).step_by(width) {
                                let to = c.add(column * a.rows + row);
                                let panel = packed_a.add((row - first) * depth.len());
                                let size = [width.min(end - row), height.min(columns.len() - column)];
                                let (left, right) = (|k| panel.add(k * width), packed_b.add(column * PITCH));
                                let block = Block { to, stride: a.rows, size, add: step > 0 };
                                match self.distance {
                                    true => multiply::<T::Lanes<V>, PITCH, 1, true>(left, right, depth.len(), block),
                                    false => multiply::<T::Lanes<V>, PITCH, 1, false>(left, right, depth.len(), block),
                                }
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let [across, down] = self.tiles.map(Cut::chunks);
        for tile in self.cut.range(chunk) {
            let part = [self.tiles[0].range(tile % across), self.tiles[1].range(tile / across % down)];
            each_row([self.a.rows, self.b.rows], tile / (across * down), part, each);
        }
    }
}

/// Gives the positions of each row of a part of one matrix of a product, whose matrices have these extents.
pub fn each_row(
    extents: [usize; 2],
    batch: usize,
    [along, rows]: [Range<usize>; 2],
    each: &mut dyn FnMut(Range<usize>),
) {
    for start in rows.map(|row| (batch * extents[1] + row) * extents[0]) {
        each(start + along.start..start + along.end);
    }
}

/// A part of `c` of at most two vectors by [`columns`], with its columns `stride` apart. It is set, or added to.
#[derive(Clone, Copy)]
pub struct Block<T> {
    pub to: *mut T,
    pub stride: usize,
    pub size: [usize; 2],
    pub add: bool,
}

/// The micro-kernel, in the least number of thirds of its columns that covers the block. For a `DISTANCE`, it sums
/// squared differences in place of products.
///
/// # Safety
/// `a` gives two vectors for each `k` below `depth`. `b` has [`columns`] rows that deep, with these strides between
/// them and along them. The block exists.
#[inline(always)]
pub unsafe fn multiply<V: Lanes, const ACROSS: usize, const ALONG: usize, const DISTANCE: bool>(
    a: impl Fn(usize) -> *mut V::Element,
    b: *const V::Element,
    depth: usize,
    block: Block<V::Element>,
) {
    let third = columns::<V>() / 3;
    // SAFETY: the caller's promise.
    unsafe {
        match block.size[1].div_ceil(third) {
            1 => store(sums::<V, ACROSS, ALONG, DISTANCE>(a, b, depth, third), block, third),
            2 => store(sums::<V, ACROSS, ALONG, DISTANCE>(a, b, depth, 2 * third), block, 2 * third),
            _ => store(sums::<V, ACROSS, ALONG, DISTANCE>(a, b, depth, 3 * third), block, 3 * third),
        }
    }
}

#[inline(always)]
fn term<V: Lanes, const DISTANCE: bool>(a: V, b: V, sum: V) -> V {
    if DISTANCE { (a - b).mul_add(a - b, sum) } else { a.mul_add(b, sum) }
}

/// `count` is a constant.
#[inline(always)]
unsafe fn sums<V: Lanes, const ACROSS: usize, const ALONG: usize, const DISTANCE: bool>(
    a: impl Fn(usize) -> *mut V::Element,
    b: *const V::Element,
    depth: usize,
    count: usize,
) -> [[V; 2]; MAX_COLUMNS] {
    let mut sums = [[V::of(0.0); 2]; MAX_COLUMNS];
    for k in 0..depth {
        // SAFETY: the caller's promise.
        unsafe {
            let left = [V::load(a(k)), V::load(a(k).add(V::LANES))];
            for (column, sums) in sums.iter_mut().enumerate().take(count) {
                let right = V::splat(*b.add(column * ACROSS + k * ALONG));
                *sums = [term::<V, DISTANCE>(left[0], right, sums[0]), term::<V, DISTANCE>(left[1], right, sums[1])];
            }
        }
    }
    sums
}

#[inline(always)]
unsafe fn store<V: Lanes>(
    sums: [[V; 2]; MAX_COLUMNS],
    Block { to: c, stride, size: [rows, columns], add }: Block<V::Element>,
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if rows == 2 * V::LANES && columns == count {
            // A loop this simple is unrolled, so the sums never leave their registers.
            for (column, [low, high]) in sums.into_iter().enumerate().take(count) {
                let to = c.add(column * stride);
                if add { low + V::load(to) } else { low }.store(to);
                if add { high + V::load(to.add(V::LANES)) } else { high }.store(to.add(V::LANES));
            }
            return;
        }
        for (column, sums) in sums.into_iter().enumerate().take(count) {
            for (half, sum) in sums.into_iter().enumerate() {
                let (to, first) = (c.wrapping_add(column * stride + half * V::LANES), half * V::LANES);
                if column < columns && first + V::LANES <= rows {
                    if add { sum + V::load(to) } else { sum }.store(to);
                } else if column < columns {
                    for (lane, value) in sum.to_array().into_iter().take(rows.saturating_sub(first)).enumerate() {
                        *to.add(lane) = if add { value + *to.add(lane) } else { value };
                    }
                }
            }
        }
    }
}
