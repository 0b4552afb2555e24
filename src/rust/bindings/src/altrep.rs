//! Tells the R vectors that are lazy arrays from others. `arrays::object` defines what they do.

use std::sync::OnceLock;

use extendr_api::Robj;
use extendr_ffi::{ALTREP, R_altrep_class_t, R_altrep_data1, R_altrep_inherits, Rboolean, Rf_xlength, SEXP, TYPEOF};

use crate::rapi::{sexp, type_of};

pub struct Classes {
    /// For logical, integer and double arrays.
    pub vectors: [R_altrep_class_t; 3],
    /// The class attribute that all arrays share.
    pub attribute: SEXP,
}

// SAFETY: they are used only on R's thread.
unsafe impl Send for Classes {}
// SAFETY: as above.
unsafe impl Sync for Classes {}

pub static CLASSES: OnceLock<Classes> = OnceLock::new();

pub fn classes() -> &'static Classes {
    CLASSES.get().expect("loading the package registers the classes")
}

/// The vector of ours that `value` is, or that R has wrapped to give it other attributes.
pub fn find(value: &Robj) -> Option<SEXP> {
    let mut vector = sexp(value);
    // SAFETY: the data are asked only of ALTREP objects, and are protected by them.
    unsafe {
        let is_like = |inner| TYPEOF(inner) == type_of(value) && Rf_xlength(inner) == Rf_xlength(sexp(value));
        while ALTREP(vector) != 0 && (vector == sexp(value) || is_like(vector)) {
            if classes().vectors.iter().any(|&class| R_altrep_inherits(vector, class) == Rboolean::TRUE) {
                return Some(vector);
            }
            vector = R_altrep_data1(vector);
        }
    }
    None
}

/// Whether reading its elements may compute, and so fail.
pub fn is_array(value: &Robj) -> bool {
    find(value).is_some()
}
