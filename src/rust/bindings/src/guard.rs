//! The one way from R into the engine: whatever goes wrong comes back as a condition, which R then signals.

use std::panic::{AssertUnwindSafe, catch_unwind};

use extendr_api::{Attributes, Robj, list};
use ggmlrs_runtime::{Error, ErrorKind, Result, warnings};

use crate::{collector, rapi};

/// Runs the body of a routine, exactly once. Where memory runs out, it is the allocation that is tried again.
pub fn guard<T: Into<Robj>>(body: impl FnOnce() -> Result<T>) -> Robj {
    with_warnings(guard_without_collecting(|| collector::collect_if_due().and_then(|()| body())))
}

/// The outcome itself, or a condition that holds it with the engine's warnings, for R to signal those first.
fn with_warnings(outcome: Robj) -> Robj {
    let messages = warnings::take();
    if messages.is_empty() {
        return outcome;
    }
    let mut condition = Robj::from(list!(messages = messages, outcome = outcome));
    condition.set_class(["ggml_warnings", "condition"]).expect("a list takes a class");
    condition
}

/// As [`guard`], for the methods of a vector, during which R may hold its collector back. Warnings are left for
/// the next routine.
pub fn guard_without_collecting<T: Into<Robj>>(body: impl FnOnce() -> Result<T>) -> Robj {
    let outcome = catch_unwind(AssertUnwindSafe(|| body().map(Into::into)));
    outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))).unwrap_or_else(condition)
}

fn condition(error: Error) -> Robj {
    let class = match error.kind {
        ErrorKind::Argument => "ggml_error_argument",
        ErrorKind::Shape => "ggml_error_shape",
        ErrorKind::Handle => "ggml_error_handle",
        ErrorKind::State => "ggml_error_state",
        ErrorKind::Trace => return with_classes(&["ggml_error_trace", "ggml_error_state"], &error.message),
        ErrorKind::Unsupported => "ggml_error_unsupported",
        ErrorKind::Memory => "ggml_error_memory",
        ErrorKind::Device => "ggml_error_device",
        ErrorKind::Internal => "ggml_error_internal",
        ErrorKind::Interrupted => match rapi::take_caught() {
            Some(condition) => return condition,
            None => "ggml_error_state",
        },
    };
    classed(class, &error.message)
}

pub fn classed(class: &str, message: &str) -> Robj {
    with_classes(&[class], message)
}

fn with_classes(classes: &[&str], message: &str) -> Robj {
    // An R string cannot hold a zero byte.
    let mut condition = Robj::from(list!(message = message.replace('\0', " "), call = ()));
    condition.set_class([classes, &["ggml_error", "error", "condition"]].concat()).expect("a list takes a class");
    condition
}
