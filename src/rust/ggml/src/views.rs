//! ggml's operators that address a tensor's bytes.

use ggmlrs_ir::{Layout, Op, Positions, RANK, Result, Shape, check, ensure};

use crate::context::Context;
use crate::operators::{check_whole_blocks, named, named_after};
use crate::tensor::Tensor;

/// R shows strides as doubles, which are exact below this.
const MAX_STRIDE: u64 = 1 << 53;

impl Context {
    pub fn reshape(&self, a: &Tensor, shape: Shape) -> Result<Tensor> {
        let op = Op::Reshape(shape);
        if !a.layout().is_contiguous() {
            op.result_types(&[a.tensor_type()])?;
            check_whole_blocks("a", a)?;
        }
        ensure!(a.layout().is_contiguous(), Shape, "`a` must be contiguous. Pass it through `ggml_cont()` first.");
        Ok(named_after(self.apply(op, &[a])?, a, "reshaped"))
    }

    /// A view from byte `offset` of `a`. `strides` are those of the axes from 1 on; later axes follow on from them.
    pub fn view(&self, a: &Tensor, shape: Shape, strides: &[usize], offset: usize) -> Result<Tensor> {
        let mut layout = Layout::new(a.layout().dtype, shape)?;
        for axis in 1..RANK {
            let given = strides.get(axis - 1).map(|&bytes| layout.dtype.stride_of(bytes));
            // Later axes have extent 1, so a stride that is too large to work out does not matter.
            let following = layout.strides[axis - 1].checked_mul(shape[axis - 1]);
            layout.strides[axis] = given.or(following.filter(|&bytes| (bytes as u64) < MAX_STRIDE)).unwrap_or(0);
        }
        check_within(&layout, offset, strides, a.base().layout().span() - a.offset())?;
        if layout.is_empty() {
            layout = Layout::packed(layout.dtype, shape);
        }
        Ok(named_after(self.apply(Op::View { layout, offset }, &[a])?, a, "view"))
    }

    pub fn view_whole(&self, a: &Tensor) -> Result<Tensor> {
        Ok(named_after(self.apply(Op::View { layout: *a.layout(), offset: 0 }, &[a])?, a, "view"))
    }

    /// Moves axis `i` to position `to[i]`.
    pub fn permute(&self, a: &Tensor, to: Shape) -> Result<Tensor> {
        Ok(named_after(self.apply(Op::Permute(to), &[a])?, a, "permuted"))
    }

    pub fn transpose(&self, a: &Tensor) -> Result<Tensor> {
        Ok(named_after(self.apply_as("TRANSPOSE", Op::Permute([1, 0, 2, 3, 4]), &[a])?, a, "transposed"))
    }

    /// A copy of `a`, with `b` written over, or added to, the view of it that starts at byte `offset`. `strides` are
    /// those of the axes from 1 on, and later axes have the copy's own.
    pub fn set(&self, a: &Tensor, b: &Tensor, strides: &[usize], offset: usize, add: bool) -> Result<Tensor> {
        if add {
            check::real(named("a", a))?;
        }
        check::convertible(a.tensor_type(), b.tensor_type())?;
        check::not_quantised(named("a", a))?;
        let whole = Layout::new(a.layout().dtype, a.layout().shape)?;
        let mut region = Layout { shape: b.layout().shape, ..whole };
        region.strides[1..=strides.len()].copy_from_slice(strides);
        check_within(&region, offset, strides, whole.span())?;
        // The shape rule would refuse this too, but it does not know the strides as they were given.
        ensure!(
            !region.may_self_overlap(),
            Argument,
            "with the strides {:?}, the elements of `b` would overlap in `a`.",
            region.strides
        );
        self.apply(Op::UpdateStrided { positions: positions_of(&region, offset), add }, &[a, b])
    }
}

/// A layout of a plain type, from byte `offset` of contiguous elements, as positions among those.
pub(crate) fn positions_of(layout: &Layout, offset: usize) -> Positions {
    let size = layout.dtype.size();
    Positions { shape: layout.shape, strides: layout.strides.map(|stride| stride / size), first: offset / size }
}

/// Checks a user's view, from byte `offset` of a tensor `a` that has `room` bytes. `strides` are as they were given.
fn check_within(view: &Layout, offset: usize, strides: &[usize], room: usize) -> Result<()> {
    let size = view.dtype.size();
    for (name, bytes) in ["offset", "nb1", "nb2", "nb3", "nb4"].into_iter().zip([offset].iter().chain(strides)) {
        ensure!(
            bytes.is_multiple_of(size),
            Argument,
            "`{name}` counts bytes, so it must be a multiple of {size}, not {bytes}."
        );
    }
    let end = offset.saturating_add(view.span());
    ensure!(
        end <= room,
        Shape,
        "a view of {} from offset {offset} is out of bounds: it ends at byte {end}, but `a` has {room}.",
        view.extents()
    );
    Ok(())
}
