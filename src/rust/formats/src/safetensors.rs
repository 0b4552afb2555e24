//! The header of a safetensors file: its length as u64, and a JSON object with a member for each tensor. Shapes are
//! slowest first, and the tensors fill the rest of the file without a gap.

use std::io::Read;

use ggmlrs_runtime::{DType, error};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::error::{damaged, require};
use crate::header::{MAX_KEYS, MAX_TENSORS, check_names, end_of, find};
use crate::json::{self, Pairs};
use crate::widen::WIDENINGS;
use crate::{Entry, Error, Header, Metadata, Result, quoted};

/// The format's own limit.
pub const MAX_HEADER: u64 = 100_000_000;

const METADATA: &str = "__metadata__";

#[derive(Deserialize, Serialize)]
struct Description {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

fn name_of(dtype: DType) -> Option<String> {
    (!dtype.is_quantised()).then(|| dtype.name().to_uppercase())
}

fn entry(name: String, json: &RawValue) -> Result<Entry> {
    let label = quoted(&name);
    let Description { dtype, mut shape, data_offsets: [start, end] } = serde_json::from_str(json.get())
        .map_err(|error| damaged!("in the description of the tensor {label}: {error}."))?;
    let widening = WIDENINGS.iter().find(|widening| widening.name == dtype);
    let native = DType::all().find(|&known| name_of(known).is_some_and(|known| known == dtype));
    let held = native.or(widening.map(|widening| widening.dtype)).ok_or_else(|| {
        Error::Unsupported(format!("has the tensor {label} of type {}, which no type here holds.", quoted(&dtype)))
    })?;
    shape.reverse();
    let entry = Entry { widening, ..Entry::new(name, held, &shape)? };
    let len = (entry.layout.elements() * entry.stored_size()) as u64;
    require!(
        end.checked_sub(start) == Some(len),
        damaged!("the tensor {label} needs {len} bytes, but its offsets are {start} and {end}.")
    );
    Ok(Entry { bytes: start..end, ..entry })
}

pub fn parse(mut file: impl Read, len: u64) -> Result<Header> {
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix).map_err(Error::unreadable)?;
    let text_len = u64::from_le_bytes(prefix);
    require!(text_len <= MAX_HEADER, damaged!("its header claims {text_len} bytes, and the limit is {MAX_HEADER}."));
    let start = 8 + text_len;
    require!(
        start <= len,
        Error::File(format!("is cut short or damaged: it has {len} bytes, but its header needs {start}."))
    );
    let mut text = vec![0; text_len as usize];
    file.read_exact(&mut text).map_err(Error::unreadable)?;
    let Pairs::<&RawValue>(members) =
        serde_json::from_slice(&text).map_err(|error| damaged!("its header is not sound JSON: {error}."))?;
    check_names("tensor", members.iter().map(|(name, _)| &**name))?;

    let (mut metadata, mut entries) = (Vec::new(), Vec::new());
    for (name, member) in members {
        if name == METADATA {
            let strings: Option<_> =
                serde_json::from_str(member.get()).map_err(|error| damaged!("in its metadata: {error}."))?;
            metadata = strings.map_or_else(Vec::new, json::from_strings);
        } else {
            entries.push(entry(name, member)?);
        }
    }
    require!(
        entries.len() <= MAX_TENSORS && metadata.len() <= MAX_KEYS,
        Error::Unsupported(format!("has more than {MAX_TENSORS} tensors or {MAX_KEYS} keys."))
    );
    let used = entries.iter().fold(start, |used, entry| used.saturating_add(entry.bytes.end - entry.bytes.start));
    require!(used >= len, damaged!("it has {len} bytes, but its header accounts for only {used}."));
    entries.iter_mut().for_each(|entry| entry.shift(start));
    Ok(Header { version: None, metadata, entries })
}

/// Gives each entry its place. Returns the header, and the length of the file.
pub fn lay_out(metadata: &Metadata, entries: &mut [Entry]) -> Result<(Vec<u8>, u64)> {
    require!(
        find(metadata, json::TYPES).is_none() && entries.iter().all(|entry| entry.name != METADATA),
        error!(Argument, "in a safetensors file, no tensor can be \"{METADATA}\", and no key \"{}\".", json::TYPES)
    );
    // With the widest types first, each tensor is aligned, though there are no gaps.
    let mut by_width: Vec<&mut Entry> = entries.iter_mut().collect();
    by_width.sort_by_key(|entry| std::cmp::Reverse(entry.layout.dtype.size()));
    by_width.into_iter().fold(0, |offset, entry| {
        entry.shift(offset);
        entry.bytes.end
    });

    let mut members = Vec::new();
    if !metadata.is_empty() {
        members.push((METADATA.into(), to_raw_value(&json::to_strings(metadata)).expect("strings are JSON")));
    }
    for entry in &*entries {
        let dtype = name_of(entry.layout.dtype).ok_or_else(|| {
            error!(
                Unsupported,
                "safetensors has no type {}, for {}. Write a .gguf file, or give a `type` such as \"f16\".",
                entry.layout.dtype,
                quoted(&entry.name)
            )
        })?;
        let (shape, data_offsets) = (entry.extents().rev().collect(), [entry.bytes.start, entry.bytes.end]);
        let description = to_raw_value(&Description { dtype, shape, data_offsets }).expect("a description is JSON");
        members.push((entry.name.clone(), description));
    }
    let mut text = serde_json::to_vec(&Pairs(members)).expect("the members are JSON");
    text.resize(text.len().next_multiple_of(8), b' ');
    let len = text.len() as u64;
    require!(len <= MAX_HEADER, error!(Argument, "the header would have {len} bytes, and the limit is {MAX_HEADER}."));
    entries.iter_mut().for_each(|entry| entry.shift(8 + len));
    Ok(([&len.to_le_bytes()[..], &text].concat(), end_of(entries).max(8 + len)))
}
