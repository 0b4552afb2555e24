//! Errors. Each kind becomes one class of R condition.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A value of the wrong type, or out of range.
    Argument,
    /// Extents that do not fit together.
    Shape,
    /// A wrong, restored or freed object.
    Handle,
    /// A call that comes too early, such as reading before computing.
    State,
    /// Reading values that a trace cannot follow.
    Trace,
    /// A valid request that this build or device cannot serve.
    Unsupported,
    Memory,
    Device,
    Interrupted,
    /// A bug of ours.
    Internal,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The error for a caught panic.
    pub fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        crate::error!(Internal, "internal error: {}. This is a bug in ggmlrs.", text.unwrap_or("unknown panic"))
    }
}

/// An [`Error`] of the named kind, with a formatted message.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error { kind: $crate::ErrorKind::$kind, message: format!($($message)+) }
    };
}

/// Returns an [`Error`] of the named kind unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error!($kind, $($message)+));
        }
    };
}
