//! Copies values between R's plain vectors and arrays.

use std::sync::Arc;

use extendr_api::Robj;
use ggmlrs_arrays::{Array, Kind, Type};
use ggmlrs_runtime::{Backend, DType, Elements, Layout, Result, Shape, ensure};

use super::session::session;
use crate::argument::{Argument, NA_INTEGER, na_real};
use crate::data;
use crate::rapi::{elements, length, new_logicals, new_vector};

const PRECISIONS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];

pub fn precision_named(name: &str) -> Option<DType> {
    PRECISIONS.into_iter().find(|dtype| dtype.name() == name)
}

/// By `typeof()`.
pub fn kind_name(kind: Kind) -> &'static str {
    ["logical", "integer", "double"][kind as usize]
}

pub fn upload(vector: &Robj, shape: Shape, of: Type, backend: Arc<dyn Backend>) -> Result<Array> {
    if length(vector) == 1 {
        return Ok(Array::number(vector.datum("x")?, of, backend));
    }
    session().create(Layout::new(of.storage(), shape)?, of, backend, |tensor| data::write(tensor, 0, vector))
}

/// For whatever takes values out of an array and may compute with them.
pub fn check_unwatched(array: &Array) -> Result<()> {
    ensure!(
        array.is_abstract() || !session().is_watched(array),
        Trace,
        "reading the values of an array whose gradient is being taken would lose that gradient."
    );
    Ok(())
}

/// A plain vector without attributes.
pub fn read(array: &Array) -> Result<Robj> {
    check_unwatched(array)?;
    values_of(&session().readable(array, false)?)
}

/// As [`read`], for values that are only shown or compared.
pub fn peek(array: &Array) -> Result<Robj> {
    values_of(&session().readable(array, true)?)
}

fn values_of(array: &Array) -> Result<Robj> {
    let count = array.layout().elements();
    session().inspect(array, |tensor| match array.of.kind {
        Kind::Logical => new_logicals(count, |values| data::read_integers(tensor, 0, values)),
        Kind::Integer => new_vector(count, |values| whole_numbers(tensor, values)),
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

fn whole_numbers(tensor: &dyn Elements, values: &mut [i32]) -> Result<()> {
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
    if is_same {
        return Ok(None);
    }
    // What was written must stay as it is, as it would in a plain vector.
    let is_rounded = |value: &f64| !value.is_nan() && array.of.storage().round(*value) != *value;
    let needs_doubles = array.of.kind == Kind::Real && elements::<f64>(copy)?.iter().any(is_rounded);
    let of = if needs_doubles { Type { precision: DType::F64, ..array.of } } else { array.of };
    upload(copy, array.shape(), of, array.backend().clone()).map(Some)
}
