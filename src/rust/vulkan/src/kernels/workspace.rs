//! Memory for one task's partial results and converted operands. Tasks share it, which barriers make safe as for any
//! other memory.

use std::ops::Range;

use ggmlrs_runtime::{DType, Function, Kernel, Layout, Operand, Program, RANK, Result, Task};

use super::dispatch::Dispatches;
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

    /// Room for each of these. What an earlier call gave is void.
    pub(super) fn reserve<const N: usize>(&mut self, layouts: [Layout; N]) -> Result<[Operand<u64>; N]> {
        let sizes = layouts.map(|layout| layout.span().next_multiple_of(ALIGNMENT));
        let bytes = sizes.iter().sum::<usize>();
        let memories = &mut self.workspace.memories;
        if memories.last().map_or(0, |last| last.allocation.bytes) < bytes {
            // Growing in steps bounds the total of those that were outgrown.
            let roomy = bytes.next_multiple_of(bytes.next_power_of_two() / 8);
            memories.push(DeviceMemory::new(self.gpu, roomy.min(self.gpu.adapter.limits.allocation).max(bytes))?);
        }
        let start = memories.last().map_or(0, |last| last.allocation.address);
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

    pub(super) fn clear(&mut self, operand: Operand<u64>) {
        let zero = Program::single(Function::Fill, [0.0; 2]);
        self.map(&Task::new(Kernel::Map(zero.clone()), operand, Vec::new()), &zero);
    }

    /// Copies `source` into the start of each row of `copy`, and zeros into the rest, unless that is still there.
    pub(super) fn convert(&mut self, source: Operand<u64>, copy: Operand<u64>) {
        let name = |pair: &[Operand<u64>; 2]| pair.map(|operand| (operand.place, operand.layout));
        if self.workspace.copies.iter().any(|pair| name(pair) == name(&[source, copy])) {
            return;
        }
        let len = source.layout.shape[0];
        if len < copy.layout.shape[0] {
            self.clear(sliced(copy, 0, len..copy.layout.shape[0]));
        }
        let output = Operand { layout: copy.layout.with_extent(0, len), ..copy };
        let task = Task::new(Kernel::Map(Program::default()), output, vec![source]);
        self.map(&task, &Program::default());
        self.workspace.copies.push([source, copy]);
    }
}
