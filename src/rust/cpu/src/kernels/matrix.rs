//! The operands of products, and how they are packed for the micro-kernel.

use std::ops::Range;

use ggmlrs_runtime::{DType, Operand};

use super::element::Element;
use super::line::Line;
use crate::memory::Address;
use crate::simd::{Lanes, MAX_LANES, Vector, copy_short, prefetch, transpose_part};

/// The largest extent of a matrix that is packed.
pub const MAX_TILE: usize = 1536;
/// About how many bytes ahead rows are fetched.
const FETCHED: usize = 8192;
/// The elements that [`Matrix::pack`] needs to work in.
pub const PACKING: usize = MAX_LANES * MAX_TILE;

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

    /// Rows without gaps between them, of these extents.
    #[inline(always)]
    pub fn of_array<T: Element>(start: *const T, [depth, rows]: [usize; 2]) -> Self {
        Self { first_row: Line::of_array(start, T::DTYPE), row_stride: depth * size_of::<T>(), rows, depth }
    }

    pub fn rebind(&mut self, place: Address) {
        self.first_row.rebind(place);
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

    /// If neighbouring rows are adjacent, and are F16 or need no conversion, fills all whole panels together, which
    /// reads memory in longer runs than [`Self::pack`] would. Gives the number of rows done.
    ///
    /// # Safety
    /// The matrix exists, and `to` has room for it.
    #[inline(always)]
    pub unsafe fn copy_panels<V: Vector, T: Element>(self, to: *mut T) -> usize {
        let source = self.transposed();
        let lanes = T::Lanes::<V>::LANES;
        let width = 2 * lanes;
        let line = source.first_row;
        let is_half = !T::IS_DOUBLE && line.dtype == DType::F16 && line.is_packed();
        let rows = if is_half || T::array(line).is_some() { self.rows - self.rows % width } else { 0 };
        for k in (0..self.depth).filter(|_| rows > 0) {
            let [from, later] = [k, k + 8].map(|k| source.row(k).start.0);
            for row in (0..rows).step_by(width) {
                for half in [0, lanes] {
                    let offset = (row + half) * line.stride;
                    prefetch(later.wrapping_add(offset));
                    // SAFETY: the caller's promise.
                    unsafe {
                        let to = to.add(row * self.depth + k * width + half);
                        match is_half {
                            true => V::load_f16(from.add(offset).cast()).store(to.cast()),
                            false => T::Lanes::<V>::load(from.add(offset).cast()).store(to),
                        }
                    }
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
        V::out_of_line(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe { self.pack_inline::<V, T>(to, pitch, buffers) },
        );
    }

    #[inline(always)]
    unsafe fn pack_inline<V: Vector, T: Element>(self, to: *mut T, pitch: usize, buffers: *mut T) {
        let lanes = T::Lanes::<V>::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            let along_rows = match self.first_row.dtype.is_quantised() {
                true => self.first_row.is_packed(),
                false => self.first_row.stride <= self.row_stride || self.rows == 1,
            };
            if along_rows {
                for row in 0..self.rows {
                    match T::array(self.row(row)) {
                        Some(array) => copy_short::<T::Lanes<V>>(array, to.add(row * pitch), self.depth),
                        None => T::read::<V>(self.row(row), self.depth, to.add(row * pitch)),
                    }
                }
                return;
            }
            let source = self.transposed();
            for first in (0..source.rows).step_by(lanes) {
                let count = lanes.min(source.rows - first);
                let mut lines = [std::ptr::null(); MAX_LANES];
                for (lane, line) in lines.iter_mut().enumerate().take(count) {
                    // Rows that lie apart are read in short pieces, which the processor does not foresee.
                    let later = source.row(first + lane + 2 * lanes);
                    if later.dtype.is_real() && later.is_packed() && source.row_stride > 128 {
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
                let last = lines[count - 1];
                lines[count..].fill(last);
                for row in (whole..source.depth).step_by(lanes) {
                    transpose_part(
                        &lines,
                        row,
                        lanes.min(source.depth - row),
                        #[inline(always)]
                        |index, vector: T::Lanes<V>| vector.store_part(to.add((row + index) * pitch + first), count),
                    );
                }
            }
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
