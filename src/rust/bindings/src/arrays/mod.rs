//! Lazy arrays as R objects.

mod bodies;
mod callback;
mod compiled;
mod conform;
mod indexing;
mod layers;
mod linear;
mod object;
mod operations;
mod products;
mod profile;
mod saved;
mod session;
mod traces;
mod trees;
mod values;
mod vectors;

use extendr_api::extendr_module;
pub use session::{compute_hoarders, release_gpus, release_surplus, trim, trim_memory};
pub use values::tensor_of_reals;

extendr_module! {
    mod arrays;
    use bodies;
    use callback;
    use compiled;
    use indexing;
    use layers;
    use linear;
    use object;
    use operations;
    use products;
    use profile;
    use traces;
    use values;
}
