//! Gradients that change a cotangent at a few indices. They cost the size of those parts, and not of the whole.
//!
//! An index may come more than once, and an update then keeps the last part for it. To find that part without a table
//! as long as the axis, the parts' numbers are written over the cotangent and read back. Those positions are about to
//! be replaced anyway. For the indices 5, 2, 5, that gives 2, 1, 2.

use crate::dtype::DType;
use crate::function::Function::Equal;
use crate::shape::{RANK, is_small_part, with_extent};
use crate::term::{EXACT_COUNT, Term};

/// Whether `parts` along `axis` are few enough for the functions here.
pub fn are_few(whole: Term, axis: usize, parts: Term) -> bool {
    let count = parts.shape()[axis];
    (1..=EXACT_COUNT).contains(&count) && is_small_part(parts.tensor_type().elements(), whole.tensor_type().elements())
}

struct Numbered<'a> {
    /// What the cotangent had at the indices.
    parts: Term<'a>,
    /// The cotangent, with numbers in their place.
    whole: Term<'a>,
    /// Along the axis, each part's own number, and that of the last part with its index.
    own: Term<'a>,
    last: Term<'a>,
}

impl<'a> Numbered<'a> {
    fn new(cotangent: Term<'a>, axis: usize, indices: Term<'a>) -> Self {
        let parts = cotangent.gather(axis, indices);
        let line = with_extent([1; RANK], axis, parts.shape()[axis]);
        let own = parts.builder().iota(line[axis]).reshaped(line).cast(parts.dtype());
        let whole = cotangent.update(axis, indices, own.tiled(parts.shape()));
        let last = whole.gather(axis, indices).cropped([0; RANK], line).stop_gradient();
        Self { parts, whole, own, last }
    }
}

/// The shares of the whole and of the parts of an update whose cotangent is `g`.
pub fn shares<'a>(g: Term<'a>, axis: usize, indices: Term<'a>) -> [Term<'a>; 2] {
    let Numbered { parts, whole, own, last } = Numbered::new(g, axis, indices);
    let of_parts = parts.replace_unless(last.zip(Equal, own), 0.0);
    [whole.update(axis, indices, parts.full(parts.shape(), 0.0)), of_parts]
}

/// `sum`, with each part of `g` added at its index.
pub fn added<'a>(sum: Term<'a>, axis: usize, indices: Term<'a>, g: Term<'a>) -> Term<'a> {
    let Numbered { parts, whole, last, .. } = Numbered::new(sum, axis, indices);
    let count = parts.shape()[axis];
    let totals = g.scatter_add(axis, last.reshaped([count]).cast(DType::I32), count);
    whole.update(axis, indices, parts + totals)
}
