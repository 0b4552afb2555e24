//! The product of matrices that hold quantised bytes, summed exactly as integers.
//!
//! Both are shifted into the ranges that the processor multiplies: `a = codes + p` and `b = values + q`, with a `p` or
//! a `q` for each row. An element is then `sum(codes * values) + q * sum(codes) + p * sum(b)`. Terms may wrap around,
//! since the total fits.

use std::ops::Range;

use ggmlrs_runtime::{Result, Task};

use super::cut::Cut;
use super::line::Line;
use super::matrix::{Matrix, each_row};
use super::micro_kernel::{MAX_COLUMNS, MAX_WIDTH, columns};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Bytes, MAX_LANES, ROUNDER, Vector, prefetch};

/// The most bytes of `b` in a band, so that it stays in L2, and its most rows.
const BAND_BYTES: usize = 5 << 16;
const BAND_ROWS: usize = 16 * MAX_COLUMNS;
/// The most rows of `a` in a chunk, so that its results are still in L2 for an epilogue.
const CHUNK_ROWS: usize = 384;

pub struct ByteProduct {
    a: Matrix,
    /// Along the rows of `a`.
    zeros: Line,
    b: Matrix,
    c: Address,
    /// The length of a row in words of four bytes, with zeros up to whole vectors.
    words: usize,
    rows: Cut,
    bands: Cut,
}

/// What the formula above needs to know of a row of `b`.
#[derive(Clone, Copy)]
struct RowOfB {
    q: i32,
    sum: i32,
}

/// The same for each row of `a` in a panel.
struct RowsOfA {
    p: [i32; MAX_WIDTH],
    sums: [i32; MAX_WIDTH],
}

impl ByteProduct {
    pub fn new(task: &Task<Address>, threads: usize) -> Self {
        let [a, b] = [0, 2].map(|input| Matrix::new(&task.inputs[input]));
        let most = (BAND_BYTES / a.depth).clamp(MAX_COLUMNS, BAND_ROWS);
        let bands = Cut::evenly(b.rows, most).in_multiples_of(MAX_COLUMNS);
        let mut parts = a.rows.div_ceil(CHUNK_ROWS);
        if parts * bands.chunks() < 4 * threads {
            parts = parts.next_multiple_of(threads);
        }
        Self {
            zeros: Line::along(&task.inputs[1], 1),
            c: task.output.place,
            words: a.depth.div_ceil(4).next_multiple_of(MAX_LANES),
            rows: Cut { items: a.rows, per_chunk: a.rows.div_ceil(parts).next_multiple_of(MAX_WIDTH) },
            a,
            b,
            bands,
        }
    }

    /// Writes the values of one row of `b`.
    #[inline(always)]
    fn shift_row(row: &[f32], values: &mut [i8]) -> RowOfB {
        let whole = |number: &f32| ((number + ROUNDER).to_bits() as i32).wrapping_sub(ROUNDER.to_bits() as i32);
        let (mut least, mut sum) = (i32::MAX, 0i32);
        for number in row {
            least = least.min(whole(number));
            sum = sum.wrapping_add(whole(number));
        }
        let q = least.wrapping_add(128);
        for (value, number) in values.iter_mut().zip(row) {
            *value = whole(number).wrapping_sub(q) as i8;
        }
        values[row.len()..].fill(0);
        RowOfB { q, sum }
    }

    /// Writes two vectors for each word, in which each lane has the codes of one of these rows of `a`. Lanes beyond the
    /// last row have that again.
    ///
    /// # Safety
    /// The rows exist. `panel` has room for that, and `buffer` for the words of `LANES` rows.
    #[inline(always)]
    unsafe fn pack_panel<V: Vector>(&self, rows: Range<usize>, panel: *mut f32, buffer: *mut f32) -> RowsOfA {
        let shift = if V::Bytes::FULL_RANGE { 0 } else { 128 };
        let depth = self.a.depth;
        let mut of_rows = RowsOfA { p: [0; MAX_WIDTH], sums: [0; MAX_WIDTH] };
        // SAFETY: the caller's promise.
        unsafe {
            for half in [0, V::LANES] {
                let mut lines = [std::ptr::null(); MAX_LANES];
                for (lane, line) in lines.iter_mut().enumerate().take(V::LANES) {
                    let row = (rows.start + half + lane).min(rows.end - 1);
                    let from = self.a.row(row).start.0;
                    (0..depth).step_by(64).for_each(|at| prefetch(from.wrapping_add(2 * V::LANES * depth + at)));
                    let to = buffer.add(lane * self.words);
                    let codes = std::slice::from_raw_parts_mut(to.cast::<u8>(), 4 * self.words);
                    for (code, byte) in codes.iter_mut().zip(std::slice::from_raw_parts(from, depth)) {
                        *code = byte ^ shift;
                    }
                    codes[depth..].fill(0);
                    *line = to;
                    of_rows.p[half + lane] = i32::from(shift).wrapping_sub(self.zeros.get(row) as i32);
                }
                let mut sums = [V::Bytes::splat(0); 4];
                for first in (0..self.words).step_by(V::LANES) {
                    let to = panel.add(first * 2 * V::LANES + half);
                    V::transpose(&lines, first, to, 2 * V::LANES);
                    for word in 0..V::LANES {
                        let codes = *to.add(word * 2 * V::LANES).cast::<V::Bytes>();
                        sums[word % 4] = sums[word % 4].full_dot(codes, V::Bytes::splat(0x0101_0101));
                    }
                }
                // These are below 2^24.
                let sums = (sums[0].to_floats() + sums[1].to_floats()) + (sums[2].to_floats() + sums[3].to_floats());
                for (lane, sum) in sums.to_array().into_iter().enumerate().take(V::LANES) {
                    of_rows.sums[half + lane] = sum as i32;
                }
            }
        }
        of_rows
    }

    /// Writes `sum(codes * values)` for a panel and `count` rows of values, where `count` is a constant.
    ///
    /// # Safety
    /// Both exist, and `to` has room for two vectors for each of those rows.
    #[inline(always)]
    unsafe fn multiply<B: Bytes>(&self, panel: *const [B; 2], values: *const u32, count: usize, to: *mut [B; 2]) {
        let mut sums = [[B::splat(0); 2]; MAX_COLUMNS];
        // SAFETY: the caller's promise. Scratch is aligned for any vector.
        unsafe {
            for word in 0..self.a.depth.div_ceil(4) {
                let codes = *panel.add(word);
                for (column, sums) in sums.iter_mut().enumerate().take(count) {
                    let values = B::splat(*values.add(column * self.words + word));
                    *sums = [sums[0].full_dot(codes[0], values), sums[1].full_dot(codes[1], values)];
                }
            }
            for (column, sums) in sums.into_iter().enumerate().take(count) {
                *to.add(column) = sums;
            }
        }
    }
}

impl Work for ByteProduct {
    const MULTIPLIES_BYTES: bool = true;

    fn chunks(&self) -> usize {
        self.bands.chunks() * self.rows.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let band = chunk / self.rows.chunks();
        let rows = self.rows.range(chunk % self.rows.chunks());
        let band_rows = self.bands.range(band);
        let (width, height, words) = (2 * V::LANES, columns::<V>(), self.words);
        let room = self.bands.per_chunk;
        let lengths = [room * words, 2 * room, width * words, MAX_LANES * words, MAX_COLUMNS * width];
        let ([values, of_b, panel, buffer, products], is_ready) = scratch.cached_arrays(self, band, lengths);
        let (values, of_b) = (values.cast::<u32>(), of_b.cast::<RowOfB>());
        // SAFETY: see the module above. Rows of values beyond the band hold anything, and give no result.
        unsafe {
            for (index, row) in band_rows.clone().enumerate().filter(|_| !is_ready) {
                let row = std::slice::from_raw_parts(self.b.row(row).view::<V>(self.b.depth, buffer), self.b.depth);
                let to = std::slice::from_raw_parts_mut(values.add(index * words).cast(), 4 * words);
                *of_b.add(index) = Self::shift_row(row, to);
            }
            for first in rows.clone().step_by(width) {
                let own = first..rows.end.min(first + width);
                let of_a = self.pack_panel::<V>(own.clone(), panel, buffer);
                for start in (0..band_rows.len()).step_by(height) {
                    let count = height.min(band_rows.len() - start);
                    let (panel, values, to) = (panel.cast(), values.add(start * words), products.cast());
                    match count.div_ceil(height / 3) {
                        1 => self.multiply::<V::Bytes>(panel, values, height / 3, to),
                        2 => self.multiply::<V::Bytes>(panel, values, 2 * height / 3, to),
                        _ => self.multiply::<V::Bytes>(panel, values, height, to),
                    }
                    for column in 0..count {
                        let RowOfB { q, sum } = *of_b.add(start + column);
                        let mut results = [0.0; MAX_WIDTH];
                        for (lane, result) in results.iter_mut().enumerate().take(width) {
                            let shifts = q.wrapping_mul(of_a.sums[lane]).wrapping_add(of_a.p[lane].wrapping_mul(sum));
                            *result = shifts.wrapping_add(*products.cast::<i32>().add(column * width + lane)) as f32;
                        }
                        let to = self.c.0.cast::<f32>().add((band_rows.start + start + column) * self.a.rows + first);
                        match own.len() == width {
                            true => to.copy_from_nonoverlapping(results.as_ptr(), width),
                            false => to.copy_from_nonoverlapping(results.as_ptr(), own.len()),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let part = [self.rows.range(chunk % self.rows.chunks()), self.bands.range(chunk / self.rows.chunks())];
        each_row([self.a.rows, self.b.rows], 0, part, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.c = places[0];
        self.a.rebind(places[1]);
        self.zeros.rebind(places[2]);
        self.b.rebind(places[3]);
    }
}
