//! Copies and rearrangements that change nothing, or that follow one another.

use super::{Rewrite, Simplifier};
use crate::graph::Value;
use crate::op::Op;
use crate::shape::{RANK, Shape, TensorType};

/// Reshaping the whole may copy it, which a smaller share of it would not repay.
const LEAST_SHARE: usize = 16;

/// Splitting the first axis of a slice would copy it, as when the queries are cut from a larger product and then into
/// heads. This gives a shape for the whole, and a start in that, from which the slice is already split.
fn split_before_slice(whole: Shape, start: usize, part: Shape, to: Shape) -> Option<(Shape, Shape)> {
    let len = to[0];
    let is_split = part[1..] == whole[1..] && to[2..] == part[1..RANK - 1] && len * to[1] == part[0];
    let is_aligned = start.is_multiple_of(len) && whole[0].is_multiple_of(len);
    let mut split = to;
    split[1] = whole[0] / len;
    let mut first = [0; RANK];
    first[1] = start / len;
    (is_split && is_aligned && len > 1 && part[0] * LEAST_SHARE >= whole[0]).then_some((split, first))
}

impl Simplifier<'_> {
    pub(super) fn fewer_views(&mut self, op: &Op, inputs: &[Value], of: TensorType) -> Rewrite {
        let &[x] = inputs else { return Ok(None) };
        let own = self.builder.type_of(x);
        let keeps_values = op.rearranges() || matches!(op, Op::Tile(_) | Op::Convert(_));
        if !keeps_values || !own.dtype.is_real() || !of.dtype.is_real() {
            return Ok(None);
        }
        if let Some(number) = self.number(x) {
            return self.constant(number, of).map(Some);
        }
        if !self.is_near(x) {
            return Ok(None);
        }
        let inner = self.builder.node(x.node).clone();
        Ok(Some(match (op, inner.op) {
            (Op::Permute(to), _) if to.is_sorted() => x,
            (Op::StopGradient | Op::Convert(_) | Op::Reshape(_) | Op::Slice { .. } | Op::Tile(_), _) if own == of => x,
            (Op::Reshape(_), Op::Reshape(_)) | (Op::Tile(_), Op::Tile(_)) => self.make(op.clone(), &inner.inputs)?,
            (Op::Permute(second), Op::Permute(first)) => {
                self.make(Op::Permute(first.map(|axis| second[axis])), &inner.inputs)?
            }
            (&Op::Slice { start, shape }, Op::Slice { start: outer, .. }) => {
                let start = std::array::from_fn(|axis| outer[axis] + start[axis]);
                self.make(Op::Slice { start, shape }, &inner.inputs)?
            }
            (&Op::Reshape(to), Op::Slice { start, .. }) => {
                let whole = self.builder.type_of(inner.inputs[0]).shape;
                let Some((split, start)) = split_before_slice(whole, start[0], own.shape, to) else { return Ok(None) };
                let split = self.make(Op::Reshape(split), &inner.inputs)?;
                self.make(Op::Slice { start, shape: to }, &[split])?
            }
            _ => return Ok(None),
        }))
    }
}
