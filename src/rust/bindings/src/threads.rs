//! The session's number of CPU threads.

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::threads;

use crate::argument::Argument;
use crate::guard::guard;

#[extendr]
fn rs_get_threads() -> Robj {
    guard(|| Ok(threads::count() as i32))
}

#[extendr]
fn rs_set_threads(count: Robj, name: Robj) -> Robj {
    guard(|| {
        let count = count.thread_count(name.key())?;
        threads::set_count(count);
        Ok(count as i32)
    })
}

extendr_module! {
    mod threads;
    fn rs_get_threads;
    fn rs_set_threads;
}
