//! Lazy arrays with R's types. They have no kernels of their own.
//!
//! An [`Array`] is an immutable expression: an operator of the graph, applied to other expressions. Operations add to
//! it, and reading it runs what is still pending as one graph. Equal graphs share a plan. A [`Session`] holds those
//! plans, and belongs to one thread.

#![forbid(unsafe_code)]

mod array;
mod bodies;
mod cache;
mod chains;
mod compile;
mod donation;
mod elementwise;
mod evaluate;
mod examples;
mod expression;
mod gradient;
mod hashing;
mod hoarding;
mod indexing;
mod layers;
mod layout;
mod linear;
mod not_a_number;
mod operation;
mod pending;
mod prefetch;
mod products;
mod profile;
mod record;
mod recycling;
mod reductions;
mod sending;
mod session;
mod shader;
mod standalone;
mod template;
mod types;
mod values;

pub use array::Array;
pub use bodies::Body;
pub use cache::Counts;
pub use compile::Compiled;
pub use ggmlrs_ir::HostFunction;
pub use indexing::Selection;
pub use not_a_number::Site;
pub use products::matrix_product;
pub use profile::{Profile, operation_name};
pub use recycling::{Dims, Recycling, padded};
pub use session::{Automatic, Session};
pub use standalone::Origin;
pub use types::{Kind, Type};
