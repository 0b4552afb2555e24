//! Kernels that go through their elements one by one.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ggmlrs_runtime::{DType, Result, Task, Walk};

use super::cut::Cut;
use super::line::{Line, first_rows, lines_along, rebind_lines};
use super::scratch::Scratch;
use super::sort::{double_key, key};
use super::work::Work;
use crate::memory::Address;
use crate::simd::Vector;

/// The position of the last largest element of each segment of each row.
pub struct ArgMax {
    walk: Walk,
    /// Of the output, the rows and any candidates.
    lines: Vec<Line>,
    segments: Cut,
    cut: Cut,
}

impl ArgMax {
    pub fn new(task: &Task<Address>) -> Self {
        let walk = task.walk();
        let segments = Cut { items: task.segments().0, per_chunk: task.segment_len() };
        let cut = Cut::by_cost(walk.positions() * segments.chunks(), 4 * (segments.per_chunk + 4));
        Self { walk, lines: first_rows(task), segments, cut }
    }
}

/// # Safety
/// The elements exist. Candidates are positions that this kernel gave for the same row.
unsafe fn last_largest(row: Line, candidates: Option<Line>, elements: Range<usize>) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        let positions = elements.rev().map(|index| candidates.map_or(index, |line| line.get_index(index) as usize));
        let best = match row.dtype {
            DType::F64 => positions.min_by_key(|&position| double_key(row, position, true)),
            _ => positions.min_by_key(|&position| key(row, position, true)),
        };
        best.unwrap_or(0)
    }
}

impl Work for ArgMax {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for item in self.cut.range(chunk) {
            let offsets = self.walk.offsets(item / self.segments.chunks());
            let segment = item % self.segments.chunks();
            let line = |operand: usize| self.lines[operand].shifted(offsets[operand]);
            let candidates = (self.lines.len() > 2).then(|| line(2));
            // SAFETY: see the module above.
            unsafe {
                line(0).set_index(segment, last_largest(line(1), candidates, self.segments.range(segment)) as i64)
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
