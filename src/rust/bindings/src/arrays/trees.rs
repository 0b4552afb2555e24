//! Nested lists with arrays at their leaves. Each call of a compiled function walks several, which would take R longer
//! than a GPU takes for the call.

use std::ops::Range;

use extendr_api::Robj;
use extendr_ffi::*;
use ggmlrs_runtime::{Result, ensure};

use super::object;
use crate::argument::Argument;
use crate::guard::guard;
use crate::rapi::{Local, Rf_eval, Rf_lang2, inherits, items_of, length, sexp, type_of};
use crate::routines::routines;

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
            self.push(&Local::new(Rf_eval(sexp(&call), R_BaseEnv)));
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
            if !visit(&tree) {
                return Ok(());
            }
            positions(&tree).try_for_each(|index| descend(VECTOR_ELT(sexp(&tree), index), depth + 1, visit))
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

/// Whether any leaf has the class of arrays.
pub fn holds_array(tree: &Robj) -> Result<bool> {
    let mut found = false;
    walk(tree, &mut |value| {
        found |= !is_list(value) && has_array_class(value);
        true
    })?;
    Ok(found)
}

/// Gives what takes the place of a leaf.
type Change<'a> = &'a mut dyn FnMut(&Robj) -> Result<Local>;

/// A list of one tree, which is `tree` with `change` of each leaf. A list that is not `open` counts as a leaf.
pub fn map_leaves(tree: &Robj, open: &dyn Fn(&Robj) -> bool, change: Change) -> Result<Robj> {
    unsafe fn change_items(list: &Robj, depth: usize, open: &dyn Fn(&Robj) -> bool, change: Change) -> Result<()> {
        for index in positions(list) {
            // SAFETY: each value is protected at once, and nobody else knows the list or a copy of its item.
            unsafe {
                let item = without_pairs(VECTOR_ELT(sexp(list), index), depth)?;
                let is_open = type_of(&item) == SEXPTYPE::VECSXP && open(&item);
                let changed = if is_open { Local::new(Rf_shallow_duplicate(sexp(&item))) } else { change(&item)? };
                if is_open {
                    change_items(&changed, depth + 1, open, change)?;
                }
                SET_VECTOR_ELT(sexp(list), index, sexp(&changed));
            }
        }
        Ok(())
    }
    // SAFETY: the list is new, has one place, and is protected before anything else allocates.
    unsafe {
        let list = Robj::from_sexp(Rf_allocVector(SEXPTYPE::VECSXP, 1));
        SET_VECTOR_ELT(sexp(&list), 0, sexp(tree));
        change_items(&list, 0, open, change).map(|()| list)
    }
}

/// The leaves that are not `NULL`, in order.
fn rs_tree_leaves(tree: &Robj) -> Robj {
    guard(|| {
        let mut leaves = Stack::new();
        walk(tree, &mut |value| {
            if !is_list(value) && !value.is_absent() {
                leaves.push(value);
            }
            true
        })?;
        Ok(leaves.into_list())
    })
}

/// A list of one tree, which has `leaves` in place of those that are not `NULL`.
fn rs_tree_with_leaves(tree: &Robj, leaves: &Robj) -> Robj {
    guard(|| {
        let mut leaves = items_of(leaves);
        map_leaves(tree, &|_| true, &mut |leaf| match leaf.is_absent() {
            true => Ok(Local::of(leaf)),
            false => Ok(Local::of(&leaves.next().expect("there is one for each leaf"))),
        })
    })
}

routines! {
    get_trees_metadata;
    rs_tree_leaves(tree);
    rs_tree_with_leaves(tree, leaves);
}
