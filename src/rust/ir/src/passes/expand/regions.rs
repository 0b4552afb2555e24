//! Operators that only move elements.

use crate::settings::Positions;
use crate::shape::{RANK, element_strides};
use crate::term::Term;

pub fn pad_reflect(x: Term, before: usize, after: usize) -> Term {
    let len = x.shape()[0];
    // `count` elements of each row, going backwards from `first`.
    let mirrored = |first: usize, count: usize| {
        let part = x.slice(0, first + 1 - count, count);
        part.gather(0, x.builder().indices(count, count, |index| count - 1 - index))
    };
    let start = (before > 0).then(|| mirrored(before, before));
    let end = (after > 0).then(|| mirrored(len - 2, after));
    Term::concat(&Vec::from_iter(start.into_iter().chain([x]).chain(end)), 0)
}

pub fn diag(rows: Term) -> Term {
    let shape = rows.shape_with(1, rows.shape()[0]);
    // A step along the diagonal is one along each of the first two axes.
    let mut strides = element_strides(&shape);
    strides[0] += strides[1];
    rows.spread(Positions { shape: rows.shape(), strides, first: 0 }, shape)
}

pub fn win_part(image: Term, side: usize) -> Term {
    let [channels, width, height, _, batches] = image.shape();
    let (across, down) = (width.div_ceil(side), height.div_ceil(side));
    let whole = image.padded([0; RANK], [channels, side * across, side * down, 1, batches], 0.0);
    whole.reshaped([channels * side, across, side, down * batches]).swapped(1, 2)
}

pub fn win_unpart(windows: Term, width: usize, height: usize, side: usize) -> Term {
    let [channels, .., batches] = windows.shape();
    let (across, down) = (width.div_ceil(side), height.div_ceil(side));
    let lines = windows.reshaped([channels * side, side, across, down * batches]).swapped(1, 2);
    let whole = lines.reshaped([channels, side * across, side * down, 1, batches]);
    whole.cropped([0; RANK], [channels, width, height, 1, batches])
}
