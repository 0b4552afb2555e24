//! The product of two matrices that are quantised to bytes, summed exactly as integers.
//!
//! Less their zeros, both are shifted into the ranges that the processor multiplies: `a = codes + p` and
//! `b = values + q`, with a `p` or a `q` for each row. A sum is then `sum(codes * values) + q * sum(codes) + p * sum(b)`.
//! Terms may wrap around, since the total fits.
//!
//! Where full bytes take two passes, codes of up to [`MAX_NARROW`] take one. Models for AVX2 are often quantised so.
//!
//! `a` comes in panels, and is read in place. The lanes of a vector are its rows, with a word of four bytes each.

use std::ops::Range;

use ggmlrs_runtime::{BYTE_PANEL_ROWS, Result, Task};

use super::ahead::{Ahead, BURST};
use super::cut::Cut;
use super::matrix::{Matrix, each_row};
use super::micro_kernel::{MAX_COLUMNS, MAX_WIDTH, Tile, columns};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Bytes, ROUNDER, Vector, copy_short};

/// The most bytes of `b` in a band, so that it stays in L2, and its most rows.
const BAND_BYTES: usize = 5 << 16;
const BAND_ROWS: usize = 8 * MAX_COLUMNS;
/// The most rows of `a` in a chunk, so that its results are still in L2 for an epilogue.
const CHUNK_ROWS: usize = 24 * BYTE_PANEL_ROWS;

/// The largest code of which two products still fit 16 bits.
const MAX_NARROW: f32 = 128.0;

/// [`BURST`] words for each of some rows of `b`, and again for each further pass. One call of the micro-kernel goes
/// through an array of these.
type Values = [[u32; BURST]; MAX_COLUMNS];

pub struct ByteProduct {
    /// It has a row for each panel.
    panels: Matrix,
    b: Matrix,
    /// Those of `a` and of `b`.
    codings: [Matrix; 2],
    c: Address,
    /// The length of a row in words.
    words: usize,
    rows: Cut,
    bands: Cut,
}

/// What the formula above needs to know of a row of `b`.
#[derive(Clone, Copy)]
struct RowOfB {
    q: i32,
    sum: i32,
    scale: f32,
}

/// The same for each of the rows of `a` in two vectors.
struct RowsOfA {
    p: [i32; MAX_WIDTH],
    sums: [i32; MAX_WIDTH],
    scales: [f32; MAX_WIDTH],
}

/// The rows of `b` in one call of the micro-kernel. Passes need registers of their own, which leaves fewer for the sums.
const fn height<V: Vector>() -> usize {
    if V::Bytes::PASSES == 1 { columns::<V>() } else { columns::<V>() * 2 / 3 }
}

/// The nearest whole number to one of up to 2^22. Unlike `as`, this is vectorised.
#[inline(always)]
fn nearest(number: f32) -> i32 {
    (number + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}

/// Writes the values of one row of `b`, and then zeros.
#[inline(always)]
fn quantise_row(row: &[f32], [scale, zero]: [f32; 2], values: &mut [i8]) -> RowOfB {
    let q = 128i32.wrapping_sub(nearest(zero));
    let mut sum = 0i32;
    for (value, number) in values.iter_mut().zip(row) {
        let steps = number / scale;
        let steps = if steps > -zero { steps } else { -zero };
        let whole = nearest(if steps < 255.0 - zero { steps } else { 255.0 - zero });
        sum = sum.wrapping_add(whole);
        *value = whole.wrapping_sub(q) as i8;
    }
    values[row.len()..].fill(0);
    RowOfB { q, sum, scale }
}

impl ByteProduct {
    pub fn new(task: &Task<Address>, threads: usize) -> Self {
        let [panels, a_codings, b, b_codings] = [0, 1, 2, 3].map(|input| Matrix::new(&task.inputs[input]));
        let rows = a_codings.rows;
        let most = (BAND_BYTES / b.depth).clamp(MAX_COLUMNS, BAND_ROWS);
        let bands = Cut::evenly(b.rows, most).in_multiples_of(MAX_COLUMNS);
        let mut parts = rows.div_ceil(CHUNK_ROWS);
        if parts * bands.chunks() < 4 * threads {
            parts = parts.next_multiple_of(threads);
        }
        Self {
            panels,
            b,
            codings: [a_codings, b_codings],
            c: task.output.place,
            words: b.depth.div_ceil(4),
            rows: Cut { items: rows, per_chunk: rows.div_ceil(parts) }.in_multiples_of(BYTE_PANEL_ROWS),
            bands,
        }
    }

    /// Whether all codes of `a` are narrow.
    ///
    /// # Safety
    /// The codings exist.
    #[inline(always)]
    unsafe fn is_narrow(&self) -> bool {
        // SAFETY: the caller's promise.
        (0..self.codings[0].rows).all(|row| unsafe { *self.codings[0].row(row).element::<f32>(3) } <= MAX_NARROW)
    }

    /// Writes an array of [`Values`] for each [`height`] of these rows of `b`, and what else is needed of each row.
    ///
    /// # Safety
    /// The rows exist, and there is room for both. Each buffer has room for one row.
    #[inline(always)]
    unsafe fn pack_band<V: Vector>(
        &self,
        rows: Range<usize>,
        to: *mut Values,
        of_b: *mut RowOfB,
        [floats, bytes]: [*mut f32; 2],
        is_narrow: bool,
    ) {
        let bursts = self.words.div_ceil(BURST);
        for (index, row) in rows.enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let coding = self.codings[1].row(row.min(self.codings[1].rows - 1));
                let row = std::slice::from_raw_parts(self.b.row(row).view::<V>(self.b.depth, floats), self.b.depth);
                let values = std::slice::from_raw_parts_mut(bytes.cast(), 4 * BURST * bursts);
                *of_b.add(index) = quantise_row(row, [coding.get(0), coding.get(1)], values);
                for burst in 0..bursts {
                    let words: [u32; BURST] = *bytes.add(burst * BURST).cast();
                    let values = &mut *to.add(index / height::<V>() * bursts + burst);
                    let column = index % height::<V>();
                    if is_narrow {
                        values[column] = words;
                        continue;
                    }
                    for pass in 0..V::Bytes::PASSES {
                        values[pass * height::<V>() + column] = words.map(|word| V::Bytes::values_of_pass(word, pass));
                    }
                }
            }
        }
    }

    /// # Safety
    /// The rows exist, and are at most two vectors.
    #[inline(always)]
    unsafe fn rows_of_a<B: Bytes>(&self, rows: Range<usize>) -> RowsOfA {
        let shift = i32::from(B::CODE_SHIFT);
        let depth = self.b.depth as i32;
        let mut of_a = RowsOfA { p: [0; MAX_WIDTH], sums: [0; MAX_WIDTH], scales: [0.0; MAX_WIDTH] };
        for (lane, row) in rows.enumerate().take(MAX_WIDTH) {
            // SAFETY: the caller's promise.
            let [scale, zero, sum] = [0, 1, 2].map(|at| unsafe { *self.codings[0].row(row).element::<f32>(at) });
            of_a.scales[lane] = scale;
            of_a.p[lane] = shift.wrapping_sub(nearest(zero));
            // Without its middle, the sum is small enough.
            of_a.sums[lane] = nearest(sum - 128.0 * depth as f32).wrapping_add((128 - shift) * depth);
        }
        of_a
    }

    /// Gives `sum(codes * values)` for two vectors of a panel and so many thirds of [`columns`] rows of `b`.
    ///
    /// # Safety
    /// Both exist.
    #[inline(always)]
    unsafe fn sums<V: Vector<Bytes = B>, B: Bytes, const THIRDS: usize, const IS_NARROW: bool>(
        &self,
        panel: *const u32,
        values: *const Values,
        ahead: &mut Ahead,
    ) -> [[B; 2]; MAX_COLUMNS] {
        let mut sums = [[B::splat(0); 2]; MAX_COLUMNS];
        for burst in 0..self.words.div_ceil(BURST) {
            ahead.fetch();
            // SAFETY: the caller's promise.
            unsafe {
                let (panel, values) = (panel.add(burst * BURST * BYTE_PANEL_ROWS), values.add(burst).cast::<u32>());
                for word in 0..BURST.min(self.words - burst * BURST) {
                    for pass in 0..if IS_NARROW { 1 } else { B::PASSES } {
                        let [mut low, mut high] = panel.add(word * BYTE_PANEL_ROWS).cast::<[B; 2]>().read_unaligned();
                        if !IS_NARROW {
                            [low, high] = [low.codes_of_pass(pass), high.codes_of_pass(pass)];
                        }
                        for (column, sums) in sums.iter_mut().enumerate().take(THIRDS * columns::<V>() / 3) {
                            let values = B::splat(*values.add((pass * height::<V>() + column) * BURST + word));
                            *sums = match IS_NARROW {
                                true => [sums[0].dot([low], [values], false), sums[1].dot([high], [values], false)],
                                false => [sums[0].full_dot(low, values), sums[1].full_dot(high, values)],
                            };
                        }
                    }
                }
            }
        }
        sums
    }

    /// Sets a tile of the product.
    ///
    /// # Safety
    /// The tile exists, and so do its rows of both operands.
    #[inline(always)]
    unsafe fn multiply<V: Vector>(
        &self,
        (panel, of_a): (*const u32, &RowsOfA),
        (values, of_b): (*const Values, *const RowOfB),
        Tile { to, stride, size: [rows, count], .. }: Tile<f32>,
        ahead: &mut Ahead,
        is_narrow: bool,
    ) {
        let third = columns::<V>() / 3;
        // SAFETY: the caller's promise. Rows of values beyond the tile hold anything, and give no result.
        unsafe {
            let sums = V::Bytes::out_of_line(
                #[inline(always)]
                move || match count.div_ceil(third) {
                    1 if V::Bytes::PASSES > 1 && is_narrow => self.sums::<V, _, 1, true>(panel, values, ahead),
                    _ if V::Bytes::PASSES > 1 && is_narrow => self.sums::<V, _, 2, true>(panel, values, ahead),
                    1 => self.sums::<V, _, 1, false>(panel, values, ahead),
                    3 if height::<V>() == 3 * third => self.sums::<V, _, 3, false>(panel, values, ahead),
                    _ => self.sums::<V, _, 2, false>(panel, values, ahead),
                },
            );
            for (column, sums) in sums.iter().enumerate().take(count) {
                let RowOfB { q, sum, scale } = *of_b.add(column);
                let sums = std::slice::from_raw_parts(sums.as_ptr().cast::<i32>(), 2 * V::LANES);
                let mut results = [0.0; MAX_WIDTH];
                for (lane, result) in results.iter_mut().enumerate().take(2 * V::LANES) {
                    let shifts = q.wrapping_mul(of_a.sums[lane]).wrapping_add(of_a.p[lane].wrapping_mul(sum));
                    *result = shifts.wrapping_add(sums[lane]) as f32 * (of_a.scales[lane] * scale);
                }
                match rows == 2 * V::LANES {
                    true => to.add(column * stride).copy_from_nonoverlapping(results.as_ptr(), 2 * V::LANES),
                    false => copy_short::<V>(results.as_ptr(), to.add(column * stride), rows),
                }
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
        let (width, height, bursts) = (2 * V::LANES, height::<V>(), self.words.div_ceil(BURST));
        let room = self.bands.per_chunk;
        let lengths = [
            room / height * bursts * size_of::<Values>() / 4,
            room * size_of::<RowOfB>() / 4,
            self.b.depth,
            BURST * bursts,
        ];
        let ([values, of_b, floats, bytes], is_ready) = scratch.cached_arrays(self, band, lengths);
        let (values, of_b) = (values.cast::<Values>(), of_b.cast::<RowOfB>());
        let panel_at = |row: usize| {
            let first = row / BYTE_PANEL_ROWS;
            self.panels.part(first..first + usize::from(row < rows.end), 0..self.panels.depth)
        };
        // SAFETY: see the module above.
        unsafe {
            let is_narrow = V::Bytes::PASSES > 1 && self.is_narrow();
            if !is_ready {
                self.pack_band::<V>(band_rows.clone(), values, of_b, [floats, bytes], is_narrow);
            }
            let mut ahead = Ahead::NOTHING;
            for first in rows.clone().step_by(width) {
                if first.is_multiple_of(BYTE_PANEL_ROWS) {
                    ahead = Ahead::of(panel_at(first + BYTE_PANEL_ROWS));
                }
                let own = first..rows.end.min(first + width);
                let panel = panel_at(first).first_row.element::<u32>(0).add(first % BYTE_PANEL_ROWS);
                let of_a = self.rows_of_a::<V::Bytes>(own.clone());
                for start in (0..band_rows.len()).step_by(height) {
                    let to = self.c.0.cast::<f32>().add((band_rows.start + start) * self.rows.items + first);
                    let size = [own.len(), height.min(band_rows.len() - start)];
                    let tile = Tile { to, stride: self.rows.items, size, add: false };
                    tile.fetch();
                    self.multiply::<V>(
                        (panel, &of_a),
                        (values.add(start / height * bursts), of_b.add(start)),
                        tile,
                        &mut ahead,
                        is_narrow,
                    );
                }
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let part = [self.rows.range(chunk % self.rows.chunks()), self.bands.range(chunk / self.rows.chunks())];
        each_row([self.rows.items, self.b.rows], 0, part, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.c = places[0];
        self.panels.rebind(places[1]);
        self.codings[0].rebind(places[2]);
        self.b.rebind(places[3]);
        self.codings[1].rebind(places[4]);
    }
}
