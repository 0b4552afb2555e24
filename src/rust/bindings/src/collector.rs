//! Runs R's garbage collector for the sake of memory that it cannot see: a small handle may hold gigabytes.
//!
//! A loop drops young handles, and a minor collection finds those in a small part of the time of a full one. So a full
//! collection follows only when a minor one has freed too little.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ggmlrs_runtime::{Account, GPU_BYTES, HOST_BYTES, Result, Tally};

use crate::{arrays, rapi};

/// How often the pool is asked to release what it need not keep, and the least that makes it worth asking.
const SURPLUS_INTERVAL: Duration = Duration::from_secs(1);
const MIN_SURPLUS: u64 = 16 << 20;

/// The collections that the engine has asked for, minor or full.
pub static COLLECTIONS: Tally = Tally::new();

/// Follows the bytes that are used on one side.
struct Gauge {
    account: &'static Account,
    /// They may always grow by this much between collections.
    min_growth: u64,
    /// The least that has been used since the last full collection.
    floor: AtomicU64,
}

/// A GPU makes a large result in less time than any collection takes, so it is allowed more garbage.
static GAUGES: [Gauge; 2] = [Gauge::new(&HOST_BYTES, 64 << 20), Gauge::new(&GPU_BYTES, 256 << 20)];

thread_local! {
    /// Finalizers may call routines, which must not start another collection.
    static IS_COLLECTING: Cell<bool> = const { Cell::new(false) };
    static SURPLUS_CHECKED: Cell<Option<Instant>> = const { Cell::new(None) };
}

impl Gauge {
    const fn new(account: &'static Account, min_growth: u64) -> Self {
        Self { account, min_growth, floor: AtomicU64::new(0) }
    }

    /// The growth, as a share of what is allowed. Allowing half of the floor keeps the cost of collecting in proportion
    /// to the work.
    fn reading(&self) -> f64 {
        let used = self.account.used();
        let floor = self.floor.load(Relaxed).min(used);
        self.floor.store(floor, Relaxed);
        (used - floor) as f64 / self.min_growth.max(floor / 2) as f64
    }
}

fn has_grown_beyond(share: f64) -> bool {
    GAUGES[0].reading().max(GAUGES[1].reading()) > share
}

fn reset_gauges() {
    GAUGES.iter().for_each(|gauge| gauge.floor.store(gauge.account.used(), Relaxed));
}

/// Marks this thread as collecting, until it is dropped.
struct Collecting {
    was_before: bool,
}

impl Collecting {
    fn begin() -> Self {
        Self { was_before: IS_COLLECTING.replace(true) }
    }
}

impl Drop for Collecting {
    fn drop(&mut self) {
        IS_COLLECTING.set(self.was_before);
    }
}

/// A full collection. It computes nothing, so it may come in the middle of an allocation.
pub fn collect() {
    let _collecting = Collecting::begin();
    COLLECTIONS.add_one();
    rapi::collect();
    reset_gauges();
}

/// A full collection, after which pending arrays let go of what only they hold. It fails if it is interrupted.
pub fn collect_thoroughly() -> Result<()> {
    let _collecting = Collecting::begin();
    collect();
    arrays::compute_hoarders().inspect(|()| reset_gauges())
}

/// It fails if it is interrupted.
pub fn collect_if_due() -> Result<()> {
    if has_grown_beyond(1.0) && !IS_COLLECTING.get() {
        let _collecting = Collecting::begin();
        COLLECTIONS.add_one();
        rapi::collect_young()?;
        arrays::compute_hoarders()?;
        if has_grown_beyond(0.5) {
            collect_thoroughly()?;
        }
    }
    release_surplus_if_due();
    Ok(())
}

fn release_surplus_if_due() {
    if HOST_BYTES.spare() + GPU_BYTES.spare() >= MIN_SURPLUS
        && SURPLUS_CHECKED.get().is_none_or(|checked| checked.elapsed() >= SURPLUS_INTERVAL)
    {
        SURPLUS_CHECKED.set(Some(Instant::now()));
        arrays::release_surplus();
    }
}
