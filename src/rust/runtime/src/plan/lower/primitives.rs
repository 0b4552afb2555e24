//! The table of lowerings.

use ggmlrs_ir::{Convolution, Custom, Op};

use super::emitter::Emitter;
use crate::kernel::Kernel;
use crate::plan::view::View;

impl Emitter<'_> {
    /// Writes the result of a primitive operator to `output`, which is not empty and may have any strides.
    pub fn primitive(&mut self, op: &Op, output: View, inputs: &[View]) {
        match *op {
            Op::Constant(value, _) => self.fill(value.0, output),
            Op::Iota { dtype, .. } => self.through_packed(dtype, output, |this, to| this.emit(Kernel::Iota, to, &[])),
            Op::Table(ref table) => {
                let table = self.table(table);
                self.copy(table, output);
            }

            Op::Random { draws, .. } => {
                let keys = self.packed(inputs[0]);
                self.through_packed(output.layout.dtype, output, |this, to| {
                    this.emit(Kernel::Random { draws }, to, &[keys])
                });
            }

            Op::Reshape(_) | Op::Convert(_) | Op::WithGradient(_) => self.copy(inputs[0], output),
            Op::Permute(_) | Op::Slice { .. } | Op::StopGradient | Op::View { .. } => {
                let view = op.as_view(&inputs[0].layout).expect("it is a view of any layout");
                self.copy(inputs[0].moved(view), output);
            }
            Op::Strided(positions) => {
                let whole = self.packed(inputs[0]);
                self.copy(whole.moved(whole.layout.at_positions(&positions)), output);
            }
            Op::Tile(_) => self.tile(inputs[0], output),
            Op::SumTiles(_) => self.sum_tiles(output, inputs[0]),

            Op::Concat { axis } => self.concat(axis, output, inputs),
            Op::Pad { start, value, .. } => self.pad(start, value.0, output, inputs[0]),
            Op::UpdateSlice { start } => self.update_slice(start, output, inputs[0], inputs[1]),
            Op::UpdateStrided { positions, add } => self.update_strided(&positions, add, output, inputs[0], inputs[1]),
            Op::Spread { positions, .. } => self.spread(&positions, output, inputs[0]),
            Op::Roll { shifts } => self.roll(&shifts, output, inputs[0]),
            Op::DiagMask { past, infinite } => {
                self.mask_future(past, if infinite { f64::NEG_INFINITY } else { 0.0 }, output, inputs[0])
            }
            Op::Triangle { upper, diagonal } => self.triangle(upper, diagonal, output, inputs[0]),

            Op::Reduce { reduction, .. } => self.reduce_axes(reduction, output, inputs[0]),
            Op::Scan(reduction) => self.scan(reduction, output, inputs[0]),
            Op::SoftMax { masked, .. } => self.soft_max(masked, output, inputs[0]),
            Op::Norm { centre, epsilon } => self.norm(centre, epsilon, output, inputs[0]),

            Op::GetRows(_) => self.get_rows(output, inputs[0], inputs[1]),
            Op::AddRows(_) => self.add_rows(output, inputs[0], inputs[1]),
            Op::SetRows => self.set_rows(output, inputs[0], inputs[1], inputs[2]),
            Op::ArgMax => self.arg_max(output, inputs[0]),
            Op::ArgSort { descending } => self.sort(descending, output, inputs[0]),
            Op::ArgTop { .. } => self.top(output, inputs[0]),
            Op::CountEqual => self.count_equal(output, inputs),

            Op::MatMul(precision) => self.matmul(precision, output, inputs[0], inputs[1]),
            Op::IndexedMatMul => self.indexed_matmul(output, inputs[0], inputs[1], inputs[2]),
            Op::Distance => self.emit(Kernel::Distance, output, inputs),
            Op::Attention(settings) => self.attention(settings, output, inputs),
            Op::Convolve(kind, ref window, _) => {
                self.over_images(window, output, inputs, |this, output, inputs| match kind {
                    Convolution::Dense => this.convolve(window, output, inputs[0], inputs[1]),
                    Convolution::Depthwise => this.convolve_depthwise(window, output, inputs[0], inputs[1]),
                    Convolution::Transposed => this.convolve_transposed(window, output, inputs[0], inputs[1]),
                })
            }
            Op::FilterGradient(ref window, _) => self.filter_gradient(window, output, inputs[0], inputs[1]),
            Op::Im2col(ref window, _) => self.im2col(window, output, inputs[0]),
            Op::Rope(ref rope) => self.rope(rope, output, inputs[0], &inputs[1..]),
            Op::Custom(ref kernel, _) => self.custom(kernel, output, inputs),

            Op::Input(_)
            | Op::Map { .. }
            | Op::Composite(_)
            | Op::Call(_)
            | Op::Control(_)
            | Op::Linear(_)
            | Op::Overwrite { .. } => {
                unreachable!("{} is lowered with its node", op.name())
            }
        }
    }

    fn custom(&mut self, kernel: &Custom, output: View, inputs: &[View]) {
        // A shader's buffer can start only where a slot does.
        let standalone = |&input: &View| if input.offset == 0 { self.packed(input) } else { self.copied(input) };
        let inputs: Vec<View> = inputs.iter().map(standalone).collect();
        self.fill(0.0, output);
        self.emit(Kernel::Custom(kernel.clone()), output, &inputs);
    }
}
