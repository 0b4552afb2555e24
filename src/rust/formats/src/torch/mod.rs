//! PyTorch's checkpoints: a zip archive of one pickle, and of the raw storages that its tensors are views of.

mod archive;
mod pickle;

use std::io::{Read, Seek};

use ggmlrs_runtime::{DType, RANK, Shape};

use self::archive::Archive;
use self::pickle::{Global, Id, Object};
use crate::error::{damaged, require};
use crate::header::{MAX_KEYS, MAX_TENSORS};
use crate::widen::WIDENINGS;
use crate::{Entry, Error, Header, Kind, Number, Result, Value, quoted};

const MAX_NESTING: usize = 32;

/// Tensors may share a storage, or repeat its elements. Together they may have so many times the bytes of the file.
const MAX_SHARING: u64 = 64;
/// Or so many bytes, if that is more.
const FREE_BYTES: u64 = 1 << 28;

/// The names of what is nested may be so many times as long as the pickle, which has each of their parts only once.
const MAX_NAME_GROWTH: usize = 64;

/// Where a tensor of a checkpoint lies.
#[derive(Clone, Debug)]
pub struct StorageView {
    /// The member of the archive that has its storage.
    pub member: String,
    /// In elements, and only if those are not in order.
    pub(crate) strides: Option<Shape>,
}

pub fn parse(file: &mut (impl Read + Seek), len: u64) -> Result<Header> {
    let (archive, code) = Archive::open(file)?;
    let (objects, root) = pickle::unpickle(&code)?;
    let header = Header { version: None, metadata: Vec::new(), entries: Vec::new() };
    let mut walk = Walk { archive, objects: &objects, header, name_bytes_left: MAX_NAME_GROWTH * code.len() };
    let inner = walk.inner_state_dict(root);
    walk.visit(root, if matches!(objects[root], Object::Tensor { .. }) { "tensor" } else { "" }, inner, 0)?;

    let Header { entries, metadata, .. } = &walk.header;
    require!(!entries.is_empty(), Error::File("is a PyTorch checkpoint with no tensors found in it.".into()));
    require!(
        entries.len() <= MAX_TENSORS && metadata.len() <= MAX_KEYS,
        Error::Unsupported(format!("has more than {MAX_TENSORS} tensors or {MAX_KEYS} keys."))
    );
    let cost = |entry: &Entry| (entry.bytes.end - entry.bytes.start).max(entry.layout.packed_bytes() as u64);
    require!(
        entries.iter().map(cost).fold(0, u64::saturating_add) <= len.saturating_mul(MAX_SHARING).max(FREE_BYTES),
        Error::Unsupported(format!("has views that would take over {MAX_SHARING} times its size as tensors."))
    );
    Ok(walk.header)
}

struct Walk<'a> {
    archive: Archive,
    objects: &'a [Object],
    header: Header,
    name_bytes_left: usize,
}

impl<'a> Walk<'a> {
    /// The values of a dict. Nothing else has any.
    fn values(&self, id: Id) -> impl Iterator<Item = Id> + use<'a> {
        let items: &'a [Id] = if let Object::Dict(items) = &self.objects[id] { items } else { &[] };
        items.iter().skip(1).step_by(2).copied()
    }

    /// The one dict of tensors that the root holds, if it has no tensors of its own.
    fn inner_state_dict(&self, root: Id) -> Option<Id> {
        let holds_tensors =
            |&id: &Id| self.values(id).any(|value| matches!(self.objects[value], Object::Tensor { .. }));
        let mut candidates = Vec::from_iter(self.values(root));
        candidates.sort_unstable();
        candidates.dedup();
        candidates.retain(holds_tensors);
        let is_alone = |&inner: &Id| self.values(root).filter(|&value| value == inner).count() == 1;
        candidates.first().copied().filter(|inner| candidates.len() == 1 && is_alone(inner) && !holds_tensors(&root))
    }

    /// Lists an object and all within it, by paths that join the keys with dots. That of `inner` is left out.
    fn visit(&mut self, id: Id, path: &str, inner: Option<Id>, depth: usize) -> Result<()> {
        let too_nested = || Error::Unsupported("has lists or dicts that nest too deeply, or within themselves.".into());
        require!(depth <= MAX_NESTING, too_nested());
        self.name_bytes_left = self.name_bytes_left.checked_sub(path.len() + MAX_NESTING).ok_or_else(too_nested)?;
        let below =
            |key: &dyn std::fmt::Display| if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
        let objects = self.objects;
        match &objects[id] {
            &Object::Tensor { arguments, has_type } => {
                let entry = self.entry(path, arguments, has_type)?;
                self.header.entries.push(entry);
            }
            Object::Items(items) => {
                items
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, &item)| self.visit(item, &below(&index), None, depth + 1))?;
            }
            Object::Dict(items) => {
                for (index, &[key, value]) in items.as_chunks().0.iter().enumerate() {
                    let path = match &objects[key] {
                        _ if inner == Some(value) => String::new(),
                        Object::Text(text) => below(text),
                        Object::Number(number) => below(number),
                        _ => below(&index),
                    };
                    self.visit(value, &path, None, depth + 1)?;
                }
            }
            Object::Text(text) => {
                self.name_bytes_left = self.name_bytes_left.checked_sub(text.len()).ok_or_else(too_nested)?;
                self.header.metadata.push((path.into(), Value::text(&**text)));
            }
            &Object::Flag(flag) => self.note(path, Kind::Bool, Number::Whole(flag.into())),
            &Object::Number(number @ Number::Whole(_)) => self.note(path, Kind::I64, number),
            &Object::Number(number) => self.note(path, Kind::F64, number),
            Object::Nothing | Object::Global(_) | Object::Storage(_) => {}
        }
        Ok(())
    }

    fn note(&mut self, key: &str, kind: Kind, number: Number) {
        let items = kind.encode([number]).or_else(|_| Kind::F64.encode([number])).expect("any number has a double");
        self.header.metadata.push((key.into(), Value { items, is_array: false }));
    }

    fn items(&self, id: Id) -> Option<&'a [Id]> {
        if let Object::Items(items) = &self.objects[id] { Some(items) } else { None }
    }

    fn count(&self, id: Id) -> Option<u64> {
        if let Object::Number(Number::Whole(whole)) = self.objects[id] { whole.try_into().ok() } else { None }
    }

    /// Extents or strides, fastest first.
    fn counts(&self, id: Id) -> Option<Vec<u64>> {
        self.items(id).filter(|items| items.len() <= 64)?.iter().rev().map(|&item| self.count(item)).collect()
    }

    fn describe(&self, arguments: Id, has_type: bool) -> Option<Description<'a>> {
        let &[storage, first, extents, strides, _, _, ref rest @ ..] = self.items(arguments)? else { return None };
        let Object::Storage(storage) = self.objects[storage] else { return None };
        let &[_, class, key, ..] = self.items(storage)? else { return None };
        let (&type_id, flags) = if has_type { rest.split_first()? } else { (&class, rest) };
        let (&Object::Global(Global::Type(type_name)), Object::Text(key)) =
            (&self.objects[type_id], &self.objects[key])
        else {
            return None;
        };
        let (extents, strides) = (self.counts(extents)?, self.counts(strides)?);
        let is_plain = flags.iter().all(|&flags| self.values(flags).next().is_none());
        (extents.len() == strides.len()).then_some(Description {
            type_name,
            key,
            first: self.count(first)?,
            extents,
            strides,
            is_plain,
        })
    }

    fn entry(&self, name: &str, arguments: Id, has_type: bool) -> Result<Entry> {
        let label = quoted(name);
        let Description { type_name, key, first, extents, strides, is_plain } = self
            .describe(arguments, has_type)
            .ok_or_else(|| damaged!("the tensor {label} is not described as one."))?;
        require!(is_plain, Error::Unsupported(format!("has the tensor {label} as a negated or conjugate view.")));
        let widening = WIDENINGS.iter().find(|widening| widening.name == type_name);
        let native = || DType::all().find(|dtype| dtype.name().eq_ignore_ascii_case(type_name));
        let dtype = widening.map(|widening| widening.dtype).or_else(native).expect("each type of a pickle is held");
        let entry = Entry { widening, ..Entry::new(name.into(), dtype, &extents)? };

        let (member, storage) = self.archive.storage(key)?;
        let size = entry.stored_size() as u64;
        let reach = |end: u64, (&extent, &stride): (&u64, &u64)| end.saturating_add(stride.saturating_mul(extent - 1));
        let span = if entry.layout.is_empty() {
            0..0
        } else {
            first..extents.iter().zip(&strides).fold(first, reach).saturating_add(1)
        };
        let [start, end] =
            [span.start, span.end].map(|element| element.saturating_mul(size).saturating_add(storage.start));
        require!(end <= storage.end, damaged!("the tensor {label} reaches beyond its storage."));

        let shape = entry.layout.shape;
        let strides: Shape = std::array::from_fn(|axis| if shape[axis] > 1 { strides[axis] as usize } else { 0 });
        let is_in_order = entry.layout.is_empty()
            || (0..RANK).all(|axis| shape[axis] == 1 || strides[axis] == shape[..axis].iter().product::<usize>());
        let view = StorageView { member, strides: (!is_in_order).then_some(strides) };
        Ok(Entry { bytes: start..end, view: Some(Box::new(view)), ..entry })
    }
}

/// What a pickle says of a tensor.
struct Description<'a> {
    type_name: &'static str,
    /// That of its storage.
    key: &'a str,
    first: u64,
    extents: Vec<u64>,
    strides: Vec<u64>,
    is_plain: bool,
}
