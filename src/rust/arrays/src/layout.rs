//! Operations that rearrange, repeat, join or move elements.

use std::sync::Arc;

use ggmlrs_ir::{RANK, Result, Shape, Term, ensure};
use ggmlrs_runtime::same_device;

use crate::array::Array;
use crate::expression::{Expression, SharedBackend};
use crate::record::Gradients;
use crate::session::Session;
use crate::types::Type;

/// A view holds what it shows, so a loop would pile views up. A longer chain of them is cut by a copy.
const MAX_VIEWS: usize = 8;

impl Session {
    pub(crate) fn rearranged(&self, x: &Array, formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>) -> Result<Array> {
        let x = self.with_few_views(x)?;
        if x.moved_type() == x.of.storage() {
            return self.transform("[", &x, x.of, formula);
        }
        Ok(x.with_expression(self.record(x.backend(), Gradients::Stop, [&x.expression], |[x]| formula(x))?))
    }

    fn with_few_views(&self, x: &Array) -> Result<Array> {
        let has_many = std::iter::successors(Some(x.expression.clone()), Expression::viewed).nth(MAX_VIEWS).is_some();
        if has_many && x.layout().has_whole_blocks() { self.copied_to(x, x.backend()) } else { Ok(x.clone()) }
    }

    fn copied_to(&self, x: &Array, backend: &SharedBackend) -> Result<Array> {
        Ok(x.with_expression(self.record(backend, Gradients::Flow, [&x.expression], |[x]| x.copied())?))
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
        let source = self.with_few_views(x)?.expression;
        Ok(x.with_expression(self.record(x.backend(), Gradients::Flow, [&source], |[x]| x.permuted(to))?))
    }

    pub fn transposed(&self, x: &Array) -> Result<Array> {
        self.permuted(x, [1, 0, 2, 3, 4])
    }

    /// Whole copies of it along each axis.
    pub fn tiled(&self, x: &Array, shape: Shape) -> Result<Array> {
        let layout = x.layout();
        ensure!(layout.tiles(&shape), Shape, "an array of {} cannot be repeated to fill that.", layout.extents());
        self.rearranged(x, |x| x.tiled(shape))
    }

    /// The parts differ only along `axis`. They are joined in pairs, so that no element is copied more than a few
    /// times, and no pending graph grows wide.
    pub fn concat(&self, parts: &[Array], axis: usize) -> Result<Array> {
        assert!(axis < RANK, "there is no axis {axis}");
        ensure!(!parts.is_empty(), Argument, "there are no arrays to join.");
        self.concat_as(parts, axis, &Array::common(&Vec::from_iter(parts)))
    }

    fn concat_as(&self, parts: &[Array], axis: usize, result: &(Type, SharedBackend)) -> Result<Array> {
        let of = result.0;
        if let [only] = parts {
            return self.cast(only, of);
        }
        let (left, right) = parts.split_at(parts.len() / 2);
        let halves = [self.concat_as(left, axis, result)?, self.concat_as(right, axis, result)?];
        let inputs = halves.each_ref().map(|half| (half, of.storage()));
        self.operation("c", result.clone(), inputs, |halves| Term::concat(&halves, axis))
    }

    /// The same values on `backend`. They are copied at once, unless a function is being traced.
    pub fn moved(&self, x: &Array, backend: &SharedBackend) -> Result<Array> {
        if Arc::ptr_eq(x.backend(), backend) {
            return Ok(x.clone());
        }
        if x.is_transposed_quantised() {
            return self.transposed(&self.moved(&self.transposed(x)?, backend)?);
        }
        let copy = self.copied_to(x, backend)?;
        if !self.is_tracing() && !copy.is_abstract() && !same_device(&x.backend().device(), &backend.device()) {
            self.compute([&copy.expression])?;
        }
        Ok(copy)
    }
}
