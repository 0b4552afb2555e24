//! Kernels in which each element stands alone.

use ggmlrs_runtime::fusion::function_work;
use ggmlrs_runtime::{DType, Draws, Kernel, Program, Result, Walk};

use super::dispatch::{DOUBLE_WORK, Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, has_quads, strides_of};
use super::program::describe;
use super::tiles::has_output_quads;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// The side of a tile of `shaders/transpose.comp`.
const SQUARE: usize = 64;
const MIN_TRANSPOSED: usize = 16;

impl Dispatches<'_> {
    /// Dispatches a copy by tiles, and says whether it did. It does if the operands run along different axes, both long
    /// enough to be worth a tile.
    fn transpose(&mut self, task: &Bound, walk: &Walk) -> bool {
        let runs_along = |operand: usize, size: usize| {
            walk.axes.iter().position(|axis| axis.strides[operand] == size && axis.extent >= MIN_TRANSPOSED)
        };
        let sizes = [&task.output, &task.inputs[0]].map(|operand| operand.layout.dtype.size());
        let (Some(output), Some(input)) = (runs_along(0, sizes[0]), runs_along(1, sizes[1])) else { return false };
        if output == input {
            return false;
        }
        let axes = [input, output].map(|axis| walk.axes[axis]);
        let mut rest = walk.clone();
        [input, output].into_iter().for_each(|axis| rest.axes[axis].extent = 1);
        let strides = [0, 1].map(|operand| axes.map(|axis| (axis.strides[operand] / sizes[operand]) as u32));
        self.launch(Launch {
            shader: Shader::Transpose,
            task,
            walk: &rest,
            constants: &[],
            parameters: [axes.map(|axis| axis.extent as u32), strides[0], strides[1]].as_flattened(),
            groups: axes.iter().map(|axis| axis.extent.div_ceil(SQUARE)).product::<usize>() * rest.positions(),
            work: 2 * SQUARE * SQUARE * ELEMENT_WORK,
        });
        true
    }

    /// Has `main` dispatch the task without its epilogue, and then runs any epilogue as a program of its own.
    pub(super) fn with_separate_epilogue(
        &mut self,
        task: &Bound,
        main: impl FnOnce(&mut Self, &Bound) -> Result<()>,
    ) -> Result<()> {
        let (plain, epilogue) = task.split_epilogue();
        main(self, &plain)?;
        if let (Some(epilogue), Kernel::WithEpilogue(_, program)) = (epilogue, &task.kernel) {
            self.map(&epilogue, program);
        }
        Ok(())
    }

    pub(super) fn random(&mut self, task: &Bound, draws: Draws) {
        let (kind, stream) = match draws {
            Draws::WholeNumbers => (0, 0),
            Draws::Normal => (1, 0),
            Draws::Stream(stream) => (2, stream),
        };
        let len = task.output.layout.shape[0];
        let rows = task.output.layout.rows();
        self.launch(Launch {
            shader: Shader::Random,
            task,
            walk: &task.walk(),
            constants: &[has_output_quads(task, len), kind],
            parameters: &[len as u32, rows as u32, stream],
            groups: (len.div_ceil(4) * rows).div_ceil(GROUP_SIZE),
            work: 4 * GROUP_SIZE * ELEMENT_WORK,
        });
    }

    pub(super) fn iota(&mut self, task: &Bound) {
        let len = task.output.layout.elements();
        self.launch(Launch {
            shader: Shader::Iota,
            task,
            walk: &task.walk(),
            constants: &[],
            parameters: &[len as u32],
            groups: len.div_ceil(4 * GROUP_SIZE),
            work: 4 * GROUP_SIZE * ELEMENT_WORK,
        });
    }

    pub(super) fn map(&mut self, task: &Bound, program: &Program) {
        let walk = task.walk();
        let has_bytes = task.operands().any(|operand| matches!(operand.layout.dtype, DType::Bool | DType::U8));
        if program.0.is_empty() && !has_bytes && self.transpose(task, &walk) {
            return;
        }
        let first = &walk.axes[0];
        let others = &walk.axes[1..];
        let quads = first.extent.is_multiple_of(4)
            && (task.operands().enumerate()).all(|(index, operand)| {
                first.strides[index] == 0 || has_quads(operand, first.strides[index], strides_of(others, index))
            });
        let repeated = (0..=task.inputs.len()).filter(|&index| quads && first.strides[index] == 0);
        let repeated_bits = repeated.map(|index| 1 << index).sum();
        let own = [task.inputs.len() as u32, quads.into(), repeated_bits, task.copies_bits().into()];
        let (codes, scalars) = describe(program, task.compute_type());
        let is_rare = program.0.iter().any(|instruction| instruction.function.is_rare());
        let shader = match task.compute_type() {
            DType::I32 => Shader::MapI32,
            _ if is_rare => Shader::MapRare,
            _ => Shader::Map,
        };
        let arithmetic: usize = program.0.iter().map(|instruction| function_work(instruction.function)).sum();
        let arithmetic = 2 * arithmetic * if task.is_double() { DOUBLE_WORK } else { 1 };
        self.launch(Launch {
            shader,
            task,
            walk: &walk,
            constants: &[&own[..], &codes].concat(),
            parameters: &[&[walk.positions() as u32], &scalars[..]].concat(),
            groups: walk.positions().div_ceil(4 * GROUP_SIZE),
            work: 4 * GROUP_SIZE * (arithmetic + ELEMENT_WORK * (1 + task.inputs.len())),
        });
    }
}
