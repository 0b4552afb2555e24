//! The product of a dense matrix with a sparse one.

use std::marker::PhantomData;

use ggmlrs_runtime::{Result, Task, error};

use super::operands::Batch;
use crate::kernels::cut::Cut;
use crate::kernels::element::Element;
use crate::kernels::scratch::Scratch;
use crate::kernels::work::Work;
use crate::memory::Address;
use crate::simd::{Arithmetic, Lanes, Vector};

pub struct SparseProduct<T> {
    batch: Batch,
    segments: usize,
    cut: Cut,
    element: PhantomData<T>,
}

impl<T: Element> SparseProduct<T> {
    pub fn new(task: &Task<Address>) -> Self {
        let [height, segments, ..] = task.output.layout.shape;
        let cost = height.max(8) * task.inputs[1].layout.shape[0].div_ceil(segments);
        let batch = Batch::new(task);
        Self { segments, cut: Cut::by_cost(segments * batch.len(), cost), batch, element: PhantomData }
    }
}

/// The entries of one segment, each with the column of the dense matrix that it multiplies.
struct Terms<'a, T> {
    entries: &'a [T],
    rows: &'a [u32],
    dense: &'a [T],
}

impl<T: Element> Terms<'_, T> {
    /// `N` vectors at a time, of which the last may overlap. `sums` is at least one long, and all rows are in range.
    #[inline(always)]
    unsafe fn add_in_vectors<V: Vector, const N: usize>(&self, sums: &mut [T]) {
        let (lanes, height) = (T::Lanes::<V>::LANES, sums.len());
        for first in (0..height).step_by(N * lanes) {
            let offsets: [usize; N] = std::array::from_fn(|vector| (first + vector * lanes).min(height - lanes));
            let mut totals = [T::Lanes::<V>::of(0.0); N];
            for (&entry, &row) in self.entries.iter().zip(self.rows) {
                let factor = T::Lanes::<V>::of(entry.into());
                let column = self.dense.as_ptr().wrapping_add(row as usize * height);
                for (total, offset) in totals.iter_mut().zip(offsets) {
                    // SAFETY: the caller's promise.
                    *total = factor.mul_add(unsafe { Lanes::load(column.add(offset)) }, *total);
                }
            }
            for (total, offset) in totals.into_iter().zip(offsets) {
                // SAFETY: a whole vector follows the offset.
                unsafe { total.store(sums[offset..].as_mut_ptr()) };
            }
        }
    }

    #[inline(always)]
    fn add_singly(&self, sums: &mut [T]) {
        let height = sums.len();
        for (lane, sum) in sums.iter_mut().enumerate() {
            let term = |(&entry, &row): (&T, &u32)| entry.into() * self.dense[row as usize * height + lane].into();
            *sum = T::of(self.entries.iter().zip(self.rows).map(term).fold(0.0, |sum, term: f64| sum + term));
        }
    }
}

impl<T: Element> Work for SparseProduct<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for item in self.cut.range(chunk) {
            let (operands, segment) = (self.batch.at(item / self.segments), item % self.segments);
            let dense = operands.matrix::<T>(1);
            // SAFETY: the operands are contiguous, only this item writes its column, and the rows are checked.
            unsafe {
                let [rows, starts] = [3, 4].map(|operand| operands.matrix::<u32>(operand).values());
                let range = starts[segment] as usize..starts[segment + 1] as usize;
                let last_row = |rows: &[u32]| rows.iter().fold(0, |last, &row| last.max(row)) as usize;
                let rows = rows.get(range.clone()).filter(|rows| last_row(rows) < dense.shape[1]);
                let rows = rows.ok_or_else(|| error!(Argument, "the pattern of a sparse array is damaged."))?;
                let terms = Terms { entries: &operands.matrix::<T>(2).values()[range], rows, dense: dense.values() };
                let sums = operands.matrix::<T>(0).column(segment, 0);
                match sums.len().div_ceil(T::Lanes::<V>::LANES) {
                    _ if sums.len() < T::Lanes::<V>::LANES => terms.add_singly(sums),
                    1 => terms.add_in_vectors::<V, 1>(sums),
                    2 => terms.add_in_vectors::<V, 2>(sums),
                    _ => terms.add_in_vectors::<V, 4>(sums),
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.batch.rebind(places);
    }
}
