//! Character vectors to and from the strings of files, which may hold any bytes.
//!
//! A string that is not UTF-8, or that holds a zero byte, is marked as bytes. R cannot hold a zero, so there it is
//! `C0 80`, which no UTF-8 has, and `C0 81` stands for a `C0` that would be misread.

use std::borrow::Cow;
use std::ffi::CStr;
use std::path::PathBuf;

use extendr_api::Robj;
use extendr_ffi::{
    R_CHAR, R_NaString, Rf_allocVector, Rf_mkCharLenCE, Rf_protect, Rf_unprotect, SET_STRING_ELT, SEXP, SEXPTYPE,
    STRING_ELT, cetype_t,
};
use ggmlrs_runtime::{Result, error};

use crate::argument::must_be;
use crate::rapi::{Rf_getCharCE, Rf_translateCharUTF8, attempt, length, sexp, type_of};

const ESCAPE: u8 = 0xC0;

/// R fails to allocate less than this only when the session is lost anyway.
const SMALL_BYTES: usize = 1 << 16;

fn escaped(bytes: &[u8]) -> (Cow<'_, [u8]>, cetype_t) {
    if str::from_utf8(bytes).is_ok() && !bytes.contains(&0) {
        return (bytes.into(), cetype_t::CE_UTF8);
    }
    let mut escaped = Vec::with_capacity(bytes.len());
    for (index, &byte) in bytes.iter().enumerate() {
        match (byte, bytes.get(index + 1)) {
            (0, _) => escaped.extend([ESCAPE, 0x80]),
            (ESCAPE, Some(0x80 | 0x81)) => escaped.extend([ESCAPE, 0x81]),
            _ => escaped.push(byte),
        }
    }
    (escaped.into(), cetype_t::CE_BYTES)
}

fn unescaped(mut bytes: &[u8]) -> Vec<u8> {
    let next = || {
        let (byte, rest) = match bytes {
            [ESCAPE, 0x80, rest @ ..] => (0, rest),
            [ESCAPE, 0x81, rest @ ..] => (ESCAPE, rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return None,
        };
        bytes = rest;
        Some(byte)
    };
    std::iter::from_fn(next).collect()
}

/// No string may be longer than a file's header.
pub fn new_strings<'a>(strings: impl IntoIterator<Item = &'a [u8]>) -> Result<Robj> {
    let strings: Vec<_> = strings.into_iter().map(escaped).collect();
    // SAFETY: the vector is protected while its elements are made, and none of them holds a zero.
    let build = || unsafe {
        let vector = Rf_protect(Rf_allocVector(SEXPTYPE::STRSXP, strings.len() as isize));
        for (index, (bytes, encoding)) in (0..).zip(&strings) {
            SET_STRING_ELT(vector, index, Rf_mkCharLenCE(bytes.as_ptr().cast(), bytes.len() as i32, *encoding));
        }
        Rf_unprotect(1);
        vector
    };
    if strings.iter().map(|(bytes, _)| bytes.len() + 64).sum::<usize>() <= SMALL_BYTES {
        // SAFETY: nothing has allocated since.
        return Ok(unsafe { Robj::from_sexp(build()) });
    }
    attempt(build, || error!(Memory, "Failed to allocate {} R strings.", strings.len()))
}

/// The element, unless it is missing, with its bytes as R holds them.
fn element(vector: &Robj, index: usize) -> Option<(SEXP, &[u8], cetype_t)> {
    assert!(type_of(vector) == SEXPTYPE::STRSXP && index < length(vector), "no string to read");
    // SAFETY: the element exists, and its vector protects it.
    unsafe {
        let string = STRING_ELT(sexp(vector), index as isize);
        (string != R_NaString).then(|| (string, CStr::from_ptr(R_CHAR(string)).to_bytes(), Rf_getCharCE(string)))
    }
}

/// The strings of a character vector, in UTF-8 if they are text. None if one is missing.
pub fn strings(vector: &Robj) -> Option<Vec<Vec<u8>>> {
    let string = |(string, bytes, encoding): (SEXP, &[u8], cetype_t)| match encoding {
        cetype_t::CE_BYTES => unescaped(bytes),
        cetype_t::CE_UTF8 => bytes.to_vec(),
        _ => {
            // SAFETY: R refuses to translate only what is marked as bytes.
            let translated = unsafe { CStr::from_ptr(Rf_translateCharUTF8(string)) }.to_bytes();
            // R writes `<c3>` for a byte that it cannot translate, as in the C locale.
            let marks = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'<').count();
            if marks(translated) > marks(bytes) { bytes } else { translated }.to_vec()
        }
    };
    (0..length(vector)).map(|index| element(vector, index).map(string)).collect()
}

pub fn path(value: &Robj) -> Result<PathBuf> {
    let wrong = || must_be("path", "a single string", value);
    if type_of(value) != SEXPTYPE::STRSXP || length(value) != 1 {
        return Err(wrong());
    }
    // A name that came from the system goes back to it unchanged.
    #[cfg(unix)]
    if let Some((_, bytes, cetype_t::CE_NATIVE | cetype_t::CE_BYTES)) = element(value, 0) {
        return Ok(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into());
    }
    strings(value).and_then(|mut strings| String::from_utf8(strings.remove(0)).ok()).map(Into::into).ok_or_else(wrong)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_string_of_awkward_bytes_comes_back() {
        for code in 0..5usize.pow(4) {
            let bytes = [0, 1, 2, 3].map(|place| [0, ESCAPE, 0x80, 0x81, 0xFF][code / 5usize.pow(place) % 5]);
            let (escaped, _) = escaped(&bytes);
            assert!(!escaped.contains(&0) && unescaped(&escaped) == bytes, "{bytes:x?}");
        }
    }
}
