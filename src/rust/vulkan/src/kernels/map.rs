//! Kernels in which each element stands alone.

use ggmlrs_runtime::{
    DType, Function, Instruction, Kernel, MAX_EXTRAS, MAX_INPUTS, MAX_INSTRUCTIONS, Program, Value, Walk,
};

use super::{Bound, Dispatches, ELEMENT_WORK, GROUP_SIZE, Launch, has_quads, strides_of, words};
use crate::pipelines::Shader;

/// The id of the first constant of `shaders/epilogue.glsl`.
const EPILOGUE_ID: usize = 24;
/// The side of a tile of `shaders/transpose.comp`.
const SQUARE: usize = 64;
const MIN_TRANSPOSED: usize = 16;

/// Whether `shaders/functions.glsl` has it in double. GLSL has no transcendental functions of doubles.
pub fn has_double(function: Function) -> bool {
    use Function::*;
    matches!(function, Fill | Add | Sub | Mul | Chain | Div | Scale | Neg | Sqr | Sqrt | Mod | FloorDiv)
        || matches!(function, Min | Max | Keep | Clamp | Abs | Sgn | Step | Relu | LeakyRelu | HardSigmoid | HardSwish)
        || matches!(function, Floor | Ceil | Round | RoundEven | Trunc | Less | LessEqual | Equal | And | Or | IsNan)
        || function == Select
}

/// As `shaders/program.glsl` reads it: the function, and the registers of its arguments.
fn encode(instruction: &Instruction) -> u32 {
    let [x, y, z] = instruction.arguments.map(|value| match value {
        Value::Input(index) => index as u32,
        Value::Result(index) => (MAX_INPUTS + index) as u32,
    });
    instruction.function as u32 | x << 8 | y << 16 | z << 24
}

/// The constants of a program, and its scalars in the type that it computes in.
fn describe(Program(instructions): &Program, compute_type: DType) -> (Vec<u32>, Vec<u32>) {
    let codes = std::iter::once(instructions.len() as u32).chain(instructions.iter().map(encode)).collect();
    let given = instructions.iter().flat_map(|instruction| instruction.scalars);
    let scalars = given.chain(std::iter::repeat(0.0)).take(2 * MAX_INSTRUCTIONS);
    let scalars = match compute_type {
        DType::F64 => scalars.flat_map(|scalar| words(scalar.to_bits())).collect(),
        DType::I32 => scalars.map(|scalar| (scalar as i32).cast_unsigned()).collect(),
        _ => scalars.map(|scalar| DType::narrow(scalar).to_bits()).collect(),
    };
    (codes, scalars)
}

/// Adds what `shaders/epilogue.glsl` needs after a shader's own constants and parameters.
pub fn add_epilogue(task: &Bound, walk: &Walk, constants: &mut Vec<u32>, parameters: &mut Vec<u32>) {
    let (mut strides, mut quads) = ([0; 2 * MAX_EXTRAS], 0);
    let (Kernel::Then(_, program), Some(own)) = (&task.kernel, task.kernel.inputs_before_program()) else {
        return parameters.extend([0; 2 * MAX_EXTRAS + 2 * MAX_INSTRUCTIONS]);
    };
    for (index, extra) in task.inputs[own..].iter().enumerate() {
        let [along, across] =
            [0, 1].map(|axis| if extra.layout.shape[axis] == 1 { 0 } else { extra.layout.strides[axis] });
        strides[2 * index..][..2]
            .copy_from_slice(&[along, across].map(|bytes| (bytes / extra.layout.dtype.size()) as u32));
        quads |= u32::from(has_quads(extra, along, strides_of(&walk.axes, 1 + own + index).chain([across]))) << index;
    }
    let (codes, scalars) = describe(program, DType::F32);
    constants.resize(EPILOGUE_ID, 0);
    constants.extend([(task.inputs.len() - own) as u32, quads].into_iter().chain(codes));
    parameters.extend(strides.into_iter().chain(scalars));
}

impl Dispatches<'_> {
    /// False unless the task is a copy whose operands run along different axes, both long enough to be worth a tile.
    fn transpose(&mut self, task: &Bound, walk: &Walk) -> bool {
        let runs_along = |operand: usize, size: usize| {
            walk.axes.iter().position(|axis| axis.strides[operand] == size && axis.extent >= MIN_TRANSPOSED)
        };
        let sizes = [&task.output, &task.inputs[0]].map(|operand| operand.layout.dtype.size());
        let (Some(output), Some(input)) = (runs_along(0, sizes[0]), runs_along(1, sizes[1])) else { return false };
        if output == input {
            return false;
        }
        let (axes, mut rest) = ([input, output].map(|axis| walk.axes[axis]), walk.clone());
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
        let has_booleans = task.operands().any(|operand| operand.layout.dtype == DType::Bool);
        if program.0.is_empty() && !has_booleans && self.transpose(task, &walk) {
            return;
        }
        let (first, others) = (&walk.axes[0], &walk.axes[1..]);
        let quads = first.extent.is_multiple_of(4)
            && (task.operands().enumerate()).all(|(index, operand)| {
                first.strides[index] == 0 || has_quads(operand, first.strides[index], strides_of(others, index))
            });
        let repeated = (0..=task.inputs.len()).filter(|&index| quads && first.strides[index] == 0);
        let own =
            [task.inputs.len() as u32, quads.into(), repeated.map(|index| 1 << index).sum(), task.copies_bits().into()];
        let (codes, scalars) = describe(program, task.compute_type());
        let is_rare = program.0.iter().any(|instruction| instruction.function.is_rare());
        let shader = match task.compute_type() {
            DType::I32 => Shader::MapI32,
            _ if is_rare => Shader::MapRare,
            _ => Shader::Map,
        };
        self.launch(Launch {
            shader,
            task,
            walk: &walk,
            constants: &[&own[..], &codes].concat(),
            parameters: &[&[walk.positions() as u32], &scalars[..]].concat(),
            groups: walk.positions().div_ceil(4 * GROUP_SIZE),
            work: 4 * GROUP_SIZE * ELEMENT_WORK * (1 + task.inputs.len()),
        });
    }
}
