//! Errors. Those of a reader are predicates, such as "is cut short", until [`Error::about`] gives them their subject.

use std::fmt;
use std::path::Path;

#[derive(Debug)]
pub enum Error {
    /// A file that is missing, damaged or of another kind, or that the system fails to read or write.
    File(String),
    /// A sound file that holds what this package has no way to.
    Unsupported(String),
    Engine(ggmlrs_runtime::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn about(self, path: &Path) -> Self {
        let name = |predicate| format!("\"{}\" {predicate}", path.display());
        match self {
            Self::File(predicate) => Self::File(name(predicate)),
            Self::Unsupported(predicate) => Self::Unsupported(name(predicate)),
            Self::Engine(_) => self,
        }
    }

    pub fn unreadable(error: std::io::Error) -> Self {
        Self::File(match error.kind() {
            std::io::ErrorKind::NotFound => "does not exist.".into(),
            std::io::ErrorKind::UnexpectedEof => "was cut short while it was being read.".into(),
            _ => format!("cannot be read: {error}."),
        })
    }

    pub(crate) fn unwritable(error: std::io::Error) -> Self {
        Self::File(format!("cannot be written: {error}."))
    }
}

impl From<ggmlrs_runtime::Error> for Error {
    fn from(error: ggmlrs_runtime::Error) -> Self {
        Self::Engine(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(message) | Self::Unsupported(message) => formatter.write_str(message),
            Self::Engine(error) => error.fmt(formatter),
        }
    }
}

/// Text from a file, for a message: not too long, and with nothing that steers a terminal.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 200;
    let show = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    let rest = if text.chars().nth(SHOWN).is_some() { "..." } else { "" };
    format!("\"{}{rest}\"", text.chars().take(SHOWN).map(show).collect::<String>())
}

macro_rules! damaged {
    ($($cause:tt)+) => { $crate::Error::File(format!("is damaged: {}", format_args!($($cause)+))) };
}

/// Returns the error unless the condition holds.
macro_rules! require {
    ($condition:expr, $error:expr) => {
        let holds: bool = $condition;
        if !holds {
            return Err($error.into());
        }
    };
}

pub(crate) use {damaged, require};
