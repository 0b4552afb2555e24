//! Matrix products, and attention.

use super::indexed::index_shape;
use super::rows::check_mask;
use super::{Op, broadcasts, check_float, check_reals, check_shapes, divides};
use crate::{Context, DType, Layout, RANK, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub scale: f32,
    pub max_bias: f32,
    /// Unless it is 0, scores are squashed to this size by `tanh`.
    pub soft_cap: f32,
}

impl Context {
    /// The dot product of each row of `a` with each row of `b`. Each batch of `a` serves a run of batches of `b`.
    pub fn mul_mat(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let dtype = check_product(a, b, 0, "their first extents must match. For `a %*% b`, transpose `a`")?;
        self.node(Layout::new(dtype, b.layout().with_extent(0, a.layout().shape[1]).shape)?, Op::MulMat, &[a, b])
    }

    /// As [`Self::mul_mat`] of the transposed operands.
    pub fn out_prod(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let dtype = check_product(a, b, 1, "their second extents must match")?;
        let shape = b.layout().with_extent(0, a.layout().shape[0]).with_extent(1, b.layout().shape[0]).shape;
        self.node(Layout::new(dtype, shape)?, Op::OutProd, &[a, b])
    }

    /// The squared distance from each row of `a` to each row of `b`, summed from their differences.
    pub fn squared_distances(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let dtype = check_product(a, b, 0, "their first extents must match")?;
        self.node(Layout::new(dtype, b.layout().with_extent(0, a.layout().shape[1]).shape)?, Op::Distance, &[a, b])
    }

    /// Multiplies rows of `b` by the matrices along axis 2 of `experts` that `ids` names.
    pub fn mul_mat_id(&self, experts: &Tensor, b: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let operands = [("as", experts), ("b", b), ("ids", ids)];
        check_reals(&operands[..2])?;
        let (left, right, mut shape) = (&experts.layout().shape, &b.layout().shape, index_shape(operands[2])?);
        let rule = "their first extents must match, and those of `as` from the fourth on be 1 or those of `b`";
        check_shapes(left[0] == right[0] && broadcasts(left, right, 3), &operands[..2], rule)?;
        let rule = "the second extent of `b` must divide the first of `ids`, and their later ones match";
        check_shapes(divides(right, &shape, 1..2) && right[2..] == shape[2..], &operands[1..], rule)?;
        shape[0] = left[1];
        self.node(Layout::new(DType::F32, shape)?, Op::MulMatId, &[experts, b, ids])
    }

    /// The inputs have the axes feature, position, head and batch. The result has head before position.
    pub fn attention(&self, [q, k, v]: [&Tensor; 3], mask: Option<&Tensor>, settings: Attention) -> Result<Tensor> {
        let operands = [("q", q), ("k", k), ("v", v)];
        check_float("q", q)?;
        check_reals(&operands)?;
        let [queries, keys, values] = [q, k, v].map(|tensor| tensor.layout().shape);
        let rule = "their first extents must match, and from the third on those of `k` divide those of `q`";
        check_shapes(queries[0] == keys[0] && divides(&keys, &queries, 2..RANK), &operands[..2], rule)?;
        check_shapes(keys[1..] == values[1..], &operands[1..], "they may differ only in their first extent")?;
        let scores = Layout::new(DType::F32, q.layout().with_extent(0, keys[1]).shape)?;
        check_mask(mask, &scores.shape, settings.max_bias)?;
        // Keys and values may be repeated for each batch.
        Layout::new(DType::F32, [keys[0].max(values[0]), keys[1], keys[2], queries[3], 1])?;
        let layout = Layout::new(DType::F32, [values[0], queries[2], queries[1], queries[3], queries[4]])?;
        self.node(layout, Op::Attention(settings), &Vec::from_iter([q, k, v].into_iter().chain(mask)))
    }
}

/// `axis` is the one that is summed over. Gives the type of the result.
fn check_product(a: &Tensor, b: &Tensor, axis: usize, rule: &str) -> Result<DType> {
    let (operands, left, right) = ([("a", a), ("b", b)], &a.layout().shape, &b.layout().shape);
    if [a, b].iter().any(|tensor| tensor.layout().dtype != DType::F64) {
        check_reals(&operands)?;
    }
    check_shapes(left[axis] == right[axis], &operands, rule)?;
    let rule = "from the third on, each extent of `a` must divide that of `b`";
    check_shapes(divides(left, right, 2..RANK), &operands, rule)?;
    Ok(a.layout().dtype.accumulator())
}
