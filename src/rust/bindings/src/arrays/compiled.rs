//! Compiling R functions of arrays, and replaying them.

use std::cell::RefCell;

use extendr_api::{List, Robj};
use extendr_ffi::{R_NilValue, Rboolean, Rf_isObject, SET_VECTOR_ELT, SEXP, SEXPTYPE};
use ggmlrs_arrays::{Array, Compiled, Kind, Type};
use ggmlrs_runtime::{DType, Result};

use super::conform::local_like;
use super::object;
use super::session::session;
use super::traces::trace_id;
use super::trees::{self, Stack, has_array_class};
use super::values::{operand, rounds_any};
use crate::argument::Argument;
use crate::guard::guard;
use crate::handle::{self, Handle};
use crate::metadata::vector_of;
use crate::rapi::{Local, inherits, items_of, length, record, sexp, type_of};
use crate::routines::routines;

#[allow(improper_ctypes, reason = "an R object is opaque, and is passed only by pointer")]
unsafe extern "C" {
    fn R_MakeWeakRef(key: SEXP, value: SEXP, finalizer: SEXP, on_exit: Rboolean) -> SEXP;
    fn R_WeakRefValue(reference: SEXP) -> SEXP;
}

impl Handle for Compiled {
    const KIND: &'static str = "trace";

    fn describe(&self) -> String {
        "of a compiled function".into()
    }
}

/// Results that have no R objects, since they are to go into those of the arguments.
struct Packed(RefCell<Vec<Array>>);

impl Handle for Packed {
    const KIND: &'static str = "pack";

    fn describe(&self) -> String {
        format!("of {} arrays", self.0.borrow().len())
    }
}

/// What a value among the arguments is to a compiled function.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    List,
    /// It may change from call to call.
    Variable,
    /// A single whole number, which is a variable unless the function has needed the value of one.
    Count,
    /// It is part of the graph.
    Fixed,
}

impl Role {
    fn of(value: &Robj, fixes_counts: bool) -> Self {
        let is_count = || value.number("").is_ok_and(|number| number == number.round());
        // SAFETY: any R object can be asked.
        let has_class = unsafe { Rf_isObject(sexp(value)) } != Rboolean::FALSE;
        match type_of(value) {
            _ if trees::is_list(value) && (!has_class || holds_variables(value)) => Self::List,
            _ if has_array_class(value) => Self::Variable,
            _ if has_class => Self::Fixed,
            SEXPTYPE::REALSXP | SEXPTYPE::INTSXP if !is_count() => Self::Variable,
            SEXPTYPE::REALSXP | SEXPTYPE::INTSXP if !fixes_counts => Self::Count,
            SEXPTYPE::LGLSXP if length(value) != 1 => Self::Variable,
            _ => Self::Fixed,
        }
    }

    fn varies(self) -> bool {
        matches!(self, Self::Variable | Self::Count)
    }
}

/// For a list with a class. One such as a date or a fitted model has numbers that are no data to compute with.
fn holds_variables(list: &Robj) -> bool {
    inherits(list, "data.frame") || trees::holds_array(list).unwrap_or(false)
}

fn arrays(values: &[Robj], name: &str) -> Result<Vec<Array>> {
    values.iter().map(|value| operand(value, name)).collect()
}

/// The precisions to which the user has had some of the arguments rounded.
fn precisions_in(arguments: &Robj) -> Result<Vec<DType>> {
    let arrays = arrays(&trees::leaves(arguments, has_array_class)?, "...")?;
    Ok(arrays.iter().filter(|array| array.of.is_rounded()).map(|array| array.of.precision).collect())
}

/// Plain integers that one of those precisions would round become an array of integers, which keeps its values.
fn variable(value: &Robj, precisions: &[DType]) -> Result<Array> {
    let mut array = operand(value, "...")?;
    if type_of(value) == SEXPTYPE::INTSXP
        && !has_array_class(value)
        && let Some(&precision) = precisions.iter().find(|&&precision| rounds_any(precision, value))
    {
        array.of = Type::chosen(Kind::Integer, precision);
    }
    Ok(array)
}

/// The `variables` among the arguments, whether any is a count, and a `key`, which is identical for two calls if they
/// differ only in the values, types and devices of their variables.
fn rs_compiled_signature(arguments: &Robj, fixes_counts: &Robj) -> Robj {
    guard(|| {
        let fixes_counts = fixes_counts.flag("fixes_counts")?;
        let mut variables = Stack::new();
        let mut has_counts = false;
        // Two numbers for each value, and its attributes or else the value itself.
        let mut outline: Vec<f64> = Vec::new();
        let mut details = Stack::new();
        trees::walk(arguments, &mut |value| {
            let role = Role::of(value, fixes_counts);
            let kind = if role.varies() { Role::Variable } else { role };
            outline.extend([f64::from(kind as u8), length(value) as f64]);
            match role {
                Role::Fixed => details.push(value),
                _ => details.push_attributes(value),
            }
            if role.varies() {
                variables.push(value);
            }
            has_counts |= role == Role::Count;
            role == Role::List
        })?;
        details.push(&vector_of(outline.into_iter())?);
        Ok(record([
            ("key", details.into_list()),
            ("variables", variables.into_list()),
            ("has_counts", has_counts.into()),
        ]))
    })
}

/// The `arguments` with an array without values in place of each variable, and a list of those `placeholders`.
fn rs_compiled_placeholders(trace: &Robj, arguments: &Robj, fixes_counts: &Robj) -> Robj {
    guard(|| {
        let trace = trace_id(trace)?;
        session().begin_compilation(trace);
        let fixes_counts = fixes_counts.flag("fixes_counts")?;
        let precisions = precisions_in(arguments)?;
        let mut placeholders = Vec::new();
        let mapped = trees::map_leaves(arguments, &|list| Role::of(list, fixes_counts) == Role::List, &mut |leaf| {
            if !Role::of(leaf, fixes_counts).varies() {
                return Ok(Local::of(leaf));
            }
            local_like(session().placeholder(trace, &variable(leaf, &precisions)?), leaf)
                .inspect(|placeholder| placeholders.push(Robj::clone(placeholder)))
        })?;
        let arguments = items_of(&mapped).next().expect("there is one tree").clone();
        Ok(record([("arguments", arguments), ("placeholders", List::from_values(placeholders).into())]))
    })
}

/// `result` is what the function gave for the placeholders.
fn rs_compiled_new(placeholders: &Robj, result: &Robj) -> Robj {
    guard(|| {
        let placeholders = arrays(&placeholders.items().expect("R passes a list"), "...")?;
        let results = arrays(&trees::leaves(result, has_array_class)?, "f")?;
        Ok(handle::wrap(session().compile(placeholders, &results)?))
    })
}

/// A list of one tree, which is like the traced `result`. `NULL` if the trace is for other types or devices. Within
/// another trace, its arrays are left pending.
///
/// Unless `packed` is `NULL`, `result` lacks so many of the first arrays. The first item of the tree is then a handle
/// of those, for [`rs_compiled_unpack`].
fn rs_compiled_replay(compiled: &Robj, variables: &Robj, result: &Robj, packed: &Robj) -> Robj {
    guard(|| {
        let compiled = compiled.handle::<Compiled>("compiled")?;
        let values = items_of(variables);
        let has_integers = values.clone().any(|value| type_of(&value) == SEXPTYPE::INTSXP && !has_array_class(&value));
        let precisions = if has_integers { precisions_in(variables)? } else { Vec::new() };
        let arguments = values.map(|value| variable(&value, &precisions)).collect::<Result<Vec<_>>>()?;
        if !compiled.accepts(&arguments) {
            return Ok(Robj::from(()));
        }
        let results = match session().is_tracing() {
            true => {
                session().substituted(&compiled, &arrays(&trees::leaves(result, has_array_class)?, "f")?, &arguments)?
            }
            false => session().replay(&compiled, &arguments)?,
        };
        let mut results = results.into_iter();
        let packed = (!packed.is_absent()).then(|| packed.size("packed")).transpose()?;
        let packed = packed.map(|count| Packed(RefCell::new(results.by_ref().take(count).collect())));
        let mapped = trees::map_leaves(result, &|_| true, &mut |leaf| match has_array_class(leaf) {
            true => local_like(results.next().expect("each array of the result was compiled"), leaf),
            false => Ok(Local::of(leaf)),
        })?;
        if let Some(packed) = packed {
            let tree = items_of(&mapped).next().expect("there is one tree");
            assert!(items_of(&tree).len() > 0, "the tree has a place for the handle");
            // SAFETY: the tree is a new list that has this place, and both objects are protected.
            unsafe { SET_VECTOR_ELT(sexp(&tree), 0, sexp(&handle::wrap(packed))) };
        }
        Ok(mapped)
    })
}

/// Moves packed results into the arrays of `tree`, which no other code may have.
fn rs_compiled_unpack(packed: &Robj, tree: &Robj) -> Robj {
    guard(|| {
        let mut arrays = packed.handle::<Packed>("packed")?.0.take().into_iter();
        object::replace_all(tree, |_| arrays.next().expect("there is a result for each array"))
    })
}

/// Unlike `identical()`, it reads no values.
fn rs_is_same_object(a: &Robj, b: &Robj) -> Robj {
    guard(|| Ok(sexp(a) == sexp(b)))
}

/// Holds `value` for as long as `key` lives, but is saved without it.
fn rs_weak_new(key: &Robj, value: &Robj) -> Robj {
    guard(|| {
        assert!(type_of(key) == SEXPTYPE::ENVSXP, "a key is an environment");
        // SAFETY: both are protected, and R takes this key.
        Ok(unsafe { Robj::from_sexp(R_MakeWeakRef(sexp(key), sexp(value), R_NilValue, Rboolean::FALSE)) })
    })
}

/// `NULL` if it was saved, or is no weak reference.
pub fn weak_value(reference: &Robj) -> Robj {
    // SAFETY: it is a weak reference, which protects its value.
    let value = || unsafe { Robj::from_sexp(R_WeakRefValue(sexp(reference))) };
    (type_of(reference) == SEXPTYPE::WEAKREFSXP).then(value).unwrap_or_default()
}

fn rs_weak_value(reference: &Robj) -> Robj {
    guard(|| Ok(weak_value(reference)))
}

routines! {
    get_compiled_metadata;
    rs_compiled_signature(arguments, fixes_counts);
    rs_compiled_placeholders(trace, arguments, fixes_counts);
    rs_compiled_new(placeholders, result);
    rs_compiled_replay(compiled, variables, result, packed);
    rs_compiled_unpack(packed, tree);
    rs_is_same_object(a, b);
    rs_weak_new(key, value);
    rs_weak_value(reference);
}
