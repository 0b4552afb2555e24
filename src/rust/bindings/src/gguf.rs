//! ggmlR's object for a GGUF file. It holds all that it has read, and no longer needs the file.

use std::collections::HashMap;
use std::sync::Arc;

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::registry;
use ggmlrs_formats::{self as formats, Entry, Metadata, Model, quoted};
use ggmlrs_ggml::Tensor;
use ggmlrs_runtime::{Elements, Result, ensure, error};

use crate::argument::{Argument, NA_INTEGER};
use crate::files::{self, guard_file};
use crate::guard::guard;
use crate::handle::{Freeable, Handle, wrap};
use crate::metadata::{self, texts, vector_of, with_attribute};
use crate::progress::Bar;
use crate::rapi::{new_vector, record};
use crate::text;

pub struct Loaded {
    metadata: Metadata,
    entries: Vec<Entry>,
    positions: HashMap<String, usize>,
    /// None if only the header was read.
    tensors: Option<Vec<Tensor>>,
}

impl Handle for Freeable<Loaded> {
    const KIND: &'static str = "gguf";
    const ENDED: &'static str = "it was already freed";

    fn is_live(&self) -> bool {
        self.get().is_some()
    }

    fn describe(&self) -> String {
        self.get().map_or_else(String::new, |loaded| format!("{} tensors", loaded.entries.len()))
    }
}

impl Loaded {
    fn position(&self, name: &Robj) -> Result<usize> {
        let shown = name.string("name")?;
        let bytes = text::strings(name).unwrap_or_default().concat();
        let position = str::from_utf8(&bytes).ok().and_then(|name| self.positions.get(name).copied());
        position
            .ok_or_else(|| error!(Argument, "the tensor {} was not found. See `gguf_tensor_names()`.", quoted(&shown)))
    }
}

/// Integers, unless an extent is too large for one.
fn extents(entry: &Entry) -> Robj {
    let extents = entry.layout.shape[..entry.layout.rank()].iter();
    let integers = extents.clone().map(|&extent| i32::try_from(extent).ok()).collect::<Option<Vec<_>>>();
    integers.map_or_else(|| extents.map(|&extent| extent as f64).collect::<Vec<_>>().into(), Robj::from)
}

#[extendr]
fn rs_gguf_load(path: Robj, meta_only: Robj, delay: Robj) -> Robj {
    guard_file(|| {
        let (path, meta_only) = (text::path(&path)?, meta_only.flag("meta_only")?);
        let load = || {
            let ((model, version), mut bar) = (Model::open_gguf(&path)?, Bar::new("Reading", &delay)?);
            let tensors = (!meta_only).then(|| files::load(&model, &registry::cpu().device, &mut bar));
            Ok((tensors.transpose()?, model, version))
        };
        // Scripts look for ggmlR's words.
        let (tensors, model, version) = load().map_err(|error| match error {
            formats::Error::File(cause) => formats::Error::File(format!("Failed to load: {cause}")),
            formats::Error::Unsupported(cause) => formats::Error::Unsupported(format!("Failed to load: {cause}")),
            error => error,
        })?;
        let entries: Vec<Entry> = model.entries().cloned().collect();
        let positions = entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
        let [n_tensors, n_kv] = [entries.len(), model.metadata.len()].map(|count| Robj::from(count as i32));
        let loaded = Loaded { metadata: model.metadata, entries, positions, tensors };
        Ok(record([
            ("ptr", wrap(Freeable::new(Arc::new(loaded)))),
            ("path", ().into()),
            ("version", (version as i32).into()),
            ("n_tensors", n_tensors),
            ("n_kv", n_kv),
            ("meta_only", meta_only.into()),
        ]))
    })
}

#[extendr]
fn rs_gguf_free(pointer: Robj) -> Robj {
    guard(|| pointer.any_handle::<Freeable<Loaded>>("x").map(|handle| drop(handle.take())))
}

#[extendr]
fn rs_gguf_metadata(pointer: Robj) -> Robj {
    guard(|| metadata::to_r(&pointer.contents::<Loaded>("x")?.metadata))
}

#[extendr]
fn rs_gguf_names(pointer: Robj) -> Robj {
    guard(|| texts(&pointer.contents::<Loaded>("x")?.entries.iter().map(|entry| &entry.name).collect::<Vec<_>>()))
}

#[extendr]
fn rs_gguf_info(pointer: Robj, name: Robj) -> Robj {
    guard(|| {
        let loaded = pointer.contents::<Loaded>("x")?;
        let entry = &loaded.entries[loaded.position(&name)?];
        // ggmlR has no shapes without the data.
        let shape = if loaded.tensors.is_some() { extents(entry) } else { vector_of([NA_INTEGER].into_iter())? };
        Ok(record([
            ("name", texts(&[&entry.name])?),
            ("shape", shape),
            ("type", entry.layout.dtype.name().into()),
            ("size_bytes", (entry.layout.packed_bytes() as f64).into()),
        ]))
    })
}

#[extendr]
fn rs_gguf_extents(pointer: Robj, name: Robj) -> Robj {
    guard(|| {
        let loaded = pointer.contents::<Loaded>("x")?;
        Ok(extents(&loaded.entries[loaded.position(&name)?]))
    })
}

#[extendr]
fn rs_gguf_data(pointer: Robj, name: Robj) -> Robj {
    guard(|| {
        let loaded = pointer.contents::<Loaded>("x")?;
        let tensors = loaded.tensors.as_ref().ok_or_else(|| {
            error!(State, "with meta_only=TRUE, tensor data not available. Use `gguf_load(path, meta_only=FALSE)`.")
        })?;
        let position = loaded.position(&name)?;
        let (tensor, entry) = (&tensors[position], &loaded.entries[position]);
        let fits = entry.layout.shape.iter().all(|&extent| i32::try_from(extent).is_ok());
        ensure!(fits, Unsupported, "an R array cannot have the extents of {}.", tensor.label());
        let values = new_vector(entry.layout.elements(), |values| tensor.read_values(0, values))?;
        Ok(with_attribute(values, "dim", extents(entry)))
    })
}

extendr_module! {
    mod gguf;
    fn rs_gguf_load;
    fn rs_gguf_free;
    fn rs_gguf_metadata;
    fn rs_gguf_names;
    fn rs_gguf_info;
    fn rs_gguf_extents;
    fn rs_gguf_data;
}
