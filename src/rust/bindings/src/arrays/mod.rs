//! Lazy arrays as R objects.

mod conform;
mod homes;
mod object;
mod operations;
mod products;
mod saved;
mod traces;
mod values;

use std::cell::OnceCell;

use extendr_api::extendr_module;
use ggmlrs_arrays::Session;
pub use homes::release_gpus;
pub use object::is_array;

use crate::backend::Instance;
use crate::{registry, threads};

thread_local! {
    /// It is never dropped, since a driver may be gone by the time that the thread ends.
    static SESSION: OnceCell<&'static Session> = const { OnceCell::new() };
}

/// With the current number of threads.
fn session() -> &'static Session {
    let open = || Instance::open(registry::cpu()).expect("the CPU can always be opened").engine.clone();
    let session = SESSION.with(|session| *session.get_or_init(|| Box::leak(Box::new(Session::new(open())))));
    threads::apply(session.host(), threads::count());
    session
}

/// Lets go of cached plans and spare memory.
pub fn trim() {
    if let Some(session) = SESSION.with(|session| session.get().copied()) {
        session.trim();
    }
}

/// Lets go of spare memory, which would otherwise count as in use.
pub fn trim_memory() {
    if let Some(session) = SESSION.with(|session| session.get().copied()) {
        session.trim_memory();
    }
}

extendr_module! {
    mod arrays;
    use object;
    use operations;
    use products;
    use traces;
    use values;
}
