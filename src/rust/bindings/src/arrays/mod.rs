//! Lazy arrays as R objects.

mod bodies;
mod callback;
mod compiled;
mod conform;
mod export;
mod indexing;
mod layers;
mod linear;
mod object;
mod operations;
mod prefetch;
mod products;
mod profile;
mod saved;
mod session;
mod shader;
mod traces;
mod trees;
mod values;
mod vectors;

use extendr_api::extendr_module;
pub use object::wrap;
pub use session::{compute_hoarders, release_gpus, release_surplus, session, trim, trim_memory};
pub use values::{chosen_backend, read_precision, tensor_of_reals};

extendr_module! {
    mod arrays;
    use bodies;
    use callback;
    use compiled;
    use export;
    use indexing;
    use layers;
    use linear;
    use object;
    use operations;
    use prefetch;
    use products;
    use profile;
    use shader;
    use traces;
    use trees;
    use values;
}
