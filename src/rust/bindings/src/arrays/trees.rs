//! Nested lists with arrays at their leaves. Each call of a compiled function walks several, which would take R longer
//! than a GPU takes for the call.

use extendr_api::Robj;
use extendr_ffi::{R_BaseEnv, Rf_install, Rf_protect, Rf_unprotect, SET_VECTOR_ELT, SEXP, SEXPTYPE};
use ggmlrs_runtime::{Result, ensure};

use super::object;
use crate::argument::Argument;
use crate::rapi::{Rf_eval, Rf_lang2, inherits, sexp, type_of};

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

/// R's `attributes()` of a list or a vector.
pub fn attributes(value: &Robj) -> Robj {
    // SAFETY: such a value evaluates to itself, and the primitive takes any. The call is protected while it runs.
    unsafe {
        let call = Rf_protect(Rf_lang2(Rf_install(c"attributes".as_ptr()), sexp(value)));
        let attributes = Robj::from_sexp(Rf_eval(call, R_BaseEnv));
        Rf_unprotect(1);
        attributes
    }
}

/// A pairlist as an ordinary list, and any other value as it is.
fn without_pairs(value: &Robj, depth: usize) -> Result<Robj> {
    ensure!(depth <= MAX_DEPTH, Argument, "lists may be nested at most {MAX_DEPTH} deep.");
    match type_of(value) {
        // SAFETY: it is a pairlist, and the result is protected before anything else allocates.
        SEXPTYPE::LISTSXP => Ok(unsafe { Robj::from_sexp(Rf_PairToVectorList(sexp(value))) }),
        _ => Ok(value.clone()),
    }
}

/// Shows `visit` each list and each leaf. It goes on to the items of a list if `visit` says so.
pub fn walk(tree: &Robj, visit: &mut dyn FnMut(&Robj) -> bool) -> Result<()> {
    fn descend(tree: &Robj, depth: usize, visit: &mut dyn FnMut(&Robj) -> bool) -> Result<()> {
        let tree = without_pairs(tree, depth)?;
        let items = visit(&tree).then(|| tree.items()).flatten();
        items.unwrap_or_default().iter().try_for_each(|item| descend(item, depth + 1, visit))
    }
    descend(tree, 0, visit)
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
    fn descend(tree: &Robj, depth: usize, open: &dyn Fn(&Robj) -> bool, change: Change) -> Result<Robj> {
        let tree = without_pairs(tree, depth)?;
        let Some(items) = tree.items().filter(|_| open(&tree)) else { return change(tree) };
        // SAFETY: the copy is protected before anything else allocates.
        let copy = unsafe { Robj::from_sexp(Rf_shallow_duplicate(sexp(&tree))) };
        for (index, item) in (0..).zip(&items) {
            let changed = descend(item, depth + 1, open, change)?;
            // SAFETY: the copy is a list of this length, which nobody else knows.
            unsafe { SET_VECTOR_ELT(sexp(&copy), index, sexp(&changed)) };
        }
        Ok(copy)
    }
    descend(tree, 0, open, change)
}
