//! Following R functions of arrays, for their gradients or to compile them.

use extendr_api::{List, Robj, extendr, extendr_module};
use ggmlrs_arrays::Array;
use ggmlrs_runtime::Result;

use super::conform::like;
use super::session::session;
use super::values::operand;
use crate::argument::Argument;
use crate::guard::guard;

fn items(list: &Robj) -> Vec<Robj> {
    list.items().expect("R passes a list")
}

fn arrays(list: &Robj, name: &str) -> Result<Vec<Array>> {
    items(list).iter().map(|value| operand(value, name)).collect()
}

/// Each of `arrays`, with the attributes of its like in `templates`.
fn all_like(arrays: Vec<Array>, templates: &Robj) -> Result<List> {
    let objects = arrays.into_iter().zip(items(templates)).map(|(array, template)| like(array, &template));
    Ok(List::from_values(objects.collect::<Result<Vec<_>>>()?))
}

fn trace_id(trace: &Robj) -> Result<u64> {
    Ok(trace.size("trace")? as u64)
}

#[extendr]
fn rs_trace_open() -> Robj {
    guard(|| Ok(session().open_trace() as f64))
}

#[extendr]
fn rs_trace_close(trace: Robj) -> Robj {
    guard(|| trace_id(&trace).map(|trace| session().close_trace(trace)))
}

#[extendr]
fn rs_is_tracing() -> Robj {
    guard(|| Ok(session().is_tracing()))
}

#[extendr]
fn rs_trace_watch(trace: Robj, parameters: Robj) -> Robj {
    guard(|| {
        let trace = trace_id(&trace)?;
        all_like(
            arrays(&parameters, "x")?.iter().map(|x| session().watch(trace, x)).collect::<Result<_>>()?,
            &parameters,
        )
    })
}

#[extendr]
fn rs_trace_gradients(trace: Robj, loss: Robj, watched: Robj) -> Robj {
    guard(|| {
        all_like(session().gradients(trace_id(&trace)?, &operand(&loss, "f")?, &arrays(&watched, "x")?)?, &watched)
    })
}

extendr_module! {
    mod traces;
    fn rs_trace_open;
    fn rs_trace_close;
    fn rs_is_tracing;
    fn rs_trace_watch;
    fn rs_trace_gradients;
}
