//! Copies and rearrangements that change nothing, or that follow one another.

use super::{Rewrite, Simplifier};
use crate::graph::Value;
use crate::op::Op;
use crate::shape::TensorType;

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
            _ => return Ok(None),
        }))
    }
}
