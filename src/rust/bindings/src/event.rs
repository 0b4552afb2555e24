//! Events: marks in a device's background work, which can be waited for.

use std::sync::{Arc, Mutex};

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::registry::Entry;
use ggmlrs_runtime::{Pending, ensure, lock};

use crate::argument::Argument;
use crate::device_argument;
use crate::guard::guard;
use crate::handle::{Freeable, Handle, wrap_optional};

pub struct Event {
    entry: Arc<Entry>,
    recorded: Mutex<Pending>,
}

impl Handle for Freeable<Event> {
    const KIND: &'static str = "event";

    fn is_live(&self) -> bool {
        self.get().is_some()
    }

    fn describe(&self) -> String {
        self.get().map_or_else(String::new, |event| format!("on {}", event.entry.name()))
    }
}

#[extendr]
fn rs_event_new(device: Robj) -> Robj {
    guard(|| {
        let entry = device_argument::device(&device, "device")?;
        let event = entry.caps().has_events.then(|| Event { entry, recorded: Mutex::default() });
        Ok(wrap_optional(event.map(|event| Arc::new(Freeable::new(Arc::new(event))))))
    })
}

#[extendr]
fn rs_event_record(event: Robj, backend: Robj) -> Robj {
    guard(|| {
        let (event, backend) = (event.contents::<Event>("event")?, backend.backend("backend")?);
        let (ours, theirs) = (&event.entry, &backend.entry);
        ensure!(
            Arc::ptr_eq(ours, theirs),
            Argument,
            "`event` is for {}, but `backend` is {}.",
            ours.name(),
            theirs.name()
        );
        *lock(&event.recorded) = backend.pending();
        Ok(())
    })
}

#[extendr]
fn rs_event_wait(event: Robj) -> Robj {
    guard(|| {
        let recorded = lock(&event.contents::<Event>("event")?.recorded).clone();
        recorded.wait()
    })
}

#[extendr]
fn rs_event_free(event: Robj) -> Robj {
    guard(|| event.any_handle::<Freeable<Event>>("event").map(|handle| drop(handle.take())))
}

extendr_module! {
    mod event;
    fn rs_event_new;
    fn rs_event_record;
    fn rs_event_wait;
    fn rs_event_free;
}
