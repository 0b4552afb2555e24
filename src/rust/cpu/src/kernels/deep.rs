//! Products of a few long rows on each side, such as R's `crossprod(x)` of a tall matrix. Packing would cost more than
//! the arithmetic, so squares of the output are summed from the rows as they lie, with the lanes along `k`.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{Result, Task, Walk};

use super::cut::Cut;
use super::element::Element;
use super::matrix::{Matrix, each_row};
use super::reduce::add_compensated;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Lanes, Vector, prefetch};

const MAX_ROWS: usize = 64;
const MIN_DEPTH: usize = 2048;
/// Rows of each input in a square.
const SIDE: usize = 4;
/// Vectors of each row that all squares go over before the next, so that memory is read once.
const BLOCK: usize = 64;
/// Multiplications in a chunk, so that it stops soon after an interrupt.
const MAX_CHUNK_WORK: usize = 1 << 31;

pub struct Deep<T> {
    batches: Walk,
    inputs: [Matrix; 2],
    output: Address,
    /// The first row of each input, for each square.
    squares: Vec<[usize; 2]>,
    /// The inputs are the same, so the squares are those of one triangle.
    symmetric: bool,
    cut: Cut,
    element: PhantomData<T>,
}

impl<T: Element> Deep<T> {
    /// None if the product has another shape.
    pub fn new(task: &Task<Address>, threads: usize) -> Option<Self> {
        let inputs @ [a, b] = [0, 1].map(|side| Matrix::new(&task.inputs[side]));
        let suits = |input: &Matrix| (SIDE..=MAX_ROWS).contains(&input.rows) && T::array(input.first_row).is_some();
        if a.depth < MIN_DEPTH || !inputs.iter().all(suits) {
            return None;
        }
        let [left, right] = [&task.inputs[0], &task.inputs[1]];
        let symmetric = left.place.0 == right.place.0 && left.layout.same_elements(&right.layout);
        let row_of = |i| (0..if symmetric { i + 1 } else { b.rows }).step_by(SIDE).map(move |j| [i, j]);
        let squares: Vec<_> = (0..a.rows).step_by(SIDE).flat_map(row_of).collect();
        let batches = task.walk();
        let most = (MAX_CHUNK_WORK / (SIDE * SIDE) / a.depth).max(1);
        let per_chunk = squares.len().div_ceil(threads.div_ceil(batches.positions())).min(most);
        let cut = Cut { items: squares.len(), per_chunk };
        Some(Self { batches, inputs, output: task.output.place, squares, symmetric, cut, element: PhantomData })
    }

    /// The rows of each input that a square has.
    fn rows(&self, square: [usize; 2]) -> [Range<usize>; 2] {
        from_fn(|side| square[side]..self.inputs[side].rows.min(square[side] + SIDE))
    }
}

/// Beyond the end, the last row is there again.
#[inline(always)]
fn rows_at<T>(matrix: Matrix, first: usize, start: usize) -> [*const T; SIDE] {
    from_fn(|index| matrix.row((first + index).min(matrix.rows - 1)).element::<T>(start).cast_const())
}

/// Adds the products of each of `a` with `N` of `b` to `totals`, and fetches as much of the rows `ahead`.
///
/// # Safety
/// The rows have this many vectors. `totals` has two vectors for each product.
#[inline(always)]
unsafe fn add_products<V: Lanes, const N: usize>(
    a: [*const V::Element; SIDE],
    b: &[*const V::Element],
    ahead: [*const V::Element; 2],
    vectors: usize,
    totals: *mut V::Element,
) {
    let mut sums = [[V::of(0.0); SIDE]; N];
    // SAFETY: the caller's promise.
    unsafe {
        for k in (0..vectors).map(|vector| vector * V::LANES) {
            ahead.iter().for_each(|row| prefetch(row.wrapping_add(k).cast()));
            let left = [V::load(a[0].add(k)), V::load(a[1].add(k)), V::load(a[2].add(k)), V::load(a[3].add(k))];
            for (sums, row) in sums.iter_mut().zip(&b[..N]) {
                let right = V::load(row.add(k));
                for (sum, left) in sums.iter_mut().zip(left) {
                    *sum = left.mul_add(right, *sum);
                }
            }
        }
        for (index, &sum) in sums.as_flattened().iter().enumerate() {
            let total = totals.add(2 * index * V::LANES);
            let [sum, lost] = add_compensated([V::load(total), V::load(total.add(V::LANES))], sum);
            sum.store(total);
            lost.store(total.add(V::LANES));
        }
    }
}

impl<T: Element> Work for Deep<T> {
    fn chunks(&self) -> usize {
        self.batches.positions() * self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let squares = &self.squares[self.cut.range(chunk % self.cut.chunks())];
        let offsets = self.batches.offsets(chunk / self.cut.chunks());
        let lanes = T::Lanes::<V>::LANES;
        let [a, b] = from_fn(|side| self.inputs[side].shifted(offsets[1 + side]));
        let per_square = 2 * SIDE * SIDE * lanes;
        let vectors = a.depth / lanes;
        let [totals] = scratch.arrays_of::<T, 1>([squares.len() * per_square]);
        // SAFETY: see the module above. Scratch has room for all totals.
        unsafe {
            std::slice::from_raw_parts_mut(totals, squares.len() * per_square).fill(T::of(0.0));
            for first in (0..vectors).step_by(BLOCK) {
                let start = first * lanes;
                let count = BLOCK.min(vectors - first);
                for (index, &[i, j]) in squares.iter().enumerate() {
                    let left = rows_at(a, i, start);
                    let right = rows_at(b, j, start);
                    let totals = totals.add(index * per_square);
                    // Each square fetches two rows of the next block, so that memory is busy all along.
                    let later = [(a, index), (b, b.rows.saturating_sub(index + 1))];
                    let ahead = later.map(|(input, row)| rows_at(input, row, start + BLOCK * lanes)[0]);
                    if const { V::REGISTERS >= 2 * SIDE * SIDE } {
                        add_products::<T::Lanes<V>, SIDE>(left, &right, ahead, count, totals);
                    } else {
                        for (half, right) in right.chunks_exact(SIDE / 2).enumerate() {
                            let totals = totals.add(half * per_square / 2);
                            add_products::<T::Lanes<V>, { SIDE / 2 }>(left, right, ahead, count, totals);
                        }
                    }
                }
            }
            let output = self.output.0.add(offsets[0]).cast::<T>();
            for (index, &square) in squares.iter().enumerate() {
                let [rows, columns] = self.rows(square);
                for (i, j) in columns.flat_map(|j| rows.clone().map(move |i| (i, j))) {
                    let total = totals.add(index * per_square + 2 * (j % SIDE * SIDE + i % SIDE) * lanes);
                    let term = |k| *a.row(i).element::<T>(k) * *b.row(j).element::<T>(k);
                    let value =
                        (vectors * lanes..a.depth).fold(T::Lanes::<V>::load(total).sum(), |sum, k| sum + term(k));
                    *output.add(j * a.rows + i) = value;
                    if self.symmetric {
                        *output.add(i * a.rows + j) = value;
                    }
                }
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        let extents = self.inputs.map(|input| input.rows);
        let batch = chunk / self.cut.chunks();
        for &[i, j] in &self.squares[self.cut.range(chunk % self.cut.chunks())] {
            each_row(extents, batch, self.rows([i, j]), each);
            if self.symmetric && i != j {
                each_row(extents, batch, self.rows([j, i]), each);
            }
        }
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output = places[0];
        self.inputs[0].rebind(places[1]);
        self.inputs[1].rebind(places[2]);
    }
}
