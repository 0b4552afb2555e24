//! Following R functions of arrays, for their gradients or to compile them.

use extendr_api::{List, Robj};
use extendr_ffi::{Rboolean, Rf_xlength, SEXP, SEXPTYPE, STRING_ELT};
use ggmlrs_arrays::Array;
use ggmlrs_runtime::Result;

use super::conform::like;
use super::object;
use super::session::session;
use super::trees;
use super::values::operand;
use super::vectors::peek;
use crate::argument::Argument;
use crate::guard::{guard, guard_without_collecting};
use crate::rapi::{Local, items_of, record, sexp, type_of};
use crate::routines::routines;

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn R_EnvironmentIsLocked(environment: SEXP) -> Rboolean;
    fn R_lsInternal3(environment: SEXP, all: Rboolean, sorted: Rboolean) -> SEXP;
    fn R_removeVarFromFrame(symbol: SEXP, environment: SEXP);
    fn Rf_installTrChar(name: SEXP) -> SEXP;
}

pub fn arrays(list: &Robj, name: &str) -> Result<Vec<Array>> {
    items_of(list).map(|value| operand(&value, name)).collect()
}

/// Each of `arrays`, with the attributes of its like in `templates`.
pub fn all_like(arrays: Vec<Array>, templates: &Robj) -> Result<List> {
    let objects = arrays.into_iter().zip(items_of(templates)).map(|(array, template)| like(array, &template));
    Ok(List::from_values(objects.collect::<Result<Vec<_>>>()?))
}

pub fn trace_id(trace: &Robj) -> Result<u64> {
    Ok(trace.size("trace")? as u64)
}

fn rs_trace_open() -> Robj {
    guard(|| Ok(session().open_trace() as f64))
}

fn rs_trace_close(trace: &Robj) -> Robj {
    guard(|| trace_id(trace).map(|trace| session().close_trace(trace)))
}

fn rs_is_tracing() -> Robj {
    guard(|| Ok(session().is_tracing()))
}

fn rs_trace_watch(trace: &Robj, parameters: &Robj) -> Robj {
    guard(|| {
        let trace = trace_id(trace)?;
        all_like(arrays(parameters, "x")?.iter().map(|x| session().watch(trace, x)).collect::<Result<_>>()?, parameters)
    })
}

fn rs_trace_gradients(trace: &Robj, loss: &Robj, watched: &Robj) -> Robj {
    guard(|| all_like(session().gradients(trace_id(trace)?, &operand(loss, "f")?, &arrays(watched, "x")?)?, watched))
}

/// A placeholder for each of a list of values.
fn rs_trace_placeholders(trace: &Robj, originals: &Robj) -> Robj {
    guard(|| {
        let trace = trace_id(trace)?;
        all_like(arrays(originals, "x")?.iter().map(|x| session().placeholder(trace, x)).collect(), originals)
    })
}

/// The values that an array has in the call that is being traced, without attributes. No guard covers them.
fn rs_trace_example(x: &Robj) -> Robj {
    guard(|| peek(&session().example(&operand(x, "x")?)?))
}

/// `NULL` if the function that is being compiled has read nothing.
fn rs_trace_guard() -> Robj {
    guard(|| Ok(session().guard().map(object::wrap).unwrap_or_default()))
}

/// `NULL` ends the search for NaN.
fn rs_trace_site(number: &Robj) -> Robj {
    guard(|| {
        session().set_site((!number.is_absent()).then(|| number.size("site")).transpose()?.map(|number| number as u32));
        Ok(())
    })
}

/// `NULL` if no operation made a NaN that is in the arrays of a nested list.
fn rs_trace_origin_of_nan(tree: &Robj) -> Robj {
    guard(|| {
        let leaves = List::from_values(trees::leaves(tree, trees::has_array_class)?).into();
        let Some((site, operation)) = session().origin_of_nan(&arrays(&leaves, "x")?)? else {
            return Ok(Robj::from(()));
        };
        let number = f64::from(site.number).into();
        Ok(record([("site", number), ("is_backward", site.is_backward.into()), ("operation", operation.into())]))
    })
}

/// Removes all bindings from each of a list of our own environments, unless it has been locked. Each trace ends with
/// this, and R's `rm()` takes longer to start than several operations do.
fn rs_clear_environments(environments: &Robj) -> Robj {
    // A collection could be interrupted, which would leave them full.
    guard_without_collecting(|| {
        for environment in items_of(environments) {
            assert!(type_of(&environment) == SEXPTYPE::ENVSXP, "R passes environments");
            // SAFETY: the names are protected and are those of symbols, and R refuses only a locked environment.
            unsafe {
                if R_EnvironmentIsLocked(sexp(&environment)) == Rboolean::FALSE {
                    let names = Local::new(R_lsInternal3(sexp(&environment), Rboolean::TRUE, Rboolean::FALSE));
                    for index in 0..Rf_xlength(sexp(&names)) {
                        R_removeVarFromFrame(Rf_installTrChar(STRING_ELT(sexp(&names), index)), sexp(&environment));
                    }
                }
            }
        }
        Ok(())
    })
}

routines! {
    get_traces_metadata;
    rs_trace_open();
    rs_trace_close(trace);
    rs_is_tracing();
    rs_trace_watch(trace, parameters);
    rs_trace_gradients(trace, loss, watched);
    rs_trace_placeholders(trace, originals);
    rs_trace_example(x);
    rs_trace_guard();
    rs_trace_site(number);
    rs_trace_origin_of_nan(tree);
    rs_clear_environments(environments);
}
