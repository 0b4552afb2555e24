//! Reductions that go along each row.

use std::marker::PhantomData;

use ggmlrs_runtime::{Reduction, Result, Task, Walk};

use super::cut::Cut;
use super::element::Element;
use super::line::Line;
use super::rows::ROW_OVERHEAD;
use super::scratch::Scratch;
use super::work::Work;
use crate::memory::Address;
use crate::simd::functions::max;
use crate::simd::{Lanes, Vector};

/// Vectors that are added plainly, in four sums, before they join a compensated one.
const BLOCK: usize = 32;

/// Joins a value to a running reduction. NaN sticks.
#[inline(always)]
pub fn join(reduction: Reduction, total: f64, value: f64) -> f64 {
    match reduction {
        Reduction::Sum => total + value,
        Reduction::Product => total * value,
        Reduction::Max if value.is_nan() => value,
        // Apart from the test for NaN, this needs no branch.
        Reduction::Max => std::hint::select_unpredictable(value > total, value, total),
    }
}

/// Adds to a sum that is kept with what rounding has taken from it, so that its error does not grow with its length.
#[inline(always)]
pub fn add_compensated<V: Lanes>([sum, lost]: [V; 2], value: V) -> [V; 2] {
    let value = value + lost;
    let next = sum + value;
    let taken = next - sum;
    let lost = (sum - (next - taken)) + (value - taken);
    // An infinite sum loses nothing.
    [next, V::select(lost.equal(lost), lost, V::of(0.0))]
}

/// The unsafe functions need this many whole vectors to exist.
#[inline(always)]
unsafe fn sum<V: Lanes>(start: *const V::Element, vectors: usize) -> f64 {
    let mut total = [V::of(0.0); 2];
    for first in (0..vectors).step_by(BLOCK) {
        let mut sums = [V::of(0.0); 4];
        for vector in first..vectors.min(first + BLOCK) {
            // SAFETY: the caller's promise.
            sums = [sums[1], sums[2], sums[3], sums[0] + unsafe { V::load(start.add(vector * V::LANES)) }];
        }
        total = add_compensated(total, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    total[0].sum().into()
}

#[inline(always)]
unsafe fn largest<V: Lanes>(start: *const V::Element, vectors: usize) -> f64 {
    let mut best = [V::of(f64::NEG_INFINITY); 4];
    for vector in 0..vectors {
        // SAFETY: the caller's promise.
        best = [best[1], best[2], best[3], max(best[0], unsafe { V::load(start.add(vector * V::LANES)) })];
    }
    let best = max(max(best[0], best[1]), max(best[2], best[3]));
    let best = max_with_partner::<V, 4>(max_with_partner::<V, 8>(best));
    max_with_partner::<V, 1>(max_with_partner::<V, 2>(best)).to_array()[0].into()
}

/// The larger of each lane and the one that is `DISTANCE` away. Only a constant distance compiles to a shuffle.
#[inline(always)]
fn max_with_partner<V: Lanes, const DISTANCE: usize>(values: V) -> V {
    let lanes = values.to_array();
    let mut partners = lanes;
    for (lane, partner) in partners.iter_mut().enumerate().take(V::LANES) {
        *partner = lanes[(lane ^ DISTANCE) % V::LANES];
    }
    max(values, V::from_array(partners))
}

/// # Safety
/// The array has `len` elements.
#[inline(always)]
pub unsafe fn reduce_array<V: Lanes>(reduction: Reduction, start: *const V::Element, len: usize) -> f64 {
    let vectors = len / V::LANES;
    // SAFETY: the caller's promise.
    unsafe {
        let (total, done) = match reduction {
            _ if vectors == 0 => (reduction.identity(), 0),
            Reduction::Sum => (sum::<V>(start, vectors), vectors * V::LANES),
            Reduction::Max => (largest::<V>(start, vectors), vectors * V::LANES),
            // In lanes, factors that cancel their neighbours would overflow.
            Reduction::Product => (1.0, 0),
        };
        (done..len).fold(total, |total, index| join(reduction, total, (*start.add(index)).into()))
    }
}

pub struct Reduce<T> {
    reduction: Reduction,
    scale: f32,
    walk: Walk,
    output: Line,
    input: Line,
    /// The elements of a row, cut into segments.
    segments: Cut,
    per_row: usize,
    cut: Cut,
    element: PhantomData<T>,
}

impl<T> Reduce<T> {
    pub fn new(task: &Task<Address>, reduction: Reduction, scale: f32) -> Self {
        let walk = task.walk();
        let per_row = task.output.layout.shape[0];
        Self {
            reduction,
            scale,
            output: Line::along(&task.output, 0),
            input: Line::along(&task.inputs[0], 0),
            segments: Cut { items: task.inputs[0].layout.shape[0], per_chunk: task.segment_len() },
            per_row,
            cut: Cut::by_cost(walk.positions() * per_row, task.segment_len() + ROW_OVERHEAD),
            walk,
            element: PhantomData,
        }
    }
}

impl<T: Element> Work for Reduce<T> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, scratch: &mut Scratch) -> Result<()> {
        let [buffer] = scratch.arrays_of::<T, 1>([self.segments.per_chunk]);
        for item in self.cut.range(chunk) {
            let offsets = self.walk.offsets(item / self.per_row);
            let segment = item % self.per_row;
            let elements = self.segments.range(segment);
            let len = elements.len();
            // SAFETY: see the module above.
            unsafe {
                let start = T::view::<V>(self.input.shifted(offsets[1]).skip(elements.start), len, buffer);
                let total = reduce_array::<T::Lanes<V>>(self.reduction, start, len);
                T::set(self.output.shifted(offsets[0]), segment, T::of(total * f64::from(self.scale)));
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        self.output.rebind(places[0]);
        self.input.rebind(places[1]);
    }
}
