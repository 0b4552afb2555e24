//! Singular vectors, from decompositions that are mostly products.
//!
//! A square matrix is its orthogonal polar factor times a symmetric one, whose eigenvectors are the right singular
//! vectors. The polar factor comes from the iteration QDWH of Nakatsukasa, Bai and Gygi (2010). No step squares the
//! condition number, so the whole is backward stable.

use crate::dtype::DType;
use crate::function::Function;
use crate::linear::{Linear, Side};
use crate::op::Op;
use crate::settings::Draws;
use crate::settings::Reduction;
use crate::shape::{RANK, TensorType, shape_of, with_extent};
use crate::term::Term;

/// Below this weight, a step is as accurate by a Cholesky factor as by QR, and much cheaper.
const MAX_CHOLESKY_WEIGHT: f64 = 100.0;

/// The singular values of a square matrix, and perhaps its right vectors.
pub fn by_polar_factor(a: Term, vectors: bool) -> Vec<Term> {
    // The QR of a step should pivot. Mixing the columns at random does the same job, without a choice at run time.
    let mixer = random_rotation(a);
    let mixed = mixer.cross(a.transposed()).transposed();
    let symmetric = polar_factor(mixed).cross(mixed);
    let values = ((symmetric + symmetric.transposed()) * 0.5).then(Linear::Eigen { vectors });
    let mut results = vec![values.clamp(0.0, f64::INFINITY)];
    results.extend(vectors.then(|| mixer.times(values.sibling(1))));
    results
}

/// Those that go with the right vectors of a square matrix. QR completes them where singular values are 0.
pub fn left_vectors<'a>(a: Term<'a>, right: Term<'a>) -> Term<'a> {
    let [r, reflectors] = a.times(right).qr();
    let q = reflectors.q_factor(a.shape()[0]);
    r.diagonal().transposed().is_below(0.0).select(-q, q)
}

/// One orthogonal matrix of the size and type of `like`, which is always the same.
fn random_rotation(like: Term) -> Term {
    let side = like.shape()[0];
    let key = like.builder().constant(TensorType::new(DType::F32, shape_of([2])), 1.0);
    let uniform =
        key.then(Op::Random { len: side * side, draws: Draws::WholeNumbers }).affine(1.0 / f64::from(1 << 23), -1.0);
    uniform.reshaped([side, side]).cast(like.dtype()).qr()[1].q_factor(side)
}

fn polar_factor(a: Term) -> Term {
    let side = a.shape()[0];
    let largest = a.largest_size();
    let scaled = a / largest.replace_where(largest.equals(0.0), 1.0);
    let norm = scaled.squared().reduce(Reduction::Sum, largest.shape()).apply(Function::Sqrt);
    let mut x = scaled / norm.clamp(1.0, f64::INFINITY);

    // Singular values from `least` to 1 converge to 1. Smaller ones are below the rounding of the largest.
    let mut least = a.epsilon() / (side as f64).sqrt();
    while 1.0 - least > 4.0 * a.epsilon() {
        let [linear, cubic, weight] = halley_weights(least);
        let identity = x.identity();
        let correction = if weight > MAX_CHOLESKY_WEIGHT {
            let q = Term::concat(&[x * weight.sqrt(), identity], 0).qr()[1].q_factor(side);
            let [top, bottom] = [0, side].map(|start| q.cropped(with_extent([0; RANK], 0, start), x.shape()));
            top.times(bottom.transposed()) * weight.sqrt().recip()
        } else {
            let root = (x.cross(x) * weight + identity).then(Linear::Cholesky);
            let halfway = root.transposed().solve_triangular(Side::Lower, x.transposed());
            root.solve_triangular(Side::Upper, halfway).transposed()
        };
        x = x * (cubic / weight) + correction * (linear - cubic / weight);
        least *= (linear + cubic * least * least) / (1.0 + weight * least * least);
    }
    x
}

/// The `a`, `b` and `c` for which `x (a + b x²) / (1 + c x²)` takes the numbers from `least` to 1 nearest to 1.
fn halley_weights(least: f64) -> [f64; 3] {
    let square = least * least;
    let gamma = (4.0 * (1.0 - square) / (square * square)).cbrt();
    let root = (1.0 + gamma).sqrt();
    let a = root + 0.5 * (8.0 - 4.0 * gamma + 8.0 * (2.0 - square) / (square * root)).sqrt();
    let b = (a - 1.0) * (a - 1.0) / 4.0;
    [a, b, a + b - 1.0]
}
