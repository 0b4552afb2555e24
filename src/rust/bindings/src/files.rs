//! Reading and writing files of tensors.

use std::sync::Arc;

use extendr_api::{Attributes, Robj, extendr, extendr_module};
use extendr_ffi::SEXPTYPE;
use ggmlrs_devices::{registry, threads};
use ggmlrs_formats::{self as formats, Item, Model, Source, quoted};
use ggmlrs_ggml::{Context, Tensor, TensorNode};
use ggmlrs_runtime::{DType, Device, Elements, Error, RANK, Result, Shape, ensure, error};

use crate::argument::{Argument, is_numeric, must_be, widen};
use crate::arrays::tensor_of_reals;
use crate::guard::{classed, guard};
use crate::metadata::{self, named_items, named_list, vector_of, with_attribute};
use crate::progress::Bar;
use crate::rapi::{elements, length, type_of};
use crate::{handle, text};

/// As [`guard`], for a body that may fail because of a file.
pub fn guard_file<T: Into<Robj>>(body: impl FnOnce() -> formats::Result<T>) -> Robj {
    guard(|| match body() {
        Ok(value) => Ok(value.into()),
        Err(formats::Error::File(message)) => Ok(classed("ggml_error_file", &message)),
        Err(formats::Error::Unsupported(message)) => Err(error!(Unsupported, "{message}")),
        Err(formats::Error::Engine(error)) => Err(error),
    })
}

/// A tensor for each entry, all in one buffer of weights on `device`.
pub fn load(model: &Model, device: &Arc<dyn Device>, bar: &mut Bar) -> formats::Result<Vec<Tensor>> {
    let tensors = Context::weights(device, model.entries().map(|entry| (&*entry.name, entry.layout)))?;
    let targets: Vec<&dyn Elements> = tensors.iter().map(|tensor| &**tensor as &dyn Elements).collect();
    model.load(&targets, &mut |fraction| bar.update(fraction))?;
    Ok(tensors)
}

#[extendr]
fn rs_read_tensors(path: Robj, backend: Robj, delay: Robj) -> Robj {
    guard_file(|| {
        let entry =
            if backend.is_absent() { registry::cpu().clone() } else { backend.backend("backend")?.entry.clone() };
        let (model, mut bar) = (Model::open(&text::path(&path)?)?, Bar::new("Reading", &delay)?);
        let tensors = load(&model, &entry.device, &mut bar)?;
        // A tensor does not know of trailing 1s, but other programs tell 1 × 3 from 3, so the handle keeps the count.
        let wrap = |(tensor, entry): (Tensor, &formats::Entry)| {
            handle::wrap_with::<TensorNode>(tensor, &(entry.axes as i32).into())
        };
        let names: Vec<&str> = model.entries().map(|entry| &*entry.name).collect();
        let list = named_list(&names, tensors.into_iter().zip(model.entries()).map(wrap).collect())?;
        Ok(with_attribute(list, "metadata", metadata::to_r(&model.metadata)?))
    })
}

/// An element of `tensors`.
struct Given {
    name: String,
    object: Robj,
    tensor: Option<Tensor>,
    shape: Shape,
    axes: usize,
}

impl Given {
    fn all(tensors: &Robj) -> Result<Vec<Self>> {
        named_items(tensors, "tensors")?.into_iter().map(|(name, object)| Self::new(name, object)).collect()
    }

    fn new(name: String, object: Robj) -> Result<Self> {
        let argument = format!("tensors[[{}]]", quoted(&name));
        if type_of(&object) == SEXPTYPE::EXTPTRSXP {
            let (tensor, listed) = (object.tensor(&argument)?, handle::companion(&object));
            tensor.check_readable().map_err(|cause| Error { message: format!("in `{argument}`, {cause}"), ..cause })?;
            let (shape, axes) = (tensor.layout().shape, listed.size("axes").unwrap_or(tensor.layout().rank()));
            return Ok(Self { name, object, tensor: Some(tensor), shape, axes });
        }
        if !is_numeric(&object) || object.inherits("factor") {
            return Err(must_be(&argument, "a tensor, or a numeric or logical array", &object));
        }
        let extents = object.get_attrib("dim").map_or(Ok(vec![length(&object)]), |dim| dim.sizes("dim"))?;
        let axes = extents.len();
        let fits = extents.iter().skip(RANK).all(|&extent| extent == 1);
        ensure!(fits, Shape, "`{argument}` has {axes} axes, but a tensor has {RANK} at most.");
        let shape = std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1));
        Ok(Self { tensor: tensor_of_reals(&object, &argument)?, name, object, shape, axes })
    }

    fn own_type(&self) -> DType {
        match (&self.tensor, type_of(&self.object)) {
            // The blocks of a permuted quantised tensor lie across its rows, and new ones would round it again.
            (Some(tensor), _) if !tensor.layout().has_whole_blocks() => DType::F32,
            (Some(tensor), _) => tensor.layout().dtype,
            (None, SEXPTYPE::REALSXP) => DType::F32,
            (None, SEXPTYPE::INTSXP) => DType::I32,
            (None, _) => DType::I8,
        }
    }

    /// Its type, when one is asked of all. Indices must stay exact, and no operator takes a quantised bias. In a model,
    /// llama.cpp takes none but F32.
    fn type_under(&self, wanted: DType, in_model: bool) -> DType {
        match self.own_type() {
            own if own.is_integer() && !wanted.is_integer() && (wanted != DType::F64 || self.tensor.is_some()) => own,
            _ if self.axes < 2 && in_model && !wanted.is_integer() => DType::F32,
            own if self.axes < 2 && wanted.is_quantised() => own,
            _ => wanted,
        }
    }

    /// The reader of an R array's values.
    fn reader(&self) -> Result<Reader<'_>> {
        Ok(match type_of(&self.object) {
            _ if self.tensor.is_some() => Box::new(|_, _| unreachable!("a tensor reads its own values")),
            SEXPTYPE::REALSXP => {
                let doubles = elements::<f64>(&self.object)?;
                Box::new(|first, values| values.copy_from_slice(&doubles[first..][..values.len()]))
            }
            _ => {
                let integers = elements::<i32>(&self.object)?;
                Box::new(|first, values| {
                    values.iter_mut().zip(&integers[first..]).for_each(|(value, &integer)| *value = widen(integer));
                })
            }
        })
    }
}

type Reader<'a> = Box<dyn Fn(usize, &mut [f64]) + 'a>;

/// A type by its name, in any case, or by its code. `NULL` is none.
fn optional_type(value: &Robj, name: &str) -> Result<Option<DType>> {
    let named = |text: String| DType::all().find(|dtype| dtype.name().eq_ignore_ascii_case(&text));
    let known = match type_of(value) {
        SEXPTYPE::NILSXP => return Ok(None),
        SEXPTYPE::STRSXP => value.string(name).ok().and_then(named),
        SEXPTYPE::REALSXP | SEXPTYPE::INTSXP => value.dtype(name).ok(),
        _ => None,
    };
    known.map(Some).ok_or_else(|| must_be(name, "a type such as \"f16\" or \"q8_0\", or NULL", value))
}

/// The names and extents that the file will list.
#[extendr]
fn rs_shapes_to_write(tensors: Robj) -> Robj {
    guard(|| {
        let given = Given::all(&tensors)?;
        let extent = |given: &Given, axis| given.shape.get(axis).map_or(1.0, |&extent: &usize| extent as f64);
        let shapes = given.iter().map(|given| vector_of((0..given.axes.max(1)).map(|axis| extent(given, axis))));
        named_list(&given.iter().map(|given| &*given.name).collect::<Vec<_>>(), shapes.collect::<Result<_>>()?)
    })
}

/// `each` is `NULL`, or a list with a type for each tensor. Otherwise `all` is the type for all.
#[extendr]
fn rs_write_tensors(tensors: Robj, path: Robj, metadata: Robj, all: Robj, each: Robj, delay: Robj) -> Robj {
    guard_file(|| {
        let (given, path, mut metadata) = (Given::all(&tensors)?, text::path(&path)?, metadata::from_r(&metadata)?);
        // A file that is not named as a part is whole, even if the metadata came from one.
        let is_part = path.file_name().is_some_and(|name| name.to_string_lossy().contains("-of-0"));
        metadata.retain(|(key, _)| is_part || !formats::SPLIT_KEYS.contains(&&**key));
        let in_model = metadata.iter().any(|(key, _)| key == "general.architecture");
        let (all, each) = (optional_type(&all, "type")?, each.items());
        let readers = given.iter().map(Given::reader).collect::<Result<Vec<_>>>()?;
        let mut items = Vec::new();
        for (index, (given, reader)) in given.iter().zip(&readers).enumerate() {
            let dtype = match &each {
                Some(each) => optional_type(&each[index], &format!("type({}, shape)", quoted(&given.name)))?,
                None => all.map(|all| given.type_under(all, in_model)),
            };
            items.push(Item {
                name: given.name.clone(),
                source: given.tensor.as_deref().map_or(Source::Values(reader), |tensor| Source::Tensor(tensor)),
                dtype: dtype.unwrap_or(given.own_type()),
                shape: given.shape,
                axes: given.axes,
            });
        }
        let mut bar = Bar::new("Writing", &delay)?;
        formats::write(&path, &items, &metadata, threads::count(), &mut |fraction| bar.update(fraction))
    })
}

extendr_module! {
    mod files;
    fn rs_read_tensors;
    fn rs_shapes_to_write;
    fn rs_write_tensors;
}
