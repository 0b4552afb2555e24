//! Matrix products.

use super::{Op, check_float};
use crate::{Context, DType, Layout, RANK, Result, Tensor, ensure};

impl Context {
    /// The dot product of each row of `a` with each row of `b`. Each batch of `a` serves a run of batches of `b`.
    pub fn mul_mat(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_float("a", a)?;
        check_float("b", b)?;
        let (left, right) = (a.layout(), b.layout());
        ensure!(
            left.shape[0] == right.shape[0],
            Shape,
            "`a` is {} and `b` is {}, but their first extents must match. For `a %*% b`, transpose `a`.",
            left.extents(),
            right.extents()
        );
        ensure!(
            (2..RANK).all(|axis| right.shape[axis].is_multiple_of(left.shape[axis])),
            Shape,
            "`a` is {} and `b` is {}, but from the third on, each extent of `a` must divide that of `b`.",
            left.extents(),
            right.extents()
        );
        self.node(Layout::new(DType::F32, right.with_extent(0, left.shape[1]).shape)?, Op::MulMat, &[a, b])
    }
}
