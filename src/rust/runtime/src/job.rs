//! Computations that run in the background, and the waits that keep others off their memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::claims::{Access, Claims, conflict};
use crate::device::{Device, same_device};
use crate::sync::lock;
use crate::{Error, Result, ensure, error, interrupt};

static RUNNING: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());
/// The length of `RUNNING`, so that the usual case takes no lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub struct Job {
    claims: Claims,
    /// A forked child has the record of a job, but not its thread.
    process: u32,
    cancelled: AtomicBool,
    /// Set when the job ends. An error goes to the first who waits.
    outcome: Mutex<Option<Result<()>>>,
    ended: Condvar,
}

impl Job {
    /// Runs `work` on a thread of its own. It is passed a check that fails once the job is cancelled.
    pub fn spawn(
        claims: Claims,
        work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()> + Send + 'static,
    ) -> Result<Arc<Self>> {
        let job = Arc::new(Self {
            claims,
            process: std::process::id(),
            cancelled: AtomicBool::new(false),
            outcome: Mutex::new(None),
            ended: Condvar::new(),
        });
        update_running(|jobs| jobs.push(job.clone()));
        let own = job.clone();
        let spawned = std::thread::Builder::new().name("ggmlrs-async".into()).spawn(move || {
            let check = || {
                ensure!(!own.cancelled.load(Ordering::Relaxed), State, "the computation was cancelled.");
                Ok(())
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&check)));
            own.end(outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))));
        });
        if let Err(cause) = spawned {
            job.end(Ok(()));
            return Err(error!(Memory, "could not start a thread: {cause}."));
        }
        Ok(job)
    }

    fn end(self: &Arc<Self>, outcome: Result<()>) {
        // Both change at once, so that whoever has seen the outcome does not find the job still running.
        let mut ended = lock(&self.outcome);
        *ended = Some(outcome);
        update_running(|jobs| jobs.retain(|job| !Arc::ptr_eq(job, self)));
        self.ended.notify_all();
    }

    /// Whether it has ended with nothing left to report.
    pub fn is_settled(&self) -> bool {
        matches!(*lock(&self.outcome), Some(Ok(())))
    }

    /// Waits for it to end. An interrupt cancels the job.
    pub fn wait(self: &Arc<Self>) -> Result<()> {
        loop {
            let waited =
                self.ended.wait_timeout_while(lock(&self.outcome), interrupt::INTERVAL, |outcome| outcome.is_none());
            if let Some(outcome) = waited.unwrap_or_else(PoisonError::into_inner).0.as_mut() {
                return std::mem::replace(outcome, Ok(()));
            }
            if self.process != std::process::id() {
                self.end(Err(error!(State, "a computation was still running when this process was forked.")));
            } else if let Err(interrupted) = interrupt::check() {
                self.cancelled.store(true, Ordering::Relaxed);
                return Err(interrupted);
            }
        }
    }
}

fn update_running(update: impl FnOnce(&mut Vec<Arc<Job>>)) {
    let mut jobs = lock(&RUNNING);
    update(&mut jobs);
    COUNT.store(jobs.len(), Ordering::Release);
}

/// Waits until no job's claims conflict with an access to an allocation.
pub fn wait_for_access(allocation: u64, access: Access) -> Result<()> {
    // Waiting looks for interrupts, and the code that may then run can start another job. So this asks again.
    while COUNT.load(Ordering::Acquire) > 0 {
        let found = lock(&RUNNING).iter().find(|job| conflict(&job.claims, allocation, access)).cloned();
        match found {
            Some(job) => job.wait()?,
            None => break,
        }
    }
    Ok(())
}

/// The background computations that were using a device's memory at one moment.
#[derive(Clone, Default)]
pub struct Pending(Vec<Arc<Job>>);

impl Pending {
    pub fn on(device: &Arc<dyn Device>) -> Self {
        let devices = if device.members().is_empty() { std::slice::from_ref(device) } else { device.members() };
        let is_there = |other: &Arc<dyn Device>| devices.iter().any(|device| same_device(other, device));
        let jobs = lock(&RUNNING);
        Self(jobs.iter().filter(|job| job.claims.iter().any(|claim| is_there(&claim.device))).cloned().collect())
    }

    pub fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(Job::wait)
    }
}

/// Stops all background computations, as a process must before it lets its drivers shut down.
pub fn cancel_jobs() {
    let jobs = lock(&RUNNING).clone();
    jobs.iter().for_each(|job| job.cancelled.store(true, Ordering::Relaxed));
    jobs.iter().for_each(|job| drop(job.wait()));
}
