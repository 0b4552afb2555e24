//! Users' own shaders: in sequences on a [`Manager`], after Kompute's model, or as nodes of a graph.
//!
//! They see their tensors as storage buffers or images in set 0, with robust access, so that an index out of range
//! harms nothing.

mod bounds;
mod capabilities;
mod manager;
mod node;
mod pipeline;
mod pixel;
mod reflect;
mod scalar;
mod sequence;
mod spirv;

pub use manager::{Algorithm, Manager, Settings, Tensor};
pub use node::GraphShader;
pub use pixel::{Picture, Pixel};
pub use reflect::Constants;
pub use scalar::Scalar;
pub use sequence::{Operation, Sequence};
pub use spirv::check_spirv;
