//! The calls into R that can fail or be interrupted, made so that R never jumps over a Rust frame.
//!
//! Everything here must be called on R's thread, with no lock held.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use extendr_api::{GetSexp, Robj};
use extendr_ffi::{
    DATAPTR_OR_NULL, DATAPTR_RO, INTEGER, R_BaseEnv, R_CHAR, R_ClassSymbol, R_NaString, R_NamesSymbol, R_NilValue, RAW,
    REAL, Rf_allocVector, Rf_getAttrib, Rf_install, Rf_mkCharLenCE, Rf_protect, Rf_setAttrib, Rf_unprotect, Rf_xlength,
    SET_STRING_ELT, SET_VECTOR_ELT, SEXP, SEXPTYPE, STRING_ELT, TYPEOF, VECTOR_ELT, cetype_t,
};
use ggmlrs_runtime::{Error, Result, error, room};

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn R_CheckUserInterrupt();
    fn R_gc();
    fn R_tryCatch(
        body: unsafe extern "C" fn(*mut c_void) -> SEXP,
        body_data: *mut c_void,
        classes: SEXP,
        handler: unsafe extern "C" fn(SEXP, *mut c_void) -> SEXP,
        handler_data: *mut c_void,
        finally: Option<unsafe extern "C" fn(*mut c_void)>,
        finally_data: *mut c_void,
    ) -> SEXP;
    pub fn Rf_eval(call: SEXP, environment: SEXP) -> SEXP;
    pub fn Rf_lang2(function: SEXP, argument: SEXP) -> SEXP;
    fn Rf_lang4(function: SEXP, first: SEXP, second: SEXP, third: SEXP) -> SEXP;
    pub fn Rf_getCharCE(string: SEXP) -> cetype_t;
    pub fn Rf_translateCharUTF8(string: SEXP) -> *const c_char;
}

/// R fails to allocate less than this only when the session is lost anyway, and catching costs microseconds.
const SMALL_BYTES: usize = 1 << 18;

thread_local! {
    /// The condition that stopped the current call, to be signalled again once Rust has returned.
    static CAUGHT: RefCell<Option<Robj>> = const { RefCell::new(None) };
}

pub fn sexp(value: &Robj) -> SEXP {
    // SAFETY: the pointer stays protected for as long as `value` lives.
    unsafe { value.get() }
}

/// A `Robj` that extendr does not protect. It does that in a large table, which takes as long as a small operation.
///
/// # Safety
/// Something else protects the object for as long as the result is used.
pub unsafe fn unprotected(value: SEXP) -> ManuallyDrop<Robj> {
    // SAFETY: a `Robj` is transparently its pointer, and this one is never dropped.
    ManuallyDrop::new(unsafe { std::mem::transmute::<SEXP, Robj>(value) })
}

/// An object on R's own stack of protected ones, so these are dropped in reverse order.
pub struct Local(ManuallyDrop<Robj>);

impl Local {
    /// # Safety
    /// It is an object, and nothing has been allocated since it was last protected.
    pub unsafe fn new(value: SEXP) -> Self {
        // SAFETY: it stays protected until this is dropped.
        Self(unsafe { unprotected(Rf_protect(value)) })
    }

    pub fn of(value: &Robj) -> Self {
        // SAFETY: it is protected.
        unsafe { Self::new(sexp(value)) }
    }

    /// The same object, to be dropped in any order.
    pub fn into_robj(self) -> Robj {
        Robj::clone(&self)
    }
}

impl Deref for Local {
    type Target = Robj;

    fn deref(&self) -> &Robj {
        &self.0
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        // SAFETY: it is the last that was protected.
        unsafe { Rf_unprotect(1) };
    }
}

/// An item of a list, which protects it.
pub struct Item<'a>(ManuallyDrop<Robj>, PhantomData<&'a Robj>);

impl Deref for Item<'_> {
    type Target = Robj;

    fn deref(&self) -> &Robj {
        &self.0
    }
}

/// For a list that our own R code has made, and that nothing changes meanwhile.
pub fn items_of(list: &Robj) -> impl ExactSizeIterator<Item = Item<'_>> + Clone {
    assert!(type_of(list) == SEXPTYPE::VECSXP, "R passes a list");
    // SAFETY: the index is in range, and the item cannot outlive its list.
    (0..length(list) as isize).map(|index| Item(unsafe { unprotected(VECTOR_ELT(sexp(list), index)) }, PhantomData))
}

pub fn type_of(value: &Robj) -> SEXPTYPE {
    // SAFETY: any R object has a type.
    unsafe { TYPEOF(sexp(value)) }
}

pub fn length(value: &Robj) -> usize {
    // SAFETY: any R object has a length, which is not negative.
    unsafe { Rf_xlength(sexp(value)) as usize }
}

/// By its class attribute alone. Every argument is asked this, and extendr's way takes ten times as long.
pub fn inherits(value: &Robj, class: &str) -> bool {
    // SAFETY: the class attribute is `NULL` or a character vector, and nothing here allocates.
    unsafe {
        let classes = Rf_getAttrib(sexp(value), R_ClassSymbol);
        (0..Rf_xlength(classes))
            .any(|at| CStr::from_ptr(R_CHAR(STRING_ELT(classes, at))).to_bytes() == class.as_bytes())
    }
}

/// The value of `body`, or the error or interrupt that ended it. R may leave `body` by a jump, so it must be one call
/// of R's that owns nothing.
fn catching<F: FnMut() -> SEXP>(mut body: F) -> std::result::Result<Robj, Robj> {
    unsafe extern "C" fn call<F: FnMut() -> SEXP>(body: *mut c_void) -> SEXP {
        // SAFETY: this is the closure below, which outlives the call.
        unsafe { (*body.cast::<F>())() }
    }
    unsafe extern "C" fn handle(condition: SEXP, failed: *mut c_void) -> SEXP {
        // SAFETY: this is the flag below, which outlives the call.
        unsafe { *failed.cast::<bool>() = true };
        condition
    }
    let (classes, mut failed) = (Robj::from(["error", "interrupt"]), false);
    // SAFETY: the pointers are what the two callbacks expect, and the result is protected before anything allocates.
    let result = unsafe {
        let (body, failed) = ((&raw mut body).cast(), (&raw mut failed).cast());
        Robj::from_sexp(R_tryCatch(call::<F>, body, sexp(&classes), handle, failed, None, std::ptr::null_mut()))
    };
    if failed { Err(result) } else { Ok(result) }
}

/// As [`catching`], with `failure` in place of an error of R's. An interrupt stays one.
pub fn attempt(body: impl FnMut() -> SEXP, failure: impl FnOnce() -> Error) -> Result<Robj> {
    catching(body).map_err(|condition| failed(condition, failure))
}

fn failed(condition: Robj, failure: impl FnOnce() -> Error) -> Error {
    if inherits(&condition, "interrupt") { pass_on(condition) } else { failure() }
}

/// An error that ends the call with this condition.
pub fn pass_on(condition: Robj) -> Error {
    CAUGHT.set(Some(condition));
    error!(Interrupted, "interrupted.")
}

/// Whether the user has interrupted, or a limit of `setTimeLimit()` has passed.
pub fn is_interrupted() -> bool {
    // SAFETY: a jump ends in `catching`.
    let outcome = catching(|| unsafe {
        R_CheckUserInterrupt();
        R_NilValue
    });
    outcome.map_err(|condition| CAUGHT.set(Some(condition))).is_err()
}

/// The condition behind an error of the kind `Interrupted`.
pub fn take_caught() -> Option<Robj> {
    CAUGHT.take()
}

/// Collects garbage, and runs the finalizers.
pub fn collect() {
    // SAFETY: R runs each finalizer at a top level of its own, so none can jump out.
    unsafe { R_gc() }
}

/// Collects the young garbage, and runs its finalizers. Only R's own `gc()` can, so this may be interrupted.
/// Gives the bytes of R's objects, without the elements of large vectors.
pub fn collect_young() -> Result<u64> {
    const NODE_BYTES: f64 = 56.0;
    let no = Robj::from(false);
    // SAFETY: the call is protected before anything else allocates.
    let call = unsafe { Robj::from_sexp(Rf_lang4(Rf_install(c"gc".as_ptr()), sexp(&no), sexp(&no), sexp(&no))) };
    // SAFETY: a jump ends in `catching`.
    let usage = catching(|| unsafe { Rf_eval(sexp(&call), R_BaseEnv) }).map_err(pass_on)?;
    let nodes = usage.as_real_slice().and_then(|counts| counts.first().copied());
    Ok((nodes.expect("gc() gives a matrix of numbers") * NODE_BYTES) as u64)
}

/// The element of one kind of R vector.
pub trait Element: Copy {
    /// The first is the type of a new vector.
    const TYPES: &[SEXPTYPE];
    const POINTER: unsafe extern "C" fn(SEXP) -> *mut Self;
}

impl Element for f64 {
    const TYPES: &[SEXPTYPE] = &[SEXPTYPE::REALSXP];
    const POINTER: unsafe extern "C" fn(SEXP) -> *mut Self = REAL;
}

impl Element for i32 {
    const TYPES: &[SEXPTYPE] = &[SEXPTYPE::INTSXP, SEXPTYPE::LGLSXP];
    const POINTER: unsafe extern "C" fn(SEXP) -> *mut Self = INTEGER;
}

impl Element for u8 {
    const TYPES: &[SEXPTYPE] = &[SEXPTYPE::RAWSXP];
    const POINTER: unsafe extern "C" fn(SEXP) -> *mut Self = RAW;
}

fn no_room<T>(len: usize) -> Error {
    error!(Memory, "Failed to allocate an R vector of {} bytes.", len.saturating_mul(size_of::<T>()))
}

/// A vector of a length that a user chose. `fill` must set every element, and read none before it has.
pub fn new_vector<T: Element>(len: usize, fill: impl FnOnce(&mut [T]) -> Result<()>) -> Result<Robj> {
    new_of_type(T::TYPES[0], len, fill)
}

pub fn new_logicals(len: usize, fill: impl FnOnce(&mut [i32]) -> Result<()>) -> Result<Robj> {
    new_of_type(SEXPTYPE::LGLSXP, len, fill)
}

fn new_of_type<T: Element>(of: SEXPTYPE, len: usize, fill: impl FnOnce(&mut [T]) -> Result<()>) -> Result<Robj> {
    // SAFETY: no tensor has more elements than an `isize` counts. A large allocation is made under `attempt`.
    let allocate = || unsafe { Rf_allocVector(of, len as isize) };
    let vector = match len <= SMALL_BYTES / size_of::<T>() {
        // SAFETY: nothing has allocated since.
        true => unsafe { Robj::from_sexp(allocate()) },
        false => room::retrying(|| attempt(allocate, || no_room::<T>(len)))?,
    };
    if len > 0 {
        // SAFETY: the vector is protected, has this type and length, and is known to nobody else.
        let values = unsafe { std::slice::from_raw_parts_mut(T::POINTER(sexp(&vector)), len) };
        ggmlrs_cpu::advise_huge_pages(std::ptr::slice_from_raw_parts_mut(
            values.as_mut_ptr().cast(),
            size_of_val(values),
        ));
        fill(values)?;
    }
    Ok(vector)
}

/// The elements of a vector of `T`.
pub fn elements<T: Element>(vector: &Robj) -> Result<&[T]> {
    assert!(T::TYPES.contains(&type_of(vector)), "a vector is read as another type");
    let len = length(vector);
    if len == 0 {
        return Ok(&[]);
    }
    let start = expand(vector)?;
    // SAFETY: R keeps the data in place for as long as the vector lives.
    Ok(unsafe { std::slice::from_raw_parts(start.cast(), len) })
}

/// The data of an atomic vector. One that R keeps in another form, such as `1:n` or a lazy array, is written out.
pub fn expand(vector: &Robj) -> Result<*const c_void> {
    // SAFETY: it is a vector, and this neither allocates nor fails.
    let mut start = unsafe { DATAPTR_OR_NULL(sexp(vector)) };
    if start.is_null() {
        // SAFETY: a jump ends in `catching`.
        let mut write_out = || unsafe {
            start = DATAPTR_RO(sexp(vector));
            R_NilValue
        };
        let no_room = || error!(Memory, "Failed to allocate an R vector of {} elements.", length(vector));
        let as_error = |condition| {
            if inherits(&condition, "ggml_error") { pass_on(condition) } else { failed(condition, no_room) }
        };
        room::retrying(|| catching(&mut write_out).map_err(as_error))?;
    }
    Ok(start)
}

/// The first element of a character vector in UTF-8, unless it is missing or is not valid text.
pub fn first_string(vector: &Robj) -> Option<String> {
    assert!(type_of(vector) == SEXPTYPE::STRSXP && length(vector) > 0, "no string to read");
    // SAFETY: the element exists. R refuses to translate only what is marked as bytes, which is taken as it is.
    let text = unsafe {
        let string = STRING_ELT(sexp(vector), 0);
        if string == R_NaString {
            return None;
        }
        CStr::from_ptr(match Rf_getCharCE(string) {
            cetype_t::CE_BYTES => R_CHAR(string),
            _ => Rf_translateCharUTF8(string),
        })
    };
    text.to_str().ok().map(str::to_owned)
}

/// A list with names. Unlike extendr's `list!`, it takes names that are Rust's keywords.
pub fn record<const N: usize>(fields: [(&str, Robj); N]) -> Robj {
    // SAFETY: both vectors are protected and have a place for each field, and each name is UTF-8 of that length.
    unsafe {
        let list = Robj::from_sexp(Rf_allocVector(SEXPTYPE::VECSXP, N as isize));
        let names = Local::new(Rf_allocVector(SEXPTYPE::STRSXP, N as isize));
        for (index, (name, value)) in (0..).zip(&fields) {
            let name = Rf_mkCharLenCE(name.as_ptr().cast(), name.len() as c_int, cetype_t::CE_UTF8);
            SET_STRING_ELT(sexp(&names), index, name);
            SET_VECTOR_ELT(sexp(&list), index, sexp(value));
        }
        Rf_setAttrib(sexp(&list), R_NamesSymbol, sexp(&names));
        list
    }
}
