//! Lowers each operator to the kernels that backends have. Most are a few tasks on strided operands, and so run on
//! every backend with no code of their own there.

mod blocks;
mod elementwise;
mod indexed;
mod operand;
mod positions;
mod products;
mod regions;
mod resampling;
mod rows;
mod steps;
mod windows;

use std::collections::HashSet;

use steps::{Lowering, Shared};

use super::{Draft, Ref, Request, Slot, backing};
use crate::graph::Structure;
use crate::{Backend, Convolution, Flag, Function, Kernel, Op, Reduction, Result, Tensor};

pub(super) fn lower(graph: &Structure, request: &Request) -> Result<Draft> {
    let outputs = graph.tensors().filter(|tensor| graph.roots.contains(&tensor.id) || tensor.has_flag(Flag::Output));
    let kept: HashSet<u64> = outputs.map(|tensor| tensor.base().0.id).collect();
    let mut draft = Draft::default();
    for tensor in graph.tensors() {
        tensor.check_live()?;
        if !tensor.is_alias() {
            let backing = backing(tensor, kept.contains(&tensor.id), request.allocate)?;
            draft.slot_of.insert(tensor.id, draft.slots.len());
            draft.slots.push(Slot { bytes: tensor.layout().span(), backing, site: None });
        }
    }
    let mut shared = Shared::new(request.backends.iter().map(|backend| &**backend).collect());
    graph.nodes.iter().enumerate().try_for_each(|(node, tensor)| draft.lower(&mut shared, node, tensor))?;
    Ok(draft)
}

/// Whether `backend` has the kernels for this one node.
pub fn can_compute(backend: &dyn Backend, node: &Tensor) -> bool {
    let mut draft = Draft::default();
    for tensor in node.inputs().iter().chain([node]) {
        let (base, _) = tensor.base();
        let slot = draft.scratch(base.layout().span(), None);
        draft.slot_of.entry(base.id).or_insert(slot);
    }
    draft.lower(&mut Shared::new(vec![backend]), 0, node).is_ok()
        && draft.steps.iter().all(|step| backend.supports(&step.task.kernel, &step.task.layouts()))
}

impl Draft {
    fn lower(&mut self, shared: &mut Shared, node: usize, tensor: &Tensor) -> Result<()> {
        if tensor.layout().is_empty() {
            return Ok(());
        }
        let inputs: Vec<Ref> = tensor.inputs().iter().map(|input| self.operand(input)).collect();
        let output = self.operand(tensor);
        let mut lowering = Lowering::new(self, shared, node);
        lowering.operator(tensor, output, &inputs);
        lowering.finish(tensor)
    }

    pub(super) fn operand(&self, tensor: &Tensor) -> Ref {
        let (base, offset) = tensor.base();
        Ref { place: self.slot_of[&base.id], offset, layout: *tensor.layout() }
    }
}

impl Lowering<'_, '_> {
    fn operator(&mut self, tensor: &Tensor, output: Ref, inputs: &[Ref]) {
        let optional = |index: usize| inputs.get(index).copied();
        match *tensor.op() {
            Op::Leaf | Op::View | Op::Reshape | Op::Permute | Op::Transpose => {}

            Op::Map { function, scalars } => self.map_with(function, scalars, output, &inputs[..function.arity()]),
            Op::Add1 => self.map(Function::Add, output, inputs),
            Op::Glu { gate, swapped } => self.glu(gate, swapped, output, inputs),
            Op::SiluBack => self.silu_back(output, inputs[0], inputs[1]),
            Op::Dup | Op::Cont | Op::Cpy => self.copy(inputs[0], output),
            Op::Repeat => self.tile(inputs[0], output),
            Op::RepeatBack => self.sum_tiles(output, inputs[0]),

            Op::Concat { axis } => self.concat(axis, output, inputs),
            Op::Set { strides, offset, add } => self.set(strides, offset, add, output, inputs),
            Op::Spread { strides, first } => self.spread(strides, first, output, inputs[0]),
            Op::Pad => self.pad([0; 2], 0.0, output, inputs[0]),
            Op::PadReflect { before } => self.pad_reflect(before, output, inputs[0]),
            Op::Roll { shifts } => self.roll(&shifts, output, inputs[0]),
            Op::Diag => self.diagonal(output, inputs[0]),
            Op::DiagMask { past, infinite } => {
                self.mask_future(past, if infinite { f32::NEG_INFINITY } else { 0.0 }, output, inputs[0])
            }
            Op::Tri { upper, diagonal } => self.triangle(upper, diagonal, output, inputs[0]),
            Op::WinPart => self.for_batches(output, inputs, |this, output, inputs| this.cut_squares(output, inputs[0])),
            Op::WinUnpart => {
                self.for_batches(output, inputs, |this, output, inputs| this.join_squares(output, inputs[0]))
            }

            Op::Sum => self.sum(1.0, output, inputs[0]),
            Op::SumRows => self.reduce(Reduction::Sum, 1.0, output, inputs[0]),
            Op::Mean => self.reduce(Reduction::Sum, rows::per_element(inputs[0]), output, inputs[0]),
            Op::Reduce(reduction) => self.reduce_axes(reduction, output, inputs[0]),
            Op::Scan(reduction) => self.scan(reduction, output, inputs[0]),
            Op::SoftMax { scale, max_bias } => self.scaled_soft_max(scale, max_bias, output, inputs[0], optional(1)),
            Op::SoftMaxBack { scale } => self.soft_max_back(scale, output, inputs[0], inputs[1]),
            Op::Norm { epsilon } => self.norm(true, epsilon, output, inputs[0]),
            Op::RmsNorm { epsilon } => self.norm(false, epsilon, output, inputs[0]),
            Op::RmsNormBack { epsilon } => self.rms_norm_back(epsilon, output, inputs[0], inputs[1]),
            Op::L2Norm { epsilon } => self.l2_norm(epsilon, output, inputs[0]),
            Op::GroupNorm { groups, epsilon } => self.group_norm(groups, epsilon, output, inputs[0]),
            Op::CrossEntropy => self.cross_entropy(output, inputs[0], inputs[1]),

            Op::GetRows => self.get_rows(output, inputs[0], inputs[1]),
            Op::GetRowsBack => self.scatter(true, output, inputs),
            Op::SetRows => self.scatter(false, output, inputs),
            Op::ArgMax => self.arg_max(output, inputs[0]),
            Op::ArgSort { descending } => self.sort(descending, output, inputs[0]),
            Op::TopK => self.top(output, inputs[0]),
            Op::CountEqual => self.count_equal(output, inputs),

            Op::MulMat => self.product(tensor.precision(), output, inputs[0], inputs[1]),
            Op::MulMatId => self.picked_product(output, inputs),
            Op::OutProd => self.product(tensor.precision(), output, inputs[0].swapped(0, 1), inputs[1].swapped(0, 1)),
            Op::Distance => self.emit(Kernel::Distance, output, inputs),
            Op::Attention(settings) => self.attention(settings, output, inputs),

            Op::Im2col(ref window) => self.im2col(window, output, inputs[0]),
            Op::Convolve(kind, ref window) => {
                self.over_images(window, output, inputs, |this, output, inputs| match kind {
                    Convolution::Dense => this.convolve(window, output, inputs[0], inputs[1]),
                    Convolution::Depthwise => this.convolve_depthwise(window, output, inputs[0], inputs[1]),
                    Convolution::Transposed => this.convolve_transposed(window, output, inputs[0], inputs[1]),
                })
            }
            Op::Pool(reduction, ref window) => {
                self.for_batches(output, inputs, |this, output, inputs| this.pool(reduction, window, output, inputs[0]))
            }
            Op::Interpolate(resampling) => self.interpolate(resampling, output, inputs[0]),
            Op::InterpolateBack(resampling) => self.interpolate_back(resampling, output, inputs[0]),

            Op::Arange { start, step } => self.sequence(start, step, output),
            Op::TimestepEmbedding { max_period } => self.embed_timesteps(max_period, output, inputs[0]),
            Op::Rope(ref rope) => self.rope(rope, output, inputs),
            Op::GetRelPos => self.relative_positions(output, inputs[0]),
            Op::AddRelPos => self.add_relative_positions(output, inputs),

            Op::Custom(ref kernel) => {
                // A shader's buffer can start only where a slot does.
                let standalone = |&input: &Ref| if input.offset == 0 { self.packed(input) } else { self.copied(input) };
                let inputs: Vec<Ref> = inputs.iter().map(standalone).collect();
                self.fill(0.0, output);
                self.emit(Kernel::Custom(kernel.clone()), output, &inputs);
            }
        }
    }
}
