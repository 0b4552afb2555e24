//! Kernels in which each element stands alone.

use ggmlrs_core::{Instruction, MAX_INPUTS, MAX_INSTRUCTIONS, Program, Value};

use super::{Bound, Dispatches, ELEMENT_WORK, GROUP_SIZE, Launch, has_quads, strides_of};
use crate::pipelines::Shader;

/// As `shaders/program.glsl` reads it: the function, and the registers of its arguments.
fn encode(instruction: &Instruction) -> u32 {
    let [x, y] = instruction.arguments.map(|value| match value {
        Value::Input(index) => index as u32,
        Value::Result(index) => (MAX_INPUTS + index) as u32,
    });
    instruction.function as u32 | x << 8 | y << 16
}

impl Dispatches<'_> {
    pub(super) fn map(&mut self, task: &Bound, Program(instructions): &Program) {
        let walk = task.walk();
        let (first, others) = (&walk.axes[0], &walk.axes[1..]);
        let quads = first.extent.is_multiple_of(4)
            && (task.operands().enumerate()).all(|(index, operand)| {
                first.strides[index] == 0 || has_quads(operand, first.strides[index], strides_of(others, index))
            });
        let repeated = (0..=task.inputs.len()).filter(|&index| quads && first.strides[index] == 0);
        let mut constants = vec![
            task.inputs.len() as u32,
            quads.into(),
            repeated.map(|index| 1 << index).sum(),
            task.copies_bits().into(),
            instructions.len() as u32,
        ];
        constants.extend(instructions.iter().map(encode));
        let mut parameters = vec![walk.positions() as u32];
        parameters.extend(instructions.iter().flat_map(|instruction| instruction.scalars.map(f32::to_bits)));
        parameters.resize(1 + 2 * MAX_INSTRUCTIONS, 0);
        self.launch(Launch {
            shader: Shader::Map,
            task,
            walk: &walk,
            constants: &constants,
            parameters: &parameters,
            groups: walk.positions().div_ceil(4 * GROUP_SIZE),
            work: 4 * GROUP_SIZE * ELEMENT_WORK * (1 + task.inputs.len()),
        });
    }
}
