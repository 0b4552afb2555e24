//! An array as an R vector of its own kind and length, by ALTREP.
//!
//! So its attributes are ordinary ones, and any R function can read it, which computes it. The first datum is a pointer
//! to the [`Array`]. The second is `NULL`, or a copy of the values for R to read, or a pairlist of that copy once R
//! could have written to it.
//!
//! R calls the methods here, and may jump out of them. So they own nothing while they call R.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use extendr_api::Robj;
use extendr_ffi::*;
use ggmlrs_arrays::{Array, Kind};
use ggmlrs_runtime::Result;

use super::{saved, trees, vectors};
use crate::altrep::{CLASSES, Classes, classes, find};
use crate::argument::Argument;
use crate::guard::{guard, guard_without_collecting};
use crate::rapi::{Local, Rf_eval, Rf_lang2, inherits, sexp};
use crate::routines::routines;

pub const CLASS: &str = "ggml_array";

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn R_FindNamespace(name: SEXP) -> SEXP;
    fn Rf_asS4(object: SEXP, flag: Rboolean, complete: c_int) -> SEXP;
    fn Rf_inherits(object: SEXP, class: *const std::ffi::c_char) -> Rboolean;
    fn Rf_mkString(text: *const std::ffi::c_char) -> SEXP;
}

/// A vector without attributes.
unsafe fn new_vector(array: Array) -> SEXP {
    unsafe extern "C" fn finalize(pointer: SEXP) {
        // SAFETY: the pointer owns the box, and R finalizes it once, when no vector has it.
        let array = unsafe { Box::from_raw(R_ExternalPtrAddr(pointer).cast::<Array>()) };
        let _ = catch_unwind(AssertUnwindSafe(|| drop(array)));
    }
    // SAFETY: the pointer is protected while R allocates.
    unsafe {
        let class = classes().vectors[array.of.kind as usize];
        let pointer = Rf_protect(R_MakeExternalPtr(Box::into_raw(Box::new(array)).cast(), R_NilValue, R_NilValue));
        R_RegisterCFinalizerEx(pointer, Some(finalize), Rboolean::FALSE);
        let vector = R_new_altrep(class, pointer, R_NilValue);
        Rf_unprotect(1);
        vector
    }
}

pub fn bare(array: Array) -> Local {
    // SAFETY: nothing allocates in between.
    unsafe { Local::new(new_vector(array)) }
}

/// Whether new arrays get the S4 bit. `R/generics.R` says when they need it.
static ARE_S4: AtomicBool = AtomicBool::new(false);

fn rs_array_mark_as_s4(are_s4: &Robj) -> Robj {
    guard(|| are_s4.flag("are_s4").map(|are_s4| ARE_S4.store(are_s4, Ordering::Relaxed)))
}

/// # Safety
/// The vector is protected, and is known to nobody else.
unsafe fn marked(vector: SEXP) -> SEXP {
    // SAFETY: the caller's promise.
    if ARE_S4.load(Ordering::Relaxed) { unsafe { Rf_asS4(vector, Rboolean::TRUE, 0) } } else { vector }
}

/// Gives a new vector the class.
pub fn classed(vector: Local) -> Local {
    // SAFETY: the vector is known to nobody else, and nothing allocates while the result is not protected.
    unsafe {
        Rf_setAttrib(sexp(&vector), R_ClassSymbol, classes().attribute);
        let marked = marked(sexp(&vector));
        drop(vector);
        Local::new(marked)
    }
}

/// An object with no attribute but its class.
pub fn wrap(array: Array) -> Robj {
    classed(bare(array)).into_robj()
}

/// # Safety
/// `vector` is one of ours, and outlives the result.
unsafe fn array_in<'a>(vector: SEXP) -> &'a Array {
    // SAFETY: the caller's promise.
    unsafe { &*R_ExternalPtrAddr(R_altrep_data1(vector)).cast() }
}

/// The array of one of our vectors, with anything that R has written to it since.
fn current(vector: SEXP) -> Result<Array> {
    // SAFETY: the caller protects the vector, and each accessor is that of the type.
    unsafe {
        let (array, copy) = (array_in(vector).clone(), R_altrep_data2(vector));
        if TYPEOF(copy) != SEXPTYPE::LISTSXP {
            return Ok(array);
        }
        let (copy, changed) = (CAR(copy), vectors::changed(&array, &Robj::from_sexp(CAR(copy)))?);
        match &changed {
            // C code that has written once may keep its pointer and write again, so the copy stays under watch.
            Some(array) => R_set_altrep_data1(vector, R_altrep_data1(new_vector(array.clone()))),
            None => R_set_altrep_data2(vector, copy),
        }
        Ok(changed.unwrap_or(array))
    }
}

/// The array that `value` holds, in any shape. A function of base R may leave the class on a plain vector, which has
/// none.
pub fn unwrap(value: &Robj) -> Result<Option<Array>> {
    find(value).filter(|_| inherits(value, CLASS)).map(current).transpose()
}

/// Puts `other` of each array of a nested list in its place, within the same R object. It must have the same kind and
/// length, and no other code may have those objects.
pub fn replace_all(tree: &Robj, mut other: impl FnMut(&Array) -> Array) -> Result<()> {
    trees::walk(tree, &mut |value| {
        if let Some(vector) = find(value).filter(|_| trees::has_array_class(value)) {
            // SAFETY: the tree protects the vector, whose pointer owns an array. No reference to that is alive.
            let array = unsafe { &mut *R_ExternalPtrAddr(R_altrep_data1(vector)).cast::<Array>() };
            let new = other(array);
            let fits = new.of.kind == array.of.kind && new.layout().elements() == array.layout().elements();
            assert!(fits, "an R vector keeps its type and its length");
            *array = new;
            // SAFETY: the vector is ours, and a copy there would be of the old values.
            unsafe { R_set_altrep_data2(vector, R_NilValue) };
        }
        true
    })
}

/// Takes the values from the arrays of a nested list, so that their memory need not wait for R's collector. No other
/// code may have them, since any later use is an error.
fn rs_array_release(tree: &Robj) -> Robj {
    guard(|| replace_all(tree, Array::emptied))
}

/// The value of `body`, whose failure is signalled as an R error.
unsafe fn or_signal(body: impl FnOnce() -> Result<Robj> + Copy) -> SEXP {
    // SAFETY: the value is protected from the drop of its wrapper on, and nothing is owned when R is called.
    unsafe {
        let value = Rf_protect(sexp(&guard_without_collecting(body)));
        if Rf_inherits(value, c"condition".as_ptr()) == Rboolean::TRUE {
            let namespace = R_FindNamespace(Rf_protect(Rf_mkString(c"ggmlrs".as_ptr())));
            Rf_eval(Rf_protect(Rf_lang2(Rf_install(c"signal".as_ptr()), value)), namespace);
            Rf_unprotect(2);
        }
        Rf_unprotect(1);
        value
    }
}

/// The copy of the values, or `NULL`.
unsafe fn copy_in(vector: SEXP) -> SEXP {
    // SAFETY: R passes a vector of ours.
    unsafe {
        let datum = R_altrep_data2(vector);
        if TYPEOF(datum) == SEXPTYPE::LISTSXP { CAR(datum) } else { datum }
    }
}

unsafe extern "C" fn length(vector: SEXP) -> R_xlen_t {
    // SAFETY: R passes a vector of ours, here and below.
    unsafe { array_in(vector) }.layout().elements() as R_xlen_t
}

unsafe extern "C" fn data(vector: SEXP, writable: Rboolean) -> *mut c_void {
    // SAFETY: see `length`. The copy is a plain vector that only this one holds.
    unsafe {
        if copy_in(vector) == R_NilValue {
            R_set_altrep_data2(vector, or_signal(|| vectors::read(&array_in(vector).clone())));
        }
        if writable == Rboolean::TRUE && TYPEOF(R_altrep_data2(vector)) != SEXPTYPE::LISTSXP {
            R_set_altrep_data2(vector, Rf_cons(copy_in(vector), R_NilValue));
        }
        DATAPTR_RO(copy_in(vector)).cast_mut()
    }
}

unsafe extern "C" fn data_if_there(vector: SEXP) -> *const c_void {
    // SAFETY: see `length`.
    unsafe { if copy_in(vector) == R_NilValue { std::ptr::null() } else { DATAPTR_RO(copy_in(vector)) } }
}

unsafe extern "C" fn element<T: Copy>(vector: SEXP, index: R_xlen_t) -> T {
    // SAFETY: R passes an index in range. Going through R holds its collector back, which callers count on.
    unsafe { *DATAPTR_RO(vector).cast::<T>().offset(index) }
}

/// An array never changes, so a duplicate shares it, and copies only what R may have written.
unsafe extern "C" fn duplicate(vector: SEXP, _deep: Rboolean) -> SEXP {
    // SAFETY: see `length`.
    unsafe {
        let twin = Rf_protect(R_new_altrep(
            classes().vectors[array_in(vector).of.kind as usize],
            R_altrep_data1(vector),
            R_NilValue,
        ));
        if TYPEOF(R_altrep_data2(vector)) == SEXPTYPE::LISTSXP {
            R_set_altrep_data2(twin, Rf_duplicate(R_altrep_data2(vector)));
        }
        Rf_unprotect(1);
        twin
    }
}

unsafe extern "C" fn save(vector: SEXP) -> SEXP {
    // SAFETY: see `length`.
    unsafe { or_signal(|| saved::state(&current(vector)?)) }
}

/// R's own way would take the S4 bit from the process that saved the array.
unsafe extern "C" fn restore(_class: SEXP, state: SEXP, mut attributes: SEXP, _object: c_int, _flags: c_int) -> SEXP {
    // SAFETY: R protects the state and the attributes, which are a pairlist.
    unsafe {
        let vector =
            Rf_protect(or_signal(|| saved::restore(&Robj::from_sexp(state)).map(|array| bare(array).into_robj())));
        while TYPEOF(attributes) == SEXPTYPE::LISTSXP {
            Rf_setAttrib(vector, TAG(attributes), CAR(attributes));
            attributes = CDR(attributes);
        }
        let is_only_array = Rf_xlength(Rf_getAttrib(vector, R_ClassSymbol)) == 1;
        let vector = if is_only_array { marked(vector) } else { vector };
        Rf_unprotect(1);
        vector
    }
}

/// Saved arrays name these classes, so the names must stay.
fn rs_array_classes() -> Robj {
    guard(|| {
        let (attribute, package, library) = (Robj::from(CLASS), c"ggmlrs".as_ptr(), std::ptr::null_mut());
        // SAFETY: the attribute is preserved for good, and each method has the signature that R expects.
        CLASSES.get_or_init(|| unsafe {
            R_PreserveObject(sexp(&attribute));
            MARK_NOT_MUTABLE(sexp(&attribute));
            let vectors = [
                R_make_altlogical_class(c"ggml_array_logical".as_ptr(), package, library),
                R_make_altinteger_class(c"ggml_array_integer".as_ptr(), package, library),
                R_make_altreal_class(c"ggml_array_double".as_ptr(), package, library),
            ];
            R_set_altlogical_Elt_method(vectors[Kind::Logical as usize], Some(element));
            R_set_altinteger_Elt_method(vectors[Kind::Integer as usize], Some(element));
            R_set_altreal_Elt_method(vectors[Kind::Real as usize], Some(element));
            for class in vectors {
                R_set_altrep_Length_method(class, Some(length));
                R_set_altrep_Duplicate_method(class, Some(duplicate));
                R_set_altrep_Serialized_state_method(class, Some(save));
                R_set_altrep_UnserializeEX_method(class, Some(restore));
                R_set_altvec_Dataptr_method(class, Some(data));
                R_set_altvec_Dataptr_or_null_method(class, Some(data_if_there));
            }
            Classes { vectors, attribute: sexp(&attribute) }
        });
        Ok(())
    })
}

routines! {
    get_object_metadata;
    rs_array_classes();
    rs_array_release(tree);
    rs_array_mark_as_s4(are_s4);
}
