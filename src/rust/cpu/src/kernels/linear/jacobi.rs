//! Singular values by one-sided Jacobi rotations, which find even the small ones of a graded matrix to their own
//! accuracy.

use super::{Spectrum, identity, rotate, unit_of};

/// Convergence takes about ten.
const MAX_SWEEPS: usize = 60;

/// With the right vectors. There are none if an element is not finite.
pub fn singular_values(mut a: Vec<f64>, side: usize, with_vectors: bool) -> Option<Spectrum> {
    let unit = unit_of(a.iter().copied())?;
    a.iter_mut().for_each(|x| *x /= unit);
    let mut vectors = if with_vectors { identity(side) } else { Vec::new() };
    let dot = |a: &[f64], i: usize, j: usize| {
        a[i * side..][..side].iter().zip(&a[j * side..]).map(|(x, y)| x * y).sum::<f64>()
    };
    for _ in 0..MAX_SWEEPS {
        let mut is_done = true;
        for pair @ [i, j] in (0..side).flat_map(|i| (i + 1..side).map(move |j| [i, j])) {
            let [left, right, overlap] = [dot(&a, i, i), dot(&a, j, j), dot(&a, i, j)];
            if overlap.abs() <= (f64::EPSILON * left.sqrt() * right.sqrt()).max(f64::MIN_POSITIVE) {
                continue;
            }
            is_done = false;
            let cotangent = (right - left) / (2.0 * overlap);
            let tangent = 1.0 / (cotangent + cotangent.hypot(1.0).copysign(cotangent));
            let cosine = (1.0 + tangent * tangent).sqrt().recip();
            rotate(&mut a, side, pair, [cosine, cosine * tangent]);
            rotate(&mut vectors, side, pair, [cosine, cosine * tangent]);
        }
        if is_done {
            break;
        }
    }
    Some(Spectrum::sorted(&Vec::from_iter((0..side).map(|column| unit * dot(&a, column, column).sqrt())), &vectors))
}
