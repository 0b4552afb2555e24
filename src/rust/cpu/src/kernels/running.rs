//! Running reductions. The running total is a double, whatever is stored.

use std::marker::PhantomData;

use ggmlrs_runtime::{Reduction, Result, Task, Walk};

use super::cut::Cut;
use super::element::Element;
use super::line::{Line, first_rows, rebind_lines};
use super::matrix::{Matrix, PACKING};
use super::reduce::join;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

/// Elements of a row that are scanned at a time. Their sum stays apart from the carry, which would swamp small terms.
const STRETCH: usize = 256;
/// Copies of strided rows are this far apart. The padding keeps them in different cache sets.
const PITCH: usize = STRETCH + 16;
/// Strided rows whose neighbours are close in memory are read this many at a time.
const TILE: usize = 64;

/// An item is one segment of a tile of rows.
pub struct Scan<T> {
    reduction: Reduction,
    /// Without its first axis, along which the tiles lie.
    batches: Walk,
    /// Of the output, the input and any carries, as are the strides.
    lines: Vec<Line>,
    row_strides: [usize; 3],
    is_interleaved: bool,
    segments: Cut,
    tiles: Cut,
    cut: Cut,
    element: PhantomData<T>,
}

impl<T: Element> Scan<T> {
    pub fn new(task: &Task<Address>, reduction: Reduction) -> Self {
        let mut batches = task.walk();
        let rows = std::mem::replace(&mut batches.axes[0].extent, 1);
        let row_strides = [0, 1, 2].map(|operand| batches.axes[0].strides[operand]);
        let is_interleaved = rows > 1 && row_strides[1] < task.inputs[0].layout.strides[0];
        let segments = Cut { items: task.segments().0, per_chunk: task.segment_len() };
        let tile = if is_interleaved || segments.per_chunk <= STRETCH { rows.min(TILE) } else { 1 };
        let tiles = Cut { items: rows, per_chunk: tile };
        let items = batches.positions() * tiles.chunks() * segments.chunks();
        let cut = Cut::by_cost(items, 2 * tile * (segments.per_chunk + 4));
        let lines = first_rows(task);
        Self { reduction, batches, lines, row_strides, is_interleaved, segments, tiles, cut, element: PhantomData }
    }
}

/// Gives the total at the end.
///
/// # Safety
/// Both arrays have `len` elements.
#[inline(never)]
unsafe fn scan<T: Element>(reduction: Reduction, carry: f64, from: *const T, to: *mut T, len: usize) -> f64 {
    // SAFETY: the caller's promise.
    unsafe {
        match reduction {
            Reduction::Sum => running_sum(carry, from, to, len),
            Reduction::Max => one_by_one(carry, from, to, len, |total, value| join(Reduction::Max, total, value)),
            Reduction::Product => one_by_one(carry, from, to, len, |total, value| total * value),
        }
    }
}

#[inline(always)]
unsafe fn one_by_one<T: Element>(carry: f64, from: *const T, to: *mut T, len: usize, join: fn(f64, f64) -> f64) -> f64 {
    (0..len).fold(carry, |total, index| {
        // SAFETY: as in `scan`.
        unsafe {
            let total = join(total, (*from.add(index)).into());
            *to.add(index) = T::of(total);
            total
        }
    })
}

/// The sums within each four do not wait for the total, so only one addition in four waits for the last.
#[inline(always)]
unsafe fn running_sum<T: Element>(carry: f64, from: *const T, to: *mut T, len: usize) -> f64 {
    let whole = len - len % 4;
    let mut total = 0.0;
    // SAFETY: as in `scan`.
    unsafe {
        for first in (0..whole).step_by(4) {
            let mut sums = from.add(first).cast::<[T; 4]>().read().map(T::into);
            (1..4).for_each(|index| sums[index] += sums[index - 1]);
            to.add(first).cast::<[T; 4]>().write(sums.map(|sum| T::of(carry + (total + sum))));
            total += sums[3];
        }
        for index in whole..len {
            total += (*from.add(index)).into();
            *to.add(index) = T::of(carry + total);
        }
    }
    carry + total
}

impl<T: Element> Work for Scan<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [copies, results, buffers] = scratch.arrays_of::<T, 3>([TILE * PITCH, STRETCH, PACKING]);
        let [segments, tiles] = [self.segments, self.tiles].map(Cut::chunks);
        let mut carries = [0.0; TILE];
        for item in self.cut.range(chunk) {
            let segment = item % segments;
            let elements = self.segments.range(segment);
            let rows = self.tiles.range(item / segments % tiles);
            let offsets = self.batches.offsets(item / (segments * tiles));
            let line = |operand: usize, row: usize| {
                self.lines[operand].shifted(offsets[operand] + row * self.row_strides[operand])
            };
            // SAFETY: see the module above. Only a task with carries has more than one segment.
            unsafe {
                for (carry, row) in carries.iter_mut().zip(rows.clone()) {
                    *carry =
                        if segment > 0 { T::get(line(2, row), segment - 1).into() } else { self.reduction.identity() };
                }
                for start in elements.clone().step_by(STRETCH) {
                    let len = STRETCH.min(elements.end - start);
                    if self.is_interleaved {
                        let first_row = line(1, rows.start).skip(start);
                        let tile = Matrix { first_row, row_stride: self.row_strides[1], rows: rows.len(), depth: len };
                        tile.pack::<V, T>(copies, PITCH, buffers);
                    }
                    for (index, row) in rows.clone().enumerate() {
                        let from = match self.is_interleaved {
                            true => copies.add(index * PITCH),
                            false => T::view::<V>(line(1, row).skip(start), len, copies),
                        };
                        let output = line(0, row).skip(start);
                        let direct = T::array(output);
                        carries[index] = scan(self.reduction, carries[index], from, direct.unwrap_or(results), len);
                        if direct.is_none() {
                            T::write::<V>(output, len, results);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
