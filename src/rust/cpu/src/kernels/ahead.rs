//! Fetching the next operands of a kernel while it multiplies the present ones.

use super::matrix::Matrix;
use super::scratch::CacheLine;
use crate::simd::prefetch_far;

const LINE: usize = size_of::<CacheLine>();

/// The lines that are asked for at a time. Many more would stall the kernel.
pub const BURST: usize = 8;

/// Goes through the cache lines of a matrix, in the order of memory. An inner loop asks for at most one line in each
/// round, which is as fast as memory gives them.
#[derive(Clone, Copy)]
pub struct Ahead {
    /// The matrix is runs of bytes. This is the start of the present one, and how much of it has been asked for.
    run: *const u8,
    done: usize,
    run_bytes: usize,
    run_stride: usize,
    runs_left: usize,
    /// The rounds of an inner loop from one burst to the next.
    pub interval: usize,
}

impl Ahead {
    pub const NOTHING: Self =
        Self { run: std::ptr::null(), done: 0, run_bytes: 0, run_stride: 0, runs_left: 0, interval: BURST };

    /// The matrix need not exist.
    pub fn of(matrix: Matrix) -> Self {
        let matrix = if matrix.first_row.is_packed() { matrix } else { matrix.transposed() };
        let line = matrix.first_row;
        if matrix.rows == 0 || !line.is_packed() || line.dtype.is_quantised() {
            return Self::NOTHING;
        }
        let (mut run_bytes, mut runs_left) = (matrix.depth * line.stride, matrix.rows);
        if matrix.row_stride == run_bytes {
            (run_bytes, runs_left) = (run_bytes * runs_left, 1);
        }
        Self { run: line.start.0, done: 0, run_bytes, run_stride: matrix.row_stride, runs_left, interval: BURST }
    }

    /// Spreads the bursts over so many rounds. Otherwise the first would wait for memory, which idles in the last.
    pub fn spread_over(self, rounds: usize) -> Self {
        let lines = self.runs_left * self.run_bytes.div_ceil(LINE);
        Self { interval: (BURST * rounds / lines.max(1)).max(BURST), ..self }
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.runs_left == 0
    }

    /// Asks for the next [`BURST`] lines.
    #[inline(always)]
    pub fn fetch(&mut self) {
        if self.run_bytes > self.done + BURST * LINE {
            (0..BURST).for_each(|line| prefetch_far(self.run.wrapping_add(self.done + line * LINE)));
            self.done += BURST * LINE;
            return;
        }
        let mut wanted = BURST * LINE;
        while wanted > 0 && !self.is_done() {
            while wanted > 0 && self.done < self.run_bytes {
                prefetch_far(self.run.wrapping_add(self.done));
                self.done += LINE;
                wanted -= LINE;
            }
            if self.done >= self.run_bytes {
                let next = Self {
                    run: self.run.wrapping_add(self.run_stride),
                    done: 0,
                    runs_left: self.runs_left - 1,
                    ..*self
                };
                *self = if next.is_done() { Self::NOTHING } else { next };
            }
        }
    }

    /// For a matrix that is needed at once, but is read in an order that memory is slow at.
    pub fn fetch_all(mut self) {
        while !self.is_done() {
            self.fetch();
        }
    }
}
