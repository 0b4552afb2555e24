//! Kernels that go through their elements one by one.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ggmlrs_runtime::{DType, Reduction, Result, Task, Walk};

use super::cut::Cut;
use super::element::Element;
use super::line::{Line, first_rows, lines_along, rebind_lines};
use super::reduce::join;
use super::scratch::Scratch;
use super::sort::{double_key, key};
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

pub trait SegmentFunction: Send + Sync + 'static {
    /// # Safety
    /// The lines are one row of each operand, and `elements` is the range of that segment.
    unsafe fn apply(&self, output: Line, input: Line, second: Option<Line>, segment: usize, elements: Range<usize>);
}

/// The running total is a double, whatever is stored.
pub struct Scan<T>(pub Reduction, pub PhantomData<T>);

impl<T: Element> SegmentFunction for Scan<T> {
    unsafe fn apply(&self, output: Line, input: Line, carries: Option<Line>, segment: usize, elements: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            let carry = carries.filter(|_| segment > 0).map(|carries| T::get(carries, segment - 1).into());
            let mut total = carry.unwrap_or(self.0.identity());
            let mut next = |value: T| {
                total = join(self.0, total, value.into());
                T::of(total)
            };
            if let (Some(from), Some(to)) = (T::array(input), T::array(output)) {
                return elements.for_each(|index| *to.add(index) = next(*from.add(index)));
            }
            elements.for_each(|index| T::set(output, index, next(T::get(input, index))));
        }
    }
}

pub struct ArgMax;

impl SegmentFunction for ArgMax {
    unsafe fn apply(
        &self,
        output: Line,
        input: Line,
        candidates: Option<Line>,
        segment: usize,
        elements: Range<usize>,
    ) {
        // SAFETY: the caller's promise. Candidates are positions that this kernel gave for the same row.
        unsafe {
            let positions = elements.rev().map(|index| candidates.map_or(index, |line| line.get_index(index) as usize));
            let best = match input.dtype {
                DType::F64 => positions.min_by_key(|&position| double_key(input, position, true)),
                _ => positions.min_by_key(|&position| key(input, position, true)),
            };
            output.set_index(segment, best.unwrap_or(0) as i64);
        }
    }
}

/// Applies a function to each segment of each row.
pub struct Segments<F> {
    function: F,
    walk: Walk,
    lines: Vec<Line>,
    segments: Cut,
    cut: Cut,
}

impl<F> Segments<F> {
    pub fn new(task: &Task<Address>, function: F) -> Self {
        let walk = task.walk();
        let segments = Cut { items: task.segments().0, per_chunk: task.segment_len() };
        let cut = Cut::by_cost(walk.positions() * segments.chunks(), 4 * (segments.per_chunk + 4));
        Self { function, walk, lines: first_rows(task), segments, cut }
    }
}

impl<F: SegmentFunction> Work for Segments<F> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for item in self.cut.range(chunk) {
            let offsets = self.walk.offsets(item / self.segments.chunks());
            let segment = item % self.segments.chunks();
            let line = |operand: usize| self.lines[operand].shifted(offsets[operand]);
            // SAFETY: see the module above.
            unsafe {
                self.function.apply(
                    line(0),
                    line(1),
                    (self.lines.len() > 2).then(|| line(2)),
                    segment,
                    self.segments.range(segment),
                )
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}

pub struct CountEqual {
    walk: Walk,
    lines: Vec<Line>,
    cut: Cut,
}

impl CountEqual {
    pub fn new(task: &Task<Address>) -> Self {
        let walk = task.walk();
        Self { lines: lines_along(task, &walk), cut: Cut::by_cost(walk.positions(), 1), walk }
    }
}

impl Work for CountEqual {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        let mut count = 0;
        // SAFETY: see the module above. The output is aligned, and every chunk reaches it atomically.
        unsafe {
            for (run, offsets) in self.walk.runs(self.cut.range(chunk)) {
                let [a, b] = [1, 2].map(|operand| self.lines[operand].shifted(offsets[operand]));
                count += (0..run.len()).filter(|&index| a.get_index(index) == b.get_index(index)).count();
            }
            AtomicU64::from_ptr(self.lines[0].start.0.cast()).fetch_add(count as u64, Relaxed);
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
