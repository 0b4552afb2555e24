//! Rows added by index.
//!
//! One thread adds all terms of a sum, in their order and with more digits than the output has: floats in a double, and
//! doubles with what rounding takes from them. So the result does not depend on how the task is cut.

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{Lookup, Result, Task, Walk, error};

use super::cut::{CHUNK_ELEMENTS, Cut};
use super::element::Element;
use super::gather::check;
use super::line::{Line, first_rows, rebind_lines};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

/// The most bytes of sums for one item, and the most for wide rows, whose sums are worth keeping in a cache.
const MAX_BYTES: usize = 16 << 20;
const MAX_WIDE_BYTES: usize = 1 << 20;
/// Rows from this width on repay the sorting of their indices.
const MIN_WIDE: usize = 16;
/// Each band reads all the indices, so with more bands than this sorting is quicker.
const MAX_BANDS: usize = 8;
/// The most columns of an item, with a sum for each row of its band and with sorted indices.
const STRIP: usize = 256;
const SORTED_STRIP: usize = 4096;
const MAX_PLACES_PER_ROW: usize = 64;

/// An item is a strip of columns and a band of rows, in one matrix of the output.
pub struct ScatterAdd<T> {
    /// The indices are sorted, so that one row of sums at a time is enough.
    sorts: bool,
    batches: Walk,
    /// Of the output, the rows and the indices, as are the strides.
    lines: Vec<Line>,
    row_strides: [usize; 3],
    rows: usize,
    strips: Cut,
    bands: Cut,
    cut: Cut,
    element: PhantomData<T>,
}

/// The first row of each operand in an item, at its first column.
#[derive(Clone, Copy)]
struct Strip {
    lines: [Line; 3],
    row_strides: [usize; 3],
    width: usize,
}

impl Strip {
    #[inline(always)]
    fn row(self, operand: usize, row: usize) -> Line {
        self.lines[operand].shifted(row * self.row_strides[operand])
    }
}

impl<T: Element> ScatterAdd<T> {
    /// The doubles of a sum.
    const PARTS: usize = if T::IS_DOUBLE { 2 } else { 1 };

    pub fn new(task: &Task<Address>, threads: usize) -> Self {
        let batches = task.walk();
        let values = &task.inputs[0].layout;
        let [width, rows, ..] = values.shape;
        let output_rows = task.output.layout.shape[1];
        // Where neighbouring rows are closer in memory than a row's elements, each column is a strip of its own.
        let strip = if values.strides[1] < values.strides[0] { 1 } else { width.min(STRIP) };
        let band = MAX_BYTES / (strip * Self::PARTS * size_of::<f64>());
        let most_rows = if strip >= MIN_WIDE { band * MAX_WIDE_BYTES / MAX_BYTES } else { MAX_BANDS * band };
        let sorts = output_rows > most_rows.min(4 * rows);
        let band_count = match sorts {
            true => (rows * width / CHUNK_ELEMENTS).clamp(1, (2 * threads).min(MAX_BANDS)),
            false => output_rows.div_ceil(band),
        };
        let strips = Cut { items: width, per_chunk: if sorts { width.min(SORTED_STRIP) } else { strip } };
        let bands = Cut { items: output_rows, per_chunk: output_rows.div_ceil(band_count) };
        let items = batches.positions() * strips.chunks() * bands.chunks();
        Self {
            sorts,
            lines: first_rows(task),
            row_strides: [&task.output, &task.inputs[0], &task.inputs[1]].map(|operand| operand.layout.strides[1]),
            rows,
            strips,
            bands,
            cut: Cut::by_cost(items, 2 * rows * strips.per_chunk),
            batches,
            element: PhantomData,
        }
    }

    /// Adds a value to the sum at `sum`. Of a double, what rounding takes is kept `apart` doubles later.
    #[inline(always)]
    unsafe fn add(sum: *mut f64, apart: usize, value: T) {
        let value: f64 = value.into();
        // SAFETY: the caller has the sum.
        unsafe {
            let next = *sum + value;
            if T::IS_DOUBLE {
                let taken = next - *sum;
                *sum.add(apart) += (*sum - (next - taken)) + (value - taken);
            }
            *sum = next;
        }
    }

    /// Adds a row of values to a row of sums. `buffer` has room for the values.
    #[inline(always)]
    unsafe fn add_row<V: Vector>(sums: *mut f64, values: Line, width: usize, buffer: *mut T) {
        // SAFETY: the caller has the rows.
        unsafe {
            let values = T::view::<V>(values, width, buffer);
            for column in 0..width {
                Self::add(sums.add(column), width, *values.add(column));
            }
        }
    }

    /// Adds a row of sums to a row of the output.
    #[inline(always)]
    unsafe fn finish_row(output: Line, sums: *const f64, width: usize) {
        // SAFETY: the caller has the rows.
        unsafe {
            let plus = |column: usize, old: T| {
                let sum = *sums.add(column);
                // An infinite sum loses nothing.
                let lost = if T::IS_DOUBLE && sum.is_finite() { *sums.add(width + column) } else { 0.0 };
                T::of(old.into() + sum + lost)
            };
            match T::array(output) {
                Some(array) => (0..width).for_each(|column| *array.add(column) = plus(column, *array.add(column))),
                None => (0..width).for_each(|column| T::set(output, column, plus(column, T::get(output, column)))),
            }
        }
    }

    /// Gives `each` every row whose index is in the band, and that index counted from the band's start.
    #[inline(always)]
    unsafe fn for_rows_in(&self, strip: Strip, band: &Range<usize>, mut each: impl FnMut(usize, usize)) -> Result<()> {
        let indices = strip.lines[2].with_stride(strip.row_strides[2]);
        let (first, len, output_rows) = (band.start, band.len(), self.bands.items);
        for row in 0..self.rows {
            // SAFETY: each row has an index.
            let index = unsafe { indices.get_index(row) };
            let place = (index as u64).wrapping_sub(first as u64);
            if place < len as u64 {
                each(row, place as usize);
            } else {
                check(Lookup::GetRowsBack, index, output_rows)?;
            }
        }
        Ok(())
    }

    /// Keeps a sum for each row of the band.
    #[inline(always)]
    unsafe fn add_in_table<V: Vector>(&self, strip: Strip, band: Range<usize>, scratch: &mut Scratch) -> Result<()> {
        let pitch = Self::PARTS * strip.width;
        let [sums, buffer] = scratch.arrays_of::<f64, 2>([band.len() * pitch, strip.width]);
        // SAFETY: see the module above; the indices are checked.
        unsafe {
            sums.write_bytes(0, band.len() * pitch);
            if strip.width == 1 && strip.lines[1].dtype == T::DTYPE {
                let values = strip.lines[1].with_stride(strip.row_strides[1]);
                self.for_rows_in(
                    strip,
                    &band,
                    #[inline(always)]
                    |row, place| Self::add(sums.add(place * Self::PARTS), 1, *values.element(row)),
                )?;
            } else {
                self.for_rows_in(
                    strip,
                    &band,
                    #[inline(always)]
                    |row, place| {
                        Self::add_row::<V>(sums.add(place * pitch), strip.row(1, row), strip.width, buffer.cast())
                    },
                )?;
            }
            for (place, row) in band.enumerate() {
                Self::finish_row(strip.row(0, row), sums.add(place * pitch), strip.width);
            }
        }
        Ok(())
    }

    /// Brings together the band's rows that have the same index, and adds up each run of them.
    #[inline(always)]
    unsafe fn add_sorted<V: Vector>(&self, strip: Strip, band: Range<usize>, scratch: &mut Scratch) -> Result<()> {
        let pitch = Self::PARTS * strip.width;
        let [sums, buffer] = scratch.arrays_of::<f64, 2>([pitch, strip.width]);
        let mut order = Vec::new();
        order.try_reserve_exact(self.rows).map_err(|_| error!(Memory, "Failed to sort {} indices.", self.rows))?;
        // SAFETY: see the module above; the indices are checked.
        unsafe {
            self.for_rows_in(strip, &band, |row, place| order.push((place, row)))?;
            let repeated = move_repeated_first(&mut order, band.len());
            order[..repeated].sort_unstable();
            for run in order.chunk_by(|one, other| one.0 == other.0) {
                sums.write_bytes(0, pitch);
                for &(_, row) in run {
                    Self::add_row::<V>(sums, strip.row(1, row), strip.width, buffer.cast());
                }
                Self::finish_row(strip.row(0, band.start + run[0].0), sums, strip.width);
            }
        }
        Ok(())
    }
}

/// Moves the pairs whose place, below `places`, may come more than once to the front, and gives their number. Only those
/// need sorting, and in a sparse scatter they are few.
fn move_repeated_first(pairs: &mut [(usize, usize)], places: usize) -> usize {
    // Two bits for each place cost more than sorting would, if there are very many places.
    if places > MAX_PLACES_PER_ROW * pairs.len() {
        return pairs.len();
    }
    // For each 64 places, those that have come once, and twice.
    let mut marks = vec![[0u64; 2]; places.div_ceil(64)];
    for &(place, _) in pairs.iter() {
        let [once, twice] = &mut marks[place / 64];
        *twice |= *once & 1 << (place % 64);
        *once |= 1 << (place % 64);
    }
    let mut count = 0;
    for position in 0..pairs.len() {
        let (place, _) = pairs[position];
        if marks[place / 64][1] >> (place % 64) & 1 == 1 {
            pairs.swap(count, position);
            count += 1;
        }
    }
    count
}

impl<T: Element> Work for ScatterAdd<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [bands, strips] = [self.bands, self.strips].map(Cut::chunks);
        for item in self.cut.range(chunk) {
            let band = self.bands.range(item % bands);
            let columns = self.strips.range(item / bands % strips);
            let offsets = self.batches.offsets(item / (bands * strips));
            let lines = [(0, columns.start), (1, columns.start), (2, 0)]
                .map(|(operand, skipped)| self.lines[operand].shifted(offsets[operand]).skip(skipped));
            let strip = Strip { lines, row_strides: self.row_strides, width: columns.len() };
            // SAFETY: the caller's promise.
            unsafe {
                match self.sorts {
                    true => self.add_sorted::<V>(strip, band, scratch)?,
                    false => self.add_in_table::<V>(strip, band, scratch)?,
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
