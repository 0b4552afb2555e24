//! Operators that compute or move one element at a time.

use super::{Op, Target, check_float, check_writable, named_after};
use crate::{Context, Function, Layout, RANK, Result, Tensor, ensure};

impl Context {
    /// A function of one tensor, with the scalars that its row in the table describes.
    pub fn unary(&self, function: Function, a: &Tensor, scalars: [f32; 2], target: Target) -> Result<Tensor> {
        assert_eq!(function.arity(), 1, "{function:?} is not unary");
        check_float("a", a)?;
        self.like_first(Op::Map { function, scalars }, &[a], target)
    }

    /// A function of two tensors, with `b` tiled to the shape of `a`.
    pub fn binary(&self, function: Function, a: &Tensor, b: &Tensor, target: Target) -> Result<Tensor> {
        assert_eq!(function.arity(), 2, "{function:?} is not binary");
        check_float("a", a)?;
        check_float("b", b)?;
        check_tiles(("b", b), ("a", a))?;
        self.like_first(Op::Map { function, scalars: [0.0; 2] }, &[a, b], target)
    }

    pub fn dup(&self, a: &Tensor, target: Target) -> Result<Tensor> {
        self.like_first(Op::Dup, &[a], target)
    }

    pub fn cont(&self, a: &Tensor) -> Result<Tensor> {
        Ok(named_after(self.like_first(Op::Cont, &[a], Target::New)?, a, "cont"))
    }

    /// Writes the elements of `a`, in order, over those of `b`. The result is a view of `b`.
    pub fn cpy(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (from, to) = (a.layout(), b.layout());
        ensure!(
            from.elements() == to.elements(),
            Shape,
            "`a` is {} and `b` is {}, but they must have the same number of elements.",
            from.extents(),
            to.extents()
        );
        check_writable("b", b)?;
        let result = self.alias(*to, Op::Cpy, &[a, b], b, 0)?;
        Ok(match b.name().is_empty() {
            true => named_after(result, a, "copy"),
            false => named_after(result, b, &format!("copy of {}", a.name())),
        })
    }

    /// Tiles `a` to the shape of `b`.
    pub fn repeat(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_tiles(("a", a), ("b", b))?;
        self.node(Layout::new(a.layout().dtype, b.layout().shape)?, Op::Repeat, &[a])
    }

    pub fn concat(&self, a: &Tensor, b: &Tensor, axis: usize) -> Result<Tensor> {
        let (first, second) = (a.layout(), b.layout());
        ensure!(axis < RANK, Argument, "`dim` must be between 0 and {}, not {axis}.", RANK - 1);
        ensure!(
            first.dtype == second.dtype,
            Argument,
            "`a` is {} and `b` is {}, but their types must match.",
            first.dtype,
            second.dtype
        );
        ensure!(
            first.with_extent(axis, 0).shape == second.with_extent(axis, 0).shape,
            Shape,
            "`a` is {} and `b` is {}, but they may differ only along axis {axis}.",
            first.extents(),
            second.extents()
        );
        let shape = first.with_extent(axis, first.shape[axis] + second.shape[axis]).shape;
        self.node(Layout::new(first.dtype, shape)?, Op::Concat { axis }, &[a, b])
    }
}

fn check_tiles((part_name, part): (&str, &Tensor), (whole_name, whole): (&str, &Tensor)) -> Result<()> {
    ensure!(
        part.layout().tiles(&whole.layout().shape),
        Shape,
        "`{whole_name}` is {} and `{part_name}` is {}, but each extent of `{part_name}` must divide that of `{whole_name}`.",
        whole.layout().extents(),
        part.layout().extents()
    );
    Ok(())
}
