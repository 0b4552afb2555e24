//! Operators that work on whole rows, which lie along axis 0.

use super::{Op, Target, broadcasts, check_at_least, check_float, check_real, check_shapes, check_twins, divides};
use crate::{Context, DType, Layout, RANK, Reduction, Result, Shape, Tensor, ensure};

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

    /// Along each axis where `shape` has 1. Its other extents are those of `a`.
    pub fn reduce(&self, reduction: Reduction, a: &Tensor, shape: Shape) -> Result<Tensor> {
        assert!(broadcasts(&shape, &a.layout().shape, 0), "{} does not reduce to {shape:?}", a.label());
        check_real("a", a)?;
        self.node(Layout::new(a.layout().dtype.accumulator(), shape)?, Op::Reduce(reduction), &[a])
    }

    /// The running reduction of each row.
    pub fn scan(&self, reduction: Reduction, a: &Tensor) -> Result<Tensor> {
        check_real("a", a)?;
        self.like_first(Op::Scan(reduction), &[a], Target::New)
    }

    /// Of `a * scale + mask`. With `max_bias`, the mask is scaled by ALiBi's slope for each head, along axis 2.
    pub fn soft_max(
        &self,
        a: &Tensor,
        mask: Option<&Tensor>,
        scale: f32,
        max_bias: f32,
        target: Target,
    ) -> Result<Tensor> {
        check_float("a", a)?;
        check_mask(mask, &a.layout().shape, max_bias)?;
        self.like_first(Op::SoftMax { scale, max_bias }, &Vec::from_iter([a].into_iter().chain(mask)), target)
    }

    /// The gradient of the input of a soft-max, from the gradient `a` of its result `b`.
    pub fn soft_max_back(&self, a: &Tensor, b: &Tensor, scale: f32, target: Target) -> Result<Tensor> {
        check_twins(a, b)?;
        self.like_first(Op::SoftMaxBack { scale }, &[a, b], target)
    }

    /// Scales each row to a mean square of 1, after taking off its mean if `centre` is set.
    pub fn norm(&self, a: &Tensor, centre: bool, epsilon: f32, target: Target) -> Result<Tensor> {
        self.normalised(if centre { Op::Norm { epsilon } } else { Op::RmsNorm { epsilon } }, &[a], epsilon, target)
    }

    /// The gradient of the input `b` of an RMS norm, from the gradient `a` of its result.
    pub fn rms_norm_back(&self, a: &Tensor, b: &Tensor, epsilon: f32) -> Result<Tensor> {
        check_twins(a, b)?;
        self.normalised(Op::RmsNormBack { epsilon }, &[a, b], epsilon, Target::New)
    }

    /// Divides each row by its length, or by `epsilon` if that is more.
    pub fn l2_norm(&self, a: &Tensor, epsilon: f32, target: Target) -> Result<Tensor> {
        self.normalised(Op::L2Norm { epsilon }, &[a], epsilon, target)
    }

    /// Centres and scales runs of the planes along axis 2. Runs have the least length that needs no more `groups`.
    pub fn group_norm(&self, a: &Tensor, groups: usize, epsilon: f32, target: Target) -> Result<Tensor> {
        check_at_least("n_groups", groups, 1)?;
        self.normalised(Op::GroupNorm { groups, epsilon }, &[a], epsilon, target)
    }

    fn normalised(&self, op: Op, inputs: &[&Tensor], epsilon: f32, target: Target) -> Result<Tensor> {
        check_float("a", inputs[0])?;
        ensure!(epsilon >= 0.0, Argument, "`eps` must not be negative, but is {epsilon}.");
        self.like_first(op, inputs, target)
    }

    /// The mean over rows of the cross-entropy of the soft-max of `a`, against the probabilities `b`.
    pub fn cross_entropy(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_twins(a, b)?;
        self.shaped(Op::CrossEntropy, &[a, b], [1; RANK])
    }
}

/// A mask may have more rows than the scores, and is tiled along the later axes.
pub(super) fn check_mask(mask: Option<&Tensor>, scores: &Shape, max_bias: f32) -> Result<()> {
    check_at_least("max_bias", max_bias, 0.0)?;
    let Some(mask) = mask else {
        ensure!(max_bias == 0.0, Argument, "`max_bias` is {max_bias}, but there is no `mask` for it to scale.");
        return Ok(());
    };
    check_float("mask", mask)?;
    let shape = &mask.layout().shape;
    check_shapes(
        shape[0] == scores[0] && shape[1] >= scores[1] && divides(shape, scores, 2..RANK),
        &[("mask", mask)],
        format_args!(
            "the scores are {}. It needs their first extent, at least their second, and divisors of the others",
            crate::Extents(scores)
        ),
    )
}
