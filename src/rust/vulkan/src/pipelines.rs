//! The built-in shaders, and their pipelines, each made on first use.

use std::collections::HashMap;
use std::io::Cursor;
use std::sync::{Arc, Mutex};

use ash::vk;
use ggmlrs_core::{Result, lock};

use crate::gpu::{Core, Owned};

/// The address of the dispatch's record, and the number of its first workgroup.
pub const PUSH_BYTES: usize = 12;

macro_rules! shaders {
    ($($variant:ident $file:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Shader { $($variant,)* }

        impl Shader {
            fn spirv(self) -> &'static [u8] {
                match self { $(Self::$variant => include_bytes!(concat!("../spirv/", $file, ".spv")),)* }
            }
        }
    };
}

shaders! {
    Map "map",
    Reduce "reduce",
    SoftMax "soft_max",
    Norm "norm",
    GetRows "get_rows",
    Gemm "gemm",
    GemmBlocks "gemm_blocks",
    Dot "dot",
    DotBlocks "dot_blocks",
    Quantise "quantise",
    Dequantise "dequantise",
    Scatter "scatter",
    Scan "scan",
    Sort "sort",
    CountEqual "count_equal",
}

/// A shader, with its specialisation constants in the order of their ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub shader: Shader,
    pub constants: Vec<u32>,
}

pub struct Pipelines {
    made: Mutex<HashMap<Variant, Owned<vk::Pipeline>>>,
    pub layout: Owned<vk::PipelineLayout>,
}

impl Pipelines {
    pub fn new(core: &Arc<Core>) -> Result<Self> {
        let ranges =
            [vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::COMPUTE, offset: 0, size: PUSH_BYTES as u32 }];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: every device has 128 bytes of push constants.
        let layout = unsafe {
            Owned::new(core, core.api.create_pipeline_layout(&info, None), ash::Device::destroy_pipeline_layout)?
        };
        Ok(Self { made: Mutex::default(), layout })
    }

    /// It lives as long as this cache.
    pub fn get(&self, variant: &Variant) -> Result<vk::Pipeline> {
        let mut made = lock(&self.made);
        if !made.contains_key(variant) {
            let code =
                ash::util::read_spv(&mut Cursor::new(variant.shader.spirv())).expect("built-in shaders are SPIR-V");
            let entries: Vec<_> = (0..variant.constants.len() as u32)
                .map(|id| vk::SpecializationMapEntry { constant_id: id, offset: 4 * id, size: 4 })
                .collect();
            let data: Vec<u8> = variant.constants.iter().flat_map(|constant| constant.to_ne_bytes()).collect();
            let constants = vk::SpecializationInfo::default().map_entries(&entries).data(&data);
            // SAFETY: the built-in shaders need only what every listed device has, and all use this layout.
            made.insert(variant.clone(), unsafe { compile(&self.layout, &code, &constants)? });
        }
        Ok(made[variant].handle)
    }
}

/// # Safety
/// `code` is a valid compute shader for this device and layout, with the entry point `main`.
pub unsafe fn compile(
    layout: &Owned<vk::PipelineLayout>,
    code: &[u32],
    constants: &vk::SpecializationInfo,
) -> Result<Owned<vk::Pipeline>> {
    let core = &layout.core;
    core.check()?;
    // SAFETY: the caller's promise.
    unsafe {
        let module = core.api.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(code), None);
        let module = Owned::new(core, module, ash::Device::destroy_shader_module)?;
        let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
        let stage = stage.module(module.handle).name(c"main").specialization_info(constants);
        let infos = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout.handle)];
        let made = core.api.create_compute_pipelines(vk::PipelineCache::null(), &infos, None);
        Owned::new(core, made.map(|pipelines| pipelines[0]).map_err(|(_, code)| code), ash::Device::destroy_pipeline)
    }
}
