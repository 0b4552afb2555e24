//! What a gradient rule is given, and what it gives.

use crate::settings::Precision;
use crate::term::Term;

/// One node on the way back.
pub struct Visit<'a, 'b> {
    pub inputs: &'b [Term<'a>],
    pub result: Term<'a>,
    /// The cotangent of the result.
    pub g: Term<'a>,
}

/// Ends the sentence "The operator has no gradient".
pub struct NoGradient(pub &'static str);

/// What a node adds to the cotangent of one input. There is none if the input does not affect it smoothly. It may have
/// the shape that the input was broadcast or tiled to, and the pass then sums it.
pub type Share<'a> = Result<Option<Term<'a>>, NoGradient>;

impl Term<'_> {
    /// A product that rounds nothing, since small cotangents would vanish in F16.
    pub(super) fn exact_matmul(self, other: Self) -> Self {
        self.matmul(other, Precision::Exact)
    }
}
