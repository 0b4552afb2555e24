//! Lazy arrays as R objects.

mod conform;
mod object;
mod operations;
mod products;
mod saved;
mod session;
mod traces;
mod values;
mod vectors;

use extendr_api::extendr_module;
pub use session::{release_gpus, trim, trim_memory};

extendr_module! {
    mod arrays;
    use object;
    use operations;
    use products;
    use traces;
    use values;
}
