//! Following R functions of arrays, for their gradients or to compile them.

use extendr_api::{List, Robj, extendr, extendr_module};
use extendr_ffi::{R_NilValue, Rboolean, SEXP, SEXPTYPE};
use ggmlrs_arrays::{Array, Compiled};
use ggmlrs_runtime::Result;

use super::conform::like;
use super::session::session;
use super::values::operand;
use crate::argument::Argument;
use crate::guard::guard;
use crate::handle::{self, Handle};
use crate::rapi::{sexp, type_of};

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn R_MakeWeakRef(key: SEXP, value: SEXP, finalizer: SEXP, on_exit: Rboolean) -> SEXP;
    fn R_WeakRefValue(reference: SEXP) -> SEXP;
}

impl Handle for Compiled {
    const KIND: &'static str = "trace";

    fn describe(&self) -> String {
        "of a compiled function".into()
    }
}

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

#[extendr]
fn rs_trace_placeholders(arguments: Robj) -> Robj {
    guard(|| all_like(arrays(&arguments, "...")?.iter().map(Array::placeholder).collect(), &arguments))
}

#[extendr]
fn rs_trace_compile(placeholders: Robj, results: Robj) -> Robj {
    guard(|| Ok(handle::wrap(session().compile(arrays(&placeholders, "...")?, &arrays(&results, "f")?)?)))
}

/// The results, with the attributes of `templates`. `NULL` if the trace is for other types or devices.
#[extendr]
fn rs_trace_replay(compiled: Robj, arguments: Robj, templates: Robj) -> Robj {
    guard(|| {
        let (compiled, arguments) = (compiled.handle::<Compiled>("compiled")?, arrays(&arguments, "...")?);
        if !compiled.accepts(&arguments) {
            return Ok(Robj::from(()));
        }
        all_like(session().replay(&compiled, &arguments)?, &templates).map(Robj::from)
    })
}

/// Holds `value` for as long as `key` lives, but is saved without it.
#[extendr]
fn rs_weak_new(key: Robj, value: Robj) -> Robj {
    guard(|| {
        assert!(type_of(&key) == SEXPTYPE::ENVSXP, "a key is an environment");
        // SAFETY: both are protected, and R takes this key.
        Ok(unsafe { Robj::from_sexp(R_MakeWeakRef(sexp(&key), sexp(&value), R_NilValue, Rboolean::FALSE)) })
    })
}

/// `NULL` if it was saved, or is no weak reference.
#[extendr]
fn rs_weak_value(reference: Robj) -> Robj {
    // SAFETY: it is a weak reference, which protects its value.
    let value = || unsafe { Robj::from_sexp(R_WeakRefValue(sexp(&reference))) };
    guard(|| Ok((type_of(&reference) == SEXPTYPE::WEAKREFSXP).then(value).unwrap_or_default()))
}

extendr_module! {
    mod traces;
    fn rs_trace_open;
    fn rs_trace_close;
    fn rs_is_tracing;
    fn rs_trace_watch;
    fn rs_trace_gradients;
    fn rs_trace_placeholders;
    fn rs_trace_compile;
    fn rs_trace_replay;
    fn rs_weak_new;
    fn rs_weak_value;
}
