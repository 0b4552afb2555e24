//! Sequences, and the embeddings of positions.

use crate::builder::Builder;
use crate::dtype::DType;
use crate::function::Function::{Cos, Sin};
use crate::op::Op;
use crate::shape::{RANK, Shape, with_extent};
use crate::term::Term;

pub fn arange(builder: &Builder, start: f32, step: f32, len: usize) -> Term<'_> {
    builder.apply(Op::Iota { dtype: DType::F32, len }, &[]).affine(step.into(), start.into())
}

/// An odd width ends in a zero.
pub fn timesteps(timesteps: Term, max_period: f32, shape: Shape) -> Term {
    let half = shape[0] / 2;
    let frequency = |index: usize| f64::from(max_period).powf(-(index as f64) / half as f64);
    let frequencies = timesteps.builder().table(DType::F32, half, frequency);
    let angles = frequencies * timesteps.reshaped(with_extent(shape, 0, 1));
    Term::concat(&[angles.apply(Cos), angles.apply(Sin)], 0).padded([0; RANK], shape, 0.0)
}

pub fn get_rel_pos(table: Term, side: usize) -> Term {
    let distance = |pair: usize| {
        let (key, query) = (pair % side, pair / side);
        side - 1 + query - key
    };
    table.gather(1, table.builder().indices(table.shape()[1], side * side, distance))
}

pub fn add_rel_pos<'a>(scores: Term<'a>, across: Term<'a>, down: Term<'a>) -> Term<'a> {
    let side = across.shape()[0];
    let queries = scores.rows();
    scores.reshaped([side, side, queries]) + across.reshaped([side, 1, queries]) + down.reshaped([1, side, queries])
}
