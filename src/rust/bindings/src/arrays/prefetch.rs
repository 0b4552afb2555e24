//! Batches of samples that go to a device while it works.

use extendr_api::{List, Robj};
use ggmlrs_runtime::Result;

use super::object;
use super::session::session;
use super::values::{chosen_backend, operand};
use crate::argument::Argument;
use crate::guard::guard;
use crate::routines::routines;

/// Each of a list of `arrays` has `count` samples along its last axis. `samples` are integers that count from 1.
fn rs_array_prefetch(arrays: &Robj, count: &Robj, samples: &Robj, device: &Robj) -> Robj {
    guard(|| {
        let items = arrays.items().expect("R passes a list");
        let arrays = items.iter().map(|item| operand(item, "data")).collect::<Result<Vec<_>>>()?;
        let samples = samples.as_integer_slice().expect("R passes integers");
        let backend = chosen_backend(device, arrays[0].of, arrays[0].layout().elements())?;
        let positions = samples.iter().map(|&sample| (sample as usize).wrapping_sub(1)).collect();
        session().prefetch(&arrays, count.size("count")?, positions, &backend)
    })
}

fn rs_array_prefetched() -> Robj {
    guard(|| Ok(List::from_values(session().prefetched()?.into_iter().map(object::wrap))))
}

routines! {
    get_prefetch_metadata;
    rs_array_prefetch(arrays, count, samples, device);
    rs_array_prefetched();
}
