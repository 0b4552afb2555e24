//! Products with sparse matrices. See `shaders/sparse.comp`.

use super::dispatch::{Dispatches, ELEMENT_WORK, Launch};
use super::operands::Bound;
use crate::pipelines::Shader;
use crate::sizes::GROUP_SIZE;

impl Dispatches<'_> {
    pub(super) fn sparse_product(&mut self, task: &Bound) {
        let [height, segments, ..] = task.output.layout.shape;
        let [width, entries] = [task.inputs[0].layout.shape[1], task.inputs[1].layout.shape[0]];
        let shared_rows = if height >= 32 { 4 } else { 1 };
        let count = task.output.layout.rows() * height.div_ceil(shared_rows);
        self.launch(Launch {
            shader: Shader::Sparse,
            task,
            walk: &task.walk(),
            constants: &[shared_rows as u32],
            parameters: &[count, height, segments, width, entries].map(|count| count as u32),
            groups: count.div_ceil(GROUP_SIZE),
            work: GROUP_SIZE * shared_rows * entries.div_ceil(segments) * ELEMENT_WORK,
        });
    }
}
