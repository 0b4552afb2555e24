//! What ties the engine to the R session as a whole.

use std::sync::Once;
use std::time::Instant;

use extendr_api::{Robj, extendr, extendr_module, list};
use extendr_ffi::{R_MakeExternalPtr, R_NilValue, R_PreserveObject, R_RegisterCFinalizerEx, Rboolean, SEXP};
use ggmlrs_devices::registry;
use ggmlrs_runtime::{cancel_jobs, interrupt, live_bytes_on, room};
use once_cell::sync::Lazy;

use crate::argument::{Argument, must_be};
use crate::guard::guard;
use crate::{arrays, collector, rapi};

/// A driver may crash if it is unloaded under a running computation.
extern "C" fn at_exit(_: SEXP) {
    interrupt::set_hook(|| false);
    room::set_reclaim_hook(|| {});
    let _ = std::panic::catch_unwind(|| {
        cancel_jobs();
        arrays::release_gpus();
        ggmlrs_vulkan::shutdown();
    });
}

/// Frees what can be, when an allocation has failed. Arrays that are collected give their memory to the pool, so that
/// is trimmed afterwards.
fn reclaim() {
    collector::collect();
    arrays::trim();
}

/// Runs each time that the namespace is loaded. The shared library stays loaded in between.
#[extendr]
fn rs_start() -> Robj {
    static STARTED: Once = Once::new();
    guard(|| {
        interrupt::set_hook(rapi::is_interrupted);
        room::set_reclaim_hook(reclaim);
        // SAFETY: the pointer is preserved for good, so its finalizer runs only when R exits.
        STARTED.call_once(|| unsafe {
            let anchor = Robj::from_sexp(R_MakeExternalPtr(std::ptr::null_mut(), R_NilValue, R_NilValue));
            R_PreserveObject(rapi::sexp(&anchor));
            R_RegisterCFinalizerEx(rapi::sexp(&anchor), Some(at_exit), Rboolean::TRUE);
        });
        Ok(())
    })
}

/// By device. Vulkan is not probed for it.
#[extendr]
fn rs_memory_usage() -> Robj {
    guard(|| {
        arrays::trim_memory();
        let entries = registry::probed_entries();
        let names: Vec<_> = entries.iter().map(|entry| entry.name()).collect();
        Ok(list!(
            device = names,
            bytes = entries.iter().map(|entry| live_bytes_on(&entry.device) as f64).collect::<Vec<_>>()
        ))
    })
}

/// Gives the bytes that it has released, on all devices.
#[extendr]
fn rs_release_memory() -> Robj {
    let held = || registry::probed_entries().iter().map(|entry| live_bytes_on(&entry.device)).sum::<u64>();
    guard(|| {
        let before = held();
        collector::collect_thoroughly()?;
        arrays::trim();
        Ok(before.saturating_sub(held()) as f64)
    })
}

/// Of a monotonic clock, from its first reading.
#[extendr]
fn rs_microseconds() -> Robj {
    static START: Lazy<Instant> = Lazy::new(Instant::now);
    guard(|| Ok(START.elapsed().as_micros() as f64))
}

/// For R code that has to check an argument itself.
#[extendr]
fn rs_whole(value: Robj, name: Robj, low: Robj, high: Robj) -> Robj {
    guard(|| Ok(value.whole(name.key(), low.number("low")? as i64..=high.number("high")? as i64)? as f64))
}

/// The error for an argument that R code found wrong.
#[extendr]
fn rs_must_be(name: Robj, wanted: Robj, value: Robj) -> Robj {
    guard(|| Err::<(), _>(must_be(name.key(), wanted.key(), &value)))
}

extendr_module! {
    mod session;
    fn rs_start;
    fn rs_memory_usage;
    fn rs_release_memory;
    fn rs_microseconds;
    fn rs_whole;
    fn rs_must_be;
}
