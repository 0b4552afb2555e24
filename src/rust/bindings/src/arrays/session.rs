//! The one session of arrays.

use std::cell::OnceCell;

use ggmlrs_arrays::{Automatic, Session};
use ggmlrs_devices::{automatic, shared};
use ggmlrs_runtime::Result;

const AUTOMATIC: Automatic =
    Automatic { is_provisional: shared::is_provisional, for_operation: automatic::for_operation };

thread_local! {
    /// It is never dropped, since a driver may be gone by the time that the thread ends.
    static SESSION: OnceCell<&'static Session> = const { OnceCell::new() };
}

pub fn session() -> &'static Session {
    // This also gives the backend the current number of threads.
    let host = shared::host();
    let begin = || Session::new(host.clone()).with_automatic(AUTOMATIC);
    SESSION.with(|session| *session.get_or_init(|| Box::leak(Box::new(begin()))))
}

fn if_begun<T>(action: fn(&Session) -> T) -> Option<T> {
    SESSION.with(|session| session.get().copied()).map(action)
}

/// See [`Session::compute_hoarders`].
pub fn compute_hoarders() -> Result<()> {
    if_begun(Session::compute_hoarders).unwrap_or(Ok(()))
}

/// See [`Session::release_surplus`].
pub fn release_surplus() {
    if_begun(Session::release_surplus);
}

/// Lets go of cached plans and spare memory.
pub fn trim() {
    if_begun(Session::trim);
}

/// Lets go of spare memory, which would otherwise count as in use.
pub fn trim_memory() {
    if_begun(Session::trim_memory);
}

/// Afterwards, only arrays keep a GPU open.
pub fn release_gpus() {
    trim();
    shared::release_gpus();
}
