//! The gradients of products and distances.

use super::share::Visit;
use crate::dtype::DType;
use crate::function::Function::Equal;
use crate::op::Op;
use crate::settings::{Precision, Reduction};
use crate::shape::{Shape, around};
use crate::term::Term;

/// Whether it is a view that exchanges the order of its first two axes.
fn is_transposed(x: Term) -> bool {
    matches!(x.builder().node(x.value().node).op, Op::Permute(to) if to[0] == 1 && to[1] == 0)
}

/// The product of `a` and `b` as the share of `operand`. For a transposed operand it is the transpose of the other
/// product, so that the two transpositions cancel and nothing is copied.
fn product_for<'a>(operand: Term<'a>, a: Term<'a>, b: Term<'a>, precision: Precision) -> Term<'a> {
    let may_exchange = a.shape()[2..] == b.shape()[2..] && !a.dtype().is_quantised();
    if is_transposed(operand) && may_exchange { b.matmul(a, precision).transposed() } else { a.matmul(b, precision) }
}

/// Adds up each run of batches that one batch of `shape` served.
pub fn sum_runs(mut share: Term, shape: Shape) -> Term {
    for (axis, kept) in shape.into_iter().enumerate().skip(2) {
        let [inner, outer] = around(&share.shape(), axis);
        let run = share.shape()[axis] / kept;
        if run > 1 {
            share = share.reshaped([inner, run, kept * outer]).sum_along(1).reshaped(share.shape_with(axis, kept));
        }
    }
    share
}

fn dequantised(x: Term) -> Term {
    if x.dtype().is_quantised() { x.cast(DType::F32) } else { x }
}

/// The rows of all batches as one matrix.
fn stacked(rows: Term) -> Term {
    rows.reshaped([rows.shape()[0], rows.rows()])
}

pub fn matmul<'a>(visit: &Visit<'a, '_>, input: usize, precision: Precision) -> Term<'a> {
    let (g, precision) = visit.cotangent_of_product(precision);
    let (a, b) = (visit.inputs[0], visit.inputs[1]);
    match input {
        0 if a.tensor_type().rank() <= 2 => {
            product_for(a, stacked(dequantised(b)).transposed(), stacked(g).transposed(), precision)
        }
        0 => sum_runs(product_for(a, b.transposed(), g.transposed(), precision), a.shape()),
        _ => product_for(b, a.transposed(), g, precision),
    }
}

/// For matrices. The two terms cancel far from the origin, so the points are centred, and in double. A missing
/// coordinate reaches the result only through the cotangents of its own distances.
pub fn distance<'a>(visit: &Visit<'a, '_>, input: usize) -> Term<'a> {
    let points = [0, 1].map(|side| visit.inputs[side].cast(DType::F64).replace_nan(0.0));
    let centre = points[1].mean_along(1);
    let own = points[input] - centre;
    let others = points[1 - input] - centre;
    let g = visit.g.cast(DType::F64).swapped(input, 1);
    (own * g.sum_along(0) - others.transposed().exact_matmul(g)) * 2.0
}

pub fn indexed_matmul<'a>(visit: &Visit<'a, '_>, input: usize) -> Option<Term<'a>> {
    let (g, experts, b, ids) = (visit.g, visit.inputs[0], visit.inputs[1], visit.inputs[2]);
    let [_, used, tokens, blocks, batches] = g.shape();
    match input {
        0 => {
            // Every expert sees all the rows, with zeros for those that did not choose it.
            let listed = |rows: Term<'a>| rows.reshaped([rows.shape()[0], used * tokens, 1, blocks, batches]);
            let numbers = g.builder().iota(experts.shape()[2]).swapped(0, 2);
            let is_chosen = listed(ids.cast(DType::F32).reshaped(g.shape_with(0, 1))).zip(Equal, numbers);
            let rows = listed(dequantised(b).tiled(b.shape_with(1, used)));
            let shares = rows.transposed().exact_matmul(listed(g).replace_unless(is_chosen, 0.0).transposed());
            Some(shares.reduce(Reduction::Sum, experts.shape()))
        }
        1 => Some(g.builder().apply(Op::IndexedMatMul, &[experts.transposed(), g, ids])),
        _ => None,
    }
}
