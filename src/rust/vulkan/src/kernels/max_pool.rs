//! The maxima of a sliding window, and their gradient. See `shaders/max_pool.comp`.

use ggmlrs_runtime::{DType, Layout, Operand, Result, Task, Window};

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::Bound;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

/// Those of an invocation.
const PLANES: usize = 4;
/// The shader unrolls its loops over the window.
const MAX_TAPS: usize = 25;

#[derive(Clone, Copy)]
enum Stage {
    Maxima,
    Shares,
    Gradient,
}

pub fn has_kernel(window: &Window) -> bool {
    window.taps() <= MAX_TAPS
}

impl Dispatches<'_> {
    pub(super) fn max_pool(&mut self, task: &Bound, window: &Window) -> Result<()> {
        let data = task.inputs[0];
        let Some(&cotangent) = task.inputs.get(1) else {
            self.pooling_stage(Stage::Maxima, task, task.output, window);
            return Ok(());
        };
        let [shares] = self.reserve([Layout::packed(DType::I64, cotangent.layout.shape)])?;
        self.pooling_stage(Stage::Shares, &Task { output: shares, ..task.clone() }, shares, window);
        self.pooling_stage(Stage::Gradient, &Task { inputs: vec![data, shares], ..task.clone() }, shares, window);
        Ok(())
    }

    /// `pooled` has an element for each position of the window.
    fn pooling_stage(&mut self, stage: Stage, task: &Bound, pooled: Operand<u64>, window: &Window) {
        let plane = |Layout { shape, .. }: Layout| [shape[0], if window.axes == 2 { shape[1] } else { 1 }];
        let area: usize = plane(task.output.layout).iter().product();
        let planes = task.output.layout.elements() / area;
        let pairs = [plane(task.inputs[0].layout), plane(pooled.layout), window.padding.map(|both| both / 2)];
        let words = |first: usize, pairs: &[[usize; 2]]| {
            Vec::from_iter(std::iter::once(&first).chain(pairs.as_flattened()).map(|&n| n as u32))
        };
        self.launch(Launch {
            shader: Shader::MaxPool,
            task,
            walk: &task.walk(),
            constants: &words(stage as usize, &[window.size, window.stride]),
            parameters: &words(planes, &pairs),
            groups: (area * planes.div_ceil(PLANES)).div_ceil(GROUP_SIZE),
            work: GROUP_SIZE * PLANES * (1 + window.taps()) * ELEMENT_WORK,
        });
    }
}
