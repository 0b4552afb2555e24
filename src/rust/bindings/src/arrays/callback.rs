//! R functions as nodes of a graph.

use std::ffi::c_int;
use std::sync::Arc;

use extendr_api::{List, Robj};
use extendr_ffi::{R_BaseEnv, SEXP};
use ggmlrs_arrays::HostFunction;
use ggmlrs_runtime::{Result, ensure, shape_of};

use super::compiled::weak_value;
use super::object;
use super::session::session;
use super::traces::arrays;
use crate::argument::Argument;
use crate::guard::guard;
use crate::rapi::{Rf_lang2, elements, inherits, new_vector, pass_on, sexp};
use crate::routines::routines;

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn R_tryEvalSilent(call: SEXP, environment: SEXP, failed: *mut c_int) -> SEXP;
}

/// A weak reference to the function. A strong one might reach the graph that holds it, and neither would ever be freed.
struct Callback(Robj);

// SAFETY: the graphs of arrays are made, run and dropped only on R's thread.
unsafe impl Send for Callback {}
// SAFETY: as above.
unsafe impl Sync for Callback {}

impl Callback {
    /// The function takes a list of doubles, and gives doubles or else a condition.
    fn call(&self, inputs: &[Vec<f64>]) -> Result<Vec<f64>> {
        let function = weak_value(&self.0);
        ensure!(!function.is_absent(), State, "the array was left over from a trace, and needs R code that is gone.");
        let copy = |values: &Vec<f64>| {
            new_vector(values.len(), |vector| {
                vector.copy_from_slice(values);
                Ok(())
            })
        };
        let inputs = Robj::from(List::from_values(inputs.iter().map(copy).collect::<Result<Vec<_>>>()?));
        let mut failed = 0;
        // SAFETY: each object is protected before anything else allocates. The call has a top level of its own, so no
        // handler or restart of the user's can jump over this frame.
        let result = unsafe {
            let call = Robj::from_sexp(Rf_lang2(sexp(&function), sexp(&inputs)));
            let result = R_tryEvalSilent(sexp(&call), R_BaseEnv, &raw mut failed);
            if failed == 0 { Robj::from_sexp(result) } else { Robj::default() }
        };
        ensure!(failed == 0, State, "a function of plain R was left by a jump, in the middle of a computation.");
        if inherits(&result, "condition") { Err(pass_on(result)) } else { Ok(elements::<f64>(&result)?.to_vec()) }
    }
}

/// A vector of `len` reals, which the function behind a weak reference gives for `inputs`.
fn rs_array_callback(reference: &Robj, inputs: &Robj, len: &Robj) -> Robj {
    guard(|| {
        let callback = Callback(reference.clone());
        let function = HostFunction(Arc::new(move |inputs| callback.call(inputs)));
        session().on_host(function, &arrays(inputs, "...")?, shape_of([len.size("len")?])).map(object::wrap)
    })
}

routines! {
    get_callback_metadata;
    rs_array_callback(reference, inputs, len);
}
