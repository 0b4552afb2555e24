//! ggmlR's view of a PyTorch checkpoint, as plain R values.

use std::collections::HashSet;

use extendr_api::{Robj, extendr, extendr_module};
use ggmlrs_devices::registry;
use ggmlrs_formats::{self as formats, Entry, Model, quoted};
use ggmlrs_runtime::{Elements, Result, error};

use crate::argument::Argument;
use crate::files::{self, guard_file};
use crate::metadata::{named_list, texts, vector_of};
use crate::progress::Bar;
use crate::rapi::{new_vector, record};
use crate::text;

fn description(entry: &Entry) -> Result<Robj> {
    let member = entry.view.as_ref().map_or("", |view| &view.member);
    Ok(record([
        ("ne", vector_of(entry.extents().map(|extent| extent as f64))?),
        ("dtype", entry.stored_type().into()),
        ("bytes", ((entry.layout.elements() * entry.stored_size()) as f64).into()),
        ("entry", texts(&[member])?),
    ]))
}

fn open(path: &Robj) -> formats::Result<Model> {
    let path = text::path(path)?;
    let model = Model::open(&path)?;
    if model.entries().next().is_none() || model.entries().any(|entry| entry.view.is_none()) {
        return Err(
            formats::Error::File("is no PyTorch checkpoint. Read it with `ggml_read_tensors()`.".into()).about(&path)
        );
    }
    Ok(model)
}

fn names(model: &Model) -> Vec<&str> {
    model.entries().map(|entry| &*entry.name).collect()
}

#[extendr]
fn rs_torch_catalogue(path: Robj) -> Robj {
    guard_file(|| {
        let model = open(&path)?;
        Ok(named_list(&names(&model), model.entries().map(description).collect::<Result<_>>()?)?)
    })
}

/// For each tensor that is `wanted`, or for all, its description and its values.
#[extendr]
fn rs_torch_load(path: Robj, wanted: Robj, delay: Robj) -> Robj {
    guard_file(|| {
        let mut model = open(&path)?;
        if !wanted.is_absent() {
            let wanted = text::strings(&wanted).unwrap_or_default();
            let wanted: HashSet<_> = wanted.iter().map(|name| String::from_utf8_lossy(name)).collect();
            model.retain(|entry| wanted.contains(&*entry.name));
            let found = HashSet::<&str>::from_iter(names(&model));
            if let Some(missing) = wanted.iter().filter(|name| !found.contains(&***name)).min() {
                return Err(
                    error!(Argument, "there is no such tensor as {}. See `pth_catalogue()`.", quoted(missing)).into()
                );
            }
        }
        let tensors = files::load(&model, &registry::cpu().device, &mut Bar::new("Reading", &delay)?)?;
        let both = model.entries().zip(tensors).map(|(entry, tensor)| {
            let values = new_vector(entry.layout.elements(), |values| tensor.read_values(0, values))?;
            Ok(record([("description", description(entry)?), ("values", values)]))
        });
        Ok(named_list(&names(&model), both.collect::<Result<_>>()?)?)
    })
}

extendr_module! {
    mod torch;
    fn rs_torch_catalogue;
    fn rs_torch_load;
}
