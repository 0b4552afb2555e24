//! Products and distances of matrices.

use ggmlrs_runtime::Function::{Sgn, Sqrt};
use ggmlrs_runtime::{DType, Flag, Result, Term};

use crate::{Array, Kind, Session};

impl Session {
    /// `x %*% y`, of each or of its transpose as `turned` says. If it `may_round`, a GPU may round F32 operands to F16.
    pub fn product(&self, x: &Array, y: &Array, turned: [bool; 2], may_round: bool) -> Result<Array> {
        let (common, home) = Array::common(&[x, y]);
        let of = common.accumulated().with_kind(Kind::Real);
        // The kernels read 16-bit and quantised operands as they are.
        let is_native = |side: &Array| of.precision == DType::F32 && side.layout().dtype != DType::F64;
        let inputs = [x, y].map(|side| (side, if is_native(side) { side.layout().dtype } else { of.precision }));
        self.derive("%*%", (of, home), inputs, |[x, y]| {
            let (a, b) = (if turned[0] { x } else { x.transposed() }, if turned[1] { y.transposed() } else { y });
            let multiply = |a, b: Term| {
                let product = Term::then(a, |context, a| context.mul_mat(a, &b.tensor()));
                if may_round {
                    product.tensor().set_flag(Flag::Rounded);
                }
                product
            };
            // Only the first operand stays quantised.
            if b.dtype().is_quantised() { multiply(b, a).transposed() } else { multiply(a, b) }
        })
    }

    /// The Euclidean distance from each row of the matrix `x` to each of `y`.
    pub fn distances(&self, x: &Array, y: &Array) -> Result<Array> {
        let (common, home) = Array::common(&[x, y]);
        let of = common.accumulated().with_kind(Kind::Real);
        self.derive("array_dist", (of, home), [(x, of.precision), (y, of.precision)], |[x, y]| {
            let squares = x.transposed().then(|context, x| context.squared_distances(x, &y.transposed().tensor()));
            // This changes no value. It gives a distance of 0 the gradient 0.
            squares.kept(squares.apply(Sgn), 0.5, 0.0).apply(Sqrt)
        })
    }
}
