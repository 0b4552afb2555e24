//! Attention for many queries in plain arithmetic, and its gradients. See `shaders/tiled_attention.comp`.

use ggmlrs_runtime::{Kernel, Layout, Result};

use super::attention_passes::{Blocking, Pass, feature_lens};
use super::dispatch::Dispatches;
use super::operands::Bound;
use super::workspace::is_aligned;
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
    pub(super) fn tiled_attention(&mut self, task: &Bound) -> Result<()> {
        let mut task = task.clone();
        let rows = task.inputs.len().min(4);
        self.align_rows(&mut task.inputs[..rows])?;
        self.attention_pass(&task, Pass::Forward, self.tiled_blocking(&task, Pass::Forward), task.inputs.len() > 3);
        Ok(())
    }

    pub(super) fn tiled_blocking(&self, task: &Bound, pass: Pass) -> Blocking {
        let adapter = &self.gpu.adapter;
        let [_, value_len] = feature_lens(task);
        let [_, other] = pass.rows(task);
        // Longer blocks take fewer reads of shared memory, but more registers, and are less often closed by a mask.
        let is_long = pass == Pass::Forward && adapter.has_many_registers && value_len <= 128 && other > FEW_OTHER_ROWS;
        let fitted = |block: usize| Some([block, slab_for(adapter, block, value_len)?]);
        let long = fitted(2 * OWN_ROWS).filter(|_| is_long);
        let [block, slab] = long.or(fitted(OWN_ROWS)).expect("it was found to suit");
        let output_quads = is_aligned(&task.output, 16) && value_len.is_multiple_of(4);
        let constants = vec![slab as u32, output_quads.into()];
        Blocking { shader: Shader::TiledAttention, invocations: INVOCATIONS, own: OWN_ROWS, block, constants }
    }
}
