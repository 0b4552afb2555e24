//! Tells a cached plan, at almost no cost, whether anything that it assumed may have changed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ggmlrs_runtime::allocation_changes;

static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Says that some tensor's storage or flags have changed, so that each plan checks its own before it next runs.
pub fn advance() {
    CHANGES.fetch_add(1, Relaxed);
}

pub fn current() -> u64 {
    CHANGES.load(Relaxed) + allocation_changes()
}
