//! The gradients of products, and of running sums, maxima and products.
//!
//! A product is differentiated through a tree of multiplications. That needs no division, so it holds at zeros, and
//! does so at every order. It is done in double, since the product of some of the factors may be far from that of all.

use super::indexed::added_within_rows;
use crate::dtype::DType;
use crate::function::Function::Equal;
use crate::settings::Reduction;
use crate::shape::{RANK, Shape};
use crate::term::Term;

/// The sum of each element of a row and those after it.
pub fn suffix_sums(rows: Term) -> Term {
    let len = rows.shape()[0];
    let index_type = if i32::try_from(len).is_ok() { DType::I32 } else { DType::I64 };
    let backwards = rows.builder().iota(len).affine(-1.0, len as f64 - 1.0).cast(index_type);
    rows.gather(0, backwards).scan(Reduction::Sum).gather(0, backwards)
}

/// `z` is the running maximum of `x`, and `g` its cotangent.
pub fn share_of_running_maximum<'a>(g: Term<'a>, x: Term<'a>, z: Term<'a>) -> Term<'a> {
    // Each maximum comes from the last element so far that set or tied it. From a NaN on, every element does.
    let is_behind = x.zip(Equal, z).complement();
    let leaders = x.builder().iota(x.shape()[0]).replace_where(is_behind, 0.0).scan(Reduction::Max);
    added_within_rows(g, leaders.cast(DType::I32), x.shape())
}

/// The elements at even positions in the rows of a matrix, and those at odd ones. A row of odd length gains a 1.
fn pairs(rows: Term) -> [Term; 2] {
    let count = rows.shape()[0].div_ceil(2);
    let pairs = rows.padded([0; RANK], rows.shape_with(0, 2 * count), 1.0).reshaped([2, count, rows.rows()]);
    [0, 1].map(|side| pairs.slice(0, side, 1).reshaped([count, rows.rows()]))
}

fn as_matrix(rows: Term) -> Term {
    rows.cast(DType::F64).reshaped([rows.shape()[0], rows.rows()])
}

/// The product along each axis where `shape` has 1.
pub fn product_by_pairs(x: Term, shape: Shape) -> Term {
    let mut product = x;
    for axis in (0..RANK).filter(|&axis| shape[axis] != x.shape()[axis]) {
        let rows = product.swapped(0, axis);
        let mut factors = as_matrix(rows);
        for _ in 0..rows.shape()[0].next_power_of_two().ilog2() {
            let [even, odd] = pairs(factors);
            factors = even.chain(odd);
        }
        product = factors.reshaped(rows.shape_with(0, 1)).swapped(0, axis);
    }
    product.cast(x.dtype().accumulator())
}

pub fn running_product_by_pairs(x: Term) -> Term {
    running_products(as_matrix(x), x.shape()[0]).reshaped(x.shape()).cast(x.dtype())
}

/// The running products of the pairs give those at odd positions, and one more factor gives those at even ones.
fn running_products(rows: Term, len: usize) -> Term {
    if len == 1 {
        return rows;
    }
    let count = len.div_ceil(2);
    let [even, odd] = pairs(rows);
    let at_odd = running_products(even.chain(odd), count);
    let before_even = at_odd.padded([1, 0, 0, 0, 0], at_odd.shape_with(0, count + 1), 1.0).slice(0, 0, count);
    let sides = [before_even.chain(even), at_odd].map(|side| side.reshaped([1, count, rows.rows()]));
    Term::concat(&sides, 0).reshaped([2 * count, rows.rows()]).slice(0, 0, len)
}
