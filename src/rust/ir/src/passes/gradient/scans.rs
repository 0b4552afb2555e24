//! The gradients of running sums, maxima and products.

use super::indexed::added_within_rows;
use crate::dtype::DType;
use crate::function::Function::Equal;
use crate::settings::Reduction;
use crate::term::Term;

/// `z` is the scan of `x`, and `g` its cotangent.
pub fn share<'a>(reduction: Reduction, g: Term<'a>, x: Term<'a>, z: Term<'a>) -> Term<'a> {
    match reduction {
        Reduction::Sum => suffix_sums(g),
        Reduction::Max => {
            // Each maximum comes from the last element so far that set or tied it. From a NaN on, every element does.
            let is_behind = x.zip(Equal, z).complement();
            let leaders = x.builder().iota(x.shape()[0]).replace_where(is_behind, 0.0).scan(Reduction::Max);
            added_within_rows(g, leaders.cast(DType::I32), x.shape())
        }
        Reduction::Product => {
            // Only the first zero of a row, and what comes before it, has any effect.
            let is_zero = x.equals(0.0);
            let zeros_so_far = is_zero.scan(Reduction::Sum);
            let is_first_zero = is_zero * zeros_so_far.equals(1.0);
            let before_zero = zeros_so_far.equals(0.0).chain(suffix_sums(g.chain(z)) / (x + is_zero));
            let at_zero = is_first_zero.chain(suffix_sums(g.chain((x + is_first_zero).scan(Reduction::Product))));
            before_zero + at_zero
        }
    }
}

/// The sum of each element of a row and those after it.
fn suffix_sums(rows: Term) -> Term {
    let len = rows.shape()[0];
    let index_type = if i32::try_from(len).is_ok() { DType::I32 } else { DType::I64 };
    let backwards = rows.builder().iota(len).affine(-1.0, len as f64 - 1.0).cast(index_type);
    rows.gather(0, backwards).scan(Reduction::Sum).gather(0, backwards)
}
