//! The expansion of each composite operator into simpler ones.
//!
//! It is the operator's only definition. Lowering turns it into kernels, and the gradient pass differentiates it.

mod activations;
pub mod bytes;
pub mod fourier;
mod indexed;
mod positions;
mod regions;
mod resampling;
mod rows;
pub mod singular;
mod windows;

pub(crate) use activations::gated_slope;
pub use rows::{
    alibi_slope, alibi_slopes, attention, attention_back, mean_square, norm_in_passes, rms_norm_back, scaled_scores,
    scores, soft_max_in_passes,
};
pub(crate) use windows::{Patches, shared_among_largest};
pub use windows::{pool, whole_window_maxima};

use crate::builder::Builder;
use crate::op::Composite;
use crate::shape::TensorType;
use crate::term::Term;

/// The results of `composite`, which have the `types` that its shape rule gave. The first must not be empty.
pub fn expand<'a>(
    builder: &'a Builder,
    composite: &Composite,
    inputs: &[Term<'a>],
    types: &[TensorType],
) -> Vec<Term<'a>> {
    let result = types[0];
    let elements = match *composite {
        Composite::Gather { axis } => indexed::gather(inputs[0], inputs[1], axis),
        Composite::ScatterAdd { axis, len } => indexed::scatter_add(inputs[0], inputs[1], axis, len),
        Composite::Update { axis } => indexed::update(inputs[0], inputs[1], inputs[2], axis),
        Composite::TopK { count } => return indexed::top_k(inputs[0], count).to_vec(),

        Composite::Glu { gate, swapped } => activations::glu(gate, swapped, inputs),
        Composite::SiluBack => activations::silu_back(inputs[0], inputs[1]),

        Composite::Mean => inputs[0].mean_along(0),
        Composite::ScaledSoftMax { scale, max_bias } => {
            rows::scaled_soft_max(inputs[0], inputs.get(1).copied(), scale, max_bias)
        }
        Composite::SoftMaxBack { scale } => rows::soft_max_back(inputs[0], inputs[1], scale),
        Composite::RmsNormBack { epsilon } => rows::rms_norm_back(inputs[0], inputs[1], epsilon),
        Composite::L2Norm { epsilon } => rows::l2_norm(inputs[0], epsilon),
        Composite::GroupNorm { groups, epsilon } => rows::group_norm(inputs[0], groups, epsilon),
        Composite::CrossEntropy => rows::cross_entropy(inputs[0], inputs[1]),

        Composite::AttentionBack { scale } => Term::concat(&rows::attention_back(inputs, scale), 1),
        Composite::OutProd(precision) => inputs[0].transposed().matmul(inputs[1].transposed(), precision),
        Composite::ByteMatMul => bytes::product(inputs),

        Composite::PadReflect { before, after } => regions::pad_reflect(inputs[0], before, after),
        Composite::Diag => regions::diag(inputs[0]),
        Composite::WinPart { side } => regions::win_part(inputs[0], side),
        Composite::WinUnpart { width, height, side } => regions::win_unpart(inputs[0], width, height, side),
        Composite::Pool(reduction, ref window) => windows::pool(inputs[0], reduction, window, result.shape),
        Composite::MaxPoolBack(ref window) => windows::max_pool_back(inputs[0], inputs[1], inputs[2], window),
        Composite::PickTaps(ref taps) => windows::pick_taps(inputs[0], taps),
        Composite::Interpolate(resampling, _) => resampling::interpolate(inputs[0], resampling, result.shape),

        Composite::Arange { start, step, len } => positions::arange(builder, start, step, len),
        Composite::TimestepEmbedding { max_period, .. } => positions::timesteps(inputs[0], max_period, result.shape),
        Composite::GetRelPos { side } => positions::get_rel_pos(inputs[0], side),
        Composite::AddRelPos => positions::add_rel_pos(inputs[0], inputs[1], inputs[2]),
    };
    // So a formula need only give the right elements in the right order.
    vec![elements.cast(result.dtype).reshaped(result.shape)]
}
