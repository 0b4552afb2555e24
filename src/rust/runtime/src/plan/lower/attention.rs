//! Attention, as one kernel where every backend has it, and otherwise as products on sections of the queries.

use ggmlrs_ir::passes::expand;
use ggmlrs_ir::{Attention, Table};

use super::emitter::Emitter;
use crate::kernel::{Kernel, MAX_FEATURES};
use crate::plan::view::View;
use crate::{DType, Function, Precision};

/// A thread of the gradient's kernel takes a whole head. These bound its memory, and the wait for an interrupt.
const MAX_BACK_KEYS: usize = 1 << 14;
const MAX_BACK_SCORES: usize = 1 << 26;

/// Whether the kernel can read these keys or values.
fn suits_kernel(View { layout, .. }: View) -> bool {
    let has_plain_rows = layout.dtype.is_float() && layout.strides[0] == layout.dtype.size() && !layout.is_empty();
    has_plain_rows && layout.shape[0].is_multiple_of(16) && layout.shape[0] <= MAX_FEATURES
}

impl Emitter<'_> {
    /// It goes along the fifth axis one step at a time, which leaves that axis to group the heads.
    pub fn attention(&mut self, settings: Attention, output: View, inputs: &[View]) {
        let q = inputs[0];
        let [k, v] = [1, 2].map(|index| self.with_blocks_within(1, inputs[index]));
        let batches_per_key = q.shape()[4] / k.shape()[4];
        let slopes = self.slopes(settings.max_bias, q.shape()[2]);
        for batch in self.rounds(q.shape()[4]) {
            let [output, q] = [output, q].map(|view| view.slice(4, batch, 1));
            let [k, v] = [k, v].map(|view| self.stretched(view.slice(4, batch / batches_per_key, 1), q.shape()[3]));
            let mask = inputs.get(3).map(|mask| self.tiled_mask(mask.slice(4, batch % mask.shape()[4], 1), q));
            self.attend(settings, output.swapped(1, 2), [q, k, v], mask, slopes);
        }
    }

    fn slopes(&mut self, max_bias: f32, heads: usize) -> Option<View> {
        if max_bias == 0.0 {
            return None;
        }
        let table = self.record(Table::new(DType::F32, heads, |head| expand::alibi_slope(max_bias, head, heads)))?;
        Some(self.table(&table).swapped(0, 2))
    }

    /// With each step along axis 3 repeated to make `extent`, unless it is broadcast.
    fn stretched(&mut self, view: View, extent: usize) -> View {
        let own = view.shape()[3];
        if own == 1 || own == extent {
            return view;
        }
        let whole = self.temporary(view.layout.dtype, view.layout.with_extent(3, extent).shape);
        let [from, to] = [view, whole].map(|x| if x.layout.dtype.is_quantised() { x.bits() } else { x });
        self.tile(from.with_axis(3, 1, 0), to.split(3, extent / own));
        whole
    }

    /// With a row for each query, and its later extents 1 or those of `q`.
    fn tiled_mask(&mut self, mask: View, q: View) -> View {
        let mask = mask.slice(1, 0, q.shape()[1]);
        let mut shape = mask.shape();
        for axis in [2, 3].into_iter().filter(|&axis| mask.shape()[axis] > 1) {
            shape[axis] = q.shape()[axis];
        }
        if shape == mask.shape() {
            return mask;
        }
        let whole = self.temporary(mask.layout.dtype, shape);
        self.tile(mask, whole);
        whole
    }

    /// `output` has the axes of `q`.
    fn attend(
        &mut self,
        settings: Attention,
        output: View,
        [q, k, v]: [View; 3],
        mask: Option<View>,
        slopes: Option<View>,
    ) {
        // The heads become two axes: those that share their keys, and the heads of the keys.
        let heads = q.shape()[2];
        let group = heads / k.shape()[2];
        let grouped = |x: View| if x.shape()[2] == heads { x.split(2, group) } else { x.with_axis(2, 1, 0) };
        let output = grouped(output);
        let inputs: Vec<View> = [q, k, v].into_iter().chain(mask).chain(slopes).map(grouped).collect();
        let (q, k, v) = (inputs[0], inputs[1], inputs[2]);

        let kernel = Kernel::Attention { scale: settings.scale, soft_cap: settings.soft_cap };
        if suits_kernel(k) && suits_kernel(v) && self.all_have(&kernel, output.layout, &inputs) {
            return self.emit(kernel, output, &inputs);
        }
        for section in self.sections(q.layout.with_extent(0, 1).shape, k.shape()[1]) {
            // Axis 1 counts queries, except in the keys and values.
            let mut parts = vec![q.part(&section, 1), k.part(&section, 2), v.part(&section, 2)];
            parts.extend(inputs[3..].iter().map(|bias| bias.part(&section, 1)));
            self.formula(output.part(&section, 1), &parts, |terms| {
                let (mask, slopes) = (terms.get(3).copied(), terms.get(4).copied());
                expand::attention([terms[0], terms[1], terms[2]], mask, slopes, settings, Precision::Mixed)
            });
        }
    }

    pub fn attention_back(&mut self, scale: f32, output: View, inputs: &[View]) {
        let (q, k) = (inputs[0], inputs[1]);
        let [queries, keys] = [q.shape()[1], k.shape()[1]];
        let kernel = Kernel::AttentionBack { scale };
        let fits = q.shape()[0] <= MAX_FEATURES && keys <= MAX_BACK_KEYS && queries * keys <= MAX_BACK_SCORES;
        if fits && self.all_have(&kernel, output.layout, inputs) {
            return self.emit(kernel, output, inputs);
        }
        // As in `attend`, the heads become two axes.
        let heads = q.shape()[2];
        let group = heads / k.shape()[2];
        let grouped = |x: View| if x.shape()[2] == heads { x.split(2, group) } else { x.with_axis(2, 1, 0) };
        let inputs = Vec::from_iter(inputs.iter().copied().map(grouped));
        let of_queries = grouped(output.slice(1, 0, queries));
        let of_keys = [0, 1].map(|part| grouped(output.slice(1, queries + part * keys, keys)));
        for section in self.sections(inputs[0].layout.with_extent(0, 1).shape, keys) {
            let first_axis = |position: usize| if matches!(position, 1 | 2) { 2 } else { 1 };
            let parts = Vec::from_iter(inputs.iter().enumerate().map(|(at, x)| x.part(&section, first_axis(at))));
            let sums = of_keys.map(|sums| sums.part(&section, 2));
            let is_first = section[1].start == 0;
            let terms = sums.map(|sums| if is_first { sums } else { self.temporary(DType::F32, sums.shape()) });
            let outputs = [of_queries.part(&section, 1), terms[0], terms[1]].map(Some);
            self.formulas(&outputs, &parts, |parts| expand::attention_back(parts, scale).to_vec());
            for (sums, term) in sums.into_iter().zip(terms).filter(|_| !is_first) {
                self.map(Function::Add, sums, &[sums, term]);
            }
        }
    }
}
