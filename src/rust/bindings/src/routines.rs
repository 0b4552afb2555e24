//! Routines that borrow their arguments.
//!
//! `#[extendr]` protects each argument in a table that outgrows the processor's caches, although `.Call()` has already
//! protected it. That is a tenth of a small operation on arrays, so their routines are registered here.

use extendr_api::metadata::{Arg, Func};

/// What extendr needs to register a routine, and to write its R wrapper.
pub fn description(name: &'static str, symbol: &'static str, arguments: &[&'static str], code: *const u8) -> Func {
    Func {
        doc: "",
        rust_name: name,
        mod_name: name,
        r_name: name,
        c_name: symbol,
        args: arguments.iter().map(|&name| Arg { name, arg_type: "Robj", default: None }).collect(),
        return_type: "Robj",
        func_ptr: code,
        hidden: false,
        invisible: None,
    }
}

/// Takes the place of `extendr_module!`, for functions that take each argument as `&Robj`. It begins with the name
/// `get_MODULE_metadata`, which `use MODULE;` calls in the `extendr_module!` of the parent.
macro_rules! routines {
    ($metadata:ident; $($name:ident($($argument:ident),*);)*) => {
        pub fn $metadata() -> extendr_api::metadata::Metadata {
            let functions = vec![$({
                unsafe extern "C" fn call($($argument: extendr_ffi::SEXP),*) -> extendr_ffi::SEXP {
                    // SAFETY: R protects the arguments until this returns.
                    $(let $argument = unsafe { $crate::rapi::unprotected($argument) };)*
                    // Nothing allocates between the end of the result's protection and R.
                    $crate::rapi::sexp(&$crate::guard::guard_without_collecting(|| Ok($name($(&$argument),*))))
                }
                let symbol = concat!("wrap__", stringify!($name));
                $crate::routines::description(stringify!($name), symbol, &[$(stringify!($argument)),*], call as _)
            }),*];
            extendr_api::metadata::Metadata { name: module_path!(), functions, impls: Vec::new() }
        }
    };
}

pub(crate) use routines;
