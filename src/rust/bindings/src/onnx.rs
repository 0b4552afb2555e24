//! An ONNX file as nested lists, whose tensors are plain values or arrays.

use std::sync::Arc;

use extendr_api::{List, Robj, extendr, extendr_module};
use ggmlrs_arrays::{Kind, Type};
use ggmlrs_formats::{Error, Result};
use ggmlrs_onnx::proto::{Attribute, AttributeKind, Function, Graph, Node, Opset, Tensor, ValueInfo};
use ggmlrs_onnx::{Element, OnnxFile, Values};
use ggmlrs_runtime::{Backend, DType, Layout, RANK};

use crate::argument::Argument;
use crate::arrays::{chosen_backend, read_precision, session, wrap};
use crate::files::guard_file;
use crate::metadata::{self, vector_of, with_attribute};
use crate::rapi::{new_vector, record};
use crate::text;

const MAX_F16: f64 = 65504.0;

/// Smaller tensors are plain values, since most of those are shapes, indices and settings.
const MAX_PLAIN_REALS: usize = 16;
const MAX_PLAIN_INTEGERS: usize = 1 << 12;

/// Only weights of this size, with two axes or more, are worth rounding to 16 bits.
const MIN_HALVED: usize = 256;

struct Reader<'a> {
    file: &'a OnnxFile,
    backend: Arc<dyn Backend>,
    precision: Option<DType>,
}

fn list_of<T>(items: &[T], convert: impl Fn(&T) -> Result<Robj>) -> Result<Robj> {
    Ok(List::from_values(items.iter().map(convert).collect::<Result<Vec<_>>>()?).into())
}

fn by_name<T>(items: &[T], name: impl Fn(&T) -> &String, convert: impl Fn(&T) -> Result<Robj>) -> Result<Robj> {
    let names = Vec::from_iter(items.iter().map(|item| name(item).as_str()));
    Ok(with_attribute(list_of(items, convert)?, "names", texts(&names)?))
}

fn texts<T: AsRef<str>>(texts: &[T]) -> Result<Robj> {
    if texts.iter().any(|text| text.as_ref().contains('\0')) {
        return Err(Error::File("the model is damaged: a name has a zero byte.".into()));
    }
    Ok(metadata::texts(texts)?)
}

fn string(text: &str) -> Result<Robj> {
    texts(&[text])
}

fn doubles(integers: &[i64]) -> Result<Robj> {
    Ok(vector_of(integers.iter().map(|&integer| integer as f64))?)
}

fn opsets(opsets: &[Opset]) -> Result<Robj> {
    by_name(opsets, |opset| &opset.domain, |opset| doubles(&[opset.version]))
}

/// Its `code` is 0 if it is no tensor. An extent that is open is NaN, and the `shape` is NULL if even the rank is.
fn port(info: &ValueInfo) -> Result<Robj> {
    let tensor = info.of.as_ref().and_then(|of| of.tensor.as_ref());
    let extents = tensor.and_then(|tensor| tensor.shape.as_ref()).map(|shape| &shape.extents);
    let known = |value: Option<i64>| value.filter(|&value| value >= 0).map_or(f64::NAN, |value| value as f64);
    let shape = extents.map(|extents| vector_of(extents.iter().map(|extent| known(extent.value)))).transpose()?;
    let symbols = Vec::from_iter(extents.into_iter().flatten().map(|extent| &extent.symbol));
    Ok(record([
        ("name", string(&info.name)?),
        ("code", tensor.map_or(0, |tensor| tensor.element).max(0).into()),
        ("shape", shape.unwrap_or_default()),
        ("symbols", texts(&symbols)?),
    ]))
}

impl Reader<'_> {
    fn graph(&self, graph: &Graph) -> Result<Robj> {
        if !graph.sparse_initializers.is_empty() {
            return Err(Error::Unsupported("the model has sparse weights, which are not supported.".into()));
        }
        Ok(record([
            ("name", string(&graph.name)?),
            ("inputs", list_of(&graph.inputs, port)?),
            ("outputs", list_of(&graph.outputs, port)?),
            ("weights", by_name(&graph.initializers, |tensor| &tensor.fields.name, |tensor| self.tensor(tensor))?),
            ("nodes", list_of(&graph.nodes, |node| self.node(node))?),
        ]))
    }

    fn function(&self, function: &Function) -> Result<Robj> {
        Ok(record([
            ("key", texts(&[&function.domain, &function.name, &function.overload])?),
            ("inputs", texts(&function.inputs)?),
            ("outputs", texts(&function.outputs)?),
            ("defaults", self.attributes(&function.defaults)?),
            ("opsets", opsets(&function.opsets)?),
            ("nodes", list_of(&function.nodes, |node| self.node(node))?),
        ]))
    }

    fn node(&self, node: &Node) -> Result<Robj> {
        if node.operator.is_empty() {
            return Err(Error::File("the model is damaged: a node has no operator.".into()));
        }
        Ok(record([
            ("key", texts(&[&node.domain, &node.operator, &node.overload])?),
            ("name", string(&node.name)?),
            ("inputs", texts(&node.inputs)?),
            ("outputs", texts(&node.outputs)?),
            ("attributes", self.attributes(&node.attributes)?),
        ]))
    }

    fn attributes(&self, attributes: &[Attribute]) -> Result<Robj> {
        by_name(attributes, |attribute| &attribute.name, |attribute| self.attribute(attribute))
    }

    /// Numbers, strings, or a list of one `tensor`, `graph` or `reference`. The list is empty for other kinds.
    fn attribute(&self, attribute: &Attribute) -> Result<Robj> {
        if !attribute.reference.is_empty() {
            return Ok(record([("reference", string(&attribute.reference)?)]));
        }
        match (attribute.kind(), &attribute.tensor, &attribute.graph) {
            (AttributeKind::Float, ..) => Ok(f64::from(attribute.float.unwrap_or(0.0)).into()),
            (AttributeKind::Floats, ..) => Ok(vector_of(attribute.floats.iter().map(|&float| f64::from(float)))?),
            (AttributeKind::Integer, ..) => doubles(&[attribute.integer.unwrap_or(0)]),
            (AttributeKind::Integers, ..) => doubles(&attribute.integers),
            (AttributeKind::Text, ..) => string(attribute.text.as_deref().unwrap_or("")),
            (AttributeKind::Texts, ..) => texts(&attribute.texts),
            (AttributeKind::Tensor, Some(tensor), _) => Ok(record([("tensor", self.tensor(tensor)?)])),
            (AttributeKind::Graph, _, Some(graph)) => Ok(record([("graph", self.graph(graph)?)])),
            _ => Ok(record([])),
        }
    }

    /// Its `data` is NULL if its type is not supported. Large tensors of small integers are bytes, to which the
    /// `offset` must be added.
    fn tensor(&self, tensor: &Tensor) -> Result<Robj> {
        let fields = &tensor.fields;
        // Two readings of a file share their position, so this one ends before the next begins.
        let fits = self.precision != Some(DType::F16) || self.fits_f16(tensor)?;
        let (data, offset) = match self.file.values(tensor)? {
            None => (Robj::from(()), 0.0),
            Some(values) if values.element == Element::Text => (texts(&fields.texts)?, 0.0),
            Some(values) => self.data(values, &fields.dims, self.precision.filter(|_| fits))?,
        };
        let code = fields.element.max(0).into();
        Ok(record([("code", code), ("shape", doubles(&fields.dims)?), ("data", data), ("offset", offset.into())]))
    }

    /// Whether no finite value would become infinite, as the -1e9 of a mask would.
    fn fits_f16(&self, tensor: &Tensor) -> Result<bool> {
        let mut fits = true;
        if let Some(values) = self.file.values(tensor)?.filter(|values| matches!(values.element, Element::Real(_))) {
            values.read(&mut |_, piece| {
                fits &= piece.iter().all(|value| value.abs() <= MAX_F16 || !value.is_finite());
                Ok(())
            })?;
        }
        Ok(fits)
    }

    fn data(&self, values: Values, dims: &[i64], precision: Option<DType>) -> Result<(Robj, f64)> {
        let count = values.count;
        let is_halved = dims.len() >= 2 && count >= MIN_HALVED;
        let (dtype, most_plain) = match values.element {
            Element::Real(own) => {
                (precision.filter(|dtype| dtype.size() > 2 || is_halved).unwrap_or(own), MAX_PLAIN_REALS)
            }
            element if element.bits() <= 8 => (DType::U8, MAX_PLAIN_INTEGERS),
            _ => (DType::F64, MAX_PLAIN_INTEGERS),
        };
        let offset =
            if matches!(values.element, Element::Integer { bits: ..=8, is_signed: true }) { -128.0 } else { 0.0 };
        // The engine's errors cannot say that a file is at fault, so the outcome of reading goes beside them.
        let mut outcome = Ok(());
        if count <= most_plain {
            let fill = |all: &mut [f64]| {
                outcome = values.read(&mut |first, piece| {
                    all[first..][..piece.len()].copy_from_slice(piece);
                    Ok(())
                });
                Ok(())
            };
            let plain = new_vector(count, fill)?;
            return outcome.map(|()| (plain, 0.0));
        }
        let mut shape = [1; RANK];
        dims.iter().rev().enumerate().for_each(|(axis, &extent)| shape[axis.min(RANK - 1)] *= extent as usize);
        let of = Type::chosen(Kind::Real, if dtype == DType::U8 { DType::F32 } else { dtype });
        let array = session().create(Layout::new(dtype, shape)?, of, self.backend.clone(), |elements| {
            outcome = values.read(&mut |first, piece| match dtype {
                DType::U8 => {
                    elements.write_bytes(first, &Vec::from_iter(piece.iter().map(|value| (value - offset) as u8)))
                }
                _ => elements.write_values(first, piece),
            });
            Ok(())
        })?;
        outcome.map(|()| (wrap(array), offset))
    }
}

/// `precision` is `NULL`, or that of the reals. With `device = "auto"`, all the weights count as one array.
#[extendr]
fn rs_onnx_read(path: Robj, device: Robj, precision: Robj) -> Robj {
    guard_file(|| {
        let precision = (!precision.is_absent()).then(|| read_precision(&precision)).transpose()?;
        let file = OnnxFile::open(&text::path(&path)?)?;
        let graph = file.model.graph.as_ref().expect("it was checked");
        let size = |tensor: &Tensor| tensor.fields.dims.iter().map(|&extent| extent as f64).product::<f64>();
        let of = Type::chosen(Kind::Real, precision.unwrap_or(DType::F32));
        let backend = chosen_backend(&device, of, graph.initializers.iter().map(size).sum::<f64>().min(1e15) as usize)?;
        let reader = Reader { file: &file, backend, precision };
        Ok(record([
            ("ir_version", doubles(&[file.model.ir_version])?),
            ("producer", string(&file.model.producer)?),
            ("device", reader.backend.device().info().name.as_str().into()),
            ("opsets", opsets(&file.model.opsets)?),
            ("graph", reader.graph(graph)?),
            ("functions", list_of(&file.model.functions, |function| reader.function(function))?),
        ]))
    })
}

extendr_module! {
    mod onnx;
    fn rs_onnx_read;
}
