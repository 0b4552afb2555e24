//! Which tasks the shaders can do, and the dispatches that each becomes.

mod attention;
mod attention_passes;
mod blocks;
mod bytes;
mod convolve;
mod cooperative;
mod coopmat_attention;
mod dispatch;
mod dot_row;
mod fourier;
mod fused;
mod indexed;
mod map;
mod max_pool;
mod operands;
mod ordering;
mod panels;
mod products;
mod program;
mod rows;
mod scatter_add;
mod sparse;
mod split;
mod thin;
mod tiled_attention;
mod tiles;
mod workspace;

use std::collections::HashMap;
use std::sync::Arc;

use ggmlrs_runtime::{DType, Function, Kernel, Layout, Memory, Operand, Program, RANK, Result, Task, ensure};

pub use self::cooperative::rounds_product_to;
pub use self::coopmat_attention::has_coopmat_attention;
use self::dispatch::links;
pub use self::dispatch::{Code, Dispatch, Dispatches, Link};
pub use self::fused::{Body, uses_doubles};
pub use self::operands::address;
use self::operands::{Bound, allocation, can_index, footprint};
pub use self::ordering::has_radix_sort;
pub use self::tiled_attention::has_tiled_attention;
use crate::checks::Family;
use crate::custom::shader_of;
use crate::gpu::Gpu;
use crate::matrices::Implementation;
use crate::pipelines::Shader;

pub fn supports(gpu: &Arc<Gpu>, implementation: Implementation, kernel: &Kernel, layouts: &[Layout]) -> bool {
    // A user's shader sees only bytes.
    let needs_doubles = match kernel {
        Kernel::Custom(_) => false,
        Kernel::Fused(fusion) => uses_doubles(fusion),
        _ => layouts.iter().any(is_double),
    };
    if needs_doubles && !(gpu.adapter.capabilities.doubles && takes_doubles(kernel, layouts)) {
        return false;
    }
    // Only the kernels that move any type can be given I64 as values. To the others it is an index or a count.
    let values = match kernel {
        Kernel::Map(_) | Kernel::Iota => layouts,
        Kernel::GetRows | Kernel::Scatter { .. } => &layouts[..2],
        Kernel::Quantise if !blocks::can_encode(layouts[0].dtype) => return false,
        Kernel::Attention { .. } if !attention::has_kernel(gpu, implementation, kernel, layouts) => return false,
        Kernel::AttentionBack { .. } if !tiled_attention::suits(&gpu.adapter, kernel, layouts) => return false,
        &Kernel::MatMulWithPrologue(prologue) if !blocks::takes_prologue(prologue, &layouts[1]) => return false,
        // It cuts its sums into parts by itself.
        Kernel::FilterGradient(_) if layouts[0].shape[2] > 1 => return false,
        &Kernel::Panel(panel) if !panels::has_kernel(panel, layouts) => return false,
        Kernel::Fourier if !fourier::has_kernel(&gpu.adapter, layouts) => return false,
        Kernel::RadixPass { .. } if !has_radix_sort(&gpu.adapter) => return false,
        Kernel::MaxPool(window) if !max_pool::has_kernel(window) => return false,
        _ if kernel.is_only_for_cpu() => return false,
        _ => &[],
    };
    let can_move = |dtype: DType| dtype.is_real() || dtype.is_quantised() || dtype == DType::I32;
    let takes = |dtype: DType| match dtype {
        DType::Bool => matches!(kernel, Kernel::Map(_)),
        DType::U8 => matches!(kernel, Kernel::Map(_) | Kernel::GetRows),
        _ => can_move(dtype),
    };
    // Shaders encode a byte as they do a boolean, so they can only copy one.
    let copies_bytes = layouts.get(1).is_some_and(|input| input.dtype == DType::U8)
        && !matches!(kernel, Kernel::Map(program) if !program.0.is_empty());
    (layouts[0].dtype != DType::U8 || copies_bytes)
        && values.iter().all(|layout| takes(layout.dtype))
        && layouts.iter().all(can_index)
        && Family::needed_for(kernel, layouts).is_none_or(|family| gpu.may_trust(family))
}

pub fn is_double(layout: &Layout) -> bool {
    layout.dtype == DType::F64
}

/// Whether a shader does this in double.
fn takes_doubles(kernel: &Kernel, layouts: &[Layout]) -> bool {
    match kernel {
        Kernel::Map(_) | Kernel::Fused(_) | Kernel::Iota | Kernel::SparseProduct | Kernel::Panel(_) => true,
        Kernel::Fourier | Kernel::RadixPass { .. } => true,
        Kernel::ArgMax | Kernel::Largest | Kernel::Top { .. } | Kernel::Sort { .. } | Kernel::Merge { .. } => true,
        Kernel::GetRows | Kernel::Scatter { .. } => layouts[..2].iter().all(is_double),
        Kernel::Reduce { .. } | Kernel::Scan(_) | Kernel::MatMul(_) | Kernel::Distance => layouts.iter().all(is_double),
        _ => false,
    }
}

impl<'a> Dispatches<'a> {
    pub fn new(gpu: &'a Arc<Gpu>, implementation: Implementation, tasks: &[Task<Arc<dyn Memory>>]) -> Result<Self> {
        gpu.check()?;
        for family in tasks.iter().filter_map(|task| Family::needed_for(&task.kernel, &task.layouts())) {
            ensure!(gpu.trusts(family)?, Device, "{} failed its check of {}. Try again.", gpu.name, family.name());
        }
        Self::with_all(gpu, implementation, None, tasks)
    }

    /// For the known-answer check of a family, which is used here unchecked.
    pub fn for_check(gpu: &'a Arc<Gpu>, family: Family, tasks: &[Task<Arc<dyn Memory>>]) -> Result<Self> {
        Self::with_all(gpu, family.implementation(), Some(family), tasks)
    }

    fn with_all(
        gpu: &'a Arc<Gpu>,
        implementation: Implementation,
        checking: Option<Family>,
        tasks: &[Task<Arc<dyn Memory>>],
    ) -> Result<Self> {
        let mut dispatches = Self {
            gpu,
            implementation,
            checking,
            task: 0,
            list: Vec::new(),
            status: None,
            workspace: Default::default(),
            codebooks: HashMap::new(),
        };
        for (index, task) in tasks.iter().enumerate() {
            dispatches.task = index;
            dispatches.workspace.taken = 0;
            let first = dispatches.list.len();
            let bound =
                task.map_operands(|operand| Operand { place: address(operand), offset: 0, layout: operand.layout });
            match &task.kernel {
                Kernel::Custom(custom) => {
                    let operands = task.inputs.iter().chain([&task.output]);
                    let buffers: Vec<_> = operands.map(|operand| (allocation(operand), operand.bytes())).collect();
                    dispatches.push(Dispatch {
                        task: index,
                        code: Code::Custom(shader_of(custom).bind(gpu, &buffers)?),
                        record: Vec::new(),
                        links: Vec::new(),
                        groups: 1,
                        work: 0,
                        footprint: footprint(&bound),
                    });
                }
                _ => dispatches.add(&bound)?,
            }
            dispatches.spoil_for_tests(first, bound.output);
            for dispatch in &mut dispatches.list[first..] {
                dispatch.links.extend(links(&dispatch.record, index, &bound));
            }
        }
        Ok(dispatches)
    }

    /// Adds 1 to the first element of a task's output, if a test has made one of its shaders wrong. Its dispatches are
    /// those from `first` on.
    fn spoil_for_tests(&mut self, first: usize, output: Operand<u64>) {
        let is_wrong = |dispatch: &Dispatch| match &dispatch.code {
            Code::BuiltIn(variant) => self.gpu.adapter.wrong_shaders.iter().any(|name| name == variant.shader.name()),
            Code::Custom(_) => false,
        };
        if self.list[first..].iter().any(is_wrong) {
            let element = Operand { layout: Layout::packed(output.layout.dtype, [1; RANK]), ..output };
            let add_one = Program::single(Function::Scale, [1.0; 2]);
            self.map(&Task::new(Kernel::Map(add_one.clone()), element, vec![element]), &add_one);
        }
    }

    fn add(&mut self, task: &Bound) -> Result<()> {
        match task.kernel.without_epilogue() {
            Kernel::Map(program) => self.map(task, program),
            Kernel::Fused(fusion) => self.fused(task, fusion)?,
            Kernel::Iota => self.iota(task),
            &Kernel::Random { draws } => self.random(task, draws),
            Kernel::Quantise => self.quantise(task),
            Kernel::Dequantise => self.dequantise(task)?,
            Kernel::GetRows if task.inputs[0].layout.dtype.is_quantised() => self.dequantise(task)?,
            &Kernel::Reduce { reduction, scale } => self.reduce(task, reduction, scale),
            &Kernel::SoftMax { masked } => self.whole_rows(task, Shader::SoftMax, &[masked.into()], &[]),
            &Kernel::Scan(reduction) => self.scan(task, reduction),
            Kernel::ArgMax | Kernel::Largest => self.largest(task),
            &Kernel::Top { block_len } => self.top(task, block_len)?,
            Kernel::Distance => self.tiled_product(task)?,
            Kernel::Sort { .. } | Kernel::Merge { .. } => self.sort(task),
            &Kernel::RadixPass { pass, descending } => self.radix_pass(task, pass, descending)?,
            Kernel::Fourier => self.fourier(task)?,
            Kernel::MaxPool(window) => self.max_pool(task, window)?,
            Kernel::CountEqual => self.count_equal(task),
            Kernel::Scatter { add: false } => self.scatter(task, false)?,
            Kernel::Scatter { add: true } => self.scatter_add(task)?,
            Kernel::PickedMatMul => self.picked_product(task)?,
            &Kernel::Norm { centre, epsilon } => self.norm(task, centre, epsilon),
            Kernel::GetRows => self.get_rows(task)?,
            &Kernel::MatMul(precision) => self.product(task, precision)?,
            &Kernel::Attention { scale, soft_cap } => self.attention(task, scale, soft_cap)?,
            Kernel::Convolve(window) => self.convolve(task, window)?,
            Kernel::FilterGradient(window) => self.filter_gradient(task, window)?,
            Kernel::AttentionBack { .. } => self.attention_back(task)?,
            Kernel::MatMulWithPrologue(_) => self.dot_blocks(task, &task.walk(), None)?,
            Kernel::SparseProduct => self.sparse_product(task),
            &Kernel::Panel(panel) => self.panel(task, panel)?,
            Kernel::Strips(_)
            | Kernel::Scalar(_)
            | Kernel::Spectral(_)
            | Kernel::Depthwise(_)
            | Kernel::PickTaps(_)
            | Kernel::ByteMatMul
            | Kernel::Nested(_) => {
                unreachable!("no GPU is given it")
            }
            Kernel::WithEpilogue(..) => unreachable!("a kernel has only one epilogue"),
            Kernel::Custom(_) => unreachable!("a user's shader is bound to buffers, not to addresses"),
        }
        Ok(())
    }
}
