//! Attention in one pass over the keys: the choice of a kernel, and those for a few queries and for cooperative
//! matrices 2.

use std::sync::Arc;

use ggmlrs_runtime::{DType, Kernel, Layout, Operand, Result, Task, ensure, shape_of};

use super::attention_passes::{Blocking, Pass, feature_lens};
use super::coopmat_attention;
use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, stride};
use super::products::has_narrow_output;
use super::tiled_attention;
use super::workspace::{is_aligned, padded};
use crate::checks::Family;
use crate::gpu::Gpu;
use crate::matrices::Implementation;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// Up to this many queries, each reads all keys by itself.
const MAX_FEW: usize = 8;
/// The most keys for one workgroup of those, which bounds its time and the growth of rounding errors.
const MAX_SEGMENT: usize = 1 << 12;
/// The features of a key and a value together, up to which a head counts as small.
const MAX_SMALL_HEAD: usize = 64;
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
    let [k, v] = [layouts[2], layouts[3]];
    let fits = coopmat_attention::blocking(&gpu.adapter, k.dtype, k.shape[0] + v.shape[0], Pass::Forward).is_some();
    k.dtype == v.dtype
        && k.shape[1] <= MAX_KEYS
        && match k.dtype {
            DType::F16 => may_use(Family::Coopmat2Attention) || (fits && may_use(Family::CoopmatAttention)),
            _ => fits && gpu.features.multiplies_bf16() && may_use(Family::CoopmatBf16Attention),
        }
}

/// The distances between the rows of the output and the first four inputs.
fn pitches(task: &Bound) -> [u32; 5] {
    let pitch = |operand: &Operand<u64>| match operand.layout.shape[1] {
        1 => operand.layout.shape[0].next_multiple_of(8) as u32,
        _ => stride(operand, 1),
    };
    std::array::from_fn(|index| task.operands().nth(index).map_or(0, pitch))
}

/// The features of the keys and the values, and whether there is a mask, a factor for it, and a cap.
fn shape_constants(task: &Bound, soft_cap: f32) -> [usize; 5] {
    let [key_len, value_len] = feature_lens(task);
    [key_len, value_len, (task.inputs.len() > 3).into(), (task.inputs.len() > 4).into(), (soft_cap != 0.0).into()]
}

/// The queries and the keys of a block on cooperative matrices 2, and whether no load reaches beyond its matrix.
fn tensor_side(task: &Bound, gpu: &Gpu) -> (usize, bool) {
    let [queries, keys] = Pass::Forward.rows(task);
    let [key_len, value_len] = feature_lens(task);
    let is_large = key_len + value_len <= 256 && task.walk().positions() * queries >= 512 * gpu.adapter.limits.units;
    let side = if is_large && keys.is_multiple_of(128) && queries.is_multiple_of(128) { 128 } else { 64 };
    let is_whole = keys.is_multiple_of(side)
        && (task.inputs.len() == 3 || queries.is_multiple_of(side))
        && (key_len | value_len).is_multiple_of(32);
    (side, is_whole)
}

impl Dispatches<'_> {
    /// Planning trusts a kernel whose check could not run at that time.
    fn ensure_attention(&self, has_passed: bool) -> Result<()> {
        ensure!(has_passed, Device, "{} failed its check of attention. Try again.", self.gpu.name);
        Ok(())
    }

    pub(super) fn attention(&mut self, task: &Bound, scale: f32, soft_cap: f32) -> Result<()> {
        let is_few = task.output.layout.shape[1] <= MAX_FEW;
        let is_cooperative =
            !is_few && has_cooperative_kernel(self.gpu, &task.layouts(), |family| self.may_use(family).unwrap_or(true));
        if is_cooperative && let Some(blocking) = self.plain_cooperative_blocking(task)? {
            let own = task.inputs[1].layout.dtype;
            let task = self.with_aligned_inputs(
                task,
                |index, dtype| if dtype == own || index == 3 { dtype } else { DType::F32 },
            )?;
            self.attention_pass(&task, Pass::Forward, blocking, task.inputs.len() > 3);
            Ok(())
        } else if has_narrow_output(task) {
            self.through_floats(task, |this, task| this.attention(task, scale, soft_cap))
        } else if is_few {
            self.attention_of_few(task, scale, soft_cap)
        } else if is_cooperative {
            self.tensor_attention(task, scale, soft_cap)
        } else {
            let is_tiled = tiled_attention::suits(&self.gpu.adapter, &task.kernel, &task.layouts());
            self.ensure_attention(is_tiled && self.may_use(Family::TiledAttention)?)?;
            self.tiled_attention(task)
        }
    }

    /// Unless cooperative matrices 2 are to do the task. Loads that are checked cost those their lead, and so do small
    /// heads.
    fn plain_cooperative_blocking(&self, task: &Bound) -> Result<Option<Blocking>> {
        let has_lead = tensor_side(task, self.gpu).1 && feature_lens(task).iter().sum::<usize>() > MAX_SMALL_HEAD;
        let is_plain = task.inputs[1].layout.dtype == DType::BF16
            || (!(has_lead && self.may_use(Family::Coopmat2Attention)?) && self.may_use(Family::CoopmatAttention)?);
        Ok(self.cooperative_blocking(task, Pass::Forward).filter(|_| is_plain))
    }

    /// The task with its rows aligned to 16 bytes. `wanted` gives the type for an input, from its position and its own.
    fn with_aligned_inputs(&mut self, task: &Bound, wanted: impl Fn(usize, DType) -> DType) -> Result<Bound> {
        let mut task = task.clone();
        for (index, input) in task.inputs.iter_mut().enumerate().take(4) {
            let dtype = wanted(index, input.layout.dtype);
            if dtype != input.layout.dtype || !is_aligned(input, 16) {
                [*input] = self.converted([(*input, Some(padded(&input.layout, dtype, 8)))])?;
            }
        }
        Ok(task)
    }

    /// See `shaders/tensor_attention.comp`.
    fn tensor_attention(&mut self, task: &Bound, scale: f32, soft_cap: f32) -> Result<()> {
        self.ensure_attention(self.may_use(Family::Coopmat2Attention)?)?;
        let mut task =
            self.with_aligned_inputs(task, |index, own| if index > 0 && own == DType::F16 { own } else { DType::F32 })?;
        // The rows of a tensor may not overlap.
        for input in task.inputs.iter_mut().take(4).filter(|input| input.layout.strides[1] == 0) {
            [*input] = self.converted([(*input, Some(padded(&input.layout, input.layout.dtype, 8)))])?;
        }
        let task = &task;
        let [queries, keys] = Pass::Forward.rows(task);
        let (side, is_whole) = tensor_side(task, self.gpu);
        let constants = [2 * side, (!is_whole).into(), side, side].into_iter().chain(shape_constants(task, soft_cap));
        let walk = task.walk();
        self.launch(Launch {
            shader: Shader::TensorAttention,
            task,
            walk: &walk,
            constants: &Vec::from_iter(constants.map(|n| n as u32)),
            parameters: &[&[queries as u32, keys as u32][..], &pitches(task), &[scale, soft_cap].map(f32::to_bits)]
                .concat(),
            groups: walk.positions() * queries.div_ceil(side),
            work: side * keys * feature_lens(task).iter().sum::<usize>(),
        });
        Ok(())
    }

    /// See `shaders/attention.comp`.
    fn attention_of_few(&mut self, task: &Bound, scale: f32, soft_cap: f32) -> Result<()> {
        let [queries, keys] = Pass::Forward.rows(task);
        let [key_len, value_len] = feature_lens(task);
        let heads = task.walk().positions();
        // As many keys as an invocation can hold its share of the values for.
        let block = (16 * (4 * GROUP_SIZE / value_len)).clamp(64, GROUP_SIZE) / 64 * 64;
        let wanted = if keys <= 2 * block { 1 } else { 2 * self.gpu.adapter.limits.units / (queries * heads) };
        // A smaller block lets more workgroups share a few keys.
        let block = if wanted > 1 { block.min(keys.div_ceil(wanted).next_multiple_of(64)) } else { block };
        let segment_len = keys.div_ceil(wanted.max(1)).min(MAX_SEGMENT).next_multiple_of(block);
        let segments = keys.div_ceil(segment_len);

        let mut task = task.clone();
        self.align_rows(&mut task.inputs[..3])?;
        let rows = if segments > 1 { segments * queries * heads } else { 0 };
        let [parts] = self.reserve([Layout::packed(DType::F32, shape_of([value_len + 4, rows]))])?;
        let walk = task.walk();
        let settings = [scale, soft_cap].map(f32::to_bits);
        let constants = [GROUP_SIZE, 1, 0, 0]
            .into_iter()
            .chain(shape_constants(&task, soft_cap))
            .chain([block, (segments > 1).into()]);
        let counts = [queries, keys, segments, segment_len];
        let mask_stride = task.inputs.get(3).map_or(0, |mask| stride(mask, 0));
        self.launch(Launch {
            shader: Shader::Attention,
            task: &Task { output: if segments > 1 { parts } else { task.output }, ..task.clone() },
            walk: &walk,
            constants: &Vec::from_iter(constants.map(|n| n as u32)),
            parameters: &[&counts.map(|n| n as u32)[..], &pitches(&task), &[mask_stride], &settings].concat(),
            groups: heads * queries * segments,
            work: segment_len * (key_len + value_len) * ELEMENT_WORK,
        });
        if segments > 1 {
            self.launch(Launch {
                shader: Shader::JoinAttention,
                task: &Task { inputs: vec![parts], ..task.clone() },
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
