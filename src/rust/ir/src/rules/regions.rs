//! The rules of operators that pick, join or replace whole regions.

use crate::check;
use crate::ensure;
use crate::error::Result;
use crate::layout::Layout;
use crate::settings::Positions;
use crate::shape::{Extents, RANK, Shape, TensorType, permuted};

pub fn reshape(a: TensorType, shape: Shape) -> Result<TensorType> {
    let to = Layout::new(a.dtype, shape)?;
    ensure!(
        a.elements() == to.elements(),
        Shape,
        "`a` is {}, which has {} elements, but the new shape {} has {}.",
        a.extents(),
        a.elements(),
        to.extents(),
        to.elements()
    );
    Ok(a.with_shape(shape))
}

pub fn permute(a: TensorType, to: Shape) -> Result<TensorType> {
    ensure!(
        (0..RANK).all(|axis| to.contains(&axis)),
        Argument,
        "the axes must be 0, 1, 2 and 3 in some order, not {:?}.",
        &to[..RANK - 1]
    );
    Ok(a.with_shape(permuted(&a.shape, &to)))
}

fn check_part(part: &Shape, start: &Shape, whole: &Shape) -> Result<()> {
    let fits = (0..RANK).all(|axis| start[axis].saturating_add(part[axis]) <= whole[axis]);
    ensure!(fits, Shape, "a part of {} from {start:?} does not fit in {}.", Extents(part), Extents(whole));
    Ok(())
}

pub fn slice(a: TensorType, start: Shape, shape: Shape) -> Result<TensorType> {
    check::not_quantised(("a", a))?;
    check_part(&shape, &start, &a.shape)?;
    Ok(a.with_shape(shape))
}

pub fn pad(a: TensorType, start: Shape, shape: Shape) -> Result<TensorType> {
    check_part(&a.shape, &start, &shape)?;
    Ok(a.with_shape(shape))
}

pub fn update_slice(a: TensorType, b: TensorType, start: Shape) -> Result<TensorType> {
    check::convertible(a, b)?;
    check_part(&b.shape, &start, &a.shape)?;
    Ok(a)
}

/// Kernels trust that positions stay within what they count.
fn check_positions(positions: &Positions, whole: TensorType) -> Result<()> {
    if positions.shape.contains(&0) {
        return Ok(());
    }
    let reach = |axis: usize| (positions.shape[axis] - 1).saturating_mul(positions.strides[axis]);
    let last = (0..RANK).map(reach).fold(positions.first, usize::saturating_add);
    ensure!(last < whole.elements(), Shape, "the position {last} is out of bounds for {}.", whole.label());
    Ok(())
}

pub fn strided(a: TensorType, positions: Positions) -> Result<TensorType> {
    check::not_quantised(("a", a))?;
    check_positions(&positions, a)?;
    Ok(a.with_shape(positions.shape))
}

fn check_one_for_each(values: TensorType, positions: &Positions) -> Result<()> {
    let extents = Extents(&positions.shape);
    let rule = format_args!("there are positions for {extents}");
    check::shapes(values.shape == positions.shape, &[("b", values)], rule)
}

pub fn update_strided(a: TensorType, b: TensorType, positions: Positions, add: bool) -> Result<TensorType> {
    if add {
        check::real(("a", a))?;
    }
    check::convertible(a, b)?;
    check_one_for_each(b, &positions)?;
    check_positions(&positions, a)?;
    let (region, _) = a.packed().at_positions(&positions);
    ensure!(!region.may_self_overlap(), Argument, "the elements of `b` would overlap in `a`.");
    Ok(a)
}

pub fn spread(a: TensorType, positions: Positions, shape: Shape) -> Result<TensorType> {
    Layout::new(a.dtype, shape)?;
    check_one_for_each(a, &positions)?;
    check_positions(&positions, a.with_shape(shape))?;
    Ok(a.with_shape(shape))
}

pub fn concat(parts: &[TensorType], axis: usize) -> Result<TensorType> {
    ensure!(axis < RANK, Argument, "`dim` must be between 0 and {}, not {axis}.", RANK - 1);
    let first = parts[0];
    for &part in &parts[1..] {
        check::same_dtype(first, part)?;
        let fits = first.with_extent(axis, 0).shape == part.with_extent(axis, 0).shape;
        check::shapes(fits, &[("a", first), ("b", part)], format_args!("they may differ only along axis {axis}"))?;
    }
    Ok(first.with_extent(axis, parts.iter().map(|part| part.shape[axis]).fold(0, usize::saturating_add)))
}

pub fn pad_reflect(a: TensorType, before: usize, after: usize) -> Result<TensorType> {
    let len = a.shape[0];
    let rule = format_args!("its first extent must be above `p0` and `p1`, which are {before} and {after}");
    check::shapes(before.max(after) < len.max(1), &[("a", a)], rule)?;
    Ok(a.with_extent(0, before + len + after))
}

pub fn diag(a: TensorType) -> Result<TensorType> {
    check::shapes(a.shape[1] == 1, &[("a", a)], "its second extent must be 1")?;
    Ok(a.with_extent(1, a.shape[0]))
}

pub fn win_part(a: TensorType, side: usize) -> Result<TensorType> {
    let [channels, width, height, images, batches] = a.shape;
    check::at_least("w", side, 1)?;
    check::shapes(images == 1, &[("a", a)], "its fourth extent must be 1")?;
    Ok(a.with_shape([channels, side, side, width.div_ceil(side) * height.div_ceil(side), batches]))
}

pub fn win_unpart(a: TensorType, width: usize, height: usize, side: usize) -> Result<TensorType> {
    let [channels, across, down, windows, batches] = a.shape;
    check::at_least("w", side, 1)?;
    let wanted = width.div_ceil(side).saturating_mul(height.div_ceil(side));
    let rule = format_args!("its second to fourth extents must be {side}, {side} and {wanted}");
    check::shapes([across, down, windows] == [side, side, wanted], &[("a", a)], rule)?;
    Ok(a.with_shape([channels, width, height, 1, batches]))
}
