//! Between R's vectors or tensors, and arrays.

use extendr_api::{Robj, extendr, extendr_module};
use extendr_ffi::SEXPTYPE;
use ggmlrs_arrays::{Array, Home, Kind, Type};
use ggmlrs_runtime::{Context, DType, Layout, Node, Result, Shape, Tensor, ensure};

use super::conform::shape_of;
use super::{homes, object, session};
use crate::argument::{Argument, NA_INTEGER, is_numeric, must_be, na_real};
use crate::guard::guard;
use crate::runtime::{elements, inherits, length, new_logicals, record, type_of};
use crate::{data, handle};

const PRECISIONS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];

pub fn precision_named(name: &str) -> Option<DType> {
    PRECISIONS.into_iter().find(|dtype| dtype.name() == name)
}

/// By `typeof()`.
pub fn kind_name(kind: Kind) -> &'static str {
    ["logical", "integer", "double"][kind as usize]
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

pub fn upload(vector: &Robj, shape: Shape, of: Type, home: Home) -> Result<Array> {
    if length(vector) == 1 {
        return Ok(Array::number(vector.datum("x")?, of, home));
    }
    session().create(Layout::new(of.storage(), shape)?, of, home, |tensor| data::write(tensor, 0, vector))
}

/// An array or plain values, in `shape`. Plain ones go straight to the precision and the home of reals that they are
/// `beside`.
pub fn shaped(value: &Robj, name: &str, shape: Shape, beside: Option<&Array>) -> Result<Array> {
    prepared(object::unwrap(value)?, (value, name, shape), beside)
}

/// `own` is the array that the value holds.
fn prepared(own: Option<Array>, (value, name, shape): (&Robj, &str, Shape), beside: Option<&Array>) -> Result<Array> {
    let count = shape.iter().try_fold(1usize, |all, &extent| all.checked_mul(extent));
    ensure!(count == Some(length(value)) || !is_numeric(value), Shape, "the dims of `{name}` do not match its length.");
    let Some(array) = own else {
        let mut of = Type::plain(kind_of(value, name)?);
        let beside = beside.filter(|other| other.of.kind == Kind::Real && !other.of.is_plain && length(value) != 1);
        beside.inspect(|other| (of.kind, of.precision) = (Kind::Real, other.of.precision.accumulator()));
        return upload(value, shape, of, beside.map_or(session().host(), Array::home).clone());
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

/// For whatever takes values out of an array and may compute with them.
pub fn check_unwatched(array: &Array) -> Result<()> {
    ensure!(
        array.is_abstract() || !session().is_watched(array),
        State,
        "this reads the values of an array whose gradient is being taken, and would lose that gradient. Use only the \
         functions in `?ggml_array`, with ggmlrs attached, or `array_constant()` if the gradient is not wanted."
    );
    Ok(())
}

/// A plain vector without attributes.
pub fn read(array: &Array) -> Result<Robj> {
    check_unwatched(array).and_then(|()| peek(array))
}

/// As [`read`], for values that are only shown or compared.
fn peek(array: &Array) -> Result<Robj> {
    let count = array.layout().elements();
    session().inspect(array, |tensor| match array.of.kind {
        Kind::Logical => new_logicals(count, |values| data::read_integers(tensor, 0, values)),
        Kind::Integer => crate::runtime::new_vector(count, |values| whole_numbers(tensor, values)),
        Kind::Real => {
            let mut vector = data::read(tensor, 0, count, "double")?;
            // A 16-bit float has no room to tell NA from NaN.
            if matches!(tensor.layout().dtype, DType::F16 | DType::BF16) {
                let values = vector.as_real_slice_mut().expect("doubles were read");
                values.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = na_real());
            }
            Ok(vector)
        }
    })
}

fn whole_numbers(tensor: &Node, values: &mut [i32]) -> Result<()> {
    tensor.read(0, 8 * values.len(), &mut |at, piece| {
        for (value, &bytes) in values[at / 8..].iter_mut().zip(piece.as_chunks().0) {
            *value = Some(f64::from_le_bytes(bytes))
                .filter(|number| !number.is_nan())
                .map_or(NA_INTEGER, |number| number as i32);
        }
    })
}

/// An array like `array` with the values of `copy`, unless it has those already.
pub fn changed(array: &Array, copy: &Robj) -> Result<Option<Array>> {
    let own = peek(array)?;
    let is_same = match array.of.kind {
        Kind::Real => {
            elements::<f64>(&own)?.iter().zip(elements::<f64>(copy)?).all(|(a, b)| a.to_bits() == b.to_bits())
        }
        _ => elements::<i32>(&own)? == elements::<i32>(copy)?,
    };
    (!is_same).then(|| upload(copy, array.shape(), array.of, array.home().clone())).transpose()
}

/// A copy, since a tensor may be overwritten.
fn from_tensor(tensor: &Tensor, precision: Option<DType>, device: Option<&Robj>) -> Result<Array> {
    let Layout { dtype, shape, .. } = *tensor.layout();
    let kind = if dtype.is_integer() && dtype != DType::I64 { Kind::Integer } else { Kind::Real };
    let own = match dtype {
        DType::I64 => DType::F64,
        _ if dtype.is_real() => dtype,
        _ => DType::F32,
    };
    let of = Type { kind, precision: precision.unwrap_or(own), is_plain: false };
    let own_gpu = tensor.device().filter(|_| device.is_none()).and_then(|device| homes::beside(&device));
    let home = own_gpu.unwrap_or_else(|| homes::chosen(device.unwrap_or(&"auto".into()), of.precision))?;
    if dtype == of.storage() || (dtype.is_quantised() && precision.is_none() && tensor.layout().has_whole_blocks()) {
        return session().create(Layout::packed(dtype, shape), of, home, |copy| copy.copy_bytes_from(tensor));
    }
    upload(&data::read(tensor, 0, tensor.layout().elements(), "double")?, shape, of, home)
}

fn read_precision(value: &Robj) -> Result<DType> {
    let known = value.string("type").ok().and_then(|name| precision_named(&name));
    known.ok_or_else(|| must_be("type", "\"f32\", \"f16\", \"bf16\" or \"f64\"", value))
}

/// `given` says whether the user gave the precision, and the device. An array or a tensor otherwise keeps its own.
#[extendr]
fn rs_array_new(x: Robj, precision: Robj, device: Robj, given: Robj) -> Robj {
    guard(|| {
        let (precision, given) = (read_precision(&precision)?, elements::<i32>(&given)?);
        let (wanted, place) = ((given[0] != 0).then_some(precision), (given[1] != 0).then_some(&device));
        if inherits(&x, "ggml_tensor") {
            return from_tensor(&x.tensor("x")?, wanted, place).map(object::wrap);
        }
        let array = match object::unwrap(&x)? {
            Some(array) => {
                let (array, keeps) = (operand(&x, "x")?, !array.of.is_plain);
                let of = Type {
                    precision: wanted.unwrap_or(if keeps { array.of.precision } else { precision }),
                    is_plain: false,
                    ..array.of
                };
                let array = if keeps && wanted.is_none() { array } else { session().cast(&array, of)? };
                if keeps && place.is_none() {
                    array
                } else {
                    session().moved(&array, &homes::chosen(&device, of.precision)?)?
                }
            }
            None => {
                let of = Type { kind: kind_of(&x, "x")?, precision, is_plain: false };
                upload(&x, shape_of(&x, "x")?, of, homes::chosen(&device, precision)?)?
            }
        };
        super::conform::like(array, &x)
    })
}

#[extendr]
fn rs_array_read(x: Robj, is_printed: Robj) -> Robj {
    guard(|| {
        let array =
            object::unwrap(&x)?.map_or_else(|| shaped(&x, "x", ggmlrs_runtime::shape_of([length(&x)]), None), Ok)?;
        if is_printed.flag("is_printed")? { peek(&array) } else { read(&array) }
    })
}

/// `NULL` for plain values.
#[extendr]
fn rs_array_info(x: Robj) -> Robj {
    guard(|| {
        let Some(array) = object::unwrap(&x)? else { return Ok(Robj::from(())) };
        let name = if array.of.kind == Kind::Real { array.layout().dtype.name() } else { kind_name(array.of.kind) };
        Ok(record([
            ("type", name.into()),
            ("precision", array.of.precision.name().into()),
            ("device", array.home().device().info().name.as_str().into()),
            ("abstract", array.is_abstract().into()),
        ]))
    })
}

/// A leaf of its own, on the array's device.
#[extendr]
fn rs_array_tensor(x: Robj) -> Robj {
    guard(|| {
        let array = operand(&x, "x")?;
        let integers = (array.of.kind != Kind::Real).then(|| read(&array)).transpose()?;
        check_unwatched(&array)?;
        session().inspect(&array, |values| {
            let context = Context::new(ggmlrs_cpu::device().clone(), 0, true);
            let dtype = if integers.is_some() { DType::I32 } else { values.layout().dtype };
            let tensor = context.tensor(dtype, array.shape())?;
            context.allocate(&array.home().device())?;
            integers
                .as_ref()
                .map_or_else(|| tensor.copy_bytes_from(values), |integers| data::write(&tensor, 0, integers))?;
            Ok(handle::wrap::<Node>(tensor))
        })
    })
}

extendr_module! {
    mod values;
    fn rs_array_new;
    fn rs_array_read;
    fn rs_array_info;
    fn rs_array_tensor;
}
