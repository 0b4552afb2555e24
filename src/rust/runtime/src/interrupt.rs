//! Lets the embedding program stop a long wait.

use std::cell::Cell;
use std::time::Duration;

use crate::{Result, ensure};

/// How long a wait goes on between two checks.
pub const INTERVAL: Duration = Duration::from_millis(40);

thread_local! {
    static HOOK: Cell<fn() -> bool> = const { Cell::new(|| false) };
}

/// Sets the function that says whether this thread should stop waiting. No lock of the engine is held while it runs.
pub fn set_hook(hook: fn() -> bool) {
    HOOK.set(hook);
}

pub fn check() -> Result<()> {
    ensure!(!HOOK.get()(), Interrupted, "interrupted.");
    Ok(())
}
