//! Nested lists with arrays at their leaves. Each call of a compiled function walks several, which would take R longer
//! than a GPU takes for the call.

use std::mem::ManuallyDrop;
use std::ops::Range;

use extendr_api::Robj;
use extendr_ffi::*;
use ggmlrs_runtime::{Result, ensure};

use super::object;
use crate::rapi::{Rf_eval, Rf_lang2, inherits, length, sexp, type_of};

/// The walks recurse, and must not overflow the stack.
const MAX_DEPTH: usize = 2000;

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn Rf_PairToVectorList(list: SEXP) -> SEXP;
    fn Rf_shallow_duplicate(value: SEXP) -> SEXP;
}

pub fn has_array_class(value: &Robj) -> bool {
    inherits(value, object::CLASS)
}

pub fn is_list(value: &Robj) -> bool {
    matches!(type_of(value), SEXPTYPE::VECSXP | SEXPTYPE::LISTSXP)
}

/// An object on R's own stack of protected ones, so these are dropped in reverse order. A `Robj` is protected in a
/// large table, which takes as long as all the rest of a walk.
struct Local(ManuallyDrop<Robj>);

impl Local {
    /// # Safety
    /// It is an object, and nothing has been allocated since it was last protected.
    unsafe fn new(value: SEXP) -> Self {
        // SAFETY: a `Robj` is transparently its pointer, and this one is never dropped.
        Self(ManuallyDrop::new(unsafe { std::mem::transmute::<SEXP, Robj>(Rf_protect(value)) }))
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        // SAFETY: it is the last that was protected.
        unsafe { Rf_unprotect(1) };
    }
}

/// A list that grows at its start.
pub struct Stack(Robj);

impl Stack {
    pub fn new() -> Self {
        // SAFETY: the cell is protected before anything else allocates. The items follow it.
        Self(unsafe { Robj::from_sexp(Rf_cons(R_NilValue, R_NilValue)) })
    }

    pub fn push(&mut self, value: &Robj) {
        // SAFETY: the value and the cells are protected.
        unsafe { SETCDR(sexp(&self.0), Rf_cons(sexp(value), CDR(sexp(&self.0)))) };
    }

    /// Pushes R's `attributes()` of a list or a vector.
    pub fn push_attributes(&mut self, value: &Robj) {
        // SAFETY: such a value evaluates to itself, and the primitive takes any.
        unsafe {
            let call = Local::new(Rf_lang2(Rf_install(c"attributes".as_ptr()), sexp(value)));
            self.push(&Local::new(Rf_eval(sexp(&call.0), R_BaseEnv)).0);
        }
    }

    /// In the order in which they were pushed.
    pub fn into_list(self) -> Robj {
        // SAFETY: the list is as long as the chain, and is protected before anything else allocates.
        unsafe {
            let mut cell = CDR(sexp(&self.0));
            let len = Rf_xlength(cell);
            let list = Robj::from_sexp(Rf_allocVector(SEXPTYPE::VECSXP, len));
            for index in (0..len).rev() {
                SET_VECTOR_ELT(sexp(&list), index, CAR(cell));
                cell = CDR(cell);
            }
            list
        }
    }
}

/// A pairlist as an ordinary list, and any other value as it is.
///
/// # Safety
/// As for [`Local::new`].
unsafe fn without_pairs(value: SEXP, depth: usize) -> Result<Local> {
    ensure!(depth <= MAX_DEPTH, Argument, "lists may be nested at most {MAX_DEPTH} deep.");
    // SAFETY: the caller's promise. R protects a pairlist while it converts it.
    Ok(unsafe { Local::new(if TYPEOF(value) == SEXPTYPE::LISTSXP { Rf_PairToVectorList(value) } else { value }) })
}

/// The positions in a list, and none for any other value.
fn positions(value: &Robj) -> Range<isize> {
    0..if type_of(value) == SEXPTYPE::VECSXP { length(value) as isize } else { 0 }
}

/// Shows `visit` each list and each leaf. It goes on to the items of a list if `visit` says so.
pub fn walk(tree: &Robj, visit: &mut dyn FnMut(&Robj) -> bool) -> Result<()> {
    unsafe fn descend(tree: SEXP, depth: usize, visit: &mut dyn FnMut(&Robj) -> bool) -> Result<()> {
        // SAFETY: each value is passed on at once.
        unsafe {
            let tree = without_pairs(tree, depth)?;
            if !visit(&tree.0) {
                return Ok(());
            }
            positions(&tree.0).try_for_each(|index| descend(VECTOR_ELT(sexp(&tree.0), index), depth + 1, visit))
        }
    }
    // SAFETY: it is protected.
    unsafe { descend(sexp(tree), 0, visit) }
}

/// The leaves that are `wanted`, in order.
pub fn leaves(tree: &Robj, wanted: impl Fn(&Robj) -> bool) -> Result<Vec<Robj>> {
    let mut leaves = Vec::new();
    walk(tree, &mut |value| {
        leaves.extend((!is_list(value) && wanted(value)).then(|| value.clone()));
        true
    })?;
    Ok(leaves)
}

type Change<'a> = &'a mut dyn FnMut(Robj) -> Result<Robj>;

/// The same tree, with `change` of each leaf. A list that is not `open` counts as one.
pub fn map_leaves(tree: &Robj, open: &dyn Fn(&Robj) -> bool, change: Change) -> Result<Robj> {
    unsafe fn descend(tree: SEXP, depth: usize, open: &dyn Fn(&Robj) -> bool, change: Change) -> Result<Robj> {
        // SAFETY: each value is passed on at once. The copy is a list of this length, which nobody else knows.
        unsafe {
            let tree = without_pairs(tree, depth)?;
            if type_of(&tree.0) != SEXPTYPE::VECSXP || !open(&tree.0) {
                return change(Robj::clone(&tree.0));
            }
            let copy = Robj::from_sexp(Rf_shallow_duplicate(sexp(&tree.0)));
            for index in positions(&copy) {
                let changed = descend(VECTOR_ELT(sexp(&tree.0), index), depth + 1, open, change)?;
                SET_VECTOR_ELT(sexp(&copy), index, sexp(&changed));
            }
            Ok(copy)
        }
    }
    // SAFETY: it is protected.
    unsafe { descend(sexp(tree), 0, open, change) }
}
