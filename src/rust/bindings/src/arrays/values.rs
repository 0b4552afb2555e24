//! Arguments as arrays, and the routines that make arrays, read them, and turn them into tensors.

use std::sync::Arc;

use extendr_api::Robj;
use extendr_ffi::SEXPTYPE;
use ggmlrs_arrays::{Array, Kind, Type};
use ggmlrs_devices::{automatic, shared};
use ggmlrs_ggml::{Context, Tensor, TensorNode};
use ggmlrs_runtime::{Backend, DType, DeviceKind, Elements, Layout, Result, Shape, ensure};

use super::conform::{like, shape_of};
use super::object;
use super::session::session;
use super::vectors::{check_unwatched, kind_name, peek, precision_named, read, upload};
use crate::argument::{Argument, NA_INTEGER, is_numeric, must_be};
use crate::data;
use crate::guard::guard;
use crate::handle::{self, BackendHandle};
use crate::rapi::{elements, inherits, length, record, type_of};
use crate::routines::routines;

pub fn automatic_backend(of: Type, elements: usize) -> Result<Arc<dyn Backend>> {
    automatic::for_array(of.precision, of.storage(), elements)
}

/// The argument `device`, for an array of this type and size.
pub fn chosen_backend(device: &Robj, of: Type, elements: usize) -> Result<Arc<dyn Backend>> {
    if handle::unwrap::<BackendHandle>(device).is_some() {
        let backend = device.backend("device")?;
        let is_single = backend.entry.kind() != DeviceKind::Meta;
        ensure!(is_single, Unsupported, "an array lies on one device, and `device` is several.");
        return Ok(backend.engine.clone());
    }
    match device.string("device").as_deref() {
        Ok("auto") => automatic_backend(of, elements),
        Ok("gpu") => shared::gpu(),
        name => {
            let wanted = "\"auto\", \"cpu\", \"gpu\", a backend object, or a `name` in `ggml_backend_devices()`";
            name.ok().and_then(shared::named).unwrap_or_else(|| Err(must_be("device", wanted, device)))
        }
    }
}

fn kind_of(vector: &Robj, name: &str) -> Result<Kind> {
    let has_units = ["factor", "Date", "POSIXct", "difftime"].iter().any(|class| inherits(vector, class));
    match type_of(vector) {
        _ if has_units || !is_numeric(vector) => Err(must_be(name, "an array, or numeric or logical values", vector)),
        SEXPTYPE::LGLSXP => Ok(Kind::Logical),
        SEXPTYPE::INTSXP => Ok(Kind::Integer),
        _ => Ok(Kind::Real),
    }
}

/// An array or plain values, in `shape`. Plain ones go straight to the precision and the device of reals that they are
/// `beside`.
pub fn shaped(value: &Robj, name: &str, shape: Shape, beside: Option<&Array>) -> Result<Array> {
    prepared(object::unwrap(value)?, (value, name, shape), beside)
}

/// Whether a precision would change any of these integers.
pub fn rounds_any(precision: DType, integers: &Robj) -> bool {
    // No precision rounds a smaller one.
    const EXACT: u32 = 256;
    let is_rounded = |&value: &i32| {
        value.unsigned_abs() > EXACT && value != NA_INTEGER && precision.round(value.into()) != f64::from(value)
    };
    elements::<i32>(integers).is_ok_and(|values| values.iter().any(is_rounded))
}

/// `own` is the array that the value holds.
fn prepared(own: Option<Array>, (value, name, shape): (&Robj, &str, Shape), beside: Option<&Array>) -> Result<Array> {
    let count = shape.iter().try_fold(1usize, |all, &extent| all.checked_mul(extent));
    ensure!(count == Some(length(value)) || !is_numeric(value), Shape, "the dims of `{name}` do not match its length.");
    let Some(array) = own else {
        let mut of = Type::plain(kind_of(value, name)?);
        let beside = beside.filter(|other| other.of.is_rounded());
        if let Some(other) = beside.filter(|other| of.kind == Kind::Integer && rounds_any(other.of.precision, value)) {
            of = Type::chosen(Kind::Integer, other.of.precision);
        }
        let beside = beside.filter(|_| length(value) != 1);
        if let Some(other) = beside.filter(|_| of.is_plain) {
            of = Type { precision: other.of.precision.accumulator(), ..Type::plain(Kind::Real) };
        }
        return upload(value, shape, of, beside.map_or(session().host(), Array::backend).clone());
    };
    session().reshaped(&array, shape)
}

pub fn operand(value: &Robj, name: &str) -> Result<Array> {
    shaped(value, name, shape_of(value, name)?, None)
}

/// Several that are promoted to one type.
pub fn operands(values: &[(&Robj, &str, Shape)]) -> Result<Vec<Array>> {
    let own = values.iter().map(|(value, ..)| object::unwrap(value)).collect::<Result<Vec<_>>>()?;
    let precision = own.iter().flatten().map(|array| array.of).reduce(Type::joined).map(|of| of.precision);
    let leader = own.iter().flatten().find(|array| Some(array.of.precision) == precision).cloned();
    own.into_iter().zip(values).map(|(own, &value)| prepared(own, value, leader.as_ref())).collect()
}

/// A copy, since a tensor may be overwritten.
pub fn from_tensor(tensor: &Tensor, precision: Option<DType>, device: Option<&Robj>) -> Result<Array> {
    let Layout { dtype, shape, .. } = *tensor.layout();
    let kind = if dtype.is_integer() && dtype != DType::I64 { Kind::Integer } else { Kind::Real };
    let own = match dtype {
        DType::I64 => DType::F64,
        _ if dtype.is_real() => dtype,
        _ => DType::F32,
    };
    let of = Type::chosen(kind, precision.unwrap_or(own));
    let elements = tensor.layout().elements();
    let backend = match (device, tensor.device()) {
        (Some(device), _) => chosen_backend(device, of, elements)?,
        (None, Some(own)) => shared::of_gpu(&own)?.map_or_else(|| automatic_backend(of, elements), Ok)?,
        (None, None) => automatic_backend(of, elements)?,
    };
    if dtype == of.storage() || (dtype.is_quantised() && precision.is_none() && tensor.layout().has_whole_blocks()) {
        return session().create(Layout::packed(dtype, shape), of, backend, |copy| copy.copy_bytes_from(&**tensor));
    }
    upload(&data::read(&**tensor, 0, tensor.layout().elements(), "double")?, shape, of, backend)
}

/// They stay bytes unless a precision is given.
fn from_bytes(bytes: &Robj, precision: Option<DType>, device: &Robj) -> Result<Array> {
    let of = Type::chosen(Kind::Real, precision.unwrap_or(DType::F32));
    let layout = Layout::new(DType::U8, shape_of(bytes, "x")?)?;
    let backend = chosen_backend(device, of, layout.elements())?;
    let bytes = elements::<u8>(bytes)?;
    let stored = Type::chosen(Kind::Real, DType::F32);
    let array = session().create(layout, stored, backend, |tensor| tensor.write_bytes(0, bytes))?;
    if precision.is_some() { session().cast(&array, of) } else { Ok(array) }
}

pub fn read_precision(value: &Robj) -> Result<DType> {
    let known = value.string("type").ok().and_then(|name| precision_named(&name));
    known.ok_or_else(|| must_be("type", "\"f32\", \"f16\", \"bf16\" or \"f64\"", value))
}

/// `given` says whether the user gave the precision, and the device. An array or a tensor otherwise keeps its own.
fn rs_array_new(x: &Robj, precision: &Robj, device: &Robj, given: &Robj) -> Robj {
    guard(|| {
        let (precision, given) = (read_precision(precision)?, elements::<i32>(given)?);
        let (wanted, place) = ((given[0] != 0).then_some(precision), (given[1] != 0).then_some(device));
        if inherits(x, "ggml_tensor") {
            return from_tensor(&x.tensor("x")?, wanted, place).map(object::wrap);
        }
        let array = match object::unwrap(x)? {
            None if type_of(x) == SEXPTYPE::RAWSXP => from_bytes(x, wanted, device)?,
            Some(array) => {
                let (array, keeps) = (operand(x, "x")?, !array.of.is_plain);
                let of =
                    Type::chosen(array.of.kind, wanted.unwrap_or(if keeps { array.of.precision } else { precision }));
                let array = if keeps && wanted.is_none() { array } else { session().cast(&array, of)? };
                if keeps && place.is_none() {
                    array
                } else {
                    session().moved(&array, &chosen_backend(device, of, length(x))?)?
                }
            }
            None => {
                let of = Type::chosen(kind_of(x, "x")?, precision);
                upload(x, shape_of(x, "x")?, of, chosen_backend(device, of, length(x))?)?
            }
        };
        like(array, x)
    })
}

fn rs_array_read(x: &Robj, is_printed: &Robj) -> Robj {
    guard(|| {
        let array =
            object::unwrap(x)?.map_or_else(|| shaped(x, "x", ggmlrs_runtime::shape_of([length(x)]), None), Ok)?;
        if is_printed.flag("is_printed")? { peek(&array) } else { read(&array) }
    })
}

/// `NULL` for plain values.
fn rs_array_info(x: &Robj) -> Robj {
    guard(|| {
        let Some(array) = object::unwrap(x)? else { return Ok(Robj::from(())) };
        let name = match array.of.kind {
            Kind::Real if array.of.is_wide => array.of.precision.name(),
            Kind::Real => array.layout().dtype.name(),
            kind => kind_name(kind),
        };
        Ok(record([
            ("type", name.into()),
            ("precision", array.of.precision.name().into()),
            ("device", array.backend().device().info().name.as_str().into()),
            ("plain", array.of.is_plain.into()),
        ]))
    })
}

/// Whether an array is "held" by the value, and whether that is "abstract", "watched", or either, which is "traced".
fn rs_array_is(x: &Robj, property: &Robj) -> Robj {
    guard(|| {
        Ok(object::unwrap(x)?.is_some_and(|array| match property.key() {
            "held" => true,
            "abstract" => array.is_abstract(),
            "watched" => session().is_watched(&array),
            "traced" => array.is_abstract() || session().is_watched(&array),
            property => unreachable!("there is no property {property}"),
        }))
    })
}

/// A leaf of its own, on the array's device.
fn tensor_of(array: &Array) -> Result<Tensor> {
    if array.layout().dtype == DType::U8 {
        return tensor_of(&session().cast(array, array.of)?);
    }
    let integers = (array.of.kind != Kind::Real).then(|| read(array)).transpose()?;
    check_unwatched(array)?;
    session().inspect(array, |values| {
        let context = Context::new(ggmlrs_cpu::device().clone(), 0, true);
        let dtype = if integers.is_some() { DType::I32 } else { values.layout().dtype };
        let tensor = context.tensor(dtype, array.shape())?;
        context.allocate(&array.backend().device())?;
        integers
            .as_ref()
            .map_or_else(|| tensor.copy_bytes_from(values), |integers| data::write(&*tensor, 0, integers))?;
        Ok(tensor)
    })
}

/// A copy in the array's own type, if the value is an array of reals.
pub fn tensor_of_reals(value: &Robj, name: &str) -> Result<Option<Tensor>> {
    let is_real = object::unwrap(value)?.is_some_and(|array| array.of.kind == Kind::Real);
    is_real.then(|| tensor_of(&operand(value, name)?)).transpose()
}

fn rs_array_tensor(x: &Robj) -> Robj {
    guard(|| {
        let array = operand(x, "x")?;
        let array = if array.of.is_wide { session().cast(&array, array.of.fractional())? } else { array };
        tensor_of(&array).map(handle::wrap::<TensorNode>)
    })
}

routines! {
    get_values_metadata;
    rs_array_new(x, precision, device, given);
    rs_array_read(x, is_printed);
    rs_array_info(x);
    rs_array_is(x, property);
    rs_array_tensor(x);
}
