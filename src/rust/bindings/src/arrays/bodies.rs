//! Loops, batches and users' own gradients. A body is a list of a trace's id, its placeholders, and the results that a
//! function gave for them. The arrays that these routines give have no dims.

use extendr_api::{List, Robj};
use ggmlrs_arrays::{Array, Body};
use ggmlrs_runtime::Result;

use super::conform::like;
use super::object;
use super::session::session;
use super::traces::{all_like, arrays, trace_id};
use super::values::operand;
use crate::argument::{Argument, Arguments};
use crate::guard::guard;
use crate::routines::routines;

fn read_body(body: &Robj) -> Result<Body> {
    let mut parts = Arguments::new(body);
    let trace = trace_id(&parts.take())?;
    Ok(Body { trace, placeholders: arrays(&parts.take(), "x")?, results: arrays(&parts.take(), "f")? })
}

fn wrapped(arrays: Vec<Array>) -> List {
    List::from_values(arrays.into_iter().map(object::wrap))
}

/// `NULL` if the types of the states hold the next ones.
fn rs_body_widened_states(states: &Robj, following: &Robj) -> Robj {
    guard(|| match session().widened_states(&arrays(states, "init")?, &arrays(following, "f")?)? {
        Some(widened) => all_like(widened, states).map(Robj::from),
        None => Ok(Robj::from(())),
    })
}

fn rs_body_fold(body: &Robj, states: &Robj, sequences: &Robj, steps: &Robj) -> Robj {
    guard(|| {
        let [states, sequences] = [arrays(states, "init")?, arrays(sequences, "x")?];
        session().fold(&read_body(body)?, &states, &sequences, steps.size("steps")?).map(wrapped)
    })
}

fn rs_body_repeat(body: &Robj, states: &Robj, is_branch: &Robj) -> Robj {
    guard(|| session().repeated(&read_body(body)?, &arrays(states, "init")?, is_branch.flag("is_branch")?).map(wrapped))
}

fn rs_body_batch(body: &Robj, arguments: &Robj, count: &Robj) -> Robj {
    guard(|| session().batched(&read_body(body)?, &arrays(arguments, "...")?, count.size("count")?).map(wrapped))
}

/// `body` may be `NULL`. The result has the attributes of `value`.
fn rs_body_gradient(body: &Robj, value: &Robj, targets: &Robj) -> Robj {
    guard(|| {
        let rule = (!body.is_absent()).then(|| read_body(body)).transpose()?;
        like(session().with_gradient(&operand(value, "f")?, &arrays(targets, "...")?, rule.as_ref())?, value)
    })
}

routines! {
    get_bodies_metadata;
    rs_body_widened_states(states, following);
    rs_body_fold(body, states, sequences, steps);
    rs_body_repeat(body, states, is_branch);
    rs_body_batch(body, arguments, count);
    rs_body_gradient(body, value, targets);
}
