//! What a module may contain, and how MoltenVK would compile it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use ash::vk;

use crate::profiles::{Coopmat, PROFILE};
use crate::real;

const HEADER_WORDS: usize = 5;
const OP_CAPABILITY: u32 = 17;
const OP_DECORATE: u32 = 71;
/// Negation, the four operations, and a vector times a scalar.
const OPS_OF_FLOATS: [u32; 6] = [127, 129, 131, 133, 136, 142];
const FLOAT_64: u32 = 10;
const BUFFER_ADDRESSES: u32 = 5347;
const COOPERATIVE_MATRIX: u32 = 6022;
const NO_CONTRACTION: u32 = 42;

/// Each with its opcode.
fn instructions(module: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = &module[HEADER_WORDS..];
    std::iter::from_fn(move || rest.split_off(..(rest.first()? >> 16) as usize)).map(|words| (words[0] & 0xFFFF, words))
}

/// Marks all arithmetic as precise, which is the software device's nearest to Metal's safe math.
fn with_safe_math(module: &[u32]) -> Vec<u32> {
    let before = instructions(module).take_while(|&(opcode, _)| opcode != OP_DECORATE);
    let (head, tail) = module.split_at(HEADER_WORDS + before.map(|(_, words)| words.len()).sum::<usize>());
    let arithmetic = instructions(module).filter(|(opcode, _)| OPS_OF_FLOATS.contains(opcode));
    let marks: Vec<u32> = arithmetic.flat_map(|(_, words)| [3 << 16 | OP_DECORATE, words[2], NO_CONTRACTION]).collect();
    [head, &marks, tail].concat()
}

fn save(module: &[u32], folder: &Path) {
    let mut hasher = DefaultHasher::new();
    module.hash(&mut hasher);
    let bytes: Vec<u8> = module.iter().flat_map(|word| word.to_le_bytes()).collect();
    std::fs::write(folder.join(format!("{:016x}.spv", hasher.finish())), bytes).expect("the folder can be written");
}

pub unsafe extern "system" fn create_module(
    device: vk::Device,
    info: &vk::ShaderModuleCreateInfo,
    callbacks: *const vk::AllocationCallbacks,
    handle: *mut vk::ShaderModule,
) -> vk::Result {
    let mut module = std::slice::from_raw_parts(info.p_code, info.code_size / 4).to_vec();
    let needs =
        |capability| instructions(&module).any(|(opcode, words)| opcode == OP_CAPABILITY && words[1] == capability);
    PROFILE.require(PROFILE.has_doubles || !needs(FLOAT_64), "a shader has doubles");
    PROFILE.require(PROFILE.coopmat == Coopmat::Sound || !needs(COOPERATIVE_MATRIX), "cooperative matrices were used");
    // Users' own shaders have no addresses, and are theirs to make slow.
    if PROFILE.is_moltenvk() && needs(BUFFER_ADDRESSES) {
        let is_precise =
            instructions(&module).any(|(opcode, words)| opcode == OP_DECORATE && words[2] == NO_CONTRACTION);
        PROFILE.require(!is_precise, "a built-in shader has precise operations");
        std::env::var_os("GGMLRS_PROFILE_SHADERS").inspect(|folder| save(&module, folder.as_ref()));
        module = with_safe_math(&module);
    }
    (real().device.create_shader_module)(device, &info.code(&module), callbacks, handle)
}

pub unsafe extern "system" fn create_pipelines(
    device: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::ComputePipelineCreateInfo,
    callbacks: *const vk::AllocationCallbacks,
    pipelines: *mut vk::Pipeline,
) -> vk::Result {
    PROFILE
        .require(!PROFILE.is_moltenvk() || cache != vk::PipelineCache::null(), "a pipeline was made without a cache");
    (real().device.create_compute_pipelines)(device, cache, count, infos, callbacks, pipelines)
}
