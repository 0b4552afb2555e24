//! The header of a GGUF file, in little-endian numbers:
//!
//! ```text
//! "GGUF"  version: u32  tensors: u64  keys: u64
//! each key:     name: string  type: u32  value
//! each tensor:  name: string  axes: u32  extents: u64 each  type: u32  offset: u64
//! ```
//!
//! A string is its length as u64, and its bytes. An array is the type of its items, their count as u64, and the items.
//! Offsets count from the first multiple of the alignment after the header.

use std::io::{BufReader, Read};

use ggmlrs_runtime::{DType, error};

use crate::error::{damaged, require};
use crate::header::{MAX_AXES, MAX_KEYS, MAX_TENSORS, find};
use crate::{Entry, Error, Header, Items, Kind, MAX_DEPTH, Metadata, Number, Result, Value, quoted};

pub const MAGIC: &[u8] = b"GGUF";
pub const BIG_ENDIAN: &str = "is a big-endian GGUF file, and only little-endian ones can be read. Convert it with \
                              `gguf-convert-endian` of Python's gguf package.";

/// Some twenty times that of the largest vocabularies. A damaged count in a huge file is found at this.
const MAX_HEADER: u64 = 1 << 28;

const VERSION: u32 = 3;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const ALIGNMENT: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

struct Parser<R> {
    reader: R,
    position: u64,
    len: u64,
    /// What is being read, for messages.
    subject: String,
}

impl<R: Read> Parser<R> {
    /// The count, if that many things of at least `each` bytes can follow.
    fn backed(&self, count: u64, each: usize) -> Result<usize> {
        let (end, subject) = (self.position.saturating_add(count.saturating_mul(each as u64)), &self.subject);
        require!(
            end <= self.len,
            Error::File(format!("is cut short or damaged: it has {} bytes, but {subject} needs {end}.", self.len))
        );
        require!(end <= MAX_HEADER, damaged!("{subject} takes the header past its limit of {MAX_HEADER} bytes."));
        Ok(count as usize)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += self.backed(bytes.len() as u64, 1)? as u64;
        self.reader.read_exact(bytes).map_err(Error::unreadable)
    }

    fn u32(&mut self) -> Result<u32> {
        let mut bytes = [0; 4];
        self.fill(&mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    fn u64(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn bytes(&mut self, count: u64, each: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.backed(count, each)? * each];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn string(&mut self) -> Result<Vec<u8>> {
        let len = self.u64()?;
        self.bytes(len, 1)
    }

    /// The name of a key or tensor, which becomes the subject.
    fn name(&mut self, noun: &str, index: usize) -> Result<String> {
        self.subject = format!("the name of {noun} number {}", index + 1);
        let name = String::from_utf8(self.string()?).map_err(|_| damaged!("{} is not UTF-8.", self.subject))?;
        self.subject = format!("the {noun} {}", quoted(&name));
        Ok(name)
    }

    fn items(&mut self, code: u32, count: u64, depth: usize) -> Result<Items> {
        Ok(match (code, Kind::ALL.into_iter().find(|&kind| kind as u32 == code)) {
            (STRING, _) => Items::Strings((0..self.backed(count, 8)?).map(|_| self.string()).collect::<Result<_>>()?),
            (ARRAY, _) => {
                Items::Arrays((0..self.backed(count, 12)?).map(|_| self.array(depth + 1)).collect::<Result<_>>()?)
            }
            (_, Some(kind)) => {
                let bytes = self.bytes(count, kind.size())?;
                require!(
                    kind != Kind::Bool || bytes.iter().all(|&byte| byte <= 1),
                    damaged!("{} has a bool that is neither 0 nor 1.", self.subject)
                );
                Items::Numbers(kind, bytes)
            }
            (_, None) => return Err(damaged!("{} has the unknown value type {code}.", self.subject)),
        })
    }

    fn array(&mut self, depth: usize) -> Result<Items> {
        require!(depth <= MAX_DEPTH, damaged!("{} nests arrays more than {MAX_DEPTH} deep.", self.subject));
        let (code, count) = (self.u32()?, self.u64()?);
        self.items(code, count, depth)
    }

    fn pair(&mut self, index: usize) -> Result<(String, Value)> {
        let (key, code) = (self.name("key", index)?, self.u32()?);
        let items = if code == ARRAY { self.array(1) } else { self.items(code, 1, 0) }?;
        Ok((key, Value { items, is_array: code == ARRAY }))
    }

    fn entry(&mut self, index: usize, alignment: u64) -> Result<Entry> {
        let (name, axes) = (self.name("tensor", index)?, self.u32()?);
        require!(axes as usize <= MAX_AXES, damaged!("{} has {axes} axes.", self.subject));
        let extents = (0..axes).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        let (code, offset, subject) = (self.u32()?, self.u64()?, &self.subject);
        let unknown =
            || format!("has {subject} of type {code}, which is withdrawn, newer than this package, or damage.");
        let mut entry =
            Entry::new(name, DType::from_code(code).ok_or_else(|| Error::Unsupported(unknown()))?, &extents)?;
        require!(
            offset.is_multiple_of(alignment),
            damaged!("the offset of {subject}, {offset}, is not a multiple of the alignment, {alignment}.")
        );
        entry.shift(offset);
        Ok(entry)
    }
}

/// None if the metadata sets an impossible one.
fn alignment(metadata: &Metadata) -> Option<u64> {
    let alignment = find(metadata, ALIGNMENT).map_or(Some(DEFAULT_ALIGNMENT), Value::as_count)?;
    (alignment.is_power_of_two() && alignment <= u32::MAX.into()).then_some(alignment)
}

pub fn parse(file: impl Read, len: u64) -> Result<Header> {
    let mut parser = Parser { reader: BufReader::new(file), position: 0, len, subject: "its header".into() };
    let (_magic, version) = (parser.u32()?, parser.u32()?);
    require!(!(1..=0xFF).contains(&version.swap_bytes()), Error::Unsupported(BIG_ENDIAN.into()));
    require!(
        (2..=VERSION).contains(&version),
        Error::Unsupported(format!("is GGUF version {version}, but only versions 2 and 3 can be read."))
    );
    let (tensors, keys) = (parser.u64()?, parser.u64()?);
    for (count, nouns, limit) in [(tensors, "tensors", MAX_TENSORS), (keys, "keys", MAX_KEYS)] {
        require!(count <= limit as u64, damaged!("it claims {count} {nouns}, and the limit is {limit}."));
    }
    let metadata = (0..keys as usize).map(|index| parser.pair(index)).collect::<Result<_>>()?;
    let alignment = alignment(&metadata).ok_or_else(|| damaged!("its {ALIGNMENT} is not a power of two."))?;
    let entries = (0..tensors as usize).map(|index| parser.entry(index, alignment));
    let mut entries = entries.collect::<Result<Vec<_>>>()?;
    entries.iter_mut().for_each(|entry| entry.shift(parser.position.next_multiple_of(alignment)));
    Ok(Header { version: Some(version), metadata, entries })
}

fn put_string(bytes: &mut Vec<u8>, string: &[u8]) {
    bytes.extend((string.len() as u64).to_le_bytes());
    bytes.extend(string);
}

/// The type of the items, their count if they are an array, and the items.
fn put_items(bytes: &mut Vec<u8>, items: &Items, is_array: bool) {
    let code = match items {
        Items::Numbers(kind, _) => *kind as u32,
        Items::Strings(_) => STRING,
        Items::Arrays(_) => ARRAY,
    };
    bytes.extend(code.to_le_bytes());
    if is_array {
        bytes.extend((items.count() as u64).to_le_bytes());
    }
    match items {
        Items::Numbers(_, numbers) => bytes.extend(numbers),
        Items::Strings(strings) => strings.iter().for_each(|string| put_string(bytes, string)),
        Items::Arrays(arrays) => arrays.iter().for_each(|array| put_items(bytes, array, true)),
    }
}

/// Gives each entry its place. Returns the header, and the length of the file.
pub fn lay_out(metadata: &Metadata, entries: &mut [Entry]) -> Result<(Vec<u8>, u64)> {
    let alignment = alignment(metadata)
        .ok_or_else(|| error!(Argument, "the key \"{ALIGNMENT}\" must be a power of two, such as 32."))?;
    let mut bytes = [MAGIC, &VERSION.to_le_bytes()].concat();
    bytes.extend([entries.len(), metadata.len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()));
    // Other readers take the alignment in no other type.
    let stated = Kind::U32.encode([Number::Whole(alignment.into())]).expect("an alignment fits 32 bits");
    for (key, value) in metadata {
        put_string(&mut bytes, key.as_bytes());
        if value.is_array {
            bytes.extend(ARRAY.to_le_bytes());
        }
        put_items(&mut bytes, if key == ALIGNMENT { &stated } else { &value.items }, value.is_array);
    }
    let mut offset = 0;
    for entry in &mut *entries {
        entry.axes = entry.axes.max(1);
        put_string(&mut bytes, entry.name.as_bytes());
        bytes.extend((entry.axes as u32).to_le_bytes());
        bytes.extend(entry.extents().flat_map(u64::to_le_bytes));
        bytes.extend(entry.layout.dtype.code().to_le_bytes());
        bytes.extend(u64::to_le_bytes(offset));
        entry.shift(offset);
        offset = entry.bytes.end.next_multiple_of(alignment);
    }
    let len = bytes.len() as u64;
    require!(len <= MAX_HEADER, error!(Argument, "the header would have {len} bytes, and the limit is {MAX_HEADER}."));
    let start = len.next_multiple_of(alignment);
    entries.iter_mut().for_each(|entry| entry.shift(start));
    Ok((bytes, start + offset))
}
