//! Sorting rows, and finding their largest elements.

use ggmlrs_runtime::{DType, Kernel, Layout, Operand, Result, SORT_RUN, Task};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::indexed::strides;
use super::operands::{Bound, stride};
use super::rows::rows_are_interleaved;
use crate::adapter::Adapter;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

const _: () = assert!(SORT_RUN == GROUP_SIZE, "a workgroup sorts one run");

/// As in `shaders/radix_sort.comp`.
const RADIX_TILE: usize = 4096;
const DIGITS: usize = 256;

pub fn has_radix_sort(adapter: &Adapter) -> bool {
    adapter.driver_limits.max_compute_shared_memory_size >= 32 << 10
}

/// What a merge sort orders in each row.
#[derive(Clone, Copy)]
struct Entries {
    count: usize,
    row_len: usize,
    /// If only some blocks of the row take part, their length.
    block_len: Option<usize>,
}

impl Dispatches<'_> {
    /// A [`Kernel::ArgMax`] or a [`Kernel::Largest`].
    pub(super) fn largest(&mut self, task: &Bound) {
        let walk = task.walk();
        let (len, segments) = task.segments();
        let counts = [walk.positions(), len, segments, task.segment_len()].map(|count| count as u32);
        let flags = [task.kernel == Kernel::ArgMax, task.inputs.len() > 1, rows_are_interleaved(task, &walk)];
        self.launch(Launch {
            shader: Shader::Largest,
            task,
            walk: &walk,
            constants: &flags.map(u32::from),
            parameters: &[&counts[..], &strides(task, 0)].concat(),
            groups: (walk.positions() * segments).div_ceil(GROUP_SIZE),
            work: 2 * GROUP_SIZE * ELEMENT_WORK * task.segment_len(),
        });
    }

    /// A [`Kernel::Sort`] or a [`Kernel::Merge`].
    pub(super) fn sort(&mut self, task: &Bound) {
        let len = task.output.layout.shape[0];
        self.sort_pass(task, Entries { count: len, row_len: len, block_len: None });
    }

    pub(super) fn radix_pass(&mut self, task: &Bound, pass: usize, descending: bool) -> Result<()> {
        let rows = task.inputs[0];
        let len = rows.layout.shape[0];
        let tiles = len.div_ceil(RADIX_TILE);
        let counts =
            self.reserve([Layout::packed(DType::I32, rows.layout.with_extent(0, DIGITS * (tiles + 1)).shape)])?;
        let entries = task.inputs.get(1).copied().unwrap_or(rows);
        let has_values = !task.further_outputs.is_empty();
        let further_outputs = [&counts[..], &task.further_outputs].concat();
        let task = Task { inputs: vec![rows, entries], further_outputs, ..task.clone() };
        let walk = task.walk();
        for (stage, [groups, elements]) in
            [[tiles, RADIX_TILE], [DIGITS, tiles], [tiles, RADIX_TILE]].into_iter().enumerate()
        {
            self.launch(Launch {
                shader: Shader::RadixSort,
                task: &task,
                walk: &walk,
                constants: &[stage as u32, pass as u32, descending.into(), has_values.into()],
                parameters: &[len as u32, tiles as u32, stride(&task.output, 0), stride(&rows, 0)],
                groups: groups * walk.positions(),
                work: 8 * elements * ELEMENT_WORK,
            });
        }
        Ok(())
    }

    /// Sorts all candidates, and keeps the first.
    pub(super) fn top(&mut self, task: &Bound, block_len: usize) -> Result<()> {
        let rows = task.inputs[0];
        let row_len = rows.layout.shape[0];
        let entries = match task.inputs.get(1) {
            Some(blocks) => Entries { count: blocks.layout.shape[0] * block_len, row_len, block_len: Some(block_len) },
            None => Entries { count: row_len, row_len, block_len: None },
        };
        let stored = if entries.count > SORT_RUN { entries.count } else { 0 };
        let runs = self.reserve([Layout::packed(DType::I64, rows.layout.with_extent(0, stored).shape); 2])?;
        self.merge_sort(Task { kernel: Kernel::Sort { descending: true }, ..task.clone() }, entries, runs);
        Ok(())
    }

    /// Writes the order of each row of I32 to `output`, by way of two arrays of I64 in the same shape.
    pub(super) fn sort_indices(&mut self, output: Operand<u64>, rows: Operand<u64>, runs: [Operand<u64>; 2]) {
        let len = rows.layout.shape[0];
        let task = Task::new(Kernel::Sort { descending: false }, output, vec![rows]);
        self.merge_sort(task, Entries { count: len, row_len: len, block_len: None }, runs);
    }

    /// `pass` is a [`Kernel::Sort`] with the final output. The passes before the last write to `runs` in turn.
    fn merge_sort(&mut self, mut pass: Bound, entries: Entries, mut runs: [Operand<u64>; 2]) {
        let descending = pass.kernel == Kernel::Sort { descending: true };
        let doubles = Some(pass.inputs[0]).filter(|rows| rows.layout.dtype == DType::F64);
        let mut run = SORT_RUN;
        while run < entries.count {
            self.sort_pass(&Task { output: runs[0], ..pass.clone() }, entries);
            pass.kernel = Kernel::Merge { run, descending };
            pass.inputs = std::iter::once(runs[0]).chain(doubles).collect();
            runs.swap(0, 1);
            run *= 2;
        }
        self.sort_pass(&pass, entries);
    }

    fn sort_pass(&mut self, task: &Bound, Entries { count, row_len, block_len }: Entries) {
        let walk = task.walk();
        let (merges, run) = match task.kernel {
            Kernel::Merge { run, .. } => (true, run),
            _ => (false, count.next_power_of_two().min(SORT_RUN)),
        };
        let descending =
            matches!(task.kernel, Kernel::Sort { descending: true } | Kernel::Merge { descending: true, .. });
        let kept = task.output.layout.shape[0];
        let counts = [walk.positions(), count, kept, run, row_len, block_len.unwrap_or(1)].map(|count| count as u32);
        self.launch(Launch {
            shader: Shader::Sort,
            task,
            walk: &walk,
            constants: &[merges, descending, !merges && block_len.is_some()].map(u32::from),
            parameters: &[&counts[..], &strides(task, 0)].concat(),
            groups: (walk.positions() * if merges { count } else { count.next_multiple_of(run) }).div_ceil(GROUP_SIZE),
            work: 32 * GROUP_SIZE * ELEMENT_WORK,
        });
    }
}
