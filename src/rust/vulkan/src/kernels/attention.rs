//! Attention in one pass over the keys: the choice of a kernel, and those for a few queries and for cooperative
//! matrices.

use std::sync::Arc;

use ggmlrs_runtime::{DType, Kernel, Layout, Operand, RANK, Result, Task, ensure, shape_of};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use super::tiled_attention;
use super::workspace::{is_aligned, padded};
use crate::adapter::Adapter;
use crate::checks::Family;
use crate::gpu::Gpu;
use crate::matrices::Implementation;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// Up to this many queries, each reads all keys by itself.
const MAX_FEW: usize = 8;
/// The most keys for one workgroup of those, which bounds its time and the growth of rounding errors.
const MAX_SEGMENT: usize = 1 << 12;
/// A workgroup on cooperative matrices cannot be cut short, and goes through all keys.
const MAX_KEYS: usize = 1 << 18;

/// `layouts` are those of the output, the queries, the keys and the values, and of any more inputs.
pub fn has_kernel(gpu: &Arc<Gpu>, implementation: Implementation, kernel: &Kernel, layouts: &[Layout]) -> bool {
    layouts[0].shape[1] <= MAX_FEW
        || has_cooperative_kernel(gpu, layouts, |family| {
            implementation >= family.implementation() && gpu.may_trust(family)
        })
        || (tiled_attention::suits(&gpu.adapter, kernel, layouts) && gpu.may_trust(Family::TiledAttention))
}

fn has_cooperative_kernel(gpu: &Gpu, layouts: &[Layout], may_use: impl Fn(Family) -> bool) -> bool {
    let halves = layouts[2..4].iter().all(|layout| layout.dtype == DType::F16) && layouts[2].shape[1] <= MAX_KEYS;
    let fits = coopmat_block(&gpu.adapter, layouts[2].shape[0] + layouts[3].shape[0]).is_some();
    halves && (may_use(Family::Coopmat2Attention) || (fits && may_use(Family::CoopmatAttention)))
}

/// Whether it can run `shaders/coopmat_attention.comp` at all. With the least shared memory that cooperative matrices
/// are used with, heads of 64 fit if any do.
pub fn has_coopmat_attention(adapter: &Adapter) -> bool {
    coopmat_block(adapter, 128).is_some()
}

/// The invocations, queries and keys of `shaders/coopmat_attention.comp`, for keys and values that have these features
/// together. None if the device cannot run it.
fn coopmat_block(adapter: &Adapter, features: usize) -> Option<[usize; 3]> {
    let capabilities = &adapter.capabilities;
    let [rows, ..] = adapter.matrices.f16?;
    let subgroup = capabilities.subgroup_min_size as usize;
    let keys = 32;
    let invocations = 4 * subgroup;
    let queries = invocations / subgroup * rows as usize;
    let sharers = subgroup / rows as usize;
    let bytes = keys * (2 * features + 32) + queries * (4 * keys + 20);
    let fits = bytes <= adapter.driver_limits.max_compute_shared_memory_size as usize;
    (fits && capabilities.subgroup_shuffle && (1..=keys / 8).contains(&sharers)).then_some([invocations, queries, keys])
}

/// The distances between the rows of the output and the first four inputs.
fn pitches(task: &Bound) -> [u32; 5] {
    let pitch = |operand: &Operand<u64>| match operand.layout.shape[1] {
        1 => operand.layout.shape[0].next_multiple_of(8) as u32,
        _ => stride(operand, 1),
    };
    std::array::from_fn(|index| task.operands().nth(index).map_or(0, pitch))
}

impl Dispatches<'_> {
    /// Planning trusts a kernel whose check could not run at that time.
    fn ensure_attention(&self, has_passed: bool) -> Result<()> {
        ensure!(has_passed, Device, "{} failed its check of attention. Try again.", self.gpu.name);
        Ok(())
    }

    pub(super) fn attention(&mut self, task: &Bound, scale: f32, soft_cap: f32) -> Result<()> {
        let queries = task.output.layout.shape[1];
        let heads = task.walk().positions();
        let keys = task.inputs[1].layout.shape[1];
        let [key_len, value_len] = [1, 2].map(|index| task.inputs[index].layout.shape[0]);
        let few = queries <= MAX_FEW;
        if !few && !has_cooperative_kernel(self.gpu, &task.layouts(), |family| self.may_use(family).unwrap_or(true)) {
            let is_tiled = tiled_attention::suits(&self.gpu.adapter, &task.kernel, &task.layouts());
            self.ensure_attention(is_tiled && self.may_use(Family::TiledAttention)?)?;
            return self.tiled_attention(task, scale, soft_cap);
        }
        // As many keys as an invocation can hold its share of the values for.
        let block = (16 * (4 * GROUP_SIZE / value_len)).clamp(64, GROUP_SIZE) / 64 * 64;
        let wanted = if keys <= 2 * block { 1 } else { 2 * self.gpu.adapter.limits.units / (queries * heads) };
        // A smaller block lets more workgroups share a few keys.
        let block = if wanted > 1 { block.min(keys.div_ceil(wanted).next_multiple_of(64)) } else { block };
        let segment_len = keys.div_ceil(wanted.max(1)).min(MAX_SEGMENT).next_multiple_of(block);
        let segments = if few { keys.div_ceil(segment_len) } else { 1 };

        let mut room = [Layout::packed(DType::F32, [0; RANK]); 5];
        for (index, input) in task.inputs.iter().enumerate().take(if few { 3 } else { 4 }) {
            let own = input.layout.dtype;
            let dtype = if few || (index > 0 && own == DType::F16) { own } else { DType::F32 };
            if own != dtype || !is_aligned(input, if few { 4 * own.size() } else { 16 }) {
                room[index] = padded(&input.layout, dtype, 8);
            }
        }
        if segments > 1 {
            room[4] = Layout::packed(DType::F32, shape_of([value_len + 4, segments * queries * heads]));
        }
        let room = self.reserve(room)?;
        let mut task = task.clone();
        for (input, copy) in task.inputs.iter_mut().zip(&room[..4]).filter(|(_, copy)| !copy.layout.is_empty()) {
            self.convert(*input, *copy);
            *input = *copy;
        }

        let walk = task.walk();
        let settings = [scale, soft_cap].map(f32::to_bits);
        let shape = [
            key_len,
            value_len,
            (task.inputs.len() > 3).into(),
            (task.inputs.len() > 4).into(),
            (soft_cap != 0.0).into(),
        ];
        if !few {
            let large = key_len + value_len <= 256 && heads * queries >= 512 * self.gpu.adapter.limits.units;
            let side = if large && keys.is_multiple_of(128) && queries.is_multiple_of(128) { 128 } else { 64 };
            let whole = keys.is_multiple_of(side)
                && (task.inputs.len() == 3 || queries.is_multiple_of(side))
                && (key_len | value_len).is_multiple_of(32);
            let mut plain = coopmat_block(&self.gpu.adapter, key_len + value_len).zip(self.gpu.adapter.matrices.f16);
            // Loads that are checked cost cooperative matrices 2 their lead.
            if plain.is_none()
                || (whole && self.may_use(Family::Coopmat2Attention)?)
                || !self.may_use(Family::CoopmatAttention)?
            {
                self.ensure_attention(self.may_use(Family::Coopmat2Attention)?)?;
                plain = None;
            }
            let (shader, own, pieces) = match plain {
                Some(([invocations, queries, keys], pieces)) => {
                    let subgroup = self.gpu.adapter.capabilities.subgroup_min_size as usize;
                    (Shader::CoopmatAttention, [invocations, subgroup, queries, keys], pieces)
                }
                None => (Shader::TensorAttention, [2 * side, (!whole).into(), side, side], [0; 3]),
            };
            self.launch(Launch {
                shader,
                task: &task,
                walk: &walk,
                constants: &Vec::from_iter(own.into_iter().chain(shape).map(|n| n as u32).chain(pieces)),
                parameters: &[&[queries as u32, keys as u32][..], &pitches(&task), &settings].concat(),
                groups: heads * queries.div_ceil(own[2]),
                work: own[2] * keys * (key_len + value_len),
            });
            return Ok(());
        }

        let constants = [GROUP_SIZE, 1, 0, 0].into_iter().chain(shape).chain([block, (segments > 1).into()]);
        let counts = [queries, keys, segments, segment_len];
        let mask_stride = task.inputs.get(3).map_or(0, |mask| stride(mask, 0));
        self.launch(Launch {
            shader: Shader::Attention,
            task: &Task { output: if segments > 1 { room[4] } else { task.output }, ..task.clone() },
            walk: &walk,
            constants: &Vec::from_iter(constants.map(|n| n as u32)),
            parameters: &[&counts.map(|n| n as u32)[..], &pitches(&task), &[mask_stride], &settings].concat(),
            groups: heads * queries * segments,
            work: segment_len * (key_len + value_len) * ELEMENT_WORK,
        });
        if segments > 1 {
            self.launch(Launch {
                shader: Shader::JoinAttention,
                task: &Task { inputs: vec![room[4]], ..task.clone() },
                walk: &walk,
                constants: &[],
                parameters: &[
                    (heads * queries) as u32,
                    queries as u32,
                    segments as u32,
                    value_len as u32,
                    pitches(&task)[0],
                ],
                groups: (heads * queries * value_len / 4).div_ceil(GROUP_SIZE),
                work: 4 * GROUP_SIZE * segments * ELEMENT_WORK,
            });
        }
        Ok(())
    }
}
