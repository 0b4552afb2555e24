//! What a gradient rule is given, and what it gives.

use crate::dtype::DType;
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

impl<'a> Visit<'a, '_> {
    /// The cotangent of a product of the first two inputs, and the precision of the products with that.
    pub fn cotangent_of_product(&self, precision: Precision) -> (Term<'a>, Precision) {
        let dtype = self.inputs[0].dtype();
        let is_narrow = matches!(dtype, DType::F16 | DType::BF16) && self.inputs[1].dtype() == dtype;
        match precision {
            Precision::Rounded if is_narrow => (self.g.cast(dtype), precision),
            _ => (self.g, Precision::Exact),
        }
    }
}

impl Term<'_> {
    /// A product that rounds nothing, since small cotangents would vanish in F16.
    pub(crate) fn exact_matmul(self, other: Self) -> Self {
        self.matmul(other, Precision::Exact)
    }
}
