//! Operations that pick, join or rearrange elements.

use ggmlrs_runtime::{Context, DType, RANK, Result, Shape, Term, ensure};

use crate::expression::{Expression, Flow};
use crate::{Array, Home, Session, Type};

const MAX_VIEWS: usize = 8;

impl Session {
    fn rearranged(&self, x: &Array, formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>) -> Result<Array> {
        self.transform("[", &self.grounded(x)?, x.of, formula)
    }

    /// Itself, or a copy if it ends a long chain of views. A view holds its input, so a loop would otherwise pile them
    /// up.
    fn grounded(&self, x: &Array) -> Result<Array> {
        let below = |node: &Expression| node.recipe.op().is_view().then(|| node.inputs().swap_remove(0));
        let is_long = std::iter::successors(Some(x.expression.clone()), below).nth(MAX_VIEWS).is_some();
        if !is_long || !x.layout().has_whole_blocks() {
            return Ok(x.clone());
        }
        Ok(Array {
            expression: self.lift(x.home(), Flow::Open, [&x.expression], |[x]| x.then(Context::cont))?,
            ..x.clone()
        })
    }

    /// The same elements in order.
    pub fn reshaped(&self, x: &Array, shape: Shape) -> Result<Array> {
        if x.shape() == shape { Ok(x.clone()) } else { self.rearranged(x, |x| x.reshaped(shape)) }
    }

    /// Moves axis `i` to position `to[i]`. A quantised matrix stays so when it is transposed.
    pub fn permuted(&self, x: &Array, to: Shape) -> Result<Array> {
        if to[2..] != [2, 3, 4] {
            return self.rearranged(x, |x| x.permuted(to));
        }
        let expression = self.lift(x.home(), Flow::Open, [&self.grounded(x)?.expression], |[x]| x.permuted(to))?;
        Ok(Array { expression, ..x.clone() })
    }

    /// Whole copies of it along each axis.
    pub fn tiled(&self, x: &Array, shape: Shape) -> Result<Array> {
        ensure!(
            x.layout().tiles(&shape),
            Shape,
            "an array of {} cannot be repeated to fill that.",
            x.layout().extents()
        );
        self.rearranged(x, |x| x.tiled(shape))
    }

    /// A copy of `len` positions from `start`, counted from 0, so that it does not keep the rest alive.
    pub fn slice(&self, x: &Array, axis: usize, start: usize, len: usize) -> Result<Array> {
        ensure!(start + len <= x.shape()[axis], Argument, "subscript out of bounds.");
        self.rearranged(x, |x| x.slice(axis, start, len).then(Context::cont))
    }

    /// `positions` count from 1. One that is missing or out of range is an error when this is computed.
    pub fn gather(&self, x: &Array, axis: usize, positions: &Array) -> Result<Array> {
        self.by_positions(x, axis, positions, x.shape()[axis], |x, indices| x.gather(axis, indices))
    }

    /// The reverse, into zeros with the extent `len`. Elements with one position are added up.
    pub fn scatter(&self, x: &Array, axis: usize, positions: &Array, len: usize) -> Result<Array> {
        self.by_positions(x, axis, positions, len, |x, indices| x.scatter(axis, indices, len))
    }

    fn by_positions(
        &self,
        x: &Array,
        axis: usize,
        positions: &Array,
        len: usize,
        formula: impl for<'a> FnOnce(Term<'a>, Term<'a>) -> Term<'a>,
    ) -> Result<Array> {
        ensure!(
            i32::try_from(len).is_ok(),
            Unsupported,
            "axis {} is too long to index: the limit is 2^31 - 1.",
            axis + 1
        );
        let indices = self.lift(positions.home(), Flow::Stopped, [&positions.expression], |[positions]| {
            let vector = positions.reshaped([positions.layout().elements()]);
            (vector + -1.0).filled(-1.0).cast(DType::I32)
        })?;
        let source = self.operand(x, x.of.storage(), x.home())?;
        let expression =
            self.lift(x.home(), Flow::Open, [&source, &indices], |[x, indices]| formula(x, indices).cast(x.dtype()))?;
        Ok(Array { expression, of: x.of, cut_by: x.cut_by.or(positions.cut_by) })
    }

    /// The parts differ only along `axis`. They are joined in pairs, so that no element is copied more than a few
    /// times.
    pub fn concat(&self, parts: &[Array], axis: usize) -> Result<Array> {
        assert!(axis < RANK, "there is no axis {axis}");
        let common = Array::common(&Vec::from_iter(parts));
        self.joined(parts, axis, &common)
    }

    fn joined(&self, parts: &[Array], axis: usize, common: &(Type, Home)) -> Result<Array> {
        if let [only] = parts {
            return self.cast(only, common.0);
        }
        let (left, right) = parts.split_at(parts.len() / 2);
        let halves = [self.joined(left, axis, common)?, self.joined(right, axis, common)?];
        let inputs = halves.each_ref().map(|half| (half, common.0.storage()));
        self.derive("c", common.clone(), inputs, |[left, right]| left.joined(axis, right))
    }
}
