//! The shape rules: which inputs each operator takes, and the types of its results.
//!
//! Messages name the operands as ggml's functions do, since that is where users meet them.

mod elementwise;
mod indexed;
mod positions;
mod products;
mod regions;
mod rows;
mod windows;

use crate::check;
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::graph::Graph;
use crate::layout::Layout;
use crate::op::{Composite, Op};
use crate::shape::{RANK, TensorType, shape_of};

impl Op {
    /// The types of its results, or why it cannot take these inputs. The caller gives as many as the operator has.
    pub fn result_types(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        let types = match self {
            Self::Call(graph) => call(graph, inputs)?,
            Self::Control(control) => control.result_types(inputs)?,
            Self::Linear(linear) => linear.result_types(inputs)?,
            Self::Composite(Composite::TopK { count }) => indexed::top_k(inputs[0], *count)?.to_vec(),
            _ => vec![self.result_type(inputs)?],
        };
        if !self.takes_quantised() {
            ["a", "b", "c"].into_iter().zip(inputs.iter().copied()).try_for_each(check::not_quantised)?;
        }
        // A view has no bytes of its own, and a permuted one may have its blocks along any axis.
        let shows_input = matches!(self, Self::Permute(_) | Self::StopGradient | Self::View { .. } | Self::Input(_));
        if !shows_input {
            for of in &types {
                Layout::new(of.dtype, of.shape)?;
            }
        }
        Ok(types)
    }

    /// Whether its own rule says which inputs may be quantised. No other operator takes any.
    fn takes_quantised(&self) -> bool {
        let moves = matches!(self.inner(), Self::Convert(_) | Self::Concat { .. } | Self::GetRows(_) | Self::SetRows);
        let multiplies = matches!(
            self,
            Self::MatMul(_) | Self::IndexedMatMul | Self::Attention(_) | Self::Composite(Composite::OutProd(_))
        );
        let passes_on = matches!(self, Self::Call(_) | Self::Control(_) | Self::WithGradient(_) | Self::Custom(..));
        self.rearranges() || moves || multiplies || passes_on
    }

    /// For an operator with one result.
    fn result_type(&self, inputs: &[TensorType]) -> Result<TensorType> {
        let optional = |position: usize| inputs.get(position).copied();
        match *self {
            Self::Input(of) | Self::Constant(_, of) => Ok(of),
            Self::Iota { dtype, len } => positions::iota(dtype, len),
            Self::Table(ref table) => Ok(table.of),
            Self::Random { len, .. } => positions::random(inputs[0], len),

            Self::Reshape(shape) => regions::reshape(inputs[0], shape),
            Self::Permute(to) => regions::permute(inputs[0], to),
            Self::Slice { start, shape } => regions::slice(inputs[0], start, shape),
            Self::Strided(positions) => regions::strided(inputs[0], positions),
            Self::StopGradient | Self::WithGradient(_) => Ok(inputs[0]),

            Self::Map { function, dtype, .. } => elementwise::map(function, dtype, inputs),
            Self::Convert(dtype) => Ok(inputs[0].with_dtype(dtype)),
            Self::Tile(shape) => elementwise::tile(inputs[0], shape),
            Self::SumTiles(shape) => elementwise::sum_tiles(inputs[0], shape),

            Self::Concat { axis } => regions::concat(inputs, axis),
            Self::Pad { start, shape, .. } => regions::pad(inputs[0], start, shape),
            Self::UpdateSlice { start } => regions::update_slice(inputs[0], inputs[1], start),
            Self::UpdateStrided { positions, add } => regions::update_strided(inputs[0], inputs[1], positions, add),
            Self::Spread { positions, shape } => regions::spread(inputs[0], positions, shape),
            Self::Roll { .. } => Ok(inputs[0]),
            Self::DiagMask { .. } | Self::Triangle { .. } => like_float(inputs[0]),

            Self::Reduce { shape, dtype, .. } => rows::reduce(inputs[0], shape, dtype),
            Self::Scan(_) => check::real(("a", inputs[0])).map(|()| inputs[0]),
            Self::SoftMax { dtype, .. } => like_float(inputs[0]).and_then(|of| like_float(of.with_dtype(dtype))),
            Self::Norm { epsilon, .. } => rows::norm(inputs[0], epsilon),

            Self::GetRows(dtype) => indexed::get_rows(inputs[0], inputs[1], dtype),
            Self::AddRows(shape) => indexed::add_rows(inputs[0], inputs[1], shape),
            Self::SetRows => indexed::set_rows(inputs[2], inputs[0], inputs[1]),
            Self::ArgMax => indexed::arg_max(inputs[0]),
            Self::ArgSort { .. } => indexed::arg_sort(inputs[0]),
            Self::ArgTop { count } => Ok(indexed::top_k(inputs[0], count)?[0]),
            Self::CountEqual => indexed::count_equal(inputs[0], inputs[1]),

            Self::MatMul(_) => products::matmul(inputs[0], inputs[1]),
            Self::IndexedMatMul => products::indexed_matmul(inputs[0], inputs[1], inputs[2]),
            Self::Distance => products::distance(inputs[0], inputs[1]),
            Self::Attention(settings) => products::attention([inputs[0], inputs[1], inputs[2]], optional(3), settings),
            Self::Convolve(kind, ref window, _) => windows::convolve(kind, inputs[0], inputs[1], window),
            Self::FilterGradient(ref window, _) => windows::filter_gradient(inputs[0], inputs[1], window),
            Self::Im2col(ref window, dtype) => windows::im2col(inputs[0], window, dtype),
            Self::Rope(ref rope) => positions::rope(inputs[0], inputs[1], optional(2), rope),

            Self::Composite(ref composite) => composite.result_type(inputs),
            Self::Call(_) | Self::Control(_) | Self::Linear(_) => unreachable!("it may have several results"),

            Self::View { layout, .. } => Ok(layout.tensor_type()),
            Self::Overwrite { ref op, target } => overwrite(op, inputs, inputs[target]),
            Self::Custom(_, of) => custom(inputs, of),
        }
    }
}

impl Composite {
    fn result_type(&self, inputs: &[TensorType]) -> Result<TensorType> {
        let optional = |position: usize| inputs.get(position).copied();
        let twins = || check::twins(inputs[0], inputs[1]).map(|()| inputs[0]);
        match *self {
            Self::Gather { axis } => indexed::gather(inputs[0], inputs[1], axis),
            Self::ScatterAdd { axis, len } => indexed::scatter_add(inputs[0], inputs[1], axis, len),
            Self::Update { axis } => indexed::update(inputs[0], inputs[1], inputs[2], axis),
            Self::TopK { .. } => unreachable!("it has two results"),

            Self::Glu { .. } if inputs.len() == 2 => twins(),
            Self::Glu { .. } => elementwise::glu_of_halves(inputs[0]),
            Self::SiluBack | Self::SoftMaxBack { .. } => twins(),

            Self::Mean => like_float(inputs[0]).map(|a| a.with_dtype(DType::F32).with_extent(0, 1)),
            Self::ScaledSoftMax { max_bias, .. } => rows::scaled_soft_max(inputs[0], optional(1), max_bias),
            Self::RmsNormBack { epsilon } => rows::norm(twins()?, epsilon),
            Self::L2Norm { epsilon } => rows::norm(inputs[0], epsilon),
            Self::GroupNorm { groups, epsilon } => rows::group_norm(inputs[0], groups, epsilon),
            Self::CrossEntropy => Ok(twins()?.with_shape([1; RANK])),

            Self::AttentionBack { .. } => products::attention_back([inputs[0], inputs[1], inputs[2], inputs[3]]),
            Self::OutProd(_) => products::out_prod(inputs[0], inputs[1]),
            Self::ByteMatMul => Ok(TensorType::new(DType::F32, shape_of([inputs[1].shape[1], inputs[2].shape[1]]))),

            Self::PadReflect { before, after } => regions::pad_reflect(inputs[0], before, after),
            Self::Diag => regions::diag(inputs[0]),
            Self::WinPart { side } => regions::win_part(inputs[0], side),
            Self::WinUnpart { width, height, side } => regions::win_unpart(inputs[0], width, height, side),
            Self::Pool(_, ref window) => windows::pool(inputs[0], window),
            Self::MaxPoolBack(_) => Ok(inputs[1].cotangent()),
            Self::PickTaps(ref taps) => {
                let [_, inner, outer, ..] = inputs[0].shape;
                Ok(inputs[0].with_shape(shape_of([taps.len(), outer, inner])))
            }
            Self::Interpolate(_, shape) => windows::interpolate(inputs[0], shape),

            Self::Arange { len, .. } => Ok(TensorType::new(DType::F32, shape_of([len]))),
            Self::TimestepEmbedding { width, max_period } => positions::timesteps(inputs[0], width, max_period),
            Self::GetRelPos { side } => positions::get_rel_pos(inputs[0], side),
            Self::AddRelPos => positions::add_rel_pos(inputs[0], inputs[1], inputs[2]),
        }
    }
}

fn like_float(a: TensorType) -> Result<TensorType> {
    check::float(("a", a)).map(|()| a)
}

fn call(graph: &Graph, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
    let wanted = graph.input_types();
    ensure!(inputs == wanted, Shape, "a nested graph takes {wanted:?}, but is given {inputs:?}.");
    ensure!(!graph.outputs().is_empty(), Argument, "a nested graph must have an output.");
    Ok(graph.output_types())
}

/// The elements are written in order, so the target may have another shape.
fn overwrite(op: &Op, inputs: &[TensorType], target: TensorType) -> Result<TensorType> {
    let result = if let Op::Call(graph) = op { call(graph, inputs)?[0] } else { op.result_type(inputs)? };
    let fits = result.elements() == target.elements();
    check::shapes(fits, &[("a", inputs[0]), ("b", target)], "they must have the same number of elements")?;
    Ok(target)
}

fn custom(inputs: &[TensorType], result: TensorType) -> Result<TensorType> {
    for of in inputs.iter().chain([&result]) {
        ensure!(!of.is_empty(), Shape, "a shader cannot be given an empty tensor, such as one of {}.", of.extents());
    }
    Ok(result)
}
