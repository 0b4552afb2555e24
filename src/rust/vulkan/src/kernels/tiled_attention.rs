//! Attention for many queries in plain arithmetic, and its gradients. See `shaders/tiled_attention.comp`.

use ggmlrs_runtime::{DType, Kernel, Layout, Operand, Result, Task};

use super::dispatch::{Dispatches, Launch};
use super::operands::{Bound, stride};
use super::workspace::{is_aligned, padded, sliced};
use crate::adapter::Adapter;
use crate::pipelines::Shader;

const INVOCATIONS: usize = 128;
/// The queries, or the keys, of a workgroup.
const OWN_ROWS: usize = 64;
/// A workgroup goes through all the other rows, and adds up their terms one after another.
const MAX_OTHER_ROWS: usize = 1 << 15;
/// Beyond this many of those, products are faster unless the workgroups fill the device.
const FEW_OTHER_ROWS: usize = 512;
/// An invocation holds its share of two gradients.
const MAX_BACK_FEATURES: usize = 128;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Statistics,
    ByQueries,
    ByKeys,
}

/// The longest slab with which blocks of this many rows fit the shared memory, for results with these features.
fn slab_for(adapter: &Adapter, block: usize, features: usize) -> Option<usize> {
    let line = (OWN_ROWS + block + 8).max(features.next_multiple_of(32) + 4);
    let bytes = |slab: usize| 4 * (2 * slab * line + block * (OWN_ROWS + 4) + 2 * OWN_ROWS + 4);
    let room = adapter.driver_limits.max_compute_shared_memory_size as usize;
    [16, 8].into_iter().find(|&slab| bytes(slab) <= room)
}

pub fn has_tiled_attention(adapter: &Adapter) -> bool {
    slab_for(adapter, OWN_ROWS, MAX_BACK_FEATURES).is_some()
}

/// Whether it suits attention, or its gradients. `layouts` are those of the output, the queries, the keys and the
/// values.
pub fn suits(adapter: &Adapter, kernel: &Kernel, layouts: &[Layout]) -> bool {
    let [queries, keys, values] = [layouts[1], layouts[2], layouts[3]];
    let heads: usize = queries.shape[2..].iter().product();
    let suits_pass = |own: Layout, other: Layout| {
        let fills = 2 * heads * own.shape[1].div_ceil(OWN_ROWS) >= adapter.limits.units;
        (1..=if fills { MAX_OTHER_ROWS } else { FEW_OTHER_ROWS }).contains(&other.shape[1])
    };
    let is_back = matches!(kernel, Kernel::AttentionBack { .. });
    slab_for(adapter, OWN_ROWS, values.shape[0]).is_some()
        && suits_pass(queries, keys)
        && (!is_back || (values.shape[0] <= MAX_BACK_FEATURES && suits_pass(keys, queries)))
}

impl Dispatches<'_> {
    pub(super) fn tiled_attention(&mut self, task: &Bound, scale: f32, soft_cap: f32) -> Result<()> {
        let lens = [1, 2].map(|index| task.inputs[index].layout.shape[0]);
        let mut task = task.clone();
        let rows = task.inputs.len().min(4);
        self.align_rows(&mut task.inputs[..rows])?;
        let [masked, sloped] = [3, 4].map(|index| task.inputs.len() > index);
        self.attention_pass(&task, Pass::Forward, lens, [masked, sloped], [scale, soft_cap]);
        Ok(())
    }

    pub(super) fn attention_back(&mut self, task: &Bound, scale: f32) -> Result<()> {
        let [features, queries, ..] = task.inputs[0].layout.shape;
        let mut inputs = task.inputs.clone();
        self.align_rows(&mut inputs)?;
        let [statistics] = self.reserve([Layout::packed(DType::F32, inputs[0].layout.with_extent(0, 4).shape)])?;
        let mask = inputs.get(4).copied();
        let inputs = [inputs[0], inputs[1], inputs[2], mask.unwrap_or(inputs[0]), inputs[3], statistics];
        let passes = [
            (Pass::Statistics, statistics, &inputs[..5]),
            (Pass::ByQueries, sliced(task.output, 1, 0..queries), &inputs),
            (Pass::ByKeys, sliced(task.output, 1, queries..task.output.layout.shape[1]), &inputs),
        ];
        for (pass, output, inputs) in passes {
            let task = Task::new(task.kernel.clone(), output, inputs.to_vec());
            self.attention_pass(&task, pass, [features; 2], [mask.is_some(), false], [scale, 0.0]);
        }
        Ok(())
    }

    /// Replaces each input whose rows are not whole, aligned quads by a copy whose rows are.
    fn align_rows(&mut self, inputs: &mut [Operand<u64>]) -> Result<()> {
        for input in inputs {
            let Layout { dtype, shape, .. } = input.layout;
            if !is_aligned(input, 4 * dtype.size()) || !shape[0].is_multiple_of(4) {
                [*input] = self.converted([(*input, Some(padded(&input.layout, dtype, 4)))])?;
            }
        }
        Ok(())
    }

    /// `lens` are the features of the keys and of the values.
    fn attention_pass(
        &mut self,
        task: &Bound,
        pass: Pass,
        lens: [usize; 2],
        [masked, sloped]: [bool; 2],
        [scale, soft_cap]: [f32; 2],
    ) {
        let adapter = &self.gpu.adapter;
        let [queries, keys] = [0, 1].map(|index| task.inputs[index].layout.shape[1]);
        let [own, other] = if pass == Pass::ByKeys { [keys, queries] } else { [queries, keys] };
        // Longer blocks take fewer reads of shared memory, but more registers, and are less often closed by a mask.
        let is_long = pass == Pass::Forward && adapter.has_many_registers && lens[1] <= 128 && other > FEW_OTHER_ROWS;
        let fitted = |block: usize| Some([block, slab_for(adapter, block, lens[1])?]);
        let long = fitted(2 * OWN_ROWS).filter(|_| is_long);
        let [block, slab] = long.or(fitted(OWN_ROWS)).expect("it was found to suit");
        let output_quads = is_aligned(&task.output, 16) && lens[1].is_multiple_of(4);
        let sizes = [INVOCATIONS, pass as usize, block, slab, lens[0], lens[1]].map(|n| n as u32);
        let flags = [masked, sloped, soft_cap != 0.0, output_quads].map(u32::from);
        let pitches: [u32; 6] = std::array::from_fn(|index| task.operands().nth(index).map_or(0, |x| stride(x, 1)));
        let walk = task.walk();
        self.launch(Launch {
            shader: Shader::TiledAttention,
            task,
            walk: &walk,
            constants: &[&sizes[..], &flags].concat(),
            parameters: &[&[queries as u32, keys as u32][..], &pitches, &[scale, soft_cap].map(f32::to_bits)].concat(),
            groups: walk.positions() * own.div_ceil(OWN_ROWS),
            work: 4 * OWN_ROWS * other * (lens[0] + lens[1]),
        });
    }
}
