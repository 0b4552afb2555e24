//! The small steps of decompositions. See `shaders/panel.comp`.

use ggmlrs_runtime::Layout;
use ggmlrs_runtime::panel::{Panel, Side};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// One workgroup goes down a whole column, and one invocation through all the swaps. Neither can be cut short.
const MAX_ROWS: usize = 1 << 21;
const MAX_SWAPS: usize = 1 << 15;

pub fn has_kernel(panel: Panel, layouts: &[Layout]) -> bool {
    layouts[0].shape[0] <= if matches!(panel, Panel::Swap { .. }) { MAX_SWAPS } else { MAX_ROWS }
}

impl Dispatches<'_> {
    pub(super) fn panel(&mut self, task: &Bound, panel: Panel) {
        let walk = task.walk();
        let [rows, columns, ..] = task.output.layout.shape;
        let count = task.inputs.first().map_or(0, |input| input.layout.shape[0]);
        // The number of the step, whether it goes backwards, whether the diagonal is ones, and the first row.
        let (step, is_backwards, is_unit, first) = match panel {
            Panel::Cholesky => (0, false, false, 0),
            Panel::Substitute { side, is_unit } => (1, side == Side::Upper, is_unit, 0),
            Panel::Eliminate { first } => (2, false, false, first),
            Panel::Swap { first, is_reversed } => (3, is_reversed, false, first),
            Panel::Householder => (4, false, false, 0),
            Panel::Reflect => (5, false, false, 0),
            Panel::Correct => (6, false, false, 0),
        };
        let by_column = (columns * walk.positions()).div_ceil(GROUP_SIZE);
        let (groups, touched) = match panel {
            Panel::Substitute { .. } => (by_column, GROUP_SIZE * rows * rows / 2),
            Panel::Swap { .. } => (by_column, 4 * GROUP_SIZE * count),
            Panel::Reflect | Panel::Correct => (walk.positions(), 8 * rows * columns),
            _ => (walk.positions(), 4 * rows * columns * columns),
        };
        let mut strides = [0; 8];
        for (pair, operand) in strides.chunks_mut(2).zip(task.operands()) {
            pair.copy_from_slice(&[0, 1].map(|axis| stride(operand, axis)));
        }
        let counts = [walk.positions(), rows, columns, first, count].map(|count| count as u32);
        self.launch(Launch {
            shader: Shader::Panel,
            task,
            walk: &walk,
            constants: &[step, is_backwards.into(), is_unit.into()],
            parameters: &[&counts[..], &strides].concat(),
            groups,
            work: touched * ELEMENT_WORK,
        });
    }
}
