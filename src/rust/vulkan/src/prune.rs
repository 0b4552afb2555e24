//! Takes the element-wise functions that a pipeline does not use out of its shader.
//!
//! Specialisation constants choose the functions, but drivers inline every call before they fold constants. They would
//! copy the whole table for each instruction and at each use of an epilogue, which is most of their time to compile.

use ggmlrs_runtime::Function;

use crate::spirv::{HEADER_WORDS, instructions, opcode};

const OP_SWITCH: u32 = 251;
/// An `OpSwitch` has its opcode, its selector and its default, and then a value and a label for each case.
const WORDS_BEFORE_CASES: usize = 3;
/// The value of a case that only the tables of functions have. It is `TABLE_MARK` in `shaders/functions.glsl`.
const TABLE_MARK: u32 = 0xFFFF;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FunctionSet(u128);

const _: () = assert!(Function::ALL.len() <= u128::BITS as usize, "each function has a bit");

impl FunctionSet {
    pub fn insert(&mut self, function: Function) {
        self.0 |= 1 << function as u32;
    }

    fn has_code(self, code: u32) -> bool {
        self.0.checked_shr(code).is_some_and(|bits| bits & 1 == 1)
    }
}

/// The module with only the cases of `used` in its tables. The blocks of the others stay, but nothing reaches them, so
/// drivers pass them over.
pub fn prune_tables(module: &[u32], used: FunctionSet) -> Vec<u32> {
    let (header, rest) = module.split_at(HEADER_WORDS);
    let mut pruned = header.to_vec();
    for instruction in instructions(rest) {
        let cases: &[[u32; 2]] =
            if opcode(instruction) == OP_SWITCH { instruction[WORDS_BEFORE_CASES..].as_chunks().0 } else { &[] };
        if !cases.iter().any(|&[value, _]| value == TABLE_MARK) {
            pruned.extend(instruction);
            continue;
        }
        let kept: Vec<u32> = cases.iter().filter(|&&[value, _]| used.has_code(value)).flatten().copied().collect();
        pruned.push(((WORDS_BEFORE_CASES + kept.len()) as u32) << 16 | OP_SWITCH);
        pruned.extend(&instruction[1..WORDS_BEFORE_CASES]);
        pruned.extend(kept);
    }
    pruned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_switches_lose_their_unused_cases() {
        let [add, exp] = [Function::Add, Function::Exp].map(|function| function as u32);
        let header = [0; HEADER_WORDS];
        let other = [7 << 16 | OP_SWITCH, 90, 91, add, 92, exp, 93];
        let table = [9 << 16 | OP_SWITCH, 80, 81, TABLE_MARK, 82, add, 83, exp, 84];
        let mut used = FunctionSet::default();
        used.insert(Function::Exp);

        let pruned = prune_tables(&[&header[..], &table, &other].concat(), used);
        assert_eq!(pruned, [&header[..], &[5 << 16 | OP_SWITCH, 80, 81, exp, 84], &other].concat());
    }
}
