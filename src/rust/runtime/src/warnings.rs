//! What users should hear of although nothing failed. The embedding program collects it after each call.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sync::lock;

static PENDING: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// Whether `PENDING` has any, so that the usual case takes no lock.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

pub fn add(message: String) {
    let mut pending = lock(&PENDING);
    pending.push(message);
    HAS_ANY.store(true, Relaxed);
}

/// Those that were added since the last call.
pub fn take() -> Vec<String> {
    if !HAS_ANY.load(Relaxed) {
        return Vec::new();
    }
    let mut pending = lock(&PENDING);
    HAS_ANY.store(false, Relaxed);
    std::mem::take(&mut pending)
}
