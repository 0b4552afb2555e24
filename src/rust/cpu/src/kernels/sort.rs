//! The passes of a merge sort. An entry is a key in the high half and a position in the low one, so no two are equal.

use std::ops::Range;

use ggmlrs_core::{DType, Result, SORT_RUN, Task, Walk};

use super::line::Line;
use super::{Cut, Scratch, Work, first_rows};
use crate::memory::Address;
use crate::simd::Vector;

/// The part of a row that is one item of work. A power of two, so it holds whole pairs of runs or lies within one.
const PIECE: usize = 1 << 12;

/// An unsigned number in the order of the element, with NaN last either way.
///
/// # Safety
/// The element exists.
#[inline(always)]
pub unsafe fn key(line: Line, index: usize, descending: bool) -> u32 {
    const SIGN: u32 = 1 << 31;
    // SAFETY: the caller's promise.
    let rising = unsafe {
        // Adding zero makes the two zeros equal.
        match (line.dtype != DType::I32).then(|| line.get(index) + 0.0) {
            None => line.get_index(index) as u32 ^ SIGN,
            Some(value) if value.is_nan() => return u32::MAX,
            Some(value) => value.to_bits() ^ if value < 0.0 { u32::MAX } else { SIGN },
        }
    };
    if descending { !rising } else { rising }
}

#[derive(Clone, Copy)]
pub enum Pass {
    Runs { descending: bool },
    Merge { run: usize },
}

pub struct Sort {
    pass: Pass,
    walk: Walk,
    lines: Vec<Line>,
    pieces: Cut,
    cut: Cut,
}

impl Sort {
    pub fn new(task: &Task<Address>, pass: Pass) -> Self {
        let (walk, pieces) = (task.walk(), Cut { items: task.output.layout.shape[0], per_chunk: PIECE });
        let cut = Cut::by_cost(walk.positions() * pieces.chunks(), 16 * pieces.items.min(PIECE));
        Self { pass, walk, lines: first_rows(task), pieces, cut }
    }

    /// # Safety
    /// The lines are rows of the task.
    unsafe fn piece(&self, output: Line, input: Line, piece: Range<usize>) {
        let len = self.pieces.items;
        // SAFETY: the caller's promise; no range goes past the row.
        unsafe {
            match self.pass {
                Pass::Runs { descending } => {
                    let mut entries = [0; SORT_RUN];
                    for start in piece.step_by(SORT_RUN) {
                        let entries = &mut entries[..SORT_RUN.min(len - start)];
                        for (index, entry) in (start..).zip(&mut *entries) {
                            *entry = u64::from(key(input, index, descending)) << 32 | index as u64;
                        }
                        entries.sort_unstable();
                        (start..).zip(entries).for_each(|(index, entry)| output.set_index(index, *entry as i64));
                    }
                }
                Pass::Merge { run } => {
                    for start in piece.clone().step_by(2 * run) {
                        let first = start - start % (2 * run);
                        let pair =
                            std::slice::from_raw_parts(input.skip(first).start.0.cast(), (2 * run).min(len - first));
                        let (left, right) = pair.split_at(run.min(pair.len()));
                        let ranks = start - first..pair.len().min(piece.end - first);
                        merge(left, right, ranks, |rank, entry| output.set_index(first + rank, entry as i64));
                    }
                }
            }
        }
    }
}

/// Gives `put` the entries that have these ranks among two sorted runs. No entry has all its bits set.
fn merge(left: &[u64], right: &[u64], ranks: Range<usize>, mut put: impl FnMut(usize, u64)) {
    // How many of the lower ranks are from the left, by bisection.
    let (mut taken, mut most) = (ranks.start.saturating_sub(right.len()), ranks.start.min(left.len()));
    while taken < most {
        let middle = taken.midpoint(most);
        if left[middle] < right[ranks.start - middle - 1] { taken = middle + 1 } else { most = middle }
    }
    for rank in ranks {
        let [a, b] = [left.get(taken), right.get(rank - taken)].map(|entry| entry.copied().unwrap_or(u64::MAX));
        put(rank, a.min(b));
        taken += usize::from(a < b);
    }
}

impl Work for Sort {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        for item in self.cut.range(chunk) {
            let offsets = self.walk.offsets(item / self.pieces.chunks());
            let [output, input] = [0, 1].map(|operand| self.lines[operand].shifted(offsets[operand]));
            // SAFETY: see the module above. Runs are contiguous, since only lowering makes them.
            unsafe { self.piece(output, input, self.pieces.range(item % self.pieces.chunks())) }
        }
        Ok(())
    }
}
