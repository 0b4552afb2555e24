//! Reads the header of a file in any format, and checks what those have in common.

use std::io::{Read, Seek};

use crate::error::damaged;
use crate::header::{check_names, end_of};
use crate::recognise::{Content, recognise};
use crate::{Entry, Error, FileFormat, Header, Result, gguf, quoted, safetensors, torch};

impl Header {
    /// Reads and checks the header of a file of `len` bytes, whose format its first bytes tell.
    pub fn parse(file: &mut (impl Read + Seek), len: u64) -> Result<Self> {
        let header = match recognise(file)? {
            Content::Tensors(FileFormat::Gguf) => gguf::parse(file, len)?,
            Content::Tensors(FileFormat::Safetensors) => safetensors::parse(file, len)?,
            Content::Torch => torch::parse(file, len)?,
            Content::Json => return Err(Error::File("is JSON text, not a file of tensors.".into())),
        };
        check_names("key", header.metadata.iter().map(|(key, _)| &**key))?;
        check_names("tensor", header.entries.iter().map(|entry| &*entry.name))?;
        check_extents(&header.entries, len)?;
        Ok(header)
    }
}

fn check_extents(entries: &[Entry], len: u64) -> Result<()> {
    if let Some(entry) = entries.iter().find(|entry| !entry.layout.is_empty() && entry.bytes.end > len) {
        return Err(Error::File(format!(
            "is cut short or damaged: it has {len} bytes, but its tensors need {}, and {} is not whole.",
            end_of(entries),
            quoted(&entry.name)
        )));
    }
    let mut filled: Vec<&Entry> =
        entries.iter().filter(|entry| !entry.layout.is_empty() && entry.view.is_none()).collect();
    filled.sort_by_key(|entry| entry.bytes.start);
    match filled.windows(2).find(|pair| pair[0].bytes.end > pair[1].bytes.start) {
        Some(pair) => Err(damaged!("the tensors {} and {} overlap.", quoted(&pair[0].name), quoted(&pair[1].name))),
        None => Ok(()),
    }
}
