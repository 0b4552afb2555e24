//! Attention and its gradients on KHR cooperative matrices. See `shaders/coopmat_attention.glsl`.

use ggmlrs_runtime::{DType, Result};

use super::attention_passes::{Blocking, Pass, feature_lens};
use super::dispatch::Dispatches;
use super::operands::Bound;
use super::workspace::is_aligned;
use crate::adapter::Adapter;
use crate::checks::Family;
use crate::pipelines::Shader;

const SUBGROUPS: usize = 4;
const BLOCK: usize = 32;
/// The features of a key and a value together, up to which a block may be twice as long.
const MAX_LIGHT_FEATURES: usize = 128;
/// Each pass of a gradient holds several matrices of this many features in its registers.
const MAX_BACK_FEATURES: usize = 128;

/// Whether the device can run it at all. With the least shared memory that cooperative matrices are used with, heads
/// of 64 fit if any do.
pub fn has_coopmat_attention(adapter: &Adapter, dtype: DType) -> bool {
    let last = if dtype == DType::BF16 { Pass::ByKeys } else { Pass::Forward };
    blocking(adapter, dtype, 128, last).is_some()
}

/// For keys and values of a type that have these features together. None if the device cannot run it.
pub fn blocking(adapter: &Adapter, dtype: DType, features: usize, pass: Pass) -> Option<Blocking> {
    let (shader, pieces) = match dtype {
        DType::F16 => (Shader::CoopmatAttention, adapter.matrices.f16?),
        DType::BF16 => (Shader::CoopmatAttentionBf16, adapter.matrices.bf16?),
        _ => return None,
    };
    let subgroup = adapter.capabilities.subgroup_min_size as usize;
    let own = SUBGROUPS * pieces[0] as usize;
    let sharers = subgroup / pieces[0] as usize;
    let sides = if pass == Pass::Forward { 1 } else { 2 };
    let fits = |&block: &usize| {
        let bytes = block * (2 * features + 48) + own * (sides * (4 * block + 16) + 4);
        bytes <= adapter.driver_limits.max_compute_shared_memory_size as usize
    };
    // A longer block takes fewer barriers, and more registers.
    let is_light = pass == Pass::Forward && features <= MAX_LIGHT_FEATURES && adapter.has_many_registers;
    let block = Some(2 * BLOCK).filter(|_| is_light).into_iter().chain([BLOCK]).find(fits)?;
    (adapter.capabilities.subgroup_shuffle && (1..=BLOCK / 8).contains(&sharers)).then(|| Blocking {
        shader,
        invocations: SUBGROUPS * subgroup,
        own,
        block,
        constants: [subgroup as u32].into_iter().chain(pieces).collect(),
    })
}

impl Dispatches<'_> {
    pub(super) fn cooperative_blocking(&self, task: &Bound, pass: Pass) -> Option<Blocking> {
        blocking(&self.gpu.adapter, task.inputs[1].layout.dtype, feature_lens(task).iter().sum(), pass)
    }

    /// Only BF16 has the range that cotangents need.
    pub(super) fn has_cooperative_gradient(&self, task: &Bound) -> Result<bool> {
        let types = Vec::from_iter(task.inputs[..4].iter().map(|input| input.layout.dtype));
        let features = feature_lens(task)[0];
        let suits = types[1..3] == [DType::BF16; 2]
            && types.iter().all(|&dtype| dtype == DType::BF16 || dtype == DType::F32)
            && task.inputs[..4].iter().chain([&task.output]).all(|operand| is_aligned(operand, 16))
            && features.is_multiple_of(16)
            && features <= MAX_BACK_FEATURES
            && self.multiplies(DType::BF16)
            && self.cooperative_blocking(task, Pass::ByKeys).is_some();
        Ok(suits && self.may_use(Family::CoopmatBf16Attention)?)
    }
}
