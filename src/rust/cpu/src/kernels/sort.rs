//! The passes of a merge sort. An entry is a key in the high half and a position in the low one, so no two are equal.
//! Those of doubles are twice as wide, so only their positions are stored, and each pass looks the keys up.

use std::ops::Range;

use ggmlrs_runtime::{DType, Result, SORT_RUN, Task, Walk};

use super::cut::Cut;
use super::line::{Line, first_rows, rebind_lines};
use super::scratch::Scratch;
use super::work::Work;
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

/// As [`key`], for F64.
///
/// # Safety
/// The element exists.
#[inline(always)]
pub unsafe fn double_key(line: Line, index: usize, descending: bool) -> u64 {
    // SAFETY: the caller's promise.
    let value = unsafe { *line.element::<f64>(index) } + 0.0;
    let rising = value.to_bits() ^ if value < 0.0 { u64::MAX } else { 1 << 63 };
    match descending {
        _ if value.is_nan() => u64::MAX,
        true => !rising,
        false => rising,
    }
}

/// # Safety
/// The element exists.
#[inline(always)]
pub unsafe fn entry(row: Line, position: usize, descending: bool) -> u64 {
    // SAFETY: the caller's promise.
    u64::from(unsafe { key(row, position, descending) }) << 32 | position as u64
}

/// As [`entry`], for F64.
///
/// # Safety
/// The element exists.
#[inline(always)]
pub unsafe fn double_entry(row: Line, position: usize, descending: bool) -> u128 {
    // SAFETY: the caller's promise.
    u128::from(unsafe { double_key(row, position, descending) }) << 64 | position as u128
}

#[derive(Clone, Copy)]
pub enum Pass {
    Runs,
    Merge { run: usize },
}

pub struct Sort {
    pass: Pass,
    descending: bool,
    walk: Walk,
    lines: Vec<Line>,
    pieces: Cut,
    cut: Cut,
}

impl Sort {
    pub fn new(task: &Task<Address>, pass: Pass, descending: bool) -> Self {
        let walk = task.walk();
        let pieces = Cut { items: task.output.layout.shape[0], per_chunk: PIECE };
        let cut = Cut::by_cost(walk.positions() * pieces.chunks(), 16 * pieces.items.min(PIECE));
        Self { pass, descending, walk, lines: first_rows(task), pieces, cut }
    }

    /// `entry` gives that of a position for the first pass, and otherwise that of what the last pass stored.
    ///
    /// # Safety
    /// The lines are rows of the task.
    unsafe fn piece<E: Entry>(&self, output: Line, input: Line, piece: Range<usize>, entry: impl Fn(u64) -> E) {
        let len = self.pieces.items;
        // SAFETY: the caller's promise; no range goes past the row.
        unsafe {
            match self.pass {
                Pass::Runs => {
                    let mut entries = [E::LAST; SORT_RUN];
                    for start in piece.step_by(SORT_RUN) {
                        let entries = &mut entries[..SORT_RUN.min(len - start)];
                        (start..).zip(&mut *entries).for_each(|(index, slot)| *slot = entry(index as u64));
                        entries.sort_unstable();
                        (start..).zip(entries).for_each(|(index, entry)| output.set_index(index, entry.stored()));
                    }
                }
                Pass::Merge { run } => {
                    for start in piece.clone().step_by(2 * run) {
                        let first = start - start % (2 * run);
                        let pair =
                            std::slice::from_raw_parts(input.skip(first).start.0.cast(), (2 * run).min(len - first));
                        let (left, right) = pair.split_at(run.min(pair.len()));
                        let ranks = start - first..pair.len().min(piece.end - first);
                        merge(left, right, ranks, &entry, |rank, entry| output.set_index(first + rank, entry.stored()));
                    }
                }
            }
        }
    }
}

pub trait Entry: Copy + Ord {
    /// Above all that a row has.
    const LAST: Self;

    /// The low 64 bits.
    fn stored(self) -> i64;
}

impl Entry for u64 {
    const LAST: Self = Self::MAX;

    fn stored(self) -> i64 {
        self as i64
    }
}

impl Entry for u128 {
    const LAST: Self = Self::MAX;

    fn stored(self) -> i64 {
        self as i64
    }
}

/// Gives `put` the entries that have these ranks among two sorted runs.
fn merge<E: Entry>(
    left: &[u64],
    right: &[u64],
    ranks: Range<usize>,
    entry: impl Fn(u64) -> E,
    mut put: impl FnMut(usize, E),
) {
    // How many of the lower ranks are from the left, by bisection.
    let mut taken = ranks.start.saturating_sub(right.len());
    let mut most = ranks.start.min(left.len());
    while taken < most {
        let middle = taken.midpoint(most);
        if entry(left[middle]) < entry(right[ranks.start - middle - 1]) { taken = middle + 1 } else { most = middle }
    }
    for rank in ranks {
        let [a, b] =
            [left.get(taken), right.get(rank - taken)].map(|stored| stored.map_or(E::LAST, |&stored| entry(stored)));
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
            let [output, input, rows] =
                [0, 1, self.lines.len() - 1].map(|operand| self.lines[operand].shifted(offsets[operand]));
            let piece = self.pieces.range(item % self.pieces.chunks());
            let descending = self.descending;
            // SAFETY: see the module above. Runs are contiguous and hold positions in their row, since only lowering
            // makes them.
            unsafe {
                match self.pass {
                    _ if rows.dtype == DType::F64 => {
                        self.piece(output, input, piece, |position| double_entry(rows, position as usize, descending))
                    }
                    Pass::Runs => {
                        self.piece(output, input, piece, |position| entry(rows, position as usize, descending))
                    }
                    Pass::Merge { .. } => self.piece(output, input, piece, |stored| stored),
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
