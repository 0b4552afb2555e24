//! Products with a few rows on one side. They are bound by memory, so the other side is read once, without packing.

use ggmlrs_core::{Lookup, Result, Task, Walk};

use super::gemm::Matrix;
use super::line::Line;
use super::{CHUNK_ELEMENTS, Cut, Scratch, Work};
use crate::memory::Address;
use crate::simd::Vector;

const MAX_NARROW: usize = 4;
/// Shorter rows do not pay for the sum across lanes.
const MIN_DEPTH: usize = 32;
/// Elements of a row summed in F32 before the total moves to a double.
const BLOCK: usize = 2048;
const MAX_CHUNK_ROWS: usize = 256;

pub struct Dot {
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

impl Dot {
    /// None if the product has another shape.
    pub fn new(task: &Task<Address>) -> Option<Self> {
        let inputs = [0, 1].map(|side| Matrix::new(&task.inputs[side]));
        let side = usize::from(inputs[0].rows < inputs[1].rows);
        let (wide, narrow) = (inputs[side], inputs[1 - side]);
        let readable = narrow.first_row.is_packed() || !narrow.first_row.dtype.is_quantised();
        (narrow.rows <= MAX_NARROW && wide.depth >= MIN_DEPTH && wide.first_row.is_packed() && readable)
            .then(|| Self::of(task, side, wide, narrow))
    }

    /// For [`ggmlrs_core::Kernel::PickedMatMul`], whose batches are single rows.
    pub fn picking(task: &Task<Address>) -> Self {
        let mut narrow = Matrix::new(&task.inputs[1]);
        narrow.rows = 1;
        Self::of(task, 0, Matrix::new(&task.inputs[0]), narrow)
    }

    fn of(task: &Task<Address>, side: usize, wide: Matrix, narrow: Matrix) -> Self {
        let per_chunk = (4 * CHUNK_ELEMENTS / wide.depth.max(1)).clamp(16, MAX_CHUNK_ROWS);
        Self {
            batches: task.walk(),
            side,
            wide,
            narrow,
            output: Line::along(&task.output, side),
            narrow_stride: task.output.layout.strides[1 - side],
            rows: Cut { items: wide.rows, per_chunk },
            picks: Picks::of(task),
        }
    }
}

impl Work for Dot {
    fn chunks(&self) -> usize {
        self.batches.positions() * self.rows.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [row_buffer, column_buffers] = scratch.arrays([BLOCK, MAX_NARROW * BLOCK]);
        let (offsets, rows) =
            (self.batches.offsets(chunk / self.rows.chunks()), self.rows.range(chunk % self.rows.chunks()));
        let (mut wide, narrow) =
            (self.wide.shifted(offsets[1 + self.side]), self.narrow.shifted(offsets[2 - self.side]));
        let mut totals = [[0f64; MAX_NARROW]; MAX_CHUNK_ROWS];
        // SAFETY: see the module above.
        unsafe {
            if let Some(picks) = self.picks {
                wide = picks.pick(wide, offsets[3])?;
            }
            for start in (0..wide.depth).step_by(BLOCK) {
                let len = BLOCK.min(wide.depth - start);
                let mut columns = [std::ptr::null(); MAX_NARROW];
                for (index, column) in columns.iter_mut().enumerate().take(narrow.rows) {
                    *column = narrow.row(index).skip(start).view::<V>(len, column_buffers.add(index * BLOCK));
                }
                for (row, totals) in rows.clone().zip(&mut totals) {
                    let row = wide.row(row).skip(start).view::<V>(len, row_buffer);
                    for (total, &column) in totals.iter_mut().zip(&columns[..narrow.rows]) {
                        *total += f64::from(dot::<V>(row, column, len));
                    }
                }
            }
            for (row, totals) in rows.zip(&totals) {
                for (column, &total) in totals[..narrow.rows].iter().enumerate() {
                    self.output.shifted(offsets[0] + column * self.narrow_stride).set(row, total as f32);
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// Both arrays have `len` elements.
#[inline(always)]
unsafe fn dot<V: Vector>(x: *const f32, y: *const f32, len: usize) -> f32 {
    let mut sums = [V::splat(0.0); 4];
    let mut index = 0;
    // SAFETY: the caller's promise.
    unsafe {
        while index + 4 * V::LANES <= len {
            for sum in &mut sums {
                *sum = V::load(x.add(index)).mul_add(V::load(y.add(index)), *sum);
                index += V::LANES;
            }
        }
        while index + V::LANES <= len {
            sums[0] = V::load(x.add(index)).mul_add(V::load(y.add(index)), sums[0]);
            index += V::LANES;
        }
        (index..len)
            .fold(((sums[0] + sums[1]) + (sums[2] + sums[3])).sum(), |sum, index| sum + *x.add(index) * *y.add(index))
    }
}
