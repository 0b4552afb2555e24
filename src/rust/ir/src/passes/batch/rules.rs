//! How the primitive operators take a batch.

use super::{Batch, Batched, spare_axis};
use crate::error::Result;
use crate::linear::Linear;
use crate::op::{Composite, Op};
use crate::settings::{Positions, Precision};
use crate::shape::{RANK, Shape, TensorType, with_extent};
use crate::term::Term;

/// How many of the first axes have a meaning to an operator, even where their extent is 1.
fn axes_in_use(op: &Op) -> usize {
    match *op {
        Op::Concat { axis }
        | Op::Composite(Composite::Gather { axis } | Composite::ScatterAdd { axis, .. } | Composite::Update { axis }) => {
            axis + 1
        }
        Op::MatMul(_) | Op::Distance | Op::GetRows(_) | Op::AddRows(_) | Op::SetRows | Op::Linear(_) => 2,
        Op::Scan(_)
        | Op::SoftMax { .. }
        | Op::Norm { .. }
        | Op::ArgSort { .. }
        | Op::ArgTop { .. }
        | Op::Composite(Composite::TopK { .. }) => 1,
        _ => 0,
    }
}

impl<'a> Batch<'a> {
    /// There are no results if the operator has no rule, or the node no axis to spare.
    pub(super) fn by_rule(
        self,
        op: &Op,
        inputs: &[Batched<'a>],
        types: &[TensorType],
    ) -> Result<Option<Vec<Batched<'a>>>> {
        let item_types = inputs.iter().map(|input| input.item_type()).chain(types.iter().copied());
        let axis = item_types.map(|of| spare_axis(&of.shape)).fold(axes_in_use(op), usize::max);
        match *op {
            Op::Reshape(shape) => return Ok(Some(vec![self.of(inputs[0].term, shape)])),
            Op::MatMul(precision) if axis == 2 && inputs.iter().any(|input| input.is_shared()) => {
                return Ok(Some(vec![self.with_shared_matrix(inputs[0], inputs[1], precision)]));
            }
            _ if axis == RANK => return Ok(None),
            _ => {}
        }
        let Some(batched_op) = self.along(axis, op, inputs) else { return Ok(None) };
        let operands = Vec::from_iter((0..inputs.len()).map(|position| self.operand(op, axis, inputs, position)));
        let results = self.builder.apply_all(batched_op, &operands)?;
        Ok(Some(results.into_iter().map(|result| self.taken_from(axis, result)).collect()))
    }

    /// The operator that does the same for each position along `axis`.
    fn along(self, axis: usize, op: &Op, inputs: &[Batched]) -> Option<Op> {
        let widened = |shape: Shape| with_extent(shape, axis, self.count);
        let in_each = |positions: Positions, whole: Shape| Positions {
            shape: widened(positions.shape),
            strides: with_extent(positions.strides, axis, whole.iter().product()),
            ..positions
        };
        let first = inputs[0].item_type().shape;
        Some(match *op {
            Op::Permute(mut to) => {
                // Both that axis and the one that would take its place have the extent 1.
                let other = to.iter().position(|&position| position == axis).expect("it is a permutation");
                to.swap(axis, other);
                Op::Permute(to)
            }
            Op::Slice { start, shape } => Op::Slice { start, shape: widened(shape) },
            Op::Pad { start, shape, value } => Op::Pad { start, shape: widened(shape), value },
            Op::Tile(shape) => Op::Tile(widened(shape)),
            Op::SumTiles(shape) => Op::SumTiles(widened(shape)),
            Op::AddRows(shape) => Op::AddRows(widened(shape)),
            Op::Reduce { reduction, shape, dtype } => Op::Reduce { reduction, shape: widened(shape), dtype },
            Op::Strided(positions) => Op::Strided(in_each(positions, first)),
            Op::UpdateStrided { positions, add } => Op::UpdateStrided { positions: in_each(positions, first), add },
            Op::Spread { positions, shape } => {
                Op::Spread { positions: in_each(positions, shape), shape: widened(shape) }
            }
            // With indices of their own for each item, these go through their expansions.
            Op::Composite(Composite::Gather { .. } | Composite::ScatterAdd { .. } | Composite::Update { .. }) => {
                inputs[1].is_shared().then(|| op.clone())?
            }
            Op::Map { .. }
            | Op::Convert(_)
            | Op::StopGradient
            | Op::Random { .. }
            | Op::Concat { .. }
            | Op::UpdateSlice { .. }
            | Op::Scan(_)
            | Op::SoftMax { .. }
            | Op::Norm { .. }
            | Op::ArgSort { .. }
            | Op::ArgTop { .. }
            | Op::Composite(Composite::TopK { .. })
            | Op::GetRows(_)
            | Op::SetRows
            | Op::MatMul(_)
            | Op::Distance
            | Op::Linear(_) => op.clone(),
            _ => return None,
        })
    }

    /// The input at `position`, as the batched operator takes it.
    fn operand(self, op: &Op, axis: usize, inputs: &[Batched<'a>], position: usize) -> Term<'a> {
        let input = inputs[position];
        match (op, position) {
            // These broadcast, or serve all the items.
            (Op::Map { .. }, _) | (Op::GetRows(_) | Op::MatMul(_), 0) | (Op::Composite(_), 1) => input.along(axis),
            (Op::Linear(linear), _) if linear.right_side().is_some_and(|side| position != side) => input.along(axis),
            (Op::Linear(Linear::Require(_)), 1) => input.along(axis),
            // An index stands for a row, so its axes are one lower.
            (Op::GetRows(_) | Op::AddRows(_) | Op::SetRows, 1) => self.all_along(axis - 1, input),
            _ => self.all_along(axis, input),
        }
    }

    /// The rows of all the items make one matrix, so there is one large product in place of many.
    fn with_shared_matrix(self, a: Batched<'a>, b: Batched<'a>, precision: Precision) -> Batched<'a> {
        let [depth, left, ..] = a.item_type().shape;
        let right = b.item_type().shape[1];
        let product = if a.is_shared() {
            a.term.matmul(b.term.reshaped([depth, right * self.count]), precision).reshaped([left, right, self.count])
        } else {
            let product = a.term.reshaped([depth, left * self.count]).matmul(b.term, precision);
            product.reshaped([left, self.count, right]).swapped(1, 2)
        };
        self.taken_from(2, product)
    }
}
