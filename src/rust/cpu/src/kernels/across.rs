//! Sums, maxima and products with a vector, of strided rows whose neighbours are adjacent in memory: the rows of an R
//! matrix. Each lane has a row of its own, so memory is read once and in long runs.

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{Kernel, Reduction, Result, Task, Walk};

use super::cut::Cut;
use super::element::Element;
use super::line::Line;
use super::matrix::Matrix;
use super::reduce::add_compensated;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::functions::max;
use crate::simd::{Arithmetic, Lanes, MAX_LANES, Vector};

/// Elements of each row that are joined in registers at a time.
const GROUP: usize = 8;
/// The rows in a tile. Runs are long enough to stream, and their totals stay in L1.
const TILE: Range<usize> = 128..1024;

pub struct Across<T> {
    is_max: bool,
    scale: f32,
    /// Over the output, the matrix and any weights.
    batches: Walk,
    matrix: Matrix,
    /// Which operand is the matrix.
    operand: usize,
    /// The other side of a product.
    weights: Option<Line>,
    /// From row to row.
    output: Line,
    /// The elements of a row, and the output's stride from one segment to the next.
    segments: Cut,
    segment_stride: usize,
    tiles: Cut,
    cut: Cut,
    element: PhantomData<T>,
}

impl<T: Element> Across<T> {
    /// None if the task has another kernel or layout.
    pub fn new(task: &Task<Address>, threads: usize) -> Option<Self> {
        let first = task.inputs.first().filter(|_| matches!(task.kernel, Kernel::Reduce { .. } | Kernel::MatMul(_)))?;
        let mut batches = task.walk();
        let mut matrix = Matrix::new(first);
        let mut operand = 1;
        let mut weights = None;
        let mut per_row = 1;
        let (reduction, scale, output) = match task.kernel {
            Kernel::Reduce { reduction: reduction @ (Reduction::Sum | Reduction::Max), scale } => {
                let rows = batches.axes.iter_mut().find(|axis| axis.strides[1] == size_of::<T>())?;
                (matrix.rows, matrix.row_stride) = (std::mem::replace(&mut rows.extent, 1), size_of::<T>());
                per_row = task.output.layout.shape[0];
                (reduction, scale, Line::new(&task.output, rows.strides[0]))
            }
            Kernel::MatMul(_) => {
                let side = usize::from(matrix.rows == 1);
                let vector = Some(Matrix::new(&task.inputs[1 - side])).filter(|vector| vector.rows == 1)?.first_row;
                (matrix, operand, weights) = (Matrix::new(&task.inputs[side]), 1 + side, Some(vector));
                (Reduction::Sum, 1.0, Line::along(&task.output, side))
            }
            _ => return None,
        };
        let adjacent = T::array(matrix.transposed().first_row).is_some() && matrix.rows >= MAX_LANES;
        if !adjacent || matrix.depth == 0 || weights.is_some_and(|weights| weights.dtype.is_quantised()) {
            return None;
        }
        let segments = Cut { items: matrix.depth, per_chunk: matrix.depth.div_ceil(per_row) };
        if segments.chunks() != per_row {
            return None;
        }
        let others = batches.positions() * per_row;
        let count = matrix.rows.div_ceil(TILE.end).next_multiple_of(threads.div_ceil(others));
        let width = matrix.rows.div_ceil(count).max(TILE.start).next_multiple_of(MAX_LANES);
        let tiles = Cut { items: matrix.rows, per_chunk: width };
        Some(Self {
            is_max: reduction == Reduction::Max,
            scale,
            batches,
            matrix,
            operand,
            weights,
            output,
            segments,
            segment_stride: task.output.layout.strides[0],
            tiles,
            cut: Cut::by_cost(others * tiles.chunks(), width.min(matrix.rows) * segments.per_chunk / 4),
            element: PhantomData,
        })
    }

    /// An item's rows, segment and batch.
    fn item(&self, item: usize) -> (Range<usize>, usize, usize) {
        let tiles = self.tiles.chunks();
        let segments = self.segments.chunks();
        (self.tiles.range(item % tiles), item / tiles % segments, item / (tiles * segments))
    }
}

/// Where a vector of a tile starts. The last reaches back, over rows that another has too, to stay in the matrix.
#[inline(always)]
fn first_row<V: Lanes>(rows: &Range<usize>, vector: usize) -> usize {
    (rows.start + vector * V::LANES).min(rows.end - V::LANES)
}

/// Joins `N` elements of each of the rows to their totals, which are a sum and its compensation, or a maximum.
///
/// # Safety
/// The first `N` lines of `columns` are packed and have those rows. `totals` has two vectors for each of the rows'.
#[inline(always)]
unsafe fn join<V: Lanes, const N: usize>(
    is_max: bool,
    columns: Matrix,
    weights: [V; N],
    rows: &Range<usize>,
    totals: *mut V::Element,
) {
    // SAFETY: the caller's promise.
    unsafe {
        for vector in 0..rows.len().div_ceil(V::LANES) {
            let row = first_row::<V>(rows, vector);
            let total = totals.add(2 * vector * V::LANES);
            let mut values = [V::of(0.0); N];
            for (index, value) in values.iter_mut().enumerate() {
                *value = V::load(columns.row(index).element::<V::Element>(0).add(row));
            }
            if is_max {
                let mut best = V::load(total);
                for value in values {
                    best = max(best, value);
                }
                best.store(total);
                continue;
            }
            let mut sum = values[0] * weights[0];
            for index in 1..N {
                sum = values[index].mul_add(weights[index], sum);
            }
            let [sum, lost] = add_compensated([V::load(total), V::load(total.add(V::LANES))], sum);
            sum.store(total);
            lost.store(total.add(V::LANES));
        }
    }
}

impl<T: Element> Work for Across<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [totals, results] = scratch.arrays_of::<T, 2>([2 * TILE.end, TILE.end + MAX_LANES]);
        let lanes = T::Lanes::<V>::LANES;
        for item in self.cut.range(chunk) {
            let (rows, segment, batch) = self.item(item);
            let offsets = self.batches.offsets(batch);
            let elements = self.segments.range(segment);
            let matrix = self.matrix.shifted(offsets[self.operand]);
            let vectors = rows.len().div_ceil(lanes);
            let weights = self.weights.map(|weights| weights.shifted(offsets[3 - self.operand]));
            // SAFETY: see the module above. The matrix has a vector's worth of rows, and `results` room to reach back.
            unsafe {
                let identity = T::of(if self.is_max { f64::NEG_INFINITY } else { 0.0 });
                std::slice::from_raw_parts_mut(totals, 2 * vectors * lanes).fill(identity);
                let mut next = elements.start;
                macro_rules! join_groups_of {
                    ($count:expr) => {
                        for _ in 0..usize::div_euclid(elements.end - next, $count) {
                            let mut factors = [T::Lanes::<V>::of(1.0); $count];
                            if let Some(weights) = weights {
                                for (index, factor) in factors.iter_mut().enumerate() {
                                    *factor = Arithmetic::splat(T::get(weights, next + index));
                                }
                            }
                            let columns = matrix.part(0..matrix.rows, next..elements.end).transposed();
                            join(self.is_max, columns, factors, &rows, totals);
                            next += $count;
                        }
                    };
                }
                join_groups_of!(GROUP);
                join_groups_of!(2);
                join_groups_of!(1);
                let first = results.add(MAX_LANES);
                let scale = Arithmetic::of(self.scale.into());
                for vector in 0..vectors {
                    let to = first.offset(first_row::<T::Lanes<V>>(&rows, vector) as isize - rows.start as isize);
                    (T::Lanes::<V>::load(totals.add(2 * vector * lanes)) * scale).store(to);
                }
                let output = self.output.shifted(offsets[0] + segment * self.segment_stride);
                T::write::<V>(output.skip(rows.start), rows.len(), first);
            }
        }
        Ok(())
    }

    fn written(&self, chunk: usize, each: &mut dyn FnMut(Range<usize>)) {
        for (rows, _, batch) in self.cut.range(chunk).map(|item| self.item(item)) {
            each(batch * self.matrix.rows + rows.start..batch * self.matrix.rows + rows.end);
        }
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output.rebind(places[0]);
        self.matrix.rebind(places[self.operand]);
        if let Some(weights) = &mut self.weights {
            weights.rebind(places[3 - self.operand]);
        }
    }
}
