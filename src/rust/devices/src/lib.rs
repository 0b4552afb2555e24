//! The table of devices, the choice among them, and the thread policy.

#![forbid(unsafe_code)]

pub mod automatic;
mod instance;
pub mod registry;
pub mod shared;
pub mod threads;

pub use instance::Instance;
pub use registry::{BufferType, Caps, Entry, Registry};
