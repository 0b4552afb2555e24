//! Operators that work on whole rows, which lie along axis 0.

use super::{Op, Target, check_float};
use crate::{Context, DType, Layout, RANK, Result, Tensor, ensure};

impl Context {
    pub fn sum(&self, a: &Tensor) -> Result<Tensor> {
        check_float("a", a)?;
        self.node(Layout::packed(a.layout().dtype, [1; RANK]), Op::Sum, &[a])
    }

    pub fn sum_rows(&self, a: &Tensor) -> Result<Tensor> {
        check_float("a", a)?;
        self.node(Layout::packed(a.layout().dtype, a.layout().with_extent(0, 1).shape), Op::SumRows, &[a])
    }

    /// The mean of each row.
    pub fn mean(&self, a: &Tensor) -> Result<Tensor> {
        check_float("a", a)?;
        self.node(Layout::packed(DType::F32, a.layout().with_extent(0, 1).shape), Op::Mean, &[a])
    }

    pub fn soft_max(&self, a: &Tensor, target: Target) -> Result<Tensor> {
        check_float("a", a)?;
        self.like_first(Op::SoftMax, &[a], target)
    }

    /// Scales each row to a mean square of 1, after taking off its mean if `centre` is set.
    pub fn norm(&self, a: &Tensor, centre: bool, epsilon: f32, target: Target) -> Result<Tensor> {
        check_float("a", a)?;
        ensure!(epsilon >= 0.0, Argument, "`eps` must not be negative, but is {epsilon}.");
        self.like_first(if centre { Op::Norm { epsilon } } else { Op::RmsNorm { epsilon } }, &[a], target)
    }

    /// The rows of `a` that `b` numbers. Each further axis of `b` goes with the next batch axis of `a`.
    pub fn get_rows(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let table = a.layout();
        ensure!(b.layout().dtype == DType::I32, Argument, "`b` must be I32, not {}.", b.layout().dtype);
        let shape = b.layout().indices_as_rows().with_extent(0, table.shape[0]).shape;
        ensure!(
            (b.layout().shape[3] == 1 || b.layout().shape[4] == 1)
                && (2..RANK).all(|axis| table.shape[axis] == 1 || table.shape[axis] == shape[axis]),
            Shape,
            "`a` is {} and `b` is {}, but the extents of `a` from the third on must be 1 or those of `b` from the second on.",
            table.extents(),
            b.layout().extents()
        );
        let dtype = if table.dtype.is_float() { DType::F32 } else { table.dtype };
        self.node(Layout::new(dtype, shape)?, Op::GetRows, &[a, b])
    }
}

impl Layout {
    /// Moves a tensor of row indices up one axis, so that each index lines up with the row that it stands for. Its
    /// fourth or fifth axis, whichever is used, becomes the fifth.
    pub(crate) fn indices_as_rows(&self) -> Self {
        self.permuted(if self.shape[4] == 1 { &[1, 2, 3, 4, 0] } else { &[1, 2, 3, 0, 4] })
    }
}
