//! Products of matrices that are quantised to bytes.
//!
//! The first operand holds weights, which are arranged once as the CPU reads them. That is a U8 matrix with a row for
//! each *panel* of [`PANEL_ROWS`] rows. A panel has the first word of four bytes from each of those rows, then the
//! second, and so on. Zeros fill the last word and the last panel.

use crate::dtype::DType;
use crate::function::Function::RoundEven;
use crate::settings::Precision;
use crate::shape::{RANK, shape_of};
use crate::term::Term;

pub const PANEL_ROWS: usize = 32;
const WORD: usize = 4;

/// The panels of a matrix of whole numbers from 0 to 255.
pub fn panels(matrix: Term<'_>) -> Term<'_> {
    let [words, panels] = [matrix.shape()[0].div_ceil(WORD), matrix.shape()[1].div_ceil(PANEL_ROWS)];
    let padded = matrix.padded([0; RANK], shape_of([words * WORD, panels * PANEL_ROWS]), 0.0);
    let arranged = padded.reshaped([WORD, words, PANEL_ROWS, panels]).swapped(1, 2);
    arranged.reshaped([WORD * PANEL_ROWS * words, panels]).cast(DType::U8)
}

/// The reverse of [`panels`], as F32.
fn matrix_of(bytes: Term<'_>, depth: usize, rows: usize) -> Term<'_> {
    let [words, panels] = [depth.div_ceil(WORD), rows.div_ceil(PANEL_ROWS)];
    let padded = bytes.cast(DType::F32).reshaped([WORD, PANEL_ROWS, words, panels]).swapped(1, 2);
    padded.reshaped([words * WORD, panels * PANEL_ROWS]).cropped([0; RANK], shape_of([depth, rows]))
}

pub fn product<'a>(inputs: &[Term<'a>]) -> Term<'a> {
    let [[a_scales, a_zeros], [b_scales, b_zeros]] = [1, 3].map(|input| [0, 1].map(|at| inputs[input].slice(0, at, 1)));
    // F16 holds these whole numbers exactly.
    let a = (matrix_of(inputs[0], inputs[2].shape()[0], inputs[1].shape()[1]) - a_zeros).cast(DType::F16);
    let b = ((inputs[2] / b_scales).apply(RoundEven) + b_zeros).clamp(0.0, 255.0) - b_zeros;
    let sums = a.matmul(b, Precision::Mixed);
    sums * (a_scales.transposed().tiled(sums.shape()) * b_scales)
}
