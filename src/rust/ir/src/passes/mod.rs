//! Passes, which derive more nodes from those of a graph.

pub mod batch;
pub mod expand;
pub mod gradient;
pub mod simplify;
