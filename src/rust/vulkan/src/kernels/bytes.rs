//! Products of quantised rows with many others, by integer dot products. See `shaders/gemm_bytes.comp`.

use ggmlrs_runtime::{Axis, DType, Kernel, Layout, MAX_OPERANDS, Operand, Result, Task};

use super::blocks::{RUN, block_constants};
use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::{Bound, has_quads, stride, strides_of};
use super::products::extents;
use super::tiles::{Sums, Tile, has_output_quads};
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// The words of a run that has been rounded.
const RUN_WORDS: usize = 12;
const MIN_SHARED_BYTES: u32 = 32 << 10;

impl Dispatches<'_> {
    /// False if the product is not one for this kernel.
    pub(super) fn byte_product(&mut self, task: &Bound) -> Result<bool> {
        let (rows, depth) = extents(task);
        let [a, b] = [task.inputs[0], task.inputs[1]];
        let rounded = Layout::packed(DType::I32, b.layout.with_extent(0, depth / RUN * RUN_WORDS).shape);
        let suits = depth > 0
            && a.layout.block_axis() == 0
            && self.gpu.adapter.driver_limits.max_compute_shared_memory_size >= MIN_SHARED_BYTES
            && self.has_room(&[rounded]);
        if !suits || !self.may_round_to_bytes(task)? {
            return Ok(false);
        }
        let [rounded] = self.reserve([rounded])?;
        self.round_to_bytes(b, rounded);
        let mut task = task.clone();
        task.inputs[1] = rounded;

        let batches = &task.walk();
        let tile = Tile { invocations: 128, size: [128, 64], slab: 2 * RUN, speed: 200 };
        let division = self.divide(Sums::of_floats(rows, depth, batches.positions()), &[tile]);
        let codebook = self.codebook(&task)?;
        let pitches = [stride(&a, 1), stride(&rounded, 1)];
        self.by_stretches(&task, division, |this, task, stretch| {
            this.launch(Launch {
                shader: Shader::GemmBytes,
                task,
                walk: batches,
                constants: &[&tile.constants()[..], &[has_output_quads(task, rows[0])], &block_constants(task)]
                    .concat(),
                parameters: &[&codebook[..], &division.parameters(rows, batches.positions(), stretch), &pitches]
                    .concat(),
                groups: division.groups(),
                work: division.work(stretch, 1),
            });
        })?;
        Ok(true)
    }

    /// It does nothing if `copy` still holds the result.
    fn round_to_bytes(&mut self, source: Operand<u64>, copy: Operand<u64>) {
        if self.workspace.has_copy(source, copy) {
            return;
        }
        let task = Task::new(Kernel::Quantise, copy, vec![source]);
        let mut runs = task.walk();
        let mut strides = [0; MAX_OPERANDS];
        strides[1] = RUN * source.layout.strides[0];
        runs.axes.insert(0, Axis { extent: source.layout.shape[0] / RUN, strides });
        self.launch(Launch {
            shader: Shader::RoundToBytes,
            task: &task,
            walk: &runs,
            constants: &[has_quads(&source, source.layout.strides[0], strides_of(&runs.axes, 1)).into()],
            parameters: &[runs.positions() as u32, stride(&source, 0)],
            groups: runs.positions().div_ceil(GROUP_SIZE),
            work: 2 * RUN * GROUP_SIZE * ELEMENT_WORK,
        });
        self.workspace.copies.push([source, copy]);
    }
}
