//! Moving values between R vectors and tensors, with no copy of the whole in between.

use extendr_api::{Robj, extendr, extendr_module};
use extendr_ffi::SEXPTYPE;
use ggmlrs_cpu::for_each;
use ggmlrs_devices::threads;
use ggmlrs_runtime::{DType, Elements, Result, ensure};

use crate::argument::{Argument, Arguments, NA_INTEGER, is_numeric, must_be, show_number, widen};
use crate::guard::guard;
use crate::rapi::{elements, length, new_vector, type_of};

/// Values converted at a time on the way between R's integers and a tensor.
const BATCH: usize = 1024;

/// Doubles that one thread converts at a time.
const SHARE: usize = 1 << 16;

const INDEX_NAMES: [&str; 4] = ["i0", "i1", "i2", "i3"];

/// Whether it truncates to an R integer. NaN does not.
fn fits_integer(value: f64) -> bool {
    value.abs() < -f64::from(NA_INTEGER)
}

/// An integer or quantised tensor has no way to hold a missing or a huge value.
fn check_storable(dtype: DType, name: &str, mut values: impl Iterator<Item = f64>) -> Result<()> {
    // R has no integer for the lowest I32.
    let limit = 2f64.powi(8 * dtype.size() as i32 - 1);
    let range = if dtype == DType::I32 { 1.0 - limit } else { -limit }..limit;
    let misfit = match dtype {
        DType::Quantised(format) => values.find(|&value| !format.holds(value)),
        _ if dtype.is_integer() => values.find(|value| !range.contains(&value.trunc())),
        _ => None,
    };
    ensure!(
        misfit.is_none(),
        Argument,
        "`{name}` has {}, which a tensor of {dtype} cannot hold.",
        show_number(misfit.unwrap_or(0.0))
    );
    Ok(())
}

/// The argument `value`, for one element of this type.
pub fn storable(dtype: DType, value: &Robj) -> Result<f64> {
    let value = value.datum("value")?;
    check_storable(dtype, "value", [value].into_iter()).map(|()| value)
}

/// The number of elements in the bytes that an argument counts.
fn elements_in(tensor: &dyn Elements, bytes: usize, name: &str) -> Result<usize> {
    let size = tensor.layout().dtype.size();
    ensure!(
        bytes.is_multiple_of(size),
        Argument,
        "`{name}` counts bytes, so it must be a multiple of {size}, not {bytes}."
    );
    Ok(tensor.layout().dtype.elements_in(bytes))
}

/// The position of the element that a list of indices names.
fn position_of(tensor: &dyn Elements, indices: &Robj) -> Result<usize> {
    let (layout, mut indices) = (tensor.layout(), Arguments::new(indices));
    let (mut position, mut step) = (0, 1);
    for (name, &extent) in INDEX_NAMES.iter().zip(&layout.shape) {
        let index = indices.size(name)?;
        ensure!(
            index < extent,
            Argument,
            "`{name}` is {index}, which is out of bounds for {}, counting from 0.",
            tensor.label()
        );
        position += index * step;
        step *= extent;
    }
    Ok(position)
}

/// The length of `data` that sets the whole tensor.
fn full_length(tensor: &dyn Elements, data: &Robj) -> Result<usize> {
    match type_of(data) {
        SEXPTYPE::RAWSXP => Ok(tensor.layout().packed_bytes()),
        _ if is_numeric(data) => Ok(tensor.layout().elements()),
        _ => Err(must_be("data", "a numeric, logical or raw vector", data)),
    }
}

/// Writes all of `data`, or none of it.
pub fn write(tensor: &dyn Elements, offset: usize, data: &Robj) -> Result<()> {
    let (dtype, size) = (tensor.layout().dtype, tensor.layout().dtype.size());
    full_length(tensor, data)?;
    let bytes = if type_of(data) == SEXPTYPE::RAWSXP { length(data) } else { dtype.bytes_of(length(data)) };
    let len = tensor.byte_range(offset, bytes)?.len();
    match type_of(data) {
        SEXPTYPE::RAWSXP => tensor.write_bytes(offset, elements(data)?),
        _ if dtype.is_quantised() => {
            let (first, values) = (elements_in(tensor, offset, "offset")?, data.numbers("data")?);
            check_storable(dtype, "data", values.iter().copied())?;
            tensor.write_quantised(first, &values, threads::count())
        }
        SEXPTYPE::REALSXP => {
            let values = elements::<f64>(data)?;
            check_storable(dtype, "data", values.iter().copied())?;
            tensor.write(elements_in(tensor, offset, "offset")? * size, len, &mut |at, piece| {
                let shares = piece.chunks_mut(SHARE * size).zip(values[at / size..].chunks(SHARE));
                for_each(threads::count(), shares, |(bytes, values)| {
                    dtype.encode(&values[..bytes.len() / size], bytes)
                });
            })
        }
        _ => {
            let values = elements::<i32>(data)?;
            check_storable(dtype, "data", values.iter().copied().map(widen))?;
            let mut doubles = [0.0; BATCH];
            tensor.write(elements_in(tensor, offset, "offset")? * size, len, &mut |at, piece| {
                for (bytes, values) in piece.chunks_mut(BATCH * size).zip(values[at / size..].chunks(BATCH)) {
                    doubles.iter_mut().zip(values).for_each(|(double, &value)| *double = widen(value));
                    dtype.encode(&doubles[..bytes.len() / size], bytes);
                }
            })
        }
    }
}

/// Finds what would stop a read before R allocates its result.
fn check_readable(tensor: &dyn Elements, offset: usize, len: usize) -> Result<()> {
    tensor.byte_range(offset, len)?;
    tensor.check_readable()
}

/// Truncates, and takes NaN as missing.
pub fn read_integers(tensor: &dyn Elements, first: usize, values: &mut [i32]) -> Result<()> {
    let (dtype, size) = (tensor.layout().dtype, tensor.layout().dtype.size());
    let (mut doubles, mut misfit) = ([0.0; BATCH], None);
    let mut convert = |doubles: &[f64], values: &mut [i32]| {
        for (value, &double) in values.iter_mut().zip(doubles) {
            *value = if fits_integer(double) { double as i32 } else { NA_INTEGER };
            if *value == NA_INTEGER && !double.is_nan() {
                misfit.get_or_insert(double);
            }
        }
    };
    if dtype.is_quantised() {
        convert(elements(&read(tensor, first, values.len(), "double")?)?, values);
    } else {
        tensor.read(first * size, values.len() * size, &mut |at, piece| {
            for (bytes, values) in piece.chunks(BATCH * size).zip(values[at / size..].chunks_mut(BATCH)) {
                dtype.decode(bytes, &mut doubles[..bytes.len() / size]);
                convert(&doubles[..bytes.len() / size], values);
            }
        })?;
    }
    ensure!(
        misfit.is_none(),
        Argument,
        "{} holds {}, which is not an R integer. Read it with `ggml_get_f32()`.",
        tensor.label(),
        show_number(misfit.unwrap_or(0.0))
    );
    Ok(())
}

/// `mode` is "double", "integer", or "native" for whichever suits the tensor's type.
pub fn read(tensor: &dyn Elements, first: usize, count: usize, mode: &str) -> Result<Robj> {
    let dtype = tensor.layout().dtype;
    tensor.element_range(first, count)?;
    check_readable(tensor, 0, 0)?;
    if mode == "integer" || (mode == "native" && dtype.is_integer() && dtype != DType::I64) {
        new_vector(count, |values| read_integers(tensor, first, values))
    } else if dtype.is_quantised() {
        new_vector(count, |values| tensor.read_values(first, values))
    } else {
        let size = dtype.size();
        new_vector(count, |values: &mut [f64]| {
            tensor.read(first * size, count * size, &mut |at, piece| {
                let shares = piece.chunks(SHARE * size).zip(values[at / size..].chunks_mut(SHARE));
                for_each(threads::count(), shares, |(bytes, values)| {
                    dtype.decode(bytes, &mut values[..bytes.len() / size])
                });
            })
        })
    }
}

#[extendr]
fn rs_set_all(tensor: Robj, data: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.tensor("tensor")?;
        let (given, wanted) = (length(&data), full_length(&*tensor, &data)?);
        ensure!(
            given == wanted,
            Shape,
            "the length of `data`, {given}, does not match {}, which takes {wanted}.",
            tensor.label()
        );
        write(&*tensor, 0, &data)
    })
}

#[extendr]
fn rs_set_data(tensor: Robj, data: Robj, offset: Robj) -> Robj {
    guard(|| write(&*tensor.tensor("tensor")?, offset.size("offset")?, &data))
}

#[extendr]
fn rs_get_data(tensor: Robj, offset: Robj, count: Robj, mode: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.tensor("tensor")?;
        let count = if count.is_absent() { tensor.layout().elements() } else { count.size("n_elements")? };
        read(&*tensor, elements_in(&*tensor, offset.size("offset")?, "offset")?, count, mode.key())
    })
}

#[extendr]
fn rs_get_bytes(backend: Robj, tensor: Robj, offset: Robj, size: Robj) -> Robj {
    guard(|| {
        let (tensor, offset, len) = (tensor.tensor("tensor")?, offset.size("offset")?, size.size("size")?);
        if !backend.is_absent() {
            backend.backend("backend")?.pending().wait()?;
        }
        check_readable(&*tensor, offset, len)?;
        new_vector(len, |bytes| tensor.read_bytes(offset, bytes))
    })
}

#[extendr]
fn rs_get_element(tensor: Robj, indices: Robj, mode: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.tensor("tensor")?;
        read(&*tensor, position_of(&*tensor, &indices)?, 1, mode.key())
    })
}

#[extendr]
fn rs_set_element(tensor: Robj, indices: Robj, value: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.tensor("tensor")?;
        tensor.write_values(position_of(&*tensor, &indices)?, &[storable(tensor.layout().dtype, &value)?])
    })
}

#[extendr]
fn rs_fill(tensor: Robj, value: Robj) -> Robj {
    guard(|| {
        let tensor = tensor.tensor("tensor")?;
        tensor.fill(storable(tensor.layout().dtype, &value)?)
    })
}

#[extendr]
fn rs_copy_bytes(dst: Robj, src: Robj, same_type: Robj) -> Robj {
    guard(|| {
        let (dst, src) = (dst.tensor("dst")?, src.tensor("src")?);
        let (to, from) = (dst.layout().dtype, src.layout().dtype);
        ensure!(
            to == from || !same_type.flag("same_type")?,
            Argument,
            "`src` is {from} and `dst` is {to}, but their types must match."
        );
        dst.copy_bytes_from(&*src)
    })
}

#[extendr]
fn rs_elements_in(tensor: Robj, size: Robj) -> Robj {
    guard(|| Ok(elements_in(&*tensor.tensor("tensor")?, size.size("size")?, "size")? as f64))
}

extendr_module! {
    mod data;
    fn rs_set_all;
    fn rs_set_data;
    fn rs_get_data;
    fn rs_get_bytes;
    fn rs_get_element;
    fn rs_set_element;
    fn rs_fill;
    fn rs_copy_bytes;
    fn rs_elements_in;
}
