//! Keeps a shader's indices within its arrays.
//!
//! Robust access covers only buffers. On a software device, a stray index into shared or private memory would reach the
//! memory of this process.

use std::collections::HashMap;

use rspirv::binary::Assemble;
use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Op, StorageClass};

struct Rewriter {
    /// Types, constants and global variables.
    globals: Vec<Instruction>,
    positions: HashMap<u32, usize>,
    /// The type of each value.
    types: HashMap<u32, u32>,
    bound: u32,
}

impl Rewriter {
    fn global(&self, id: u32) -> Option<&Instruction> {
        self.globals.get(*self.positions.get(&id)?)
    }

    fn instruction(&mut self, opcode: Op, kind: Option<u32>, operands: Vec<Operand>) -> (Instruction, u32) {
        self.bound += 1;
        (Instruction::new(opcode, kind, Some(self.bound - 1), operands), self.bound - 1)
    }

    /// The id of this declaration, which is added unless the module has it. A type must not be declared twice.
    fn declare(&mut self, opcode: Op, kind: Option<u32>, operands: Vec<Operand>) -> u32 {
        let is_it = |other: &&Instruction| {
            (other.class.opcode, other.result_type, &other.operands) == (opcode, kind, &operands)
        };
        self.globals.iter().find(is_it).and_then(|found| found.result_id).unwrap_or_else(|| {
            let (declaration, id) = self.instruction(opcode, kind, operands);
            self.globals.push(declaration);
            id
        })
    }

    /// An index that is `index` if that is below `len`, and otherwise 0.
    fn checked(&mut self, mut index: u32, len: Operand, code: &mut Vec<Instruction>) -> Option<u32> {
        let word = self.declare(Op::TypeInt, None, vec![Operand::LiteralBit32(32), Operand::LiteralBit32(0)]);
        let truth = self.declare(Op::TypeBool, None, Vec::new());
        let len = len.id_ref_any().unwrap_or_else(|| self.declare(Op::Constant, Some(word), vec![len]));
        let mut kind = *self.types.get(&index)?;
        let mut add = |this: &mut Self, opcode, kind, ids: &[u32]| {
            let (instruction, id) =
                this.instruction(opcode, Some(kind), ids.iter().copied().map(Operand::IdRef).collect());
            code.push(instruction);
            id
        };
        if self.global(kind)?.operands.first()? != &Operand::LiteralBit32(32) {
            (index, kind) = (add(self, Op::UConvert, word, &[index]), word);
        }
        let zero = self.declare(Op::ConstantNull, Some(kind), Vec::new());
        let within = add(self, Op::ULessThan, truth, &[index, len]);
        Some(add(self, Op::Select, kind, &[within, index, zero]))
    }

    /// Adds to `code` the checks of an access chain's indices, and points it at their results.
    fn guard(&mut self, chain: &mut Instruction, code: &mut Vec<Instruction>) -> Option<()> {
        let (base, indices) = chain.operands.split_first_mut()?;
        let [Operand::StorageClass(class), Operand::IdRef(mut kind)] =
            self.global(*self.types.get(&base.id_ref_any()?)?)?.operands[..]
        else {
            return None;
        };
        if matches!(class, StorageClass::StorageBuffer | StorageClass::Uniform) {
            return Some(());
        }
        for index in indices {
            let id = index.id_ref_any()?;
            let whole = self.global(kind)?.clone();
            if whole.class.opcode == Op::TypeStruct {
                let Operand::LiteralBit32(member) = *self.global(id)?.operands.first()? else { return None };
                kind = whole.operands.get(member as usize)?.id_ref_any()?;
                continue;
            }
            kind = whole.operands.first()?.id_ref_any()?;
            if matches!(whole.class.opcode, Op::TypeArray | Op::TypeVector | Op::TypeMatrix) {
                *index = Operand::IdRef(self.checked(id, whole.operands.get(1)?.clone(), code)?);
            }
        }
        Some(())
    }
}

/// The module's words, with an index out of range replaced by 0. None if its types do not fit together.
pub(crate) fn guarded(mut module: Module) -> Option<Vec<u32>> {
    let types = module.all_inst_iter().filter_map(|value| value.result_id.zip(value.result_type)).collect();
    let globals = std::mem::take(&mut module.types_global_values);
    let positions =
        globals.iter().enumerate().filter_map(|(position, value)| Some((value.result_id?, position))).collect();
    let mut rewriter = Rewriter { globals, positions, types, bound: module.header.as_ref()?.bound };
    for block in module.functions.iter_mut().flat_map(|function| &mut function.blocks) {
        for mut instruction in std::mem::take(&mut block.instructions) {
            if matches!(instruction.class.opcode, Op::AccessChain | Op::InBoundsAccessChain) {
                rewriter.guard(&mut instruction, &mut block.instructions)?;
            }
            block.instructions.push(instruction);
        }
    }
    (module.types_global_values, module.header.as_mut()?.bound) = (rewriter.globals, rewriter.bound);
    Some(module.assemble())
}
