//! Makes a graph that outgrows memory an error.
//!
//! Rust ends the process when an ordinary allocation fails, and a graph consists of very many small ones. So code that
//! grows a graph asks now and then whether there is still room, and stops while there is enough left to report it.

use std::cell::Cell;

use crate::error;
use crate::error::{ErrorKind, Result};

/// A growing collection is checked each time that it has gained this many items.
const INTERVAL: usize = 1 << 11;

/// What must stay free for the items up to the next check, and for the embedding program to handle an error.
const MARGIN: usize = 32 << 20;

thread_local! {
    static RECLAIM: Cell<fn()> = const { Cell::new(|| {}) };
}

/// Sets the function that frees what memory it can, such as by collecting garbage, when this thread runs out.
pub fn set_reclaim_hook(hook: fn()) {
    RECLAIM.set(hook);
}

/// Calls `allocate`, and once more after reclaiming memory if there was too little.
///
/// `allocate` must have no effect when it fails. The hook may run any code, so the caller must hold no lock.
pub fn retrying<T>(mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
    match allocate() {
        Err(error) if error.kind == ErrorKind::Memory => {
            RECLAIM.get()();
            allocate()
        }
        outcome => outcome,
    }
}

/// A zeroed vector whose length a user chose.
pub fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    let bytes = len.saturating_mul(size_of::<T>());
    retrying(|| vector.try_reserve_exact(len).map_err(|_| error!(Memory, "Failed to allocate {bytes} bytes.")))?;
    vector.resize(len, T::default());
    Ok(vector)
}

/// Fails unless there is room for `count` items of `bytes_each`. A small count always passes.
pub fn check(count: usize, bytes_each: usize) -> Result<()> {
    if count < INTERVAL {
        return Ok(());
    }
    retrying(|| {
        // The pages are never touched, so the trial costs little.
        let mut trial = Vec::<u8>::new();
        let outcome = trial.try_reserve_exact(count.saturating_mul(bytes_each).saturating_add(MARGIN));
        std::hint::black_box(&trial);
        outcome.map_err(|_| error!(Memory, "the graph is too large for the memory that is left. Compute it in parts."))
    })
}

/// As [`check`], for a collection that has just grown to `count` items. It looks only now and then.
pub fn check_growth(count: usize, bytes_each: usize) -> Result<()> {
    if count.is_multiple_of(INTERVAL) { check(count, bytes_each) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    thread_local! {
        static RECLAIMS: Cell<usize> = const { Cell::new(0) };
    }

    #[test]
    fn only_a_lack_of_memory_is_tried_again() {
        set_reclaim_hook(|| RECLAIMS.set(RECLAIMS.get() + 1));
        assert!(retrying(|| Err::<(), _>(error!(State, "early"))).is_err());
        assert_eq!(RECLAIMS.get(), 0);
        assert_eq!(retrying(|| if RECLAIMS.get() == 0 { Err(error!(Memory, "full")) } else { Ok(7) }).unwrap(), 7);
        assert_eq!(check(INTERVAL, usize::MAX / 2).unwrap_err().kind, ErrorKind::Memory);
        assert_eq!(RECLAIMS.get(), 2);
    }
}
