//! The gradients of decompositions and solvers. Each is written with the same operators, and so has a gradient itself.
//!
//! An operator that reads one triangle gives the other no share.

use super::share::NoGradient;
use crate::function::Function::{Abs, Less};
use crate::linear::Side::{self, Lower, Upper};
use crate::linear::{Linear, Pattern};
use crate::shape::RANK;
use crate::term::Term;

/// Each share with the position of its input. A cotangent is missing if nothing has reached that result.
pub fn shares<'a>(
    linear: &Linear,
    inputs: &[Term<'a>],
    first: Term<'a>,
    cotangents: &[Option<Term<'a>>],
) -> Result<Vec<(usize, Term<'a>)>, NoGradient> {
    let a = inputs[0];
    let g = || cotangents[0].unwrap_or_else(|| first.full(first.shape(), 0.0));
    let solve =
        |transposed: bool, b: Term<'a>| a.builder().apply(Linear::Solve { transposed }, &[a, inputs[1], inputs[2], b]);
    let share = match *linear {
        Linear::Require(_) => g(),
        Linear::Cholesky => cholesky(first, g()),
        Linear::TriangularSolve(side) => {
            let of_b = a.transposed().solve_triangular(side.opposite(), g());
            return Ok(vec![(0, (-of_b.times(first.transposed())).triangle(side)), (1, of_b)]);
        }
        Linear::Fourier => {
            // The adjoint is the inverse transform, which is the forward one between two swaps of the parts.
            let [real, imaginary] =
                [0, 1].map(|part| cotangents[part].unwrap_or_else(|| first.full(first.shape(), 0.0)));
            let swapped = imaginary.transposed().then_with(Linear::Fourier, real.transposed());
            return Ok(vec![(0, swapped.sibling(1).transposed()), (1, swapped.transposed())]);
        }
        Linear::SparseProduct { .. } => return Ok(sparse_product(inputs, g())),
        Linear::Lu => return Err(NoGradient("")),
        Linear::Solve { transposed } => {
            let of_b = solve(!transposed, g());
            let of_a = if transposed { first.times(of_b.transposed()) } else { of_b.times(first.transposed()) };
            return Ok(vec![(0, -of_a), (3, of_b)]);
        }
        Linear::LogDeterminant => g() * solve(true, a.identity()),
        Linear::Qr => qr(a, [first, first.sibling(1)], g(), cotangents[1]),
        Linear::Eigen { vectors } => {
            let values = if vectors { first } else { a.then(Linear::Eigen { vectors: true }) };
            eigen([values, values.sibling(1)], g(), cotangents.get(1).copied().flatten())
        }
        Linear::Svd { vectors } => {
            let values = if vectors { first } else { a.then(Linear::Svd { vectors: true }) };
            let [left, right] = [1, 2].map(|result| cotangents.get(result).copied().flatten());
            svd([0, 1, 2].map(|result| values.sibling(result)), g(), left, right)
        }
    };
    Ok(vec![(0, share)])
}

fn sparse_product<'a>(inputs: &[Term<'a>], g: Term<'a>) -> Vec<(usize, Term<'a>)> {
    let (dense, entries, [own, transposed]) = (inputs[0], inputs[1], Pattern::pair(inputs));
    let reordered = entries.gather(0, transposed.places);
    let operands = [&[g, reordered], &inputs[6..], &inputs[2..6]].concat();
    let of_dense = g.builder().apply(Linear::SparseProduct { columns: dense.shape()[1] }, &operands);
    let columns = transposed.rows.gather(0, own.places);
    let of_entries = (dense.gather(1, own.rows) * g.gather(1, columns)).sum_along(0).transposed();
    vec![(0, of_dense), (1, of_entries)]
}

/// The share of one triangle, from that of the symmetric matrix which it stands for.
fn folded(share: Term, side: Side) -> Term {
    (share + share.transposed()).weighted_triangle(side, 0.5)
}

fn cholesky<'a>(r: Term<'a>, g: Term<'a>) -> Term<'a> {
    let middle = g.triangle(Upper).times(r.transposed()).weighted_triangle(Upper, 0.5);
    folded(r.solve_triangular_from_right(Upper, r.solve_triangular(Upper, middle)), Upper)
}

fn qr<'a>(a: Term<'a>, [r, reflectors]: [Term<'a>; 2], of_r: Term<'a>, of_reflectors: Option<Term<'a>>) -> Term<'a> {
    let [side, columns, ..] = r.shape();
    let q = reflectors.q_factor(side);
    let of_r = of_r.triangle(Upper);
    let of_q = of_reflectors.filter(|g| !g.tensor_type().is_empty()).map(|g| cotangent_of_q(reflectors, q, g));
    let mut of_q = of_q.unwrap_or_else(|| q.full(q.shape(), 0.0));

    // The columns of a wide matrix beyond the square only get multiplied by `Q'`.
    let beyond = (columns > side).then(|| {
        let g = of_r.slice(1, side, columns - side);
        of_q = of_q + a.slice(1, side, columns - side).times(g.transposed());
        q.times(g)
    });
    let [square, of_square] = [r, of_r].map(|matrix| matrix.slice(1, 0, side));
    let middle = (square.times(of_square.transposed()) - of_q.cross(q)).mirrored(Lower);
    let share = square.solve_triangular_from_right(Upper, of_q + q.times(middle));
    beyond.map_or(share, |beyond| Term::concat(&[share, beyond], 1))
}

/// The reflectors `U` are a function of `Q`: they are the lower factor of the elimination `I - Q = U W`, where `W` is
/// upper triangular with ones on its diagonal.
fn cotangent_of_q<'a>(reflectors: Term<'a>, q: Term<'a>, g: Term<'a>) -> Term<'a> {
    let [rows, count, ..] = reflectors.shape();
    let g = g.triangle(Lower);
    let [top, g_top] = [reflectors, g].map(|matrix| matrix.slice(0, 0, count));
    let [rest, g_rest] = [reflectors, g].map(|matrix| matrix.slice(0, count, rows - count));
    let w = reflectors.reflectors_core().solve_triangular(Upper, top.transposed());
    let middle = top.cross(g_top).triangle(Lower) - rest.cross(g_rest).weighted_triangle(Upper, 0.0);
    let of_product = Term::concat(&[top.transposed().solve_triangular(Upper, middle), g_rest], 0);
    (-w.solve_triangular_from_right(Upper, of_product)).padded([0; RANK], q.shape(), 0.0)
}

/// A row with 1 for each value of which anything has a cotangent: it or one of its vectors.
fn in_use<'a>(of_values: Term<'a>, of_vectors: &[Option<Term<'a>>]) -> Term<'a> {
    let sizes = of_vectors.iter().flatten().map(|g| g.apply(Abs).max_along(0));
    sizes.fold(of_values.apply(Abs).transposed(), |sum, size| sum + size).equals(0.0).complement().stop_gradient()
}

/// Divides element `i, j` by value `j` less value `i`, and gives zeros on the diagonal.
///
/// Values that rounding cannot tell apart have no particular vectors. Their elements are NaN, unless neither is in use.
fn over_gaps<'a>(numerators: Term<'a>, values: Term<'a>, in_use: Term<'a>) -> Term<'a> {
    let gaps = values.transposed() - values;
    let noise = values.largest_size() * (16.0 * values.epsilon());
    let is_tied = noise.zip(Less, gaps.apply(Abs)).complement();
    let matters = (in_use + in_use.transposed()) * numerators.identity().complement();
    let quotients = numerators / gaps.replace_where(is_tied, 1.0);
    is_tied.select(quotients.constant(0.0).replace_where(matters, f64::NAN), quotients)
}

fn eigen<'a>([values, vectors]: [Term<'a>; 2], of_values: Term<'a>, of_vectors: Option<Term<'a>>) -> Term<'a> {
    let mut left = vectors * of_values.transposed();
    if let Some(g) = of_vectors {
        left = left + vectors.times(over_gaps(vectors.cross(g), values, in_use(of_values, &[of_vectors])));
    }
    folded(left.times(vectors.transposed()), Lower)
}

fn svd<'a>([d, u, v]: [Term<'a>; 3], of_d: Term<'a>, of_u: Option<Term<'a>>, of_v: Option<Term<'a>>) -> Term<'a> {
    let in_use = in_use(of_d, &[of_u, of_v]);
    let sums = d + d.transposed();
    // `weights` has one of the two values in each sum, along the rows or along the columns.
    let turn = |overlaps: Term<'a>, weights: Term<'a>| {
        let skew = overlaps - overlaps.transposed();
        u.times(over_gaps(skew * (weights / sums.replace_where(sums.equals(0.0), 1.0)), d, in_use))
    };
    let mut left = u * of_d.transposed();
    if let Some(g) = of_u {
        let overlaps = u.cross(g);
        left = left + turn(overlaps, d.transposed());
        if u.shape()[0] > u.shape()[1] {
            left = left + (g - u.times(overlaps)) / d.transposed().replace_unless(in_use, 1.0);
        }
    }
    if let Some(g) = of_v {
        left = left + turn(v.cross(g), d);
    }
    left.times(v.transposed())
}
