//! Operators that show a tensor's bytes in another layout.

use super::{Op, check_whole_blocks, named_after};
use crate::{Context, Layout, RANK, Result, Shape, Tensor, ensure};

impl Context {
    pub fn reshape(&self, a: &Tensor, shape: Shape) -> Result<Tensor> {
        let (from, to) = (a.layout(), Layout::new(a.layout().dtype, shape)?);
        ensure!(
            from.elements() == to.elements(),
            Shape,
            "`a` is {}, which has {} elements, but the new shape {} has {}.",
            from.extents(),
            from.elements(),
            to.extents(),
            to.elements()
        );
        if !from.is_contiguous() {
            check_whole_blocks(("a", a))?;
        }
        ensure!(from.is_contiguous(), Shape, "`a` must be contiguous. Pass it through `ggml_cont()` first.");
        Ok(named_after(self.alias(to, Op::Reshape, &[a], a, 0)?, a, "reshaped"))
    }

    /// A view from byte `offset` of `a`. `strides` are those of the axes from 1 on; later axes follow on from them.
    pub fn view(&self, a: &Tensor, shape: Shape, strides: &[usize], offset: usize) -> Result<Tensor> {
        let mut layout = Layout::new(a.layout().dtype, shape)?;
        for axis in 1..RANK {
            // Later axes have extent 1, so a stride that is too large to work out does not matter.
            let following =
                layout.strides[axis - 1].checked_mul(shape[axis - 1]).filter(|&bytes| (bytes as u64) < 1 << 53);
            let given = strides.get(axis - 1).map(|&bytes| layout.dtype.stride_of(bytes));
            layout.strides[axis] = given.or(following).unwrap_or(0);
        }
        let (base, start) = a.base();
        layout.check_within(offset, strides, base.layout().span() - start)?;
        if layout.is_empty() {
            layout = Layout::packed(layout.dtype, shape);
        }
        Ok(named_after(self.alias(layout, Op::View, &[a], a, offset)?, a, "view"))
    }

    /// A view of a contiguous tensor. `strides` and `first` count elements, and are known to stay within it.
    pub(crate) fn strided(&self, a: &Tensor, shape: Shape, strides: Shape, first: usize) -> Result<Tensor> {
        let (layout, offset) = Layout::new(a.layout().dtype, shape)?.placed(strides, first, a.layout());
        self.alias(layout, Op::View, &[a], a, offset)
    }

    /// The gradient of [`Self::strided`]: zeros of `shape`, with each element of `a` added at its position.
    pub(crate) fn spread(&self, a: &Tensor, shape: Shape, strides: Shape, first: usize) -> Result<Tensor> {
        self.node(Layout::new(a.layout().dtype.accumulator(), shape)?, Op::Spread { strides, first }, &[a])
    }

    pub fn view_whole(&self, a: &Tensor) -> Result<Tensor> {
        Ok(named_after(self.alias(*a.layout(), Op::View, &[a], a, 0)?, a, "view"))
    }

    /// Moves axis `i` to position `to[i]`.
    pub fn permute(&self, a: &Tensor, to: Shape) -> Result<Tensor> {
        ensure!(
            (0..RANK).all(|axis| to.contains(&axis)),
            Argument,
            "the axes must be 0, 1, 2 and 3 in some order, not {:?}.",
            &to[..RANK - 1]
        );
        Ok(named_after(self.alias(a.layout().permuted(&to), Op::Permute, &[a], a, 0)?, a, "permuted"))
    }

    pub fn transpose(&self, a: &Tensor) -> Result<Tensor> {
        Ok(named_after(self.alias(a.layout().permuted(&[1, 0, 2, 3, 4]), Op::Transpose, &[a], a, 0)?, a, "transposed"))
    }
}

impl Layout {
    /// Its shape within `whole`, and the offset there. `strides` and `first` count elements.
    pub(crate) fn placed(&self, strides: Shape, first: usize, whole: &Self) -> (Self, usize) {
        let (mut layout, step) = (Self::packed(whole.dtype, self.shape), whole.dtype.step());
        if self.is_empty() {
            return (layout, 0);
        }
        (0..RANK).filter(|&axis| self.shape[axis] > 1).for_each(|axis| layout.strides[axis] = strides[axis] * step);
        let offset = whole.dtype.stride_bytes(first * step);
        assert!(offset + layout.span() <= whole.span(), "{layout:?} from {offset} leaves {whole:?}");
        (layout, offset)
    }

    /// Checks a user's view, from byte `offset` of a tensor `a` that has `room` bytes. `strides` are as they were
    /// given.
    pub(super) fn check_within(&self, offset: usize, strides: &[usize], room: usize) -> Result<()> {
        let size = self.dtype.size();
        for (name, bytes) in ["offset", "nb1", "nb2", "nb3"].into_iter().zip([offset].iter().chain(strides)) {
            ensure!(
                bytes.is_multiple_of(size),
                Argument,
                "`{name}` counts bytes, so it must be a multiple of {size}, not {bytes}."
            );
        }
        let end = offset.saturating_add(self.span());
        ensure!(
            end <= room,
            Shape,
            "a view of {} from offset {offset} is out of bounds: it ends at byte {end}, but `a` has {room}.",
            self.extents()
        );
        Ok(())
    }
}
