//! Counts the bytes that are held, for a garbage collector that cannot see them, and the costly calls into drivers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::device::{Device, DeviceKind};
use crate::sync::lock;

/// The bytes of the host, or those of all other devices together.
pub struct Account {
    held: AtomicU64,
    spare: AtomicU64,
}

pub static HOST_BYTES: Account = Account::new();
pub static GPU_BYTES: Account = Account::new();

/// By the address of the device.
static BY_DEVICE: Mutex<BTreeMap<usize, u64>> = Mutex::new(BTreeMap::new());

impl Account {
    const fn new() -> Self {
        Self { held: AtomicU64::new(0), spare: AtomicU64::new(0) }
    }

    fn of(device: &Arc<dyn Device>) -> &'static Self {
        if device.info().kind == DeviceKind::Cpu { &HOST_BYTES } else { &GPU_BYTES }
    }

    /// The bytes that are held, less those that pools keep for later.
    pub fn used(&self) -> u64 {
        self.held.load(Relaxed).saturating_sub(self.spare())
    }

    pub fn spare(&self) -> u64 {
        self.spare.load(Relaxed)
    }
}

/// The bytes held now, with those that pools keep.
pub fn live_bytes_on(device: &Arc<dyn Device>) -> u64 {
    lock(&BY_DEVICE).get(&Arc::as_ptr(device).addr()).copied().unwrap_or(0)
}

/// Bytes that count as held until this is dropped.
pub struct Charge {
    device: Arc<dyn Device>,
    bytes: u64,
}

impl Charge {
    pub fn new(device: Arc<dyn Device>, bytes: usize) -> Self {
        let bytes = bytes as u64;
        Account::of(&device).held.fetch_add(bytes, Relaxed);
        *lock(&BY_DEVICE).entry(Arc::as_ptr(&device).addr()).or_default() += bytes;
        Self { device, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        Account::of(&self.device).held.fetch_sub(self.bytes, Relaxed);
        lock(&BY_DEVICE).entry(Arc::as_ptr(&self.device).addr()).and_modify(|bytes| *bytes -= self.bytes);
    }
}

/// The bytes that one heap holds but does not use.
pub struct SpareBytes {
    account: &'static Account,
    bytes: usize,
}

impl SpareBytes {
    pub fn on(device: &Arc<dyn Device>) -> Self {
        Self { account: Account::of(device), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.account.spare.fetch_add(bytes as u64, Relaxed);
    }

    pub fn subtract(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.account.spare.fetch_sub(bytes as u64, Relaxed);
    }
}

impl Drop for SpareBytes {
    fn drop(&mut self) {
        self.subtract(self.bytes);
    }
}

/// How often something has happened in this process.
#[derive(Default)]
pub struct Tally(AtomicU64);

/// Each backend counts the memory that it asks of its driver or of the system, for any purpose.
pub static ALLOCATIONS: Tally = Tally::new();
/// The splits that executors have had compiled.
pub static COMPILATIONS: Tally = Tally::new();

impl Tally {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn add_one(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
