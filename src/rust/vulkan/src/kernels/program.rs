//! Element-wise programs as shaders read them, alone or as the epilogue of a product or a norm.

use ggmlrs_runtime::{DType, Instruction, Kernel, MAX_EXTRAS, MAX_INSTRUCTIONS, Program, Prologue, Walk};

use super::operands::{Bound, has_quads, strides_of, words};
use crate::prune::FunctionSet;

/// The id of the first constant of `shaders/epilogue.glsl`.
const EPILOGUE_ID: usize = 24;

/// The functions of a kernel's program, prologue and epilogue.
pub fn functions_of(kernel: &Kernel) -> FunctionSet {
    let mut functions = FunctionSet::default();
    if let Kernel::Map(program) | Kernel::WithEpilogue(_, program) = kernel {
        program.0.iter().for_each(|instruction| functions.insert(instruction.function));
    }
    if let &Kernel::MatMulWithPrologue(Prologue::Gate { function, .. }) = kernel.without_epilogue() {
        functions.insert(function);
    }
    functions
}

/// As `shaders/program.glsl` reads it: the function, and the registers of its arguments.
fn encode(instruction: &Instruction) -> u32 {
    let [x, y, z] = instruction.arguments.map(|value| value.number() as u32);
    instruction.function as u32 | x << 8 | y << 16 | z << 24
}

/// The constants of a program, and its scalars in the type that it computes in.
pub fn describe(Program(instructions): &Program, compute_type: DType) -> (Vec<u32>, Vec<u32>) {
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
    let mut strides = [0; 2 * MAX_EXTRAS];
    let mut quads = 0;
    let (Kernel::WithEpilogue(_, program), Some(own)) = (&task.kernel, task.kernel.inputs_before_epilogue()) else {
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
