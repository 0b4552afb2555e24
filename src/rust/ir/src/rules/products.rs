//! The rules of matrix products and attention.

use super::indexed::index_shape;
use super::rows::check_mask;
use crate::check;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::settings::Attention;
use crate::shape::{RANK, TensorType, broadcasts, divides, with_extent};

/// `summed` is the axis, 0 or 1, that the product sums over, and `rule` says that its extents must match.
fn product(a: TensorType, b: TensorType, summed: usize, rule: &str) -> Result<TensorType> {
    let operands = [("a", a), ("b", b)];
    if a.dtype != DType::F64 || b.dtype != DType::F64 {
        check::floats_or_quantised(&operands)?;
    }
    check::shapes(a.shape[summed] == b.shape[summed], &operands, rule)?;
    let rule = "from the third on, each extent of `a` must divide that of `b`";
    check::shapes(divides(&a.shape, &b.shape, 2..RANK), &operands, rule)?;
    let kept = 1 - summed;
    Ok(b.with_dtype(a.dtype.accumulator()).with_extent(0, a.shape[kept]).with_extent(1, b.shape[kept]))
}

pub fn matmul(a: TensorType, b: TensorType) -> Result<TensorType> {
    product(a, b, 0, "their first extents must match. For `a %*% b`, transpose `a`")
}

pub fn out_prod(a: TensorType, b: TensorType) -> Result<TensorType> {
    product(a, b, 1, "their second extents must match")
}

pub fn distance(a: TensorType, b: TensorType) -> Result<TensorType> {
    product(a, b, 0, "their first extents must match")
}

pub fn indexed_matmul(experts: TensorType, b: TensorType, ids: TensorType) -> Result<TensorType> {
    let operands = [("as", experts), ("b", b), ("ids", ids)];
    check::floats_or_quantised(&operands[..2])?;
    let shape = index_shape(operands[2])?;
    let rule = "their first extents must match, and those of `as` from the fourth on be 1 or those of `b`";
    check::shapes(experts.shape[0] == b.shape[0] && broadcasts(&experts.shape, &b.shape, 3), &operands[..2], rule)?;
    let rule = "the second extent of `b` must divide the first of `ids`, and their later ones match";
    check::shapes(divides(&b.shape, &shape, 1..2) && b.shape[2..] == shape[2..], &operands[1..], rule)?;
    Ok(TensorType::new(DType::F32, with_extent(shape, 0, experts.shape[1])))
}

pub fn attention([q, k, v]: [TensorType; 3], mask: Option<TensorType>, settings: Attention) -> Result<TensorType> {
    let operands = [("q", q), ("k", k), ("v", v)];
    check::float(("q", q))?;
    check::floats_or_quantised(&operands)?;
    let [queries, keys, values] = [q.shape, k.shape, v.shape];
    let rule = "their first extents must match, and from the third on those of `k` divide those of `q`";
    check::shapes(queries[0] == keys[0] && divides(&keys, &queries, 2..RANK), &operands[..2], rule)?;
    check::shapes(keys[1..] == values[1..], &operands[1..], "they may differ only in their first extent")?;
    let scores = Layout::new(DType::F32, with_extent(queries, 0, keys[1]))?;
    check_mask(mask, &scores.shape, settings.max_bias)?;
    // Lowering may repeat the keys and values for each batch, so that size must be possible too.
    Layout::new(DType::F32, [keys[0].max(values[0]), keys[1], keys[2], queries[3], 1])?;
    Ok(TensorType::new(DType::F32, [values[0], queries[2], queries[1], queries[3], queries[4]]))
}

pub fn attention_back([q, k, v, g]: [TensorType; 4]) -> Result<TensorType> {
    let operands = [("q", q), ("k", k), ("v", v), ("g", g)];
    check::floats(&operands)?;
    let keys = [q.shape[0], k.shape[1], k.shape[2], q.shape[3], 1];
    let fits = q.shape[4] == 1 && g.shape == q.shape && k.shape == keys && v.shape == keys;
    check::shapes(fits, &operands, "they must have one width and one number of batches")?;
    Ok(q.with_dtype(DType::F32).with_extent(1, q.shape[1] + 2 * k.shape[1]))
}
