//! All that the backend knows of users' own shaders.

use std::ops::Range;
use std::sync::Arc;

use ggmlrs_runtime::{Custom, Result};

use crate::commands::Recorder;
use crate::logical::Core;
use crate::memory::Allocation;

/// A shader that runs as a task among the built-in kernels.
pub trait CustomShader: Send + Sync + 'static {
    /// Prepares a dispatch on this device. `buffers` are the bytes of the inputs in order, and then of the output.
    fn bind(&self, core: &Arc<Core>, buffers: &[(&Allocation, Range<usize>)]) -> Result<Box<dyn CustomDispatch>>;
}

/// A dispatch that binds its own pipeline and buffers. The executable keeps it for as long as its commands exist.
pub trait CustomDispatch: Send {
    fn record(&self, to: &Recorder);
}

/// The shader as the kernel of a node.
pub fn custom_kernel(shader: impl CustomShader) -> Custom {
    let shader: Box<dyn CustomShader> = Box::new(shader);
    Custom(Arc::new(shader))
}

/// The reverse of [`custom_kernel`].
pub fn shader_of(kernel: &Custom) -> &dyn CustomShader {
    &**kernel.0.downcast_ref::<Box<dyn CustomShader>>().expect("a custom kernel is a shader")
}
