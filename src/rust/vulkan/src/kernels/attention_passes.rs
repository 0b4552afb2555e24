//! The passes of attention for many queries, and of its gradients. See `shaders/attention_passes.glsl`.

use ggmlrs_runtime::{DType, Kernel, Layout, Operand, Result, Task};

use super::dispatch::{Dispatches, Launch};
use super::operands::{Bound, stride};
use super::workspace::{is_aligned, padded, sliced};
use crate::pipelines::Shader;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Forward,
    Statistics,
    ByQueries,
    ByKeys,
}

/// How a shader does a pass.
pub struct Blocking {
    pub shader: Shader,
    pub invocations: usize,
    /// The own rows of a workgroup, and the other rows that it takes at a time.
    pub own: usize,
    pub block: usize,
    /// Those that follow the common ones.
    pub constants: Vec<u32>,
}

/// The features of the keys and of the values.
pub fn feature_lens(task: &Bound) -> [usize; 2] {
    [1, 2].map(|index| task.inputs[index].layout.shape[0])
}

impl Pass {
    /// The own rows of a head, and its other rows.
    pub fn rows(self, task: &Bound) -> [usize; 2] {
        let [queries, keys] = [0, 1].map(|index| task.inputs[index].layout.shape[1]);
        if self == Self::ByKeys { [keys, queries] } else { [queries, keys] }
    }
}

impl Dispatches<'_> {
    pub(super) fn attention_back(&mut self, task: &Bound) -> Result<()> {
        let queries = task.inputs[0].layout.shape[1];
        let is_cooperative = self.has_cooperative_gradient(task)?;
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
            let blocking = match is_cooperative {
                true => self.cooperative_blocking(&task, pass).expect("it was found to fit"),
                false => self.tiled_blocking(&task, pass),
            };
            self.attention_pass(&task, pass, blocking, mask.is_some());
        }
        Ok(())
    }

    /// Replaces each input whose rows are not whole, aligned quads by a view of a copy whose rows are.
    pub(super) fn align_rows(&mut self, inputs: &mut [Operand<u64>]) -> Result<()> {
        for input in inputs {
            let Layout { dtype, shape, .. } = input.layout;
            if !is_aligned(input, 4 * dtype.size()) || !shape[0].is_multiple_of(4) {
                let [copy] = self.converted([(*input, Some(padded(&input.layout, dtype, 4)))])?;
                *input = sliced(copy, 0, 0..shape[0]);
            }
        }
        Ok(())
    }

    pub(super) fn attention_pass(&mut self, task: &Bound, pass: Pass, blocking: Blocking, is_masked: bool) {
        let (scale, soft_cap, is_sloped) = match task.kernel {
            Kernel::Attention { scale, soft_cap } => (scale, soft_cap, task.inputs.len() > 4),
            Kernel::AttentionBack { scale } => (scale, 0.0, false),
            _ => unreachable!("it is a pass of attention"),
        };
        let [own, other] = pass.rows(task);
        let [key_len, value_len] = feature_lens(task);
        let sizes = [blocking.invocations, pass as usize, blocking.block, key_len, value_len].map(|n| n as u32);
        let flags = [is_masked, is_sloped, soft_cap != 0.0].map(u32::from);
        let counts = Pass::Forward.rows(task).map(|count| count as u32);
        let pitches: [u32; 6] = std::array::from_fn(|index| task.operands().nth(index).map_or(0, |x| stride(x, 1)));
        let walk = task.walk();
        self.launch(Launch {
            shader: blocking.shader,
            task,
            walk: &walk,
            constants: &[&sizes[..], &flags, &blocking.constants].concat(),
            parameters: &[&counts[..], &pitches, &[scale, soft_cap].map(f32::to_bits)].concat(),
            groups: walk.positions() * own.div_ceil(blocking.own),
            work: 4 * blocking.own * other * (key_len + value_len),
        });
    }
}
