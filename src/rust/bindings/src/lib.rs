//! Marshalling between R and the engine. It is the only crate that knows R.
//!
//! Each routine is an `#[extendr]` function named `rs_*`. It takes and returns `Robj`, so that extendr has nothing to
//! refuse, and runs its body under [`guard::guard`]. It reads its arguments through [`argument::Argument`], and gives
//! objects to R through [`handle::wrap`]. `tools/document` writes the R wrappers. Those of arrays borrow their
//! arguments, and are listed in [`routines::routines`] instead.

// The boundary.
mod altrep;
mod argument;
mod collector;
mod device_argument;
mod guard;
mod handle;
mod metadata;
mod progress;
mod rapi;
mod routines;
mod text;

// The routines, a topic each.
mod allocator;
mod arrays;
mod backend;
mod buffer;
mod codes;
mod context;
mod data;
mod device;
mod diagnosis;
mod event;
mod files;
mod gguf;
mod graph;
mod listing;
mod meta;
mod onnx;
mod operators;
mod print;
mod quantise;
mod scheduler;
mod session;
mod shaders;
mod tensor;
mod threads;
mod torch;
mod types;
mod vulkan;

extendr_api::extendr_module! {
    mod ggmlrs;
    use allocator;
    use arrays;
    use backend;
    use buffer;
    use codes;
    use context;
    use data;
    use device;
    use diagnosis;
    use event;
    use files;
    use gguf;
    use graph;
    use listing;
    use meta;
    use onnx;
    use operators;
    use print;
    use quantise;
    use scheduler;
    use session;
    use shaders;
    use tensor;
    use threads;
    use torch;
    use types;
    use vulkan;
}
