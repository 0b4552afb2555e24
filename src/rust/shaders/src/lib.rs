//! Users' own shaders: in sequences on a [`Manager`], after Kompute's model, or as nodes of a graph.
//!
//! They see their tensors as storage buffers in set 0, with robust access, so that an index out of range harms nothing.

mod bounds;
mod capabilities;
mod manager;
mod node;
mod pipeline;
mod reflect;
mod scalar;
mod sequence;
mod spirv;

pub use manager::{Algorithm, Manager, Settings, Tensor};
pub use node::shader_kernel;
pub use reflect::Constants;
pub use scalar::Scalar;
pub use sequence::{Operation, Sequence};
pub use spirv::check_spirv;
