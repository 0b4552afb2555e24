//! Stores an intermediate in 16 bits if all that read it are products which would round it to those anyway.
//!
//! That saves a pass over it, and half of its memory. The results stay the same.

use std::sync::Arc;

use crate::DType;
use crate::device::Backend;
use crate::kernel::{Kernel, Task};
use crate::plan::tasks::{PlannedTask, Slots};
use crate::plan::view::View;

/// What the tasks so far allow for a slot.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Any,
    /// Its readers round it to this type.
    Rounded(DType),
    AsItIs,
}

impl Need {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Any, need) | (need, Self::Any) => need,
            _ if self == other => self,
            _ => Self::AsItIs,
        }
    }
}

/// Whether it computes its one output in F32, and can round that as it stores it.
fn can_round(task: &Task<usize>) -> bool {
    matches!(
        task.kernel.without_epilogue(),
        Kernel::Map(_) | Kernel::Norm { .. } | Kernel::MatMul(_) | Kernel::Attention { .. }
    ) && task.inputs.iter().all(|input| matches!(input.layout.dtype, DType::F32 | DType::F16 | DType::BF16))
}

pub fn narrow(tasks: &mut [PlannedTask], slots: &mut Slots, backends: &[Arc<dyn Backend>]) {
    let mut needs = vec![Need::Any; slots.count()];
    let mut users = vec![None; slots.count()];
    for PlannedTask { task, backend, .. } in &*tasks {
        let rounding = match task.kernel.without_epilogue() {
            &Kernel::MatMul(precision) => backends[*backend].rounds_product_to(precision, &task.layouts()),
            _ => None,
        };
        let of_output = if can_round(task) { Need::Any } else { Need::AsItIs };
        let of_input = |position: usize| rounding.filter(|_| position < 2).map_or(Need::AsItIs, Need::Rounded);
        let inputs = task.inputs.iter().enumerate().map(|(position, input)| (input, of_input(position)));
        for (view, need) in task.outputs().map(|output| (output, of_output)).chain(inputs) {
            let is_own = slots.is_scratch(view.place) && users[view.place].get_or_insert(*backend) == backend;
            let need = if is_own && view.layout.dtype == DType::F32 { need } else { Need::AsItIs };
            needs[view.place] = needs[view.place].and(need);
        }
    }

    let narrowed = |view: &View| match needs[view.place] {
        Need::Rounded(dtype) => {
            let mut layout = view.layout;
            layout.dtype = dtype;
            layout.strides = layout.strides.map(|stride| stride / 2);
            View { offset: view.offset / 2, layout, ..*view }
        }
        _ => *view,
    };
    let is_narrowed = |slot: usize| matches!(needs[slot], Need::Rounded(_));
    for PlannedTask { task, .. } in tasks {
        if task.operands().any(|view| is_narrowed(view.place)) {
            *task = task.map_operands(narrowed);
        }
    }
    (0..slots.count()).filter(|&slot| is_narrowed(slot)).for_each(|slot| slots[slot].bytes /= 2);
}
