//! The built-in shaders, and their pipelines, each made on first use.

use std::collections::{HashMap, HashSet};
use std::io::Cursor;
use std::sync::{Arc, Mutex};
use std::thread::ScopedJoinHandle;

use ash::vk;
use ggmlrs_runtime::{Error, Result, lock};

use crate::kernels::Body;
use crate::logical::{Core, Owned};
use crate::pacing::Allowance;
use crate::prune::{FunctionSet, prune_tables};
use crate::spirv::without_precise;
use crate::wide_products::without_wide_products;
use crate::workarounds::Workaround;

/// The address of the dispatch's record, and the number of its first workgroup.
pub const PUSH_BYTES: usize = 12;

const MAX_THREADS: usize = 16;
/// As much as a main thread has, which is what drivers' compilers expect.
const STACK_BYTES: usize = 8 << 20;

macro_rules! shaders {
    ($($variant:ident $file:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Shader { $($variant,)* }

        impl Shader {
            pub const NAMES: &[&str] = &[$($file,)*];

            fn spirv(self) -> &'static [u8] {
                match self { $(Self::$variant => include_bytes!(concat!("../spirv/", $file, ".spv")),)* }
            }
        }
    };
}

shaders! {
    Map "map",
    MapRare "map_rare",
    MapI32 "map_i32",
    Fused "fused",
    FusedF64 "fused_f64",
    Iota "iota",
    Random "random",
    Reduce "reduce",
    SoftMax "soft_max",
    Norm "norm",
    GetRows "get_rows",
    Gemm "gemm",
    GemmBlocks "gemm_blocks",
    GemmBytes "gemm_bytes",
    RoundToBytes "round_to_bytes",
    Thin "thin",
    Dot "dot",
    DotBlocks "dot_blocks",
    DotBytes "dot_bytes",
    DotRow "dot_row",
    Quantise "quantise",
    Dequantise "dequantise",
    Transpose "transpose",
    Ranges "ranges",
    Convolve "convolve",
    FilterGradient "filter_gradient",
    MaxPool "max_pool",
    Attention "attention",
    TiledAttention "tiled_attention",
    JoinAttention "join_attention",
    CoopmatF16 "coopmat_f16",
    CoopmatBf16 "coopmat_bf16",
    CoopmatSplit "coopmat_split",
    CoopmatBlocks "coopmat_blocks",
    CoopmatConvolve "coopmat_convolve",
    CoopmatConvolveBf16 "coopmat_convolve_bf16",
    CoopmatAttention "coopmat_attention",
    CoopmatAttentionBf16 "coopmat_attention_bf16",
    TensorAttention "tensor_attention",
    Scatter "scatter",
    ScatterAdd "scatter_add",
    Scan "scan",
    Largest "largest",
    Sort "sort",
    RadixSort "radix_sort",
    Fourier "fourier",
    FourierF64 "fourier_f64",
    CountEqual "count_equal",
    Cholesky "cholesky",
    Substitute "substitute",
    Eliminate "eliminate",
    Swap "swap",
    Householder "householder",
    Tridiagonal "tridiagonal",
    Sparse "sparse",
    MapF64 "map_f64",
    IotaF64 "iota_f64",
    TransposeF64 "transpose_f64",
    ReduceF64 "reduce_f64",
    ScanF64 "scan_f64",
    GetRowsF64 "get_rows_f64",
    ScatterF64 "scatter_f64",
    ScatterAddF64 "scatter_add_f64",
    GemmF64 "gemm_f64",
    ThinF64 "thin_f64",
    DotF64 "dot_f64",
    CholeskyF64 "cholesky_f64",
    SubstituteF64 "substitute_f64",
    EliminateF64 "eliminate_f64",
    SwapF64 "swap_f64",
    HouseholderF64 "householder_f64",
    TridiagonalF64 "tridiagonal_f64",
    SparseF64 "sparse_f64",
}

impl Shader {
    /// That of its file.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Its twin that computes in double.
    pub fn in_double(self) -> Self {
        match self {
            Self::Map | Self::MapRare => Self::MapF64,
            Self::Iota => Self::IotaF64,
            Self::Transpose => Self::TransposeF64,
            Self::Reduce => Self::ReduceF64,
            Self::Scan => Self::ScanF64,
            Self::GetRows => Self::GetRowsF64,
            Self::Scatter => Self::ScatterF64,
            Self::ScatterAdd => Self::ScatterAddF64,
            Self::Thin => Self::ThinF64,
            Self::Gemm => Self::GemmF64,
            Self::Dot => Self::DotF64,
            Self::Cholesky => Self::CholeskyF64,
            Self::Substitute => Self::SubstituteF64,
            Self::Eliminate => Self::EliminateF64,
            Self::Swap => Self::SwapF64,
            Self::Householder => Self::HouseholderF64,
            Self::Tridiagonal => Self::TridiagonalF64,
            Self::Fourier => Self::FourierF64,
            Self::Sparse => Self::SparseF64,
            // These handle doubles as bits.
            Self::Sort | Self::RadixSort | Self::Largest => self,
            _ => unreachable!("{self:?} is given no doubles"),
        }
    }

    /// Whether it includes `epilogue.glsl`.
    pub fn has_epilogue(self) -> bool {
        use Shader::*;
        matches!(self, Dot | DotBlocks | DotBytes | DotRow | Thin | Gemm | GemmBlocks | GemmBytes)
            || matches!(self, Norm | Convolve | FilterGradient)
            || self.is_coopmat_product()
    }

    fn is_coopmat_product(self) -> bool {
        use Shader::{CoopmatBf16, CoopmatBlocks, CoopmatConvolve, CoopmatConvolveBf16, CoopmatF16, CoopmatSplit};
        matches!(self, CoopmatF16 | CoopmatBf16 | CoopmatSplit | CoopmatBlocks | CoopmatConvolve | CoopmatConvolveBf16)
    }

    /// Whether it is written for whole subgroups of the device's smallest size.
    fn needs_subgroups(self) -> bool {
        self.is_coopmat_product() || matches!(self, Self::CoopmatAttention | Self::CoopmatAttentionBf16 | Self::DotRow)
    }
}

/// A shader, with its specialisation constants in the order of their ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub shader: Shader,
    pub constants: Vec<u32>,
    /// The element-wise functions that those constants choose.
    pub functions: FunctionSet,
    /// For the shader of a fusion, the calls that make it up.
    pub body: Option<Arc<Body>>,
}

struct Pipeline {
    owned: Owned<vk::Pipeline>,
    allowance: Arc<Allowance>,
}

pub struct Pipelines {
    made: Mutex<HashMap<Variant, Pipeline>>,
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

    /// A pipeline for each, which lives as long as this cache. A driver may take a good part of a second for each that
    /// is new, so several threads make them. This one calls `check` after each.
    pub fn get_all<'a>(
        &self,
        variants: impl Iterator<Item = &'a Variant> + Clone,
        check: fn() -> Result<()>,
    ) -> Result<Vec<(vk::Pipeline, Arc<Allowance>)>> {
        let made = lock(&self.made);
        let missing: HashSet<&Variant> = variants.clone().filter(|variant| !made.contains_key(variant)).collect();
        drop(made);
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(missing.len());
        let queue = Mutex::new(Vec::from_iter(missing));
        let work = |check: fn() -> Result<()>| {
            let outcome = std::iter::from_fn(|| lock(&queue).pop())
                .try_for_each(|variant| self.make(variant).and_then(|()| check()));
            outcome.inspect_err(|_| lock(&queue).clear())
        };
        std::thread::scope(|scope| {
            let spawn =
                |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || work(|| Ok(()))).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            let joined =
                |helper: ScopedJoinHandle<_>| helper.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
            work(check).and(helpers.into_iter().try_for_each(joined))
        })?;
        let made = lock(&self.made);
        Ok(variants.map(|variant| &made[variant]).map(|one| (one.owned.handle, one.allowance.clone())).collect())
    }

    fn make(&self, variant: &Variant) -> Result<()> {
        let code = ash::util::read_spv(&mut Cursor::new(variant.shader.spirv())).expect("built-in shaders are SPIR-V");
        let code = variant.body.as_ref().map(|body| body.link(&code)).unwrap_or(code);
        let code = prune_tables(&code, variant.functions);
        let adapter = &self.layout.core.adapter;
        let code = if adapter.needs(Workaround::DropPrecise) { without_precise(&code) } else { code };
        let code = if adapter.needs(Workaround::SplitWideProducts) { without_wide_products(&code) } else { code };
        let entries: Vec<_> = (0..variant.constants.len() as u32)
            .map(|id| vk::SpecializationMapEntry { constant_id: id, offset: 4 * id, size: 4 })
            .collect();
        let data: Vec<u8> = variant.constants.iter().flat_map(|constant| constant.to_ne_bytes()).collect();
        let constants = vk::SpecializationInfo::default().map_entries(&entries).data(&data);
        let subgroup = variant.shader.needs_subgroups().then_some(adapter.capabilities.subgroup_min_size);
        // SAFETY: a shader is chosen only where the device has what it needs, and all use this layout.
        let pipeline = unsafe { compile(&self.layout, &code, &constants, subgroup)? };
        let allowance = Arc::new(adapter.card_units.map_or_else(Allowance::default, Allowance::for_units));
        lock(&self.made).entry(variant.clone()).or_insert(Pipeline { owned: pipeline, allowance });
        Ok(())
    }
}

/// # Safety
/// `code` is a valid compute shader for this device and layout, with the entry point `main`.
pub unsafe fn compile(
    layout: &Owned<vk::PipelineLayout>,
    code: &[u32],
    constants: &vk::SpecializationInfo,
    subgroup: Option<u32>,
) -> Result<Owned<vk::Pipeline>> {
    let core = &layout.core;
    core.check()?;
    // SAFETY: the caller's promise.
    unsafe {
        let module = core.api.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(code), None);
        let module = Owned::new(core, module, ash::Device::destroy_shader_module)?;
        let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
        let mut stage = stage.module(module.handle).name(c"main").specialization_info(constants);
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        if let Some(subgroup) = subgroup {
            size.required_subgroup_size = subgroup;
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS).push_next(&mut size);
        }
        let infos = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout.handle)];
        let made = core.api.create_compute_pipelines(core.pipeline_cache, &infos, None);
        Owned::new(core, made.map(|pipelines| pipelines[0]).map_err(|(_, code)| code), ash::Device::destroy_pipeline)
    }
}
