//! The rules of reductions, softmax and normalisations.

use crate::check;
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::shape::{Extents, RANK, Shape, TensorType, broadcasts, divides};

pub fn reduce(a: TensorType, shape: Shape, dtype: DType) -> Result<TensorType> {
    check::real(("a", a))?;
    let is_alike = dtype.is_real() && dtype.accumulator() == a.dtype.accumulator();
    ensure!(is_alike, Argument, "a reduction of {} cannot give {dtype}.", a.dtype);
    let extents = Extents(&shape);
    let rule = format_args!("it does not reduce to {extents}");
    check::shapes(broadcasts(&shape, &a.shape, 0), &[("a", a)], rule)?;
    Ok(TensorType::new(dtype, shape))
}

pub fn norm(a: TensorType, epsilon: f32) -> Result<TensorType> {
    check::float(("a", a))?;
    ensure!(epsilon >= 0.0, Argument, "`eps` must not be negative, but is {epsilon}.");
    Ok(a)
}

pub fn group_norm(a: TensorType, groups: usize, epsilon: f32) -> Result<TensorType> {
    check::at_least("n_groups", groups, 1)?;
    norm(a, epsilon)
}

pub fn scaled_soft_max(a: TensorType, mask: Option<TensorType>, max_bias: f32) -> Result<TensorType> {
    check::float(("a", a))?;
    check_mask(mask, &a.shape, max_bias)?;
    Ok(a)
}

/// A mask may have more rows than the scores, and is tiled along the later axes.
pub fn check_mask(mask: Option<TensorType>, scores: &Shape, max_bias: f32) -> Result<()> {
    check::at_least("max_bias", max_bias, 0.0)?;
    let Some(mask) = mask else {
        ensure!(max_bias == 0.0, Argument, "`max_bias` is {max_bias}, but there is no `mask` for it to scale.");
        return Ok(());
    };
    check::float(("mask", mask))?;
    check::shapes(
        mask.shape[0] == scores[0] && mask.shape[1] >= scores[1] && divides(&mask.shape, scores, 2..RANK),
        &[("mask", mask)],
        format_args!(
            "the scores are {}. It needs their first extent, at least their second, and divisors of the others",
            Extents(scores)
        ),
    )
}
