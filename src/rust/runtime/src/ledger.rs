//! Counts the bytes that are held, for a garbage collector that cannot see them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::device::Device;
use crate::sync::lock;

static LIVE: AtomicU64 = AtomicU64::new(0);
static ALLOCATED: AtomicU64 = AtomicU64::new(0);
/// By the address of the device.
static BY_DEVICE: Mutex<BTreeMap<usize, u64>> = Mutex::new(BTreeMap::new());

/// The bytes held now, on all devices.
pub fn live_bytes() -> u64 {
    LIVE.load(Relaxed)
}

pub fn live_bytes_on(device: &Arc<dyn Device>) -> u64 {
    lock(&BY_DEVICE).get(&Arc::as_ptr(device).addr()).copied().unwrap_or(0)
}

/// The bytes ever allocated, on all devices.
pub fn allocated_bytes() -> u64 {
    ALLOCATED.load(Relaxed)
}

/// Bytes that count as live until this is dropped.
pub struct Charge {
    device: Arc<dyn Device>,
    bytes: u64,
}

impl Charge {
    pub fn new(device: Arc<dyn Device>, bytes: usize) -> Self {
        let bytes = bytes as u64;
        LIVE.fetch_add(bytes, Relaxed);
        ALLOCATED.fetch_add(bytes, Relaxed);
        *lock(&BY_DEVICE).entry(Arc::as_ptr(&device).addr()).or_default() += bytes;
        Self { device, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        LIVE.fetch_sub(self.bytes, Relaxed);
        lock(&BY_DEVICE).entry(Arc::as_ptr(&self.device).addr()).and_modify(|bytes| *bytes -= self.bytes);
    }
}
