//! Memory for one task's partial results and converted operands. Tasks share it, which barriers make safe as for any
//! other memory.

use std::ops::Range;

use ggmlrs_runtime::{DType, Function, Kernel, Layout, Memory, Operand, Program, RANK, Result, Task, shape_of};

use super::dispatch::{Dispatches, Workspace};
use super::operands::can_index;
use crate::sizes::ALIGNMENT;
use crate::transfer::DeviceMemory;

/// The layout with this type whose rows have no gaps, and are padded to a multiple of `multiple`.
pub fn padded(layout: &Layout, dtype: DType, multiple: usize) -> Layout {
    Layout::packed(dtype, layout.with_extent(0, layout.shape[0].next_multiple_of(multiple)).shape)
}

/// A range of positions along one axis of an operand that is not quantised.
pub fn sliced(operand: Operand<u64>, axis: usize, range: Range<usize>) -> Operand<u64> {
    let place = operand.place + (range.start * operand.layout.strides[axis]) as u64;
    Operand { place, layout: operand.layout.with_extent(axis, range.len()), ..operand }
}

/// Whether each row has no gaps, and starts at a multiple of these bytes.
pub fn is_aligned(Operand { place, layout, .. }: &Operand<u64>, bytes: usize) -> bool {
    let starts_well = |axis: usize| layout.shape[axis] == 1 || layout.strides[axis].is_multiple_of(bytes);
    layout.strides[0] == layout.dtype.size() && place.is_multiple_of(bytes as u64) && (1..RANK).all(starts_well)
}

impl Dispatches<'_> {
    /// Whether the workspace can hold these.
    pub(super) fn has_room(&self, layouts: &[Layout]) -> bool {
        let bytes: usize = layouts.iter().map(|layout| layout.span().next_multiple_of(ALIGNMENT)).sum();
        bytes <= self.gpu.adapter.limits.allocation && layouts.iter().all(can_index)
    }

    /// Room for each of these, until the next task begins.
    pub(super) fn reserve<const N: usize>(&mut self, layouts: [Layout; N]) -> Result<[Operand<u64>; N]> {
        let sizes = layouts.map(|layout| layout.span().next_multiple_of(ALIGNMENT));
        let bytes = sizes.iter().sum::<usize>();
        let Workspace { memories, taken, .. } = &mut self.workspace;
        let needed = *taken + bytes;
        if memories.last().map_or(0, |last| last.allocation.bytes) < needed {
            // Growing in steps bounds the total of those that were outgrown. What was taken stays in the last of those.
            let roomy = needed.next_multiple_of(needed.next_power_of_two() / 8);
            memories.push(DeviceMemory::new(self.gpu, roomy.min(self.gpu.adapter.limits.allocation).max(bytes))?);
            *taken = 0;
        }
        let start = memories.last().map_or(0, |last| last.allocation.address) + *taken as u64;
        *taken += bytes;
        let place = |index: usize| start + sizes[..index].iter().sum::<usize>() as u64;
        Ok(std::array::from_fn(|index| Operand { place: place(index), offset: 0, layout: layouts[index] }))
    }

    /// The operands, with a copy in the given layout in place of each that has one. Longer rows end in zeros.
    pub(super) fn converted<const N: usize>(
        &mut self,
        wanted: [(Operand<u64>, Option<Layout>); N],
    ) -> Result<[Operand<u64>; N]> {
        let nothing = Layout::packed(DType::F32, [0; RANK]);
        let mut operands = self.reserve(wanted.map(|(_, layout)| layout.unwrap_or(nothing)))?;
        for (copy, (source, layout)) in operands.iter_mut().zip(wanted) {
            match layout {
                Some(_) => self.convert(source, *copy),
                None => *copy = source,
            }
        }
        Ok(operands)
    }

    /// A vector of these numbers, which lasts as long as the dispatches.
    pub(super) fn table(&mut self, dtype: DType, numbers: &[f64]) -> Result<Operand<u64>> {
        let layout = Layout::packed(dtype, shape_of([numbers.len()]));
        let mut bytes = vec![0; layout.span()];
        dtype.encode(numbers, &mut bytes);
        let memory = DeviceMemory::new(self.gpu, bytes.len())?;
        (&memory as &dyn Memory).write_from(0, &bytes)?;
        let place = memory.allocation.address;
        self.workspace.tables.push(memory);
        Ok(Operand { place, offset: 0, layout })
    }

    pub(super) fn copy(&mut self, source: Operand<u64>, output: Operand<u64>) {
        self.map(&Task::new(Kernel::Map(Program::default()), output, vec![source]), &Program::default());
    }

    pub(super) fn clear(&mut self, operand: Operand<u64>) {
        let zero = Program::single(Function::Fill, [0.0; 2]);
        self.map(&Task::new(Kernel::Map(zero.clone()), operand, Vec::new()), &zero);
    }

    /// Copies `source` into the start of each row of `copy`, and zeros into the rest, unless that is still there.
    pub(super) fn convert(&mut self, source: Operand<u64>, copy: Operand<u64>) {
        if self.workspace.has_copy(source, copy) {
            return;
        }
        let len = source.layout.shape[0];
        if len < copy.layout.shape[0] {
            self.clear(sliced(copy, 0, len..copy.layout.shape[0]));
        }
        let output = Operand { layout: copy.layout.with_extent(0, len), ..copy };
        if !self.copy_by_norm(source, output) {
            self.copy(source, output);
        }
        self.workspace.copies.push([source, copy]);
    }
}
