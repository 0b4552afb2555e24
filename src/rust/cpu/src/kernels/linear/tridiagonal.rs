//! The spectrum of a symmetric tridiagonal matrix, by the QR algorithm with Wilkinson's shifts.

use std::ops::Range;

use super::{Spectrum, identity, rotate, unit_of};

/// A value converges in about two.
const MAX_SWEEPS_PER_VALUE: usize = 60;

/// See [`ggmlrs_runtime::panel::Spectral::Block`]. There is none if an element is not finite.
pub fn block(bands: &[f64], rows: Range<usize>, with_vectors: bool) -> Option<Spectrum> {
    let pairs = bands.as_chunks::<2>().0;
    let len = rows.len();
    let joints = [rows.start.checked_sub(1).map_or(0.0, |above| pairs[above][1]), pairs[rows.end - 1][1]];
    let unit = unit_of(pairs[rows.clone()].iter().flatten().chain(&joints).copied())?;
    let (mut diagonal, mut below): (Vec<_>, Vec<_>) = pairs[rows].iter().map(|[d, e]| (d / unit, e / unit)).unzip();
    diagonal[0] -= joints[0].abs() / unit;
    diagonal[len - 1] -= joints[1].abs() / unit;

    let mut vectors = if with_vectors { identity(len) } else { Vec::new() };
    let mut end = len;
    for _ in 0..=MAX_SWEEPS_PER_VALUE * len {
        // The largest element is about 1, so the second bound is far below its rounding.
        let is_negligible = |row: usize| {
            below[row].abs() <= (0.5 * f64::EPSILON * (diagonal[row].abs() + diagonal[row + 1].abs())).max(1e-30)
        };
        while end > 1 && is_negligible(end - 2) {
            end -= 1;
        }
        if end == 1 {
            diagonal.iter_mut().for_each(|value| *value *= unit);
            return Some(Spectrum::sorted(&diagonal, &vectors));
        }
        let start = (0..end - 2).rfind(|&row| is_negligible(row)).map_or(0, |row| row + 1);
        sweep(&mut diagonal[start..end], &mut below[start..end - 1], |row, turn| {
            rotate(&mut vectors, len, [start + row, start + row + 1], turn);
        });
    }
    None
}

/// One implicit step on an unreduced block, which chases a bulge from its top to its bottom. `turned` is told of each
/// rotation, with the first of its two rows.
fn sweep(diagonal: &mut [f64], below: &mut [f64], mut turned: impl FnMut(usize, [f64; 2])) {
    let last = below.len();
    let half_gap = (diagonal[last - 1] - diagonal[last]) / 2.0;
    let shift =
        diagonal[last] - below[last - 1].powi(2) / (half_gap + half_gap.hypot(below[last - 1]).copysign(half_gap));
    let mut kept = diagonal[0] - shift;
    let mut bulge = below[0];
    for row in 0..last {
        let radius = (kept * kept + bulge * bulge).sqrt();
        let [cosine, sine] = if radius < 1e-150 { [1.0, 0.0] } else { [kept / radius, -bulge / radius] };
        if row > 0 {
            below[row - 1] = cosine * kept - sine * bulge;
        }
        let gap = diagonal[row] - diagonal[row + 1];
        let moved = sine * (sine * gap + 2.0 * cosine * below[row]);
        below[row] = cosine * sine * gap + (cosine * cosine - sine * sine) * below[row];
        diagonal[row] -= moved;
        diagonal[row + 1] += moved;
        kept = below[row];
        if row + 1 < last {
            bulge = -sine * below[row + 1];
            below[row + 1] *= cosine;
        }
        turned(row, [cosine, sine]);
    }
}
