//! Products with sparse matrices. See `shaders/sparse.comp`.

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::Bound;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

impl Dispatches<'_> {
    pub(super) fn sparse_product(&mut self, task: &Bound) {
        let [height, segments, ..] = task.output.layout.shape;
        let [count, width, entries] =
            [task.output.layout.elements(), task.inputs[0].layout.shape[1], task.inputs[1].layout.shape[0]];
        self.launch(Launch {
            shader: Shader::Sparse,
            task,
            walk: &task.walk(),
            constants: &[],
            parameters: &[count, height, segments, width, entries].map(|count| count as u32),
            groups: count.div_ceil(GROUP_SIZE),
            work: GROUP_SIZE * entries.div_ceil(segments) * ELEMENT_WORK,
        });
    }
}
