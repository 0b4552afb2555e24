//! Kernels that take or give indices.

use ggmlrs_runtime::{Axis, DType, Layout, Lookup, MAX_OPERANDS, Operand, Result, SORT_RUN, Task, Walk};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, can_index, stride};
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// Rows are dealt out to at most this many classes, each of which reads all the indices.
const MAX_CLASSES: usize = 64;
/// From this many indices on, they are sorted instead.
const MIN_SORTED: usize = 4 * SORT_RUN;

/// The task's walk, after an axis along the rows of its output and first input.
fn elements(task: &Bound) -> Walk {
    let mut walk = task.walk();
    let mut strides = [0; MAX_OPERANDS];
    strides[..2].copy_from_slice(&[task.output.layout.strides[0], task.inputs[0].layout.strides[0]]);
    walk.axes.insert(0, Axis { extent: task.output.layout.shape[0], strides });
    walk
}

/// The strides along an axis of up to three operands.
pub fn strides(task: &Bound, axis: usize) -> [u32; 3] {
    std::array::from_fn(|index| task.operands().nth(index).map_or(0, |operand| stride(operand, axis)))
}

impl Dispatches<'_> {
    pub(super) fn get_rows(&mut self, task: &Bound) -> Result<()> {
        let walk = elements(task);
        let table = &task.inputs[0];
        let status = self.status(Lookup::GetRows)?;
        self.launch(Launch {
            shader: Shader::GetRows,
            task,
            walk: &walk,
            constants: &[],
            parameters: &[status, [walk.positions() as u32, table.layout.shape[1] as u32, stride(table, 1)]].concat(),
            groups: walk.positions().div_ceil(GROUP_SIZE),
            work: 2 * GROUP_SIZE * ELEMENT_WORK,
        });
        Ok(())
    }

    /// The order of a scatter's rows by index, in the shape of its indices. None if that does not pay, or has no room.
    fn order(&mut self, indices: Operand<u64>) -> Result<Option<Operand<u64>>> {
        let swapped = |operand: Operand<u64>| Operand { layout: operand.layout.permuted(&[1, 0, 2, 3, 4]), ..operand };
        // The low half of a valid I64 index is enough to tell it from the others.
        let input = swapped(Operand { layout: Layout { dtype: DType::I32, ..indices.layout }, ..indices });
        let shape = input.layout.shape;
        let layouts = [DType::I64, DType::I64, DType::I32].map(|dtype| Layout::packed(dtype, shape));
        if !(MIN_SORTED..=i32::MAX as usize).contains(&shape[0])
            || !can_index(&input.layout)
            || !self.has_room(&layouts)
        {
            return Ok(None);
        }
        let [first, second, order] = self.reserve(layouts)?;
        self.sort_indices(order, input, [first, second]);
        Ok(Some(swapped(order)))
    }

    pub(super) fn scatter(&mut self, task: &Bound, add: bool) -> Result<()> {
        let order = self.order(task.inputs[1])?;
        let task = &Task { inputs: task.inputs.iter().copied().chain(order).collect(), ..task.clone() };
        let walk = elements(task);
        let rows = task.inputs[0].layout.shape[1];
        let status = self.status(Lookup::of_scatter(add))?;
        let wanted = self.gpu.adapter.limits.units * 4 * GROUP_SIZE / walk.positions();
        let classes = if order.is_some() { rows } else { wanted.min(rows).min(MAX_CLASSES).next_power_of_two() };
        let counts = [walk.positions(), classes, rows, task.output.layout.shape[1]].map(|count| count as u32);
        self.launch(Launch {
            shader: Shader::Scatter,
            task,
            walk: &walk,
            constants: &[add, order.is_some()].map(u32::from),
            parameters: &[&status[..], &counts, &strides(task, 1)].concat(),
            groups: (walk.positions() * classes).div_ceil(GROUP_SIZE),
            work: 2 * GROUP_SIZE * ELEMENT_WORK * if order.is_some() { 4 } else { rows },
        });
        Ok(())
    }

    pub(super) fn count_equal(&mut self, task: &Bound) {
        let walk = task.walk();
        self.launch(Launch {
            shader: Shader::CountEqual,
            task,
            walk: &walk,
            constants: &[],
            parameters: &[walk.positions() as u32],
            groups: walk.positions().div_ceil(GROUP_SIZE),
            work: 2 * GROUP_SIZE * ELEMENT_WORK,
        });
    }
}
