//! Runs R's garbage collector for the sake of memory that it cannot see: a small handle may hold gigabytes.
//!
//! A loop drops young handles, and a minor collection finds those in a small part of the time of a full one. So a full
//! collection follows only when a minor one has freed too little.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use ggmlrs_devices::registry;
use ggmlrs_runtime::{Account, Device, DeviceKind, GPU_BYTES, HOST_BYTES, Result, Tally, live_bytes_on};

use crate::{arrays, rapi};

/// How often the pool is asked to release what it need not keep, and the least that makes it worth asking.
const SURPLUS_INTERVAL: Duration = Duration::from_secs(1);
const MIN_SURPLUS: u64 = 16 << 20;

/// The collections that the engine has asked for, minor or full.
pub static COLLECTIONS: Tally = Tally::new();

/// A call may make a large result in less time than a full collection takes, and a loop's last result always needs one.
/// So a side may gather several times the most that one call has added: the host up to these bytes, and a GPU, whose
/// calls are quicker, up to this share of its free memory. A GPU that often waits for a collection also lowers its
/// clock.
const HOST_CALLS: u64 = 3;
const GPU_CALLS: u64 = 32;
const HOST_CALL_BYTES: u64 = 128 << 20;
const GPU_SHARE: u64 = 4;

/// What is in use at a minor collection becomes old, and later only a slower collection frees it. R makes one itself
/// after 20 minor ones. So the results of that many calls may wait, unless they are large.
const AGEING_CALLS: u64 = 20;
/// The most old garbage that may wait for that.
const MAX_AGED: u64 = 64 << 20;

/// Follows the bytes that are used on one side.
struct Gauge {
    account: &'static Account,
    /// They may always grow by this much between collections.
    min_growth: u64,
    /// For how many large calls they may grow, and by how much at most.
    calls: u64,
    max_for_calls: fn() -> u64,
    /// The least that has been used since the last full collection.
    floor: AtomicU64,
    /// What was used at the last reading, and the most that this has grown from one to the next since that collection.
    last: AtomicU64,
    largest_step: AtomicU64,
    /// What that step lets them grow by.
    for_calls: AtomicU64,
    /// The growth that the last minor collection left.
    aged: AtomicU64,
}

static HOST: Gauge = Gauge::new(&HOST_BYTES, 48 << 20, HOST_CALLS, || HOST_CALL_BYTES);
static GPUS: Gauge = Gauge::new(&GPU_BYTES, 128 << 20, GPU_CALLS, || least_free_on_gpus() / GPU_SHARE);

thread_local! {
    /// Finalizers may call routines, which must not start another collection.
    static IS_COLLECTING: Cell<bool> = const { Cell::new(false) };
    static SURPLUS_CHECKED: Cell<Option<Instant>> = const { Cell::new(None) };
}

impl Gauge {
    const fn new(account: &'static Account, min_growth: u64, calls: u64, max_for_calls: fn() -> u64) -> Self {
        let [floor, last, largest_step, for_calls, aged] = [const { AtomicU64::new(0) }; 5];
        Self { account, min_growth, calls, max_for_calls, floor, last, largest_step, for_calls, aged }
    }

    /// The bytes above the floor.
    fn growth(&self) -> u64 {
        let used = self.account.used();
        let step = used.saturating_sub(self.last.swap(used, Relaxed));
        // Asking a driver for its memory takes as long as a small kernel, so that is done only after a larger call.
        if step > self.largest_step.fetch_max(step, Relaxed) && self.calls * step > self.min_growth {
            self.for_calls.store((self.calls * step).min((self.max_for_calls)()), Relaxed);
        }
        used.saturating_sub(self.floor.fetch_min(used, Relaxed))
    }

    /// Allowing half of the floor keeps the cost of collecting in proportion to the work.
    fn allowance(&self) -> u64 {
        self.min_growth.max(self.floor.load(Relaxed) / 2).max(self.for_calls.load(Relaxed))
    }

    fn is_due(&self) -> bool {
        self.growth() > self.allowance().max(self.aged.load(Relaxed) + self.allowance() / 2)
    }

    /// Whether a minor collection has left too much. A full one takes time in proportion to R's own objects, so as much
    /// garbage as those may wait too.
    fn needs_full_collection(&self, object_bytes: u64) -> bool {
        let growth = self.growth();
        self.aged.store(growth, Relaxed);
        let of_calls = Some(AGEING_CALLS * self.largest_step.load(Relaxed)).filter(|&bytes| bytes <= 2 * MAX_AGED);
        growth > (self.allowance() / 2).max(object_bytes.max(of_calls.unwrap_or(0)).min(MAX_AGED))
    }

    fn reset(&self) {
        self.aged.store(0, Relaxed);
        self.floor.store(self.account.used(), Relaxed);
        self.largest_step.store(0, Relaxed);
        self.for_calls.store(0, Relaxed);
    }
}

/// The free bytes of the fullest GPU in use. A software device has none of its own.
fn least_free_on_gpus() -> u64 {
    let devices = registry::probed_entries().into_iter().map(|entry| entry.device.clone());
    let in_use = devices.filter(|device| device.info().kind != DeviceKind::Cpu && live_bytes_on(device) > 0);
    let budget = |device: Arc<dyn Device>| device.budget().ok().filter(|_| !device.info().is_software);
    in_use.map(|device| budget(device).map_or(0, |budget| budget.free)).min().unwrap_or(0)
}

fn reset_gauges() {
    HOST.reset();
    GPUS.reset();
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
    if [&HOST, &GPUS].map(Gauge::is_due).contains(&true) && !IS_COLLECTING.get() {
        let _collecting = Collecting::begin();
        COLLECTIONS.add_one();
        keep_freed_pages();
        let object_bytes = rapi::collect_young()?;
        arrays::compute_hoarders()?;
        if [&HOST, &GPUS].map(|gauge| gauge.needs_full_collection(object_bytes)).contains(&true) {
            collect_thoroughly()?;
        }
    }
    release_surplus_if_due();
    Ok(())
}

/// A collection also frees the R vectors that a loop has read. glibc would give their pages back, and fault them in
/// again for the next rounds, which takes longer than reading. It keeps twice the largest block up to 32 MB that has
/// ever been freed, so this frees one. Its pages are never touched, and `MALLOC_TRIM_THRESHOLD_` still overrides that.
fn keep_freed_pages() {
    const BLOCK_BYTES: usize = 31 << 20;
    static FREED: Once = Once::new();
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        FREED.call_once(|| {
            let mut block = Vec::<u8>::new();
            let _ = block.try_reserve_exact(BLOCK_BYTES);
            std::hint::black_box(&block);
        });
    }
}

fn release_surplus_if_due() {
    if HOST_BYTES.spare() + GPU_BYTES.spare() >= MIN_SURPLUS
        && SURPLUS_CHECKED.get().is_none_or(|checked| checked.elapsed() >= SURPLUS_INTERVAL)
    {
        SURPLUS_CHECKED.set(Some(Instant::now()));
        arrays::release_surplus();
    }
}
