//! The gradient rule of each primitive operator.

use super::share::{NoGradient, Share, Visit};
use super::{convolution, indexed, products, scans, slopes};
use crate::function::Function;
use crate::op::{Composite, Op};
use crate::passes::expand;
use crate::passes::expand::{Patches, shared_among_largest};
use crate::settings::{Reduction, Rope};
use crate::shape::{RANK, Shape, permuted};
use crate::term::Term;

/// Whether [`Visit::share`] has the operator. The others are differentiated through a formula.
pub fn has_rule(op: &Op, inputs: &[Term]) -> bool {
    match op {
        // These rules keep the gradient as high-level as the node, or spare it a second sort.
        Op::Composite(Composite::Gather { .. } | Composite::ScatterAdd { .. } | Composite::TopK { .. }) => true,
        // A tie is shared over the whole window, which pooling one axis at a time would not do.
        Op::Composite(Composite::Pool(Reduction::Max, _)) => true,
        Op::Convolve(kind, window, _) => convolution::has_rule(*kind, window, inputs),
        Op::Composite(_) | Op::Call(_) | Op::Attention(_) => false,
        Op::Reduce { reduction: Reduction::Product, .. } | Op::Scan(Reduction::Product) => false,
        _ => true,
    }
}

impl<'a> Visit<'a, '_> {
    /// The share of the input at position `input`.
    pub fn share(&self, op: &Op, input: usize) -> Share<'a> {
        let (g, x) = (self.g, self.inputs[input]);
        Ok(Some(match *op {
            Op::Map { function, scalars, .. } => return slopes::share(self, function, scalars[0].0, input),
            Op::Concat { axis } => {
                let start = self.inputs[..input].iter().map(|earlier| earlier.shape()[axis]).sum();
                g.slice(axis, start, x.shape()[axis])
            }
            Op::UpdateSlice { start } if input == 0 => g.update_slice(start, g.full(self.inputs[1].shape(), 0.0)),
            Op::UpdateSlice { start } => g.cropped(start, x.shape()),
            Op::UpdateStrided { add: true, .. } if input == 0 => g,
            Op::UpdateStrided { positions, .. } if input == 0 => g.then_with(op.clone(), g.full(positions.shape, 0.0)),
            Op::UpdateStrided { positions, .. } => g.strided(positions),
            Op::SetRows => return Ok(indexed::set_rows(self, input)),
            Op::MatMul(precision) => products::matmul(self, input, precision),
            Op::Convolve(kind, ref window, precision) => convolution::share(self, input, kind, window, precision),
            Op::FilterGradient(ref window, precision) => {
                convolution::share_of_filter_gradient(self, input, window, precision)
            }
            Op::IndexedMatMul => return Ok(products::indexed_matmul(self, input)),
            Op::Distance => products::distance(self, input),
            Op::Rope(_) if input == 2 => return Err(NoGradient(" by its frequency factors")),
            Op::Custom(..) => return Err(NoGradient(", since it is a shader that was given no `gradient`")),
            // The other inputs of the remaining operators are indices, or are overwritten.
            _ if input > 0 => return Ok(None),
            _ => return self.share_of_first(op),
        }))
    }

    fn share_of_first(&self, op: &Op) -> Share<'a> {
        let (g, x, z) = (self.g, self.inputs[0], self.result);
        Ok(Some(match *op {
            Op::Reshape(_) | Op::Convert(_) => g.reshaped(x.shape()),
            Op::Permute(to) => unpermuted(g, to),
            Op::Slice { start, .. } => g.padded(start, x.shape(), 0.0),
            Op::Strided(positions) => g.spread(positions, x.shape()),
            Op::StopGradient | Op::Random { .. } => return Ok(None),
            Op::View { .. } => {
                return Err(NoGradient(" by a tensor that is not contiguous, or that it reaches beyond"));
            }

            Op::Tile(_) => g,
            Op::SumTiles(_) | Op::Reduce { reduction: Reduction::Sum, .. } => g.tiled(x.shape()),
            Op::Reduce { reduction: Reduction::Max, .. } => shared_among_largest(g, x, z),
            Op::Scan(Reduction::Sum) => scans::suffix_sums(g),
            Op::Scan(Reduction::Max) => scans::share_of_running_maximum(g, x, z),
            Op::SoftMax { .. } => g.then_with(Composite::SoftMaxBack { scale: 1.0 }, z),
            Op::Norm { centre: false, epsilon } => g.then_with(Composite::RmsNormBack { epsilon }, x),
            Op::Norm { centre: true, epsilon } => centred(expand::rms_norm_back(g, centred(x), epsilon)),

            Op::Pad { start, .. } => g.cropped(start, x.shape()),
            Op::Spread { positions, .. } => g.strided(positions),
            Op::Roll { shifts } => g.then(Op::Roll { shifts: shifts.map(|shift| -shift) }),
            Op::DiagMask { past, .. } => g.then(Op::DiagMask { past, infinite: false }),
            Op::Triangle { .. } => g.then(op.clone()),

            Op::GetRows(_) => indexed::rows_added(g, self.inputs[1], x.shape()),
            Op::AddRows(_) => indexed::rows_taken(g, self.inputs[1], x.shape()),
            Op::Composite(Composite::Gather { axis }) => g.scatter_add(axis, self.inputs[1], x.shape()[axis]),
            Op::Composite(Composite::ScatterAdd { axis, .. }) => g.gather(axis, self.inputs[1]),
            Op::Composite(Composite::TopK { .. }) => indexed::added_within_rows(g, z.sibling(0), x.shape()),

            Op::Im2col(ref window, _) => {
                let patches = Patches::new(window, x.shape(), &z.shape()[1..]);
                patches.fold_columns(g, x.shape()[window.axes]).reshaped(x.shape())
            }
            Op::Composite(Composite::Pool(Reduction::Max, ref window)) => {
                g.builder().apply(Composite::MaxPoolBack(window.clone()), &[g, x, z])
            }
            Op::Rope(ref rope) => {
                let back = Rope { backward: !rope.backward, ..**rope };
                g.builder().apply(Op::Rope(back.into()), &[&[g], &self.inputs[1..]].concat())
            }
            // The rest are listed so that a new primitive does not compile until it has a rule.
            Op::Input(_) | Op::Constant(..) | Op::Iota { .. } | Op::Table(_) => unreachable!("it has no inputs"),
            Op::ArgMax | Op::ArgSort { .. } | Op::ArgTop { .. } | Op::CountEqual => {
                unreachable!("the pass refuses integer results")
            }
            Op::Composite(_)
            | Op::Call(_)
            | Op::Attention(_)
            | Op::Overwrite { .. }
            | Op::Reduce { reduction: Reduction::Product, .. }
            | Op::Scan(Reduction::Product) => unreachable!("{} is differentiated through a formula", op.name()),
            Op::Control(_) | Op::WithGradient(_) | Op::Linear(_) => {
                unreachable!("{} has a rule for all its inputs at once", op.name())
            }
            Op::Map { .. }
            | Op::Concat { .. }
            | Op::UpdateSlice { .. }
            | Op::UpdateStrided { .. }
            | Op::SetRows
            | Op::MatMul(_)
            | Op::Convolve(..)
            | Op::FilterGradient(..)
            | Op::IndexedMatMul
            | Op::Distance
            | Op::Custom(..) => unreachable!("`share` has {}", op.name()),
        }))
    }
}

/// Undoes a permutation. If `g` was just permuted in the same way, its source needs none.
pub fn unpermuted(g: Term, to: Shape) -> Term {
    let source = {
        let node = g.builder().node(g.value().node);
        (node.op == Op::Permute(to)).then(|| node.inputs[0])
    };
    let back = permuted(&std::array::from_fn::<_, RANK, _>(|axis| axis), &to);
    source.map_or_else(|| g.permuted(back), |source| g.builder().term(source))
}

fn centred(rows: Term) -> Term {
    rows - rows.mean_along(0)
}

/// A layer norm, from the statistics that its own share has too.
pub fn normalised_again(x: Term, epsilon: f32) -> Term {
    centred(x) / expand::mean_square(centred(x), epsilon).apply(Function::Sqrt)
}
