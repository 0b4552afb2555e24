//! Runs R's garbage collector for the sake of memory that it cannot see: a small handle may hold gigabytes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ggmlrs_core::{allocated_bytes, live_bytes};

use crate::runtime;

/// The least that is allocated between two collections.
const MIN_GROWTH: u64 = 128 << 20;

/// The value of [`allocated_bytes`] beyond which to collect.
static DUE: AtomicU64 = AtomicU64::new(MIN_GROWTH);

pub fn collect() {
    // Finalizers may call routines, which must not start another collection.
    DUE.store(u64::MAX, Relaxed);
    runtime::collect();
    // Waiting until the live bytes could have doubled keeps the cost of collecting in proportion to the work.
    DUE.store(allocated_bytes() + live_bytes().max(MIN_GROWTH), Relaxed);
}

pub fn collect_if_due() {
    if allocated_bytes() > DUE.load(Relaxed) {
        collect();
    }
}
