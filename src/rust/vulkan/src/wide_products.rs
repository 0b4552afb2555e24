//! Rewrites GLSL's `umulExtended()` of scalars as products of 16-bit halves.

use crate::spirv::{HEADER_WORDS, instructions, opcode};

const ID_BOUND: usize = 3;
const OP_TYPE_INT: u32 = 21;
const OP_CONSTANT: u32 = 43;
const OP_FUNCTION: u32 = 54;
const OP_COMPOSITE_CONSTRUCT: u32 = 80;
const OP_ADD: u32 = 128;
const OP_MULTIPLY: u32 = 132;
const OP_MULTIPLY_EXTENDED: u32 = 151;
const OP_SHIFT_RIGHT: u32 = 194;
const OP_AND: u32 = 199;

struct Writer {
    words: Vec<u32>,
    /// The id of the type `uint`.
    uint: u32,
}

impl Writer {
    /// Adds an instruction that gives a `uint`, and returns the id of that.
    fn add(&mut self, opcode: u32, operands: &[u32]) -> u32 {
        let id = self.words[ID_BOUND];
        self.words[ID_BOUND] += 1;
        self.words.extend([(3 + operands.len() as u32) << 16 | opcode, self.uint, id]);
        self.words.extend(operands);
        id
    }

    /// The low and the high half of `x`. `constants` are 0xFFFF and 16.
    fn halves(&mut self, x: u32, constants: [u32; 2]) -> [u32; 2] {
        [self.add(OP_AND, &[x, constants[0]]), self.add(OP_SHIFT_RIGHT, &[x, constants[1]])]
    }

    fn multiply_add(&mut self, a: u32, b: u32, addend: u32) -> u32 {
        let product = self.add(OP_MULTIPLY, &[a, b]);
        self.add(OP_ADD, &[product, addend])
    }

    /// The high word of the product, by long multiplication. No partial sum overflows.
    fn high_word(&mut self, a: u32, b: u32, constants: [u32; 2]) -> u32 {
        let ([a_low, a_high], [b_low, b_high]) = (self.halves(a, constants), self.halves(b, constants));
        let lowest = self.add(OP_MULTIPLY, &[a_low, b_low]);
        let [_, carry] = self.halves(lowest, constants);
        let first = self.multiply_add(a_high, b_low, carry);
        let [middle, first_carry] = self.halves(first, constants);
        let second = self.multiply_add(a_low, b_high, middle);
        let [_, second_carry] = self.halves(second, constants);
        let carries = self.add(OP_ADD, &[first_carry, second_carry]);
        self.multiply_add(a_high, b_high, carries)
    }
}

pub fn without_wide_products(module: &[u32]) -> Vec<u32> {
    let (header, rest) = module.split_at(HEADER_WORDS);
    let uint = instructions(rest).find(|words| opcode(words) == OP_TYPE_INT && words[2..] == [32, 0]);
    let mut writer = Writer { words: header.to_vec(), uint: uint.expect("every shader has that type")[1] };
    let mut constants = None;
    for instruction in instructions(rest) {
        if opcode(instruction) == OP_FUNCTION && constants.is_none() {
            constants = Some([0xFFFF, 16].map(|value| writer.add(OP_CONSTANT, &[value])));
        }
        match (opcode(instruction), instruction, constants) {
            (OP_MULTIPLY_EXTENDED, &[_, pair_type, pair, a, b], Some(constants)) => {
                let (low, high) = (writer.add(OP_MULTIPLY, &[a, b]), writer.high_word(a, b, constants));
                writer.words.extend([5 << 16 | OP_COMPOSITE_CONSTRUCT, pair_type, pair, low, high]);
            }
            _ => writer.words.extend(instruction),
        }
    }
    writer.words
}
