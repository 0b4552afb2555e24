//! Handles: external pointers that each own one reference to an object.
//!
//! The address is that of the object, so two handles of one object are `identical()`. The tag is the very vector that
//! serves as the class of the kind, which no other library, and no restored pointer, can have.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use extendr_api::Robj;
use extendr_ffi::{
    MARK_NOT_MUTABLE, R_ClassSymbol, R_ClearExternalPtr, R_ExternalPtrAddr, R_ExternalPtrProtected, R_ExternalPtrTag,
    R_MakeExternalPtr, R_NilValue, R_PreserveObject, R_RegisterCFinalizerEx, Rboolean, Rf_setAttrib, SEXP, SEXPTYPE,
};
use ggmlrs_devices::Instance;
use ggmlrs_ggml::{Tensor, TensorNode};
use ggmlrs_runtime::{Layout, lock};

use crate::rapi::{sexp, type_of};

/// The class that every handle has, after that of its kind.
pub const CLASS: &str = "ggml_handle";

pub trait Handle: Sized {
    /// The noun in messages. The class is `ggml_` and this.
    const KIND: &'static str;
    /// Why one that is not live cannot be used.
    const ENDED: &'static str = "it was freed";

    fn is_live(&self) -> bool {
        true
    }

    /// One line about a live object, for printing.
    fn describe(&self) -> String;
}

fn class_of(kind: &'static str) -> SEXP {
    thread_local! {
        static CLASSES: RefCell<Vec<(&'static str, SEXP)>> = const { RefCell::new(Vec::new()) };
    }
    let known = CLASSES.with_borrow(|classes| classes.iter().find(|(name, _)| *name == kind).map(|&(_, class)| class));
    known.unwrap_or_else(|| {
        let class = Robj::from([format!("ggml_{kind}").as_str(), CLASS]);
        // SAFETY: the vector is protected now, and preserved for good from here on.
        unsafe {
            R_PreserveObject(sexp(&class));
            MARK_NOT_MUTABLE(sexp(&class));
        }
        CLASSES.with_borrow_mut(|classes| classes.push((kind, sexp(&class))));
        sexp(&class)
    })
}

pub fn wrap<T: Handle>(object: impl Into<Arc<T>>) -> Robj {
    // SAFETY: R sets this once, before any package is loaded.
    wrap_pointer(object.into(), unsafe { R_NilValue })
}

/// A handle that carries an R object. The collector sees that reference, so a cycle through it is no leak.
pub fn wrap_with<T: Handle>(object: impl Into<Arc<T>>, companion: &Robj) -> Robj {
    wrap_pointer(object.into(), sexp(companion))
}

/// The R object that a handle carries, or `NULL`.
pub fn companion(handle: &Robj) -> Robj {
    assert!(type_of(handle) == SEXPTYPE::EXTPTRSXP, "only a handle has a companion");
    // SAFETY: it is an external pointer, which protects what it carries.
    unsafe { Robj::from_sexp(R_ExternalPtrProtected(sexp(handle))) }
}

fn wrap_pointer<T: Handle>(object: Arc<T>, companion: SEXP) -> Robj {
    unsafe extern "C" fn finalize<T>(pointer: SEXP) {
        // SAFETY: the pointer owns the reference that `wrap` gave it, and is cleared so that nothing can use it again.
        let object = unsafe {
            let address = R_ExternalPtrAddr(pointer);
            R_ClearExternalPtr(pointer);
            (!address.is_null()).then(|| Arc::from_raw(address.cast::<T>()))
        };
        // A finalizer has nobody to report to, and a panic that left it would end the process.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
    }
    let (class, address) = (class_of(T::KIND), Arc::into_raw(object));
    // SAFETY: the pointer is protected before the next allocation, and the finalizer is that of its type.
    unsafe {
        let pointer = Robj::from_sexp(R_MakeExternalPtr(address.cast_mut().cast(), class, companion));
        R_RegisterCFinalizerEx(sexp(&pointer), Some(finalize::<T>), Rboolean::FALSE);
        Rf_setAttrib(sexp(&pointer), R_ClassSymbol, class);
        pointer
    }
}

/// A handle, or `NULL`.
pub fn wrap_optional<T: Handle>(object: Option<Arc<T>>) -> Robj {
    object.map_or_else(|| ().into(), wrap::<T>)
}

/// The object, live or not, if `value` is a handle of this kind.
pub fn unwrap<T: Handle>(value: &Robj) -> Option<Arc<T>> {
    if type_of(value) != SEXPTYPE::EXTPTRSXP {
        return None;
    }
    // SAFETY: only `wrap::<T>` sets this tag, and the pointer owns a reference until its address is cleared.
    unsafe {
        let address = R_ExternalPtrAddr(sexp(value)).cast::<T>();
        (R_ExternalPtrTag(sexp(value)) == class_of(T::KIND) && !address.is_null()).then(|| {
            Arc::increment_strong_count(address);
            Arc::from_raw(address)
        })
    }
}

/// Whether `value` is an external pointer that has lost its address, as one does when it is saved.
pub fn is_restored(value: &Robj) -> bool {
    // SAFETY: it is an external pointer.
    type_of(value) == SEXPTYPE::EXTPTRSXP && unsafe { R_ExternalPtrAddr(sexp(value)).is_null() }
}

/// The object behind handles whose contents the engine has no way to free: freeing lets go of them.
pub struct Freeable<T: ?Sized>(Mutex<Option<Arc<T>>>);

impl<T: ?Sized> Freeable<T> {
    pub fn new(contents: Arc<T>) -> Self {
        Self(Mutex::new(Some(contents)))
    }

    pub fn get(&self) -> Option<Arc<T>> {
        lock(&self.0).clone()
    }

    pub fn take(&self) -> Option<Arc<T>> {
        lock(&self.0).take()
    }
}

// Most routines take a backend or a tensor, so those two kinds are here, and not with their own routines.

pub type BackendHandle = Freeable<Instance>;

impl Handle for BackendHandle {
    const KIND: &'static str = "backend";

    fn is_live(&self) -> bool {
        self.get().is_some()
    }

    fn describe(&self) -> String {
        self.get().map_or_else(String::new, |backend| backend.describe())
    }
}

impl Handle for TensorNode {
    const KIND: &'static str = "tensor";
    const ENDED: &'static str = "its context was freed or reset";

    fn is_live(&self) -> bool {
        self.is_live()
    }

    fn describe(&self) -> String {
        let mut parts = vec![format!("{} [{}]", self.layout().dtype, shape_text(self.layout()))];
        parts.extend((!self.is_leaf()).then(|| self.operator().to_owned()));
        parts.extend(Some(self.name()).filter(|name| !name.is_empty()).map(|name| format!("\"{name}\"")));
        parts.extend(self.device().map(|device| format!("on {}", device.info().name)));
        parts.join(" ")
    }
}

/// Such as `3 x 4`. It is ASCII, so that it prints in any locale.
pub fn shape_text(layout: &Layout) -> String {
    layout.shape[..layout.rank()].iter().map(usize::to_string).collect::<Vec<_>>().join(" x ")
}

/// A line with the count, and a line for each tensor.
pub fn listing(title: &str, tensors: &[Tensor]) -> Vec<String> {
    let lines = tensors.iter().enumerate().map(|(index, tensor)| format!(" - {index:3}: {}", tensor.describe()));
    [format!("{title} = {}", tensors.len())].into_iter().chain(lines).collect()
}
