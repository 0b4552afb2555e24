//! The spectrum of a diagonal matrix plus one of rank one, `D + ρ z z'`, which joins two blocks in divide and conquer.
//!
//! Its eigenvalues are the roots of the secular equation `1 / ρ + Σ z² / (d - λ) = 0`, one above each pole `d`. The
//! vectors are made from a `z` for which the computed roots are exact, as Gu and Eisenstat (1994) showed, so they are
//! orthogonal.

use std::ops::Range;

use super::{descending_order, unit_of};
use crate::simd::Real;

/// Rational steps take about four. The rest are for a root that lies extremely near a pole.
const MAX_STEPS: usize = 200;
/// Sums are taken in this many chains, which the compiler makes vectors of.
const CHAINS: usize = 4;

/// A root as its distance from the nearer pole, so that its distance from every pole is accurate.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Root {
    pole: f64,
    offset: f64,
}

impl Root {
    /// How far a pole lies above it.
    fn below(self, pole: f64) -> f64 {
        (pole - self.pole) - self.offset
    }
}

/// Turns the basis so that the first of two nearly equal poles has no weight.
struct Rotation {
    rows: [usize; 2],
    cosine: f64,
    sine: f64,
}

/// The problem of a [`ggmlrs_runtime::panel::Spectral::Join`], after deflation. Its methods are the stages of that, and
/// each computes a range of the results. Only the rows that still matter have a root and a weight.
pub struct Secular {
    unit: f64,
    rho: f64,
    all_poles: Vec<f64>,
    rotations: Vec<Rotation>,
    /// The rows that still matter, with their poles and weights.
    rows: Vec<usize>,
    poles: Vec<f64>,
    weights: Vec<f64>,
}

impl Secular {
    /// `coupling` is the element between the blocks, and `epsilon` the rounding error of the inputs. There is none if
    /// an input is not finite.
    pub fn new(poles: &[f64], edges: &[f64], (split, coupling): (usize, f64), epsilon: f64) -> Option<Self> {
        let unit = unit_of(poles.iter().copied().chain([coupling]))?;
        let mut all_poles = Vec::from_iter(poles.iter().map(|pole| pole / unit));
        // Each block's edge has the length 1.
        let rho = 2.0 * coupling.abs() / unit;
        let sign = |row: usize| if row < split { 1.0 } else { coupling.signum() };
        let weight = |row: usize| sign(row) * edges[row] * std::f64::consts::FRAC_1_SQRT_2;
        let mut all_weights = Vec::from_iter((0..poles.len()).map(weight));
        let (rows, rotations) = deflate(&mut all_poles, &mut all_weights, rho, 4.0 * epsilon);
        let [poles, weights] = [&all_poles, &all_weights].map(|all| Vec::from_iter(rows.iter().map(|&row| all[row])));
        Some(Self { unit, rho, all_poles, rotations, rows, poles, weights })
    }

    pub fn root_count(&self) -> usize {
        self.rows.len()
    }

    pub fn find_roots(&self, numbers: Range<usize>, roots: &mut [Root]) {
        let squares = Vec::from_iter(self.weights.iter().map(|weight| weight * weight));
        roots
            .iter_mut()
            .zip(numbers)
            .for_each(|(found, number)| *found = root(&self.poles, &squares, self.rho, number));
    }

    /// Up to a common factor, the weights with the signs of the old ones for which `roots` are exact.
    pub fn find_weights(&self, roots: &[Root], numbers: Range<usize>, products: &mut [f64]) {
        let poles = &self.poles[numbers.clone()];
        for ((product, root), &pole) in products.iter_mut().zip(&roots[numbers.clone()]).zip(poles) {
            *product = root.below(pole);
        }
        for (number, (root, &own)) in roots.iter().zip(&self.poles).enumerate() {
            let place = |number: usize| number.clamp(numbers.start, numbers.end) - numbers.start;
            for others in [0..place(number), place(number + 1)..poles.len()] {
                let factors = poles[others.clone()].iter().map(|&pole| root.below(pole) / (pole - own));
                products[others].iter_mut().zip(factors).for_each(|(product, factor)| *product *= factor);
            }
        }
        for (product, &old) in products.iter_mut().zip(&self.weights[numbers]) {
            *product = product.abs().sqrt().copysign(old);
        }
    }

    /// The eigenvalues in descending order from the one numbered `first` on, and their vectors.
    pub fn find_vectors<T: Real>(
        mut self,
        roots: &[Root],
        weights: &[f64],
        first: usize,
        values: &mut [T],
        vectors: &mut [T],
    ) {
        // A pole that was deflated is an eigenvalue as it stands, with an axis for its vector.
        let len = self.all_poles.len();
        let mut root_at = vec![None; len];
        for (&row, &root) in self.rows.iter().zip(roots) {
            root_at[row] = Some(root);
            self.all_poles[row] = root.pole + root.offset;
        }
        let mut elements = vec![0.0; self.rows.len()];
        let mut column = vec![0.0; len];
        let order = descending_order(&self.all_poles);
        for ((&row, value), vector) in order[first..].iter().zip(values).zip(vectors.chunks_exact_mut(len)) {
            *value = T::of(self.all_poles[row] * self.unit);
            column.fill(0.0);
            if let Some(root) = root_at[row] {
                for ((element, weight), &pole) in elements.iter_mut().zip(weights).zip(&self.poles) {
                    *element = weight / root.below(pole);
                }
                let scale = elements.iter().map(|element| element * element).sum::<f64>().sqrt().recip();
                self.rows.iter().zip(&elements).for_each(|(&row, element)| column[row] = element * scale);
            } else {
                column[row] = 1.0;
            }
            for &Rotation { rows: [first, second], cosine, sine } in self.rotations.iter().rev() {
                (column[first], column[second]) =
                    (cosine * column[first] + sine * column[second], cosine * column[second] - sine * column[first]);
            }
            vector.iter_mut().zip(&column).for_each(|(element, &value)| *element = T::of(value));
        }
    }
}

/// Gives the rows that still matter, by rising pole. The others have a weight, or a distance from the next pole, that
/// is within the rounding of the whole.
fn deflate(poles: &mut [f64], weights: &mut [f64], rho: f64, epsilon: f64) -> (Vec<usize>, Vec<Rotation>) {
    let tolerance = epsilon * poles.iter().fold(rho, |most, pole| pole.abs().max(most));
    let mut kept: Vec<usize> = Vec::new();
    let mut rotations = Vec::new();
    for row in descending_order(poles).into_iter().rev() {
        if rho * weights[row].abs() <= tolerance {
            continue;
        }
        if let Some(&previous) = kept.last() {
            let radius = weights[previous].hypot(weights[row]);
            let [cosine, sine] = [weights[row] / radius, weights[previous] / radius];
            let gap = poles[row] - poles[previous];
            if (gap * cosine * sine).abs() <= tolerance {
                poles[previous] += gap * sine * sine;
                poles[row] -= gap * sine * sine;
                weights[row] = radius;
                rotations.push(Rotation { rows: [previous, row], cosine, sine });
                kept.pop();
            }
        }
        kept.push(row);
    }
    (kept, rotations)
}

/// The sum of `z² / (d - λ)` over some poles, and its slope.
fn terms(poles: &[f64], squares: &[f64], at: Root) -> [f64; 2] {
    let mut sums = [[0.0; CHAINS]; 2];
    let mut add = |chain: usize, pole: f64, square: f64| {
        let inverse = at.below(pole).recip();
        sums[0][chain] += square * inverse;
        sums[1][chain] += square * inverse * inverse;
    };
    let [(poles, last_poles), (squares, last_squares)] = [poles, squares].map(<[f64]>::as_chunks::<CHAINS>);
    for (poles, squares) in poles.iter().zip(squares) {
        (0..CHAINS).for_each(|chain| add(chain, poles[chain], squares[chain]));
    }
    last_poles.iter().zip(last_squares).for_each(|(&pole, &square)| add(0, pole, square));
    sums.map(|chains| chains.iter().sum())
}

/// The root above the pole with this number. Each step fits one pole on either side, and is kept within a bracket.
fn root(poles: &[f64], squares: &[f64], rho: f64, number: usize) -> Root {
    let split = number + 1;
    let next = poles.get(split).copied();
    let width = next.map_or_else(|| 2.0 * rho * squares.iter().sum::<f64>(), |next| next - poles[number]);
    let mut at = Root { pole: poles[number], offset: width / 2.0 };
    let [mut low, mut high] = [0.0, width];
    for step in 0..MAX_STEPS {
        let [left, left_slope] = terms(&poles[..split], &squares[..split], at);
        let [right, right_slope] = terms(&poles[split..], &squares[split..], at);
        let value = rho.recip() + left + right;
        if value.abs() <= 2.0 * f64::EPSILON * (rho.recip() - left + right) {
            break;
        }
        if let Some(next) = next.filter(|_| step == 0 && value < 0.0) {
            at = Root { pole: next, offset: -width / 2.0 };
            high = 0.0;
        }
        if value < 0.0 {
            low = at.offset
        } else {
            high = at.offset
        }

        let to_left = at.below(poles[number]);
        let change = next.map_or(to_left * value / (value - to_left * left_slope), |next| {
            let to_right = at.below(next);
            let a = value - to_left * left_slope - to_right * right_slope;
            let b = (to_left + to_right) * value - to_left * to_right * (left_slope + right_slope);
            let c = to_left * to_right * value;
            let radical = (b * b - 4.0 * a * c).abs().sqrt();
            if b > 0.0 { 2.0 * c / (b + radical) } else { (b - radical) / (2.0 * a) }
        });
        let proposed = at.offset + change;
        if change.abs() <= f64::EPSILON * at.offset.abs() || high - low <= 2.0 * f64::EPSILON * at.offset.abs() {
            break;
        }
        at.offset = match proposed > low && proposed < high {
            true => proposed,
            // A root may be many powers of ten nearer to its pole, which halving would take long to find.
            false if low == 0.0 || high == 0.0 => (low + high) / 64.0,
            false => (low + high) / 2.0,
        };
    }
    at
}
