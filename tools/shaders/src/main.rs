//! Compiles `src/rust/vulkan/shaders/*.comp` into `src/rust/vulkan/spirv/`. With `--check`, only compares.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ggmlrs_runtime::{DType, Function, Lookup, MAX_EXTRAS, MAX_INPUTS, MAX_INSTRUCTIONS, MAX_OPERANDS, RANK};
use shaderc::{CompileOptions, Compiler, EnvVersion, ResolvedInclude, ShaderKind, TargetEnv};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Kernels that are compiled again with a macro defined: the macro, what their file's name gains, and their names.
const VARIANTS: [(&str, &str, &[&str]); 4] = [
    ("MIXED", "_f64", &["fused"]),
    ("RARE", "_rare", &["map"]),
    ("INTEGER", "_i32", &["map"]),
    (
        "DOUBLE",
        "_f64",
        &[
            "cholesky",
            "dot",
            "eliminate",
            "fourier",
            "gemm",
            "get_rows",
            "householder",
            "iota",
            "map",
            "reduce",
            "scan",
            "scatter",
            "scatter_add",
            "sparse",
            "substitute",
            "swap",
            "thin",
            "transpose",
            "tridiagonal",
        ],
    ),
];

/// The numbers that the engine and the shaders must agree on.
fn definitions() -> impl Iterator<Item = (String, usize)> {
    let limits = [
        ("LOOKUP_GET_ROWS", Lookup::GetRows as usize),
        ("RANK", RANK),
        ("MAX_EXTRAS", MAX_EXTRAS),
        ("MAX_INPUTS", MAX_INPUTS),
        ("MAX_INSTRUCTIONS", MAX_INSTRUCTIONS),
        ("MAX_OPERANDS", MAX_OPERANDS),
        ("MAX_SEGMENT", ggmlrs_runtime::panel::MAX_SEGMENT),
        ("MAX_PANEL", ggmlrs_runtime::panel::MAX_PANEL),
    ];
    let types = DType::all()
        .chain([DType::Bool])
        .map(|dtype| (format!("TYPE_{}", dtype.name().to_uppercase()), dtype.code() as usize));
    let functions = Function::ALL.iter().map(|&function| (format!("FN_{}", function.name()), function as usize));
    limits.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(types).chain(functions)
}

fn files(folder: &Path, extension: &str) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|found| found == extension) {
            files.insert(path.strip_prefix(folder)?.to_owned(), fs::read(&path)?);
        }
    }
    Ok(files)
}

/// Drops names, which only take room, and has doubles keep their NaN and infinities as floats do. A module that is
/// linked at run time keeps the names of its functions.
fn finish(words: &[u32], has_doubles: bool, is_linked: bool) -> Vec<u8> {
    const OP_NAME: u32 = 5;
    const OP_MEMBER_NAME: u32 = 6;
    const OP_EXECUTION_MODE: u32 = 16;
    const SIGNED_ZERO_INF_NAN_PRESERVE: u32 = 4461;
    let (header, mut rest) = words.split_at(5);
    let mut kept = header.to_vec();
    while let Some(first) = rest.first() {
        let instruction;
        (instruction, rest) = rest.split_at((first >> 16) as usize);
        match (first & 0xFFFF, instruction) {
            (OP_NAME, [_, _, name @ ..]) if is_linked && names_function(name) => {}
            (OP_NAME | OP_MEMBER_NAME, _) => continue,
            (OP_EXECUTION_MODE, &[head, entry, mode @ SIGNED_ZERO_INF_NAN_PRESERVE, _]) if has_doubles => {
                kept.extend([head, entry, mode, 64]);
            }
            _ => {}
        }
        kept.extend(instruction);
    }
    kept.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// The compiler adds the types of the parameters to the name of every function but `main`.
fn names_function(name: &[u32]) -> bool {
    let bytes: Vec<u8> = name.iter().flat_map(|word| word.to_le_bytes()).collect();
    bytes.contains(&b'(') || bytes.starts_with(b"main\0")
}

/// It does not optimise: that would inline every function into each use, before the driver has folded the constants.
fn compile(sources: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let (compiler, mut options) = (Compiler::new()?, CompileOptions::new()?);
    options.set_warnings_as_errors();
    definitions().for_each(|(name, value)| options.add_macro_definition(&name, Some(&value.to_string())));
    options.set_include_callback(|name, _, _, _| {
        let content = fs::read_to_string(sources.join(name)).map_err(|error| error.to_string())?;
        Ok(ResolvedInclude { resolved_name: name.into(), content })
    });
    let mut compiled = BTreeMap::new();
    for (name, text) in files(sources, "comp")? {
        let (text, label) = (String::from_utf8(text)?, name.to_string_lossy());
        let version = if label.starts_with("tensor_") { EnvVersion::Vulkan1_3 } else { EnvVersion::Vulkan1_2 };
        options.set_target_env(TargetEnv::Vulkan, version as u32);
        let stem = label.trim_end_matches(".comp");
        let variants = VARIANTS.iter().filter(|(.., kernels)| kernels.contains(&stem));
        for (definition, suffix) in variants.map(|&(definition, suffix, _)| (definition, suffix)).chain([("PLAIN", "")])
        {
            // Nothing may come before the version.
            let text = text.replacen('\n', &format!("\n#define {definition}\n#line 2\n"), 1);
            let spirv = compiler.compile_into_spirv(&text, ShaderKind::Compute, &label, "main", Some(&options))?;
            let bytes = finish(spirv.as_binary(), suffix == "_f64", stem == "fused");
            compiled.insert(format!("{stem}{suffix}.spv").into(), bytes);
        }
    }
    Ok(compiled)
}

fn run(check: bool) -> Result<()> {
    let vulkan = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src/rust/vulkan");
    let folder = vulkan.join("spirv");
    let (new, old) = (compile(&vulkan.join("shaders"))?, files(&folder, "spv")?);
    let dropped = old.keys().filter(|name| !new.contains_key(*name));
    for name in new.keys().filter(|name| new.get(*name) != old.get(*name)).chain(dropped) {
        match new.get(name) {
            _ if check => return Err(format!("{} is stale. Run tools/spirv.", name.display()).into()),
            Some(spirv) => fs::write(folder.join(name), spirv)?,
            None => fs::remove_file(folder.join(name))?,
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    run(std::env::args().any(|argument| argument == "--check")).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
