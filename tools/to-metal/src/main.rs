//! Prints the translation to Metal of the SPIR-V module in the file that its argument names.

use std::error::Error;

use spirv_cross2::compile::CompilableTarget;
use spirv_cross2::compile::msl::MslVersion;
use spirv_cross2::targets::Msl;
use spirv_cross2::{Compiler, Module};

fn main() -> Result<(), Box<dyn Error>> {
    let bytes = std::fs::read(std::env::args_os().nth(1).ok_or("usage: to-metal MODULE")?)?;
    let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let mut options = Msl::options();
    options.version = MslVersion::new(3, 0, 0);
    println!("{}", Compiler::<Msl>::new(Module::from_words(&words))?.compile(&options)?);
    Ok(())
}
