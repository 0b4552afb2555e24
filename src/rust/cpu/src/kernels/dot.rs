//! Products with a few rows on one side. They are bound by memory, so the other side is read once, without packing.

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{DType, Lookup, Result, Task, Walk};

use super::cut::{CHUNK_ELEMENTS, Cut};
use super::element::Element;
use super::line::{Brain, Float, Half, Line, Single};
use super::matrix::{Matrix, each_row};
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Arithmetic, Lanes, Vector, prefetch};

const MAX_NARROW: usize = 8;
/// Shorter rows do not pay for the sum across lanes.
const MIN_DEPTH: usize = 32;
/// Elements of a row summed in F32 before the total moves to a double.
const BLOCK: usize = 4096;
const MAX_CHUNK_ROWS: usize = 1024;

pub struct Dot<T> {
    batches: Walk,
    /// Which input is the wide one.
    side: usize,
    wide: Matrix,
    narrow: Matrix,
    /// Along the wide side's rows.
    output: Line,
    narrow_stride: usize,
    rows: Cut,
    picks: Option<Picks>,
    element: PhantomData<T>,
}

/// The indices that say which of several matrices each batch takes.
#[derive(Clone, Copy)]
pub struct Picks {
    indices: Line,
    count: usize,
    stride: usize,
}

impl Picks {
    pub fn of(task: &Task<Address>) -> Option<Self> {
        let matrices = &task.inputs[0].layout;
        let indices = Line::along(task.inputs.get(2)?, 0);
        Some(Self { indices, count: matrices.shape[2], stride: matrices.strides[2] })
    }

    pub fn rebind(&mut self, indices: Address) {
        self.indices.rebind(indices);
    }

    /// The matrix that the index at this offset names. It is empty for -1.
    ///
    /// # Safety
    /// The index exists.
    #[inline(always)]
    pub unsafe fn pick(self, mut first: Matrix, offset: usize) -> Result<Matrix> {
        // SAFETY: the caller's promise.
        match unsafe { self.indices.shifted(offset).get_index(0) } {
            -1 => first.depth = 0,
            index => first = first.shifted(Lookup::MulMatId.check(index, self.count)? * self.stride),
        }
        Ok(first)
    }
}

/// How many of a matrix's elements a chunk should read. Memory is fastest in long runs, but threads need several each.
pub fn stream_len(elements: usize, threads: usize) -> usize {
    (elements / (16 * threads)).clamp(4 * CHUNK_ELEMENTS, 64 * CHUNK_ELEMENTS)
}

impl<T: Element> Dot<T> {
    /// None if the product has another shape.
    pub fn new(task: &Task<Address>, threads: usize) -> Option<Self> {
        let inputs = [0, 1].map(|side| Matrix::new(&task.inputs[side]));
        let side = usize::from(inputs[0].rows < inputs[1].rows);
        let wide = inputs[side];
        let narrow = inputs[1 - side];
        let readable = narrow.first_row.is_packed() || !narrow.first_row.dtype.is_quantised();
        (narrow.rows <= MAX_NARROW
            && wide.depth >= MIN_DEPTH * narrow.rows.div_ceil(2).pow(2)
            && wide.first_row.is_packed()
            && readable)
            .then(|| Self::of(task, side, wide, narrow, threads))
    }

    /// For [`ggmlrs_runtime::Kernel::PickedMatMul`], whose batches are single rows.
    pub fn picking(task: &Task<Address>, threads: usize) -> Self {
        let mut narrow = Matrix::new(&task.inputs[1]);
        narrow.rows = 1;
        Self::of(task, 0, Matrix::new(&task.inputs[0]), narrow, threads)
    }

    fn of(task: &Task<Address>, side: usize, wide: Matrix, narrow: Matrix, threads: usize) -> Self {
        let elements = wide.rows * wide.depth;
        let chunks = elements.div_ceil(stream_len(elements, threads)).max(1);
        let chunks = if elements > 2 * CHUNK_ELEMENTS { chunks.next_multiple_of(threads) } else { chunks };
        let per_chunk = wide.rows.div_ceil(chunks).clamp(1, MAX_CHUNK_ROWS);
        Self {
            batches: task.walk(),
            side,
            wide,
            narrow,
            output: Line::along(&task.output, side),
            narrow_stride: task.output.layout.strides[1 - side],
            rows: Cut { items: wide.rows, per_chunk },
            picks: Picks::of(task),
            element: PhantomData,
        }
    }
}

impl<T: Element> Work for Dot<T> {
    fn chunks(&self) -> usize {
        self.batches.positions() * self.rows.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [row_buffer, column_buffers, totals] =
            scratch.arrays_of::<T, 3>([BLOCK, 2 * BLOCK, 2 * MAX_NARROW * MAX_CHUNK_ROWS]);
        let offsets = self.batches.offsets(chunk / self.rows.chunks());
        let rows = self.rows.range(chunk % self.rows.chunks());
        let mut wide = self.wide.shifted(offsets[1 + self.side]);
        let narrow = self.narrow.shifted(offsets[2 - self.side]);
        let output = self.output.shifted(offsets[0]);
        // SAFETY: see the module above.
        unsafe {
            if let Some(picks) = self.picks {
                wide = picks.pick(wide, offsets[3])?;
            }
            let ahead = wide.fetch_distance(1);
            let direct = wide.first_row.is_packed() && wide.first_row.dtype.is_real();
            // The narrow side's part stays in L1.
            let block = BLOCK * size_of::<f32>() / size_of::<T>() / narrow.rows.next_power_of_two().div_ceil(2);
            for start in (0..wide.depth.max(1)).step_by(block) {
                let len = block.min(wide.depth - start);
                let mut columns = [std::ptr::null(); MAX_NARROW];
                for (index, column) in columns.iter_mut().enumerate().take(narrow.rows) {
                    *column = T::view::<V>(narrow.row(index).skip(start), len, column_buffers.add(index * block));
                }
                for (index, row) in rows.clone().enumerate() {
                    let mut line = wide.row(row).skip(start);
                    if !direct {
                        line = Line::of_array(T::view::<V>(line, len, row_buffer), T::DTYPE);
                    }
                    for first in (0..narrow.rows).step_by(4) {
                        // Beyond the end, the last column is done again.
                        let four: [_; 4] = std::array::from_fn(|column| columns[(first + column).min(narrow.rows - 1)]);
                        let count = narrow.rows - first;
                        let sums = match line.dtype {
                            DType::F16 if const { !T::IS_DOUBLE } => dots::<V, T, Half>(line, four, count, len, ahead),
                            DType::BF16 if const { !T::IS_DOUBLE } => {
                                dots::<V, T, Brain>(line, four, count, len, ahead)
                            }
                            _ => dots::<V, T, Single>(line, four, count, len, ahead),
                        };
                        for (column, sum) in (first..narrow.rows).zip(sums) {
                            let total = totals.cast::<f64>().add(index * MAX_NARROW + column);
                            *total = sum.into() + if start == 0 { 0.0 } else { *total };
                            *output.shifted(column * self.narrow_stride).skip(row).start.0.cast() = T::of(*total);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let mut extents = [self.wide.rows, self.narrow.rows];
        let mut part = [self.rows.range(chunk % self.rows.chunks()), 0..self.narrow.rows];
        extents.rotate_left(self.side);
        part.rotate_left(self.side);
        each_row(extents, chunk / self.rows.chunks(), part, each);
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output.rebind(places[0]);
        self.wide.rebind(places[1 + self.side]);
        self.narrow.rebind(places[2 - self.side]);
        if let Some(picks) = &mut self.picks {
            picks.rebind(places[3]);
        }
    }
}

/// As [`dot`], with the first of four arrays if `count` is 1, and otherwise with all.
#[inline(always)]
unsafe fn dots<V: Vector, T: Element, F: Float>(
    x: Line,
    ys: [*const T; 4],
    count: usize,
    len: usize,
    ahead: usize,
) -> [T; 4] {
    // SAFETY: the caller's promise.
    unsafe {
        match count {
            1 => [dot::<V, T, F, 1, 4>(x, [ys[0]], len, ahead)[0]; 4],
            _ => dot::<V, T, F, 4, 2>(x, ys, len, ahead),
        }
    }
}

/// The products of a packed line with `N` arrays, each in `PARTS` sums. The line `ahead` bytes on is fetched.
///
/// # Safety
/// All have `len` elements.
#[inline(always)]
unsafe fn dot<V: Vector, T: Element, F: Float, const N: usize, const PARTS: usize>(
    x: Line,
    ys: [*const T; N],
    len: usize,
    ahead: usize,
) -> [T; N] {
    let lanes = T::Lanes::<V>::LANES;
    let bytes = if T::IS_DOUBLE { size_of::<T>() } else { F::BYTES };
    let mut sums = [[T::Lanes::<V>::of(0.0); N]; PARTS];
    let mut index = 0;
    macro_rules! add {
        ($sums:expr) => {
            let values = T::load::<V, F>(x, index);
            for (sum, y) in $sums.iter_mut().zip(ys) {
                *sum = values.mul_add(Lanes::load(y.add(index)), *sum);
            }
            index += lanes;
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        while index + PARTS * lanes <= len {
            for line in (0..PARTS * lanes * bytes).step_by(64) {
                prefetch(x.start.0.wrapping_add(ahead + index * bytes + line));
            }
            for sums in &mut sums {
                add!(sums);
            }
        }
        while index + lanes <= len {
            add!(sums[0]);
        }
        let mut totals = [T::of(0.0); N];
        for (column, total) in totals.iter_mut().enumerate() {
            let mut sum = sums[0][column];
            for part in &sums[1..] {
                sum = sum + part[column];
            }
            *total = (index..len).fold(sum.sum(), |sum, index| sum + T::get(x, index) * *ys[column].add(index));
        }
        totals
    }
}
