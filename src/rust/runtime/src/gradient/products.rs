//! The gradients of products.

use super::{Shares, Step};
use crate::Function::Equal;
use crate::{DType, Reduction, Result, Shape, Term, around};

/// `a.product(b)`, laid out as `like` is, so that the gradient of a transposed view needs no copy.
fn product_like<'a>(like: Term<'a>, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let (strides, same_batches) = (like.layout().strides, a.shape()[2..] == b.shape()[2..]);
    if strides[0] > strides[1] && same_batches && !a.dtype().is_quantised() {
        return b.product(a).transposed();
    }
    a.product(b)
}

/// Adds up each run of batches that one batch of `shape` served.
fn sum_runs(mut share: Term, shape: Shape) -> Term {
    for (axis, kept) in shape.into_iter().enumerate().skip(2) {
        let ([inner, outer], run) = (around(&share.shape(), axis), share.shape()[axis] / kept);
        if run > 1 {
            share = share.reshaped([inner, run, kept * outer]).sum_along(1).reshaped(share.shape_with(axis, kept));
        }
    }
    share
}

fn plain(operand: Term) -> Term {
    if operand.dtype().is_quantised() { operand.cast(DType::F32) } else { operand }
}

/// All batches as one matrix.
fn flat(rows: Term) -> Term {
    rows.reshaped([rows.shape()[0], rows.layout().rows()])
}

impl<'a> Step<'a, '_> {
    pub(super) fn product(&self) -> Result<Shares<'a>> {
        let (g, a, b) = (self.gradient, self.input(0), self.input(1));
        self.each(|input| {
            Some(match input {
                0 if a.layout().rank() <= 2 => product_like(a, flat(plain(b)).transposed(), flat(g).transposed()),
                0 => sum_runs(product_like(a, b.transposed(), g.transposed()), a.shape()),
                _ => product_like(b, a.transposed(), g),
            })
        })
    }

    /// Of matrices. The two terms cancel far from the origin, so they are centred, and in double. A missing coordinate
    /// reaches the result only through the gradient of its own distances.
    pub(super) fn distance(&self) -> Result<Shares<'a>> {
        let points = [0, 1].map(|input| self.input(input).cast(DType::F64).filled(0.0));
        let (centre, g) = (points[1].mean_along(1), self.gradient.cast(DType::F64));
        self.each(|input| {
            let (own, other, g) = (points[input] - centre, points[1 - input] - centre, g.swapped(input, 1));
            Some((own * g.sum_along(0) - other.transposed().product(g)) * 2.0)
        })
    }

    /// Every expert sees all rows, with zeros for those that did not choose it.
    pub(super) fn picked_product(&self) -> Result<Shares<'a>> {
        let (g, [experts, b, ids]) = (self.gradient, [0, 1, 2].map(|index| self.input(index)));
        let [_, used, tokens, blocks, batches] = g.shape();
        let listed = |rows: Term<'a>| rows.reshaped([rows.shape()[0], used * tokens, 1, blocks, batches]);
        self.each(|input| match input {
            0 => {
                let numbers = g.counted(experts.shape()[2]).swapped(0, 2);
                let chosen = listed(ids.cast(DType::F32).reshaped(g.shape_with(0, 1))).zip(Equal, numbers);
                let rows = listed(plain(b).tiled(b.shape_with(1, used)));
                let all = rows.transposed().product(listed(g).kept(chosen, 0.5, 0.0).transposed());
                Some(all.reduce(Reduction::Sum, experts.shape()))
            }
            1 => Some(experts.transposed().then(|context, back| context.mul_mat_id(back, &g.tensor(), &ids.tensor()))),
            _ => None,
        })
    }
}
