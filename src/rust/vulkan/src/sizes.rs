//! The sizes that memory, devices and kernels agree on.

/// With this alignment every tensor can be loaded in vectors of any width, and bound as a storage buffer.
pub const ALIGNMENT: usize = 256;

/// The invocations in a workgroup of most shaders.
pub const GROUP_SIZE: usize = 256;
