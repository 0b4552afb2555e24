//! Runs R's garbage collector for the sake of memory that it cannot see: a small handle may hold gigabytes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ggmlrs_runtime::{allocated_bytes, live_bytes};

use crate::rapi;

/// The least that is allocated between two collections.
const MIN_GROWTH: u64 = 128 << 20;

/// The value of [`allocated_bytes`] at the last collection, and the least that has been live since.
static ALLOCATED: AtomicU64 = AtomicU64::new(0);
static LIVE: AtomicU64 = AtomicU64::new(0);

pub fn collect() {
    // Finalizers may call routines, which must not start another collection.
    ALLOCATED.store(u64::MAX, Relaxed);
    rapi::collect();
    ALLOCATED.store(allocated_bytes(), Relaxed);
    LIVE.store(live_bytes(), Relaxed);
}

/// Waiting until the live bytes could have doubled keeps the cost of collecting in proportion to the work.
pub fn collect_if_due() {
    let least = LIVE.load(Relaxed).min(live_bytes());
    LIVE.store(least, Relaxed);
    if allocated_bytes().saturating_sub(ALLOCATED.load(Relaxed)) > least.max(MIN_GROWTH) {
        collect();
    }
}
