//! Models in several files: the index of sharded safetensors, and the numbered names of a split GGUF file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::Value as Json;

use crate::error::{damaged, require};
use crate::header::{check_names, find};
use crate::json::{Pairs, typed};
use crate::read::Part;
use crate::recognise::BYTE_ORDER_MARK;
use crate::safetensors::MAX_HEADER;
use crate::{Error, Metadata, Result, Value, quoted};

const NUMBER: &str = "split.no";
const PARTS: &str = "split.count";
const TENSORS: &str = "split.tensors.count";
/// Those that make a GGUF file one part of several.
pub const SPLIT_KEYS: [&str; 3] = [NUMBER, PARTS, TENSORS];

#[derive(Deserialize)]
struct Index {
    metadata: Option<Pairs<Json>>,
    weight_map: Option<Pairs<String>>,
}

/// The parts, and the metadata of the whole.
pub type Whole = (Vec<Part>, Metadata);

/// Opens a part that another file calls for.
fn sibling(path: &Path) -> Result<Part> {
    Part::open(path).map_err(|error| match error.about(path) {
        Error::File(cause) => Error::File(format!("needs another file, but {cause}")),
        Error::Unsupported(cause) => Error::Unsupported(format!("needs another file, but {cause}")),
        error => error,
    })
}

/// Links are followed all the same: a model hub's cache consists of them.
fn stays_inside(name: &str) -> bool {
    let is_plain = |component| matches!(component, Component::Normal(_) | Component::CurDir);
    !name.contains(['\\', '\0']) && Path::new(name).components().all(is_plain)
}

fn value_of(json: &Json) -> Value {
    let dtype = match json {
        Json::String(_) => "string",
        Json::Bool(_) => "bool",
        Json::Number(_) => "f64",
        _ => return Value::text(json.to_string()),
    };
    typed(&dtype.into(), json, 0).expect("a value has its own type")
}

pub fn shards(path: &Path, file: impl Read, len: u64) -> Result<Whole> {
    require!(len <= MAX_HEADER, Error::File(format!("is JSON text of {len} bytes, which is too long for an index.")));
    let mut bytes = Vec::new();
    file.take(len).read_to_end(&mut bytes).map_err(Error::unreadable)?;
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    let index: Index =
        serde_json::from_slice(text).map_err(|error| Error::File(format!("is not a sound JSON index: {error}.")))?;
    let Some(Pairs(places)) = index.weight_map else {
        let start = quoted(&String::from_utf8_lossy(text));
        return Err(Error::File(format!("is JSON text with no \"weight_map\", so no index. It starts {start}.")));
    };
    check_names("tensor", places.iter().map(|(name, _)| &**name))?;
    if let Some((_, shard)) = places.iter().find(|(_, shard)| !stays_inside(shard)) {
        return Err(Error::File(format!("names the shard {}, which is not a path inside its folder.", quoted(shard))));
    }

    let tidy = |shard: &str| Path::new(shard).components().filter(|part| *part != Component::CurDir).collect();
    let homes: HashMap<&str, PathBuf> = places.iter().map(|(name, shard)| (&**name, tidy(shard))).collect();
    let mut metadata: Metadata = Vec::new();
    let mut parts = Vec::new();
    for shard in homes.values().collect::<BTreeSet<_>>() {
        let mut part = sibling(&path.with_file_name(shard))?;
        // Of two tensors with one name, the index says which counts.
        part.header.entries.retain(|entry| homes.get(&*entry.name).is_none_or(|home| home == shard));
        metadata.append(&mut part.header.metadata);
        parts.push(part);
    }
    let found: HashSet<&str> = parts.iter().flat_map(|part| &part.header.entries).map(|entry| &*entry.name).collect();
    if let Some((name, shard)) = places.iter().find(|(name, _)| !found.contains(&**name)) {
        return Err(Error::File(format!("puts the tensor {} in {}, which lacks it.", quoted(name), quoted(shard))));
    }
    let own = index.metadata.map_or_else(Vec::new, |Pairs(pairs)| pairs);
    metadata.extend(own.into_iter().filter(|(_, json)| !json.is_null()).map(|(key, json)| (key, value_of(&json))));
    let mut seen = HashSet::new();
    metadata.retain(|(key, _)| seen.insert(key.clone()));
    check_names("key", metadata.iter().map(|(key, _)| &**key))?;
    Ok((parts, metadata))
}

/// The whole of which `given` is any part, or the only one.
pub fn splits(path: &Path, mut given: Part) -> Result<Whole> {
    let stated = |part: &Part, key| find(&part.header.metadata, key).and_then(Value::as_count);
    let (Some(_), Some(number), Some(count @ 2..)) =
        (given.header.version, stated(&given, NUMBER), stated(&given, PARTS))
    else {
        let metadata = std::mem::take(&mut given.header.metadata);
        return Ok((vec![given], metadata));
    };
    require!(number < count, damaged!("its {NUMBER} is {number}, but its {PARTS} is {count}."));
    let label = |number: u64| format!("-{:05}-of-{count:05}", number + 1);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) = name.rsplit_once(&label(number)).ok_or_else(|| {
        Error::File(format!(
            "is part {} of {count}, but the others cannot be found unless its name ends in \"{}.gguf\".",
            number + 1,
            label(number)
        ))
    })?;

    let mut parts = Vec::new();
    for number in 0..count {
        let name = format!("{stem}{}{extension}", label(number));
        let part = sibling(&path.with_file_name(&name))?;
        require!(
            (stated(&part, NUMBER), stated(&part, PARTS), stated(&part, TENSORS))
                == (Some(number), Some(count), stated(&given, TENSORS)),
            Error::File(format!("needs {} to be part {} of the same model, and it is not.", quoted(&name), number + 1))
        );
        parts.push(part);
    }
    let found = parts.iter().map(|part| part.header.entries.len() as u64).sum();
    let wanted = stated(&given, TENSORS).unwrap_or(found);
    require!(found == wanted, damaged!("its parts have {found} tensors, but should have {wanted}."));
    // With these keys, the whole would pass for a part when it is written again.
    let mut metadata = std::mem::take(&mut parts[0].header.metadata);
    metadata.retain(|(key, _)| ![NUMBER, PARTS, TENSORS].contains(&&**key));
    Ok((parts, metadata))
}
