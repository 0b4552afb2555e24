//! Reads SPIR-V, and refuses what is not whole.
//!
//! Drivers trust their input. This checks the grammar and that every reference is defined, which catches other files,
//! truncation and most damage, but it is not a full validation.

use std::collections::HashSet;
use std::panic::catch_unwind;

use ggmlrs_runtime::{Result, ensure, error};
use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{ExecutionModel, MAGIC_NUMBER};

/// Far above any real shader.
const MAX_BYTES: usize = 16 << 20;
const HEADER_WORDS: usize = 5;
/// The specification's own limit on ids.
const MAX_BOUND: u32 = 0x3F_FFFF;

pub(crate) fn parse(bytes: &[u8]) -> Result<Module> {
    ensure!(
        bytes.starts_with(&MAGIC_NUMBER.to_le_bytes()),
        Argument,
        "`shader` is not SPIR-V: it does not start with the bytes 03 02 23 07."
    );
    ensure!(bytes.len() <= MAX_BYTES, Argument, "`shader` has {} bytes, but the limit is {MAX_BYTES}.", bytes.len());
    let damaged = |why: &str| error!(Argument, "`shader` is not valid SPIR-V: {why}.");
    let (words, []) = bytes.as_chunks() else { return Err(damaged("it is cut short")) };
    let words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
    // Each instruction starts with its length, and the last must end with the file.
    let mut end = HEADER_WORDS;
    while let Some(first) = words.get(end) {
        end += (first >> 16).max(1) as usize;
    }
    if end != words.len() {
        return Err(damaged("it is cut short"));
    }
    // The parser panics on some other damage.
    let module = catch_unwind(|| rspirv::dr::load_words(&words))
        .map_err(|_| damaged("an instruction is malformed"))?
        .map_err(|cause| damaged(&cause.to_string()))?;

    let header = module.header.as_ref().ok_or_else(|| damaged("it has no header"))?;
    let (major, minor) = header.version();
    ensure!(
        major == 1 && minor <= 5,
        Unsupported,
        "`shader` is SPIR-V {major}.{minor}, but the newest that runs is 1.5. Compile it with `--target-env=vulkan1.2`."
    );
    let mut defined = HashSet::new();
    let is_new = |id: u32| id > 0 && id < header.bound.min(MAX_BOUND) && defined.insert(id);
    if header.bound > MAX_BOUND || !module.all_inst_iter().filter_map(|instruction| instruction.result_id).all(is_new) {
        return Err(damaged("an id is out of bounds or defined twice"));
    }
    if let Some(id) = module.all_inst_iter().flat_map(references).find(|id| !defined.contains(id)) {
        return Err(damaged(&format!("it is cut short or damaged, since %{id} is never defined")));
    }
    let wanted =
        (Some(&Operand::ExecutionModel(ExecutionModel::GLCompute)), Some(&Operand::LiteralString("main".into())));
    ensure!(
        module.memory_model.is_some()
            && matches!(&module.entry_points[..], [entry] if (entry.operands.first(), entry.operands.get(2)) == wanted),
        Argument,
        "`shader` must be SPIR-V with one entry point, which is a compute shader named `main`."
    );
    Ok(module)
}

/// Fails unless `bytes` are a compute shader in SPIR-V.
pub fn check_spirv(bytes: &[u8]) -> Result<()> {
    parse(bytes).map(drop)
}

pub(crate) fn references(instruction: &Instruction) -> impl Iterator<Item = u32> {
    instruction.operands.iter().filter_map(Operand::id_ref_any).chain(instruction.result_type)
}
