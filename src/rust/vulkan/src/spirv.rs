//! Reading SPIR-V, for the steps that rewrite the built-in shaders.

pub const HEADER_WORDS: usize = 5;
pub const OP_DECORATE: u32 = 71;
pub const NO_CONTRACTION: u32 = 42;

/// The instructions of some words of a module.
pub fn instructions(mut words: &[u32]) -> impl Iterator<Item = &[u32]> + Clone {
    std::iter::from_fn(move || words.split_off(..(words.first()? >> 16) as usize))
}

pub fn opcode(instruction: &[u32]) -> u32 {
    instruction[0] & 0xFFFF
}

/// The module without the marks that GLSL's `precise` leaves.
pub fn without_precise(module: &[u32]) -> Vec<u32> {
    let (header, rest) = module.split_at(HEADER_WORDS);
    let is_mark = |instruction: &[u32]| opcode(instruction) == OP_DECORATE && instruction[2] == NO_CONTRACTION;
    header.iter().chain(instructions(rest).filter(|instruction| !is_mark(instruction)).flatten()).copied().collect()
}
