//! The two steps of finding the top elements of each row: the largest of each block, and the best of some blocks.

use std::marker::PhantomData;
use std::ops::Range;

use ggmlrs_runtime::{DType, Result, Task, Walk};

use super::cut::Cut;
use super::line::{Line, first_rows, rebind_lines};
use super::scratch::Scratch;
use super::sort::{Entry, double_entry, entry};
use super::work::Work;
use crate::memory::Address;
use crate::simd::{Vector, prefetch};

/// The rows of a tile, if each has a lane of its own, and otherwise the blocks of one row that make up an item.
const TILE: usize = 1024;

/// `E` is the type of the elements.
pub struct Largest<E> {
    /// Neighbouring rows are adjacent in both operands, so an item is one block of a tile of rows.
    is_across: bool,
    /// Without its first axis, along which the tiles lie.
    batches: Walk,
    lines: Vec<Line>,
    row_strides: [usize; 2],
    blocks: Cut,
    /// The rows of an item, and its blocks.
    tiles: [Cut; 2],
    cut: Cut,
    element: PhantomData<E>,
}

impl<E> Largest<E> {
    pub fn new(task: &Task<Address>) -> Self {
        let mut batches = task.walk();
        let rows = std::mem::replace(&mut batches.axes[0].extent, 1);
        let row_strides = [0, 1].map(|operand| batches.axes[0].strides[operand]);
        let is_across = row_strides == [size_of::<E>(); 2];
        let blocks = Cut { items: task.segments().0, per_chunk: task.segment_len() };
        let [height, width] = if is_across { [TILE, 1] } else { [1, TILE] };
        let tiles = [Cut { items: rows, per_chunk: height }, Cut { items: blocks.chunks(), per_chunk: width }];
        let items = batches.positions() * tiles[0].chunks() * tiles[1].chunks();
        let cut = Cut::by_cost(items, height.min(rows) * width.min(blocks.chunks()) * blocks.per_chunk / 2);
        Self { is_across, batches, lines: first_rows(task), row_strides, blocks, tiles, cut, element: PhantomData }
    }
}

/// NaN is the smallest.
#[inline(always)]
fn larger<E: Copy + PartialOrd>(best: E, value: E) -> E {
    let is_nan = best.partial_cmp(&best).is_none();
    std::hint::select_unpredictable((best < value) | is_nan, value, best)
}

impl<E: Copy + PartialOrd + Send + Sync + 'static> Work for Largest<E> {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        let [down, along] = self.tiles.map(Cut::chunks);
        for item in self.cut.range(chunk) {
            let rows = self.tiles[0].range(item % down);
            let offsets = self.batches.offsets(item / (down * along));
            let [output, input] = [0, 1]
                .map(|operand| self.lines[operand].shifted(offsets[operand] + rows.start * self.row_strides[operand]));
            for block in self.tiles[1].range(item / down % along) {
                let Range { start, end } = self.blocks.range(block);
                // SAFETY: see the module above.
                unsafe {
                    if !self.is_across {
                        let values = (start + 1..end).map(|index| *input.element::<E>(index));
                        *output.element(block) = values.fold(*input.element(start), larger);
                        continue;
                    }
                    let column = |index: usize| std::slice::from_raw_parts(input.element::<E>(index), rows.len());
                    let best = std::slice::from_raw_parts_mut(output.element::<E>(block), rows.len());
                    best.copy_from_slice(column(start));
                    for index in start + 1..end {
                        for (best, &value) in best.iter_mut().zip(column(index)) {
                            *best = larger(*best, value);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}

pub struct Top {
    walk: Walk,
    /// Of the output, the rows and any blocks.
    lines: Vec<Line>,
    count: usize,
    blocks: Cut,
    cut: Cut,
}

impl Top {
    pub fn new(task: &Task<Address>, block_len: usize) -> Self {
        let walk = task.walk();
        let count = task.output.layout.shape[0];
        let len = task.inputs[0].layout.shape[0];
        let candidates = if task.inputs.len() > 1 { count * block_len } else { len };
        let cut = Cut::by_cost(walk.positions(), 16 * candidates);
        Self { walk, lines: first_rows(task), count, blocks: Cut { items: len, per_chunk: block_len }, cut }
    }

    /// This is the same code for every level.
    ///
    /// # Safety
    /// As for [`Work::run`].
    #[inline(never)]
    unsafe fn select_by_type(&self, chunk: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.lines[1].dtype {
                DType::F64 => self.select(chunk, |row, position| double_entry(row, position, true)),
                _ => self.select(chunk, |row, position| entry(row, position, true)),
            }
        }
    }

    /// `entry` gives that of a position in a row.
    ///
    /// # Safety
    /// As for [`Work::run`].
    unsafe fn select<E: Entry>(&self, chunk: usize, entry: impl Fn(Line, usize) -> E) {
        let mut entries = Vec::new();
        for offsets in self.cut.range(chunk).map(|row| self.walk.offsets(row)) {
            let [output, row] = [0, 1].map(|operand| self.lines[operand].shifted(offsets[operand]));
            entries.clear();
            if let Some(chosen) = self.lines.get(2).map(|line| line.shifted(offsets[2])) {
                // SAFETY: see the module above. Only lowering chooses blocks, and they lie in the row.
                let block = |rank: usize| self.blocks.range(unsafe { chosen.get_index(rank) } as usize);
                (0..self.count).flat_map(block).for_each(|position| prefetch(row.element(position)));
                // Every block has an entry that is no later than the best of the last, so later ones cannot win.
                let bound = block(self.count - 1).map(|position| entry(row, position)).min().unwrap_or(E::LAST);
                for rank in 0..self.count {
                    entries.extend(block(rank).map(|position| entry(row, position)).filter(|&entry| entry <= bound));
                }
            } else {
                entries.extend((0..self.blocks.items).map(|position| entry(row, position)));
            }
            entries.select_nth_unstable(self.count - 1);
            entries[..self.count].sort_unstable();
            for (rank, entry) in entries[..self.count].iter().enumerate() {
                // SAFETY: see the module above.
                unsafe { output.set_index(rank, entry.stored()) };
            }
        }
    }
}

impl Work for Top {
    fn chunks(&self) -> usize {
        self.cut.chunks()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, chunk: usize, _: &mut Scratch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.select_by_type(chunk) };
        Ok(())
    }

    fn rebind(&mut self, places: &[Address]) {
        rebind_lines(&mut self.lines, places);
    }
}
