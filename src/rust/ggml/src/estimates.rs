//! The figures that ggmlR reports for contexts. Scripts size their contexts by these.

use ggmlrs_ir::{DType, Layout, Result, Shape};

use crate::context::{Context, GRANULE};

/// What ggmlR charges a context for the record of a tensor, and for a graph.
pub const TENSOR_OVERHEAD: usize = 448;
pub const GRAPH_OVERHEAD: usize = 330_192;

/// The most axes of a shape that an estimate counts.
pub const MAX_RANK: usize = 4;

/// What an estimate adds to each tensor for alignment.
const SLACK: usize = 256;

/// The capacity of a context for which the user asked for this many bytes.
pub fn capacity(requested: usize) -> usize {
    requested.max(1).next_multiple_of(GRANULE)
}

/// What a context needs for one tensor. It counts four bytes an element, whatever the type.
pub fn tensor_bytes(shape: Shape) -> Result<usize> {
    Ok(Layout::new(DType::F32, shape)?.packed_bytes() + TENSOR_OVERHEAD + SLACK)
}

pub fn used_bytes(context: &Context) -> usize {
    context.data_bytes() + context.tensor_count() * TENSOR_OVERHEAD + context.graph_count() * GRAPH_OVERHEAD
}
