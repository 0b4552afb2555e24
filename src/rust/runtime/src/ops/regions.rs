//! Operators that move, join or blank whole regions of a tensor.

use super::{Op, Target, check_at_least, check_float, check_plain, check_real, check_shapes, check_whole_blocks};
use crate::{Context, Layout, RANK, Result, Tensor, ensure};

impl Context {
    pub fn concat(&self, a: &Tensor, b: &Tensor, axis: usize) -> Result<Tensor> {
        let (first, second) = (a.layout(), b.layout());
        ensure!(axis < RANK, Argument, "`dim` must be between 0 and {}, not {axis}.", RANK - 1);
        check_same_type(a, b)?;
        [("a", a), ("b", b)].into_iter().try_for_each(check_whole_blocks)?;
        let fits = first.with_extent(axis, 0).shape == second.with_extent(axis, 0).shape;
        check_shapes(fits, &[("a", a), ("b", b)], format_args!("they may differ only along axis {axis}"))?;
        self.shaped(Op::Concat { axis }, &[a, b], first.with_extent(axis, first.shape[axis] + second.shape[axis]).shape)
    }

    /// A copy of `a`, with `b` written over, or added to, the view of it that starts at byte `offset`. `strides` are
    /// those of the axes from 1 on, and later axes have the copy's own.
    pub fn set(&self, a: &Tensor, b: &Tensor, strides: &[usize], offset: usize, add: bool) -> Result<Tensor> {
        if add {
            check_real("a", a)?;
        }
        check_convertible(a, b)?;
        check_plain("a", a)?;
        let whole = Layout::new(a.layout().dtype, a.layout().shape)?;
        let mut region = Layout { shape: b.layout().shape, ..whole };
        region.strides[1..=strides.len()].copy_from_slice(strides);
        region.check_within(offset, strides, whole.span())?;
        ensure!(
            !region.may_self_overlap(),
            Argument,
            "with the strides {:?}, the elements of `b` would overlap in `a`.",
            region.strides
        );
        self.node(whole, Op::Set { strides: region.strides, offset, add }, &[a, b])
    }

    /// Adds zeros after the end of each axis.
    pub fn pad(&self, a: &Tensor, amounts: [usize; 4]) -> Result<Tensor> {
        let shape = std::array::from_fn(|axis| a.layout().shape[axis] + amounts.get(axis).unwrap_or(&0));
        self.shaped(Op::Pad, &[a], shape)
    }

    /// Mirrors each row about its first and its last element.
    pub fn pad_reflect(&self, a: &Tensor, before: usize, after: usize) -> Result<Tensor> {
        let len = a.layout().shape[0];
        let rule = format_args!("its first extent must be above `p0` and `p1`, which are {before} and {after}");
        check_shapes(before.max(after) < len.max(1), &[("a", a)], rule)?;
        self.shaped(Op::PadReflect { before }, &[a], a.layout().with_extent(0, before + len + after).shape)
    }

    /// Moves elements up each axis. Those that pass the end come back at the start.
    pub fn roll(&self, a: &Tensor, shifts: [i32; 4]) -> Result<Tensor> {
        self.like_first(Op::Roll { shifts }, &[a], Target::New)
    }

    /// The matrices that have the rows of `a` on their diagonals.
    pub fn diag(&self, a: &Tensor) -> Result<Tensor> {
        let layout = a.layout();
        check_shapes(layout.shape[1] == 1, &[("a", a)], "its second extent must be 1")?;
        self.shaped(Op::Diag, &[a], layout.with_extent(1, layout.shape[0]).shape)
    }

    /// Puts negative infinity, or else zero, in row `i` after the position `past + i`.
    pub fn diag_mask(&self, a: &Tensor, past: usize, infinite: bool, target: Target) -> Result<Tensor> {
        check_float("a", a)?;
        self.like_first(Op::DiagMask { past, infinite }, &[a], target)
    }

    /// Keeps one triangle. In the `upper` one, the position in a row is above the row's number.
    pub fn tri(&self, a: &Tensor, upper: bool, diagonal: bool) -> Result<Tensor> {
        check_float("a", a)?;
        self.like_first(Op::Tri { upper, diagonal }, &[a], Target::New)
    }

    /// Cuts axes 1 and 2 into squares, padded with zeros, and lists those along axis 3.
    pub fn win_part(&self, a: &Tensor, side: usize) -> Result<Tensor> {
        let [channels, width, height, images, batches] = a.layout().shape;
        check_at_least("w", side, 1)?;
        check_shapes(images == 1, &[("a", a)], "its fourth extent must be 1")?;
        self.shaped(Op::WinPart, &[a], [channels, side, side, width.div_ceil(side) * height.div_ceil(side), batches])
    }

    /// Undoes [`Self::win_part`].
    pub fn win_unpart(&self, a: &Tensor, width: usize, height: usize, side: usize) -> Result<Tensor> {
        let [channels, across, down, windows, batches] = a.layout().shape;
        check_at_least("w", side, 1)?;
        let wanted = width.div_ceil(side).saturating_mul(height.div_ceil(side));
        let rule = format_args!("its second to fourth extents must be {side}, {side} and {wanted}");
        check_shapes([across, down, windows] == [side, side, wanted], &[("a", a)], rule)?;
        self.shaped(Op::WinUnpart, &[a], [channels, width, height, 1, batches])
    }
}

fn check_same_type(a: &Tensor, b: &Tensor) -> Result<()> {
    let (first, second) = (a.layout().dtype, b.layout().dtype);
    ensure!(first == second, Argument, "`a` is {first} and `b` is {second}, but their types must match.");
    Ok(())
}

/// Only floats are converted without being asked for.
pub(super) fn check_convertible(a: &Tensor, b: &Tensor) -> Result<()> {
    if a.layout().dtype.is_float() && b.layout().dtype.is_float() { Ok(()) } else { check_same_type(a, b) }
}
