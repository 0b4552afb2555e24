//! The gradients of products.

use super::{Shares, Step};
use crate::Function::Equal;
use crate::{DType, RANK, Reduction, Result, Shape, Term, around};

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
    for axis in 2..RANK {
        let ([inner, outer], run) = (around(&share.shape(), axis), share.shape()[axis] / shape[axis]);
        if run > 1 {
            let sums = share.reshaped([inner, run, shape[axis] * outer]).sum_along(1);
            share = sums.reshaped(share.shape_with(axis, shape[axis]));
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

    /// Of matrices. Both are centred first, or the two terms would cancel far from the origin.
    pub(super) fn distance(&self) -> Result<Shares<'a>> {
        let centre = self.input(1).mean_along(1);
        self.each(|input| {
            let (own, other) = (self.input(input) - centre, self.input(1 - input) - centre);
            let g = if input == 0 { self.gradient.transposed() } else { self.gradient };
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
