//! The form in which R serialises an array. `docs/arrays.md` describes it.

use extendr_api::{Attributes, Robj};
use extendr_ffi::SEXPTYPE;
use ggmlrs_arrays::{Array, Kind, Type};
use ggmlrs_devices::shared;
use ggmlrs_runtime::{DType, Layout, RANK, Result, ensure, error};

use super::session::session;
use super::values::automatic_backend;
use super::vectors::{check_unwatched, kind_name, precision_named};
use crate::argument::Argument;
use crate::rapi::{elements, new_vector, record, type_of};

const VERSION: i32 = 1;

pub fn state(array: &Array) -> Result<Robj> {
    check_unwatched(array)?;
    let is_transposed = array.is_transposed_quantised();
    let stored = if is_transposed { session().transposed(array)? } else { array.clone() };
    session().inspect(&stored, |tensor| {
        let bytes = new_vector(tensor.layout().packed_bytes(), |bytes| tensor.read_bytes(0, bytes))?;
        Ok(record([
            ("version", VERSION.into()),
            ("kind", kind_name(array.of.kind).into()),
            ("precision", if array.of.is_wide { DType::F64 } else { array.of.precision }.name().into()),
            ("plain", array.of.is_plain.into()),
            ("device", array.backend().device().info().name.as_str().into()),
            ("type", tensor.layout().dtype.name().into()),
            ("shape", tensor.layout().shape.map(|extent| extent as f64).to_vec().into()),
            ("transposed", is_transposed.into()),
            ("bytes", bytes),
        ]))
    })
}

pub fn restore(state: &Robj) -> Result<Array> {
    let damaged = |what: &str| error!(Argument, "a saved array is damaged: its `{what}` is missing or wrong.");
    let field = |name: &str| {
        let position = state.names().and_then(|mut names| names.position(|other| other == name));
        position.and_then(|position| state.items()?.into_iter().nth(position)).ok_or_else(|| damaged(name))
    };
    let text = |name: &str| field(name)?.string(name).map_err(|_| damaged(name));
    let flag = |name: &str| field(name)?.flag(name).map_err(|_| damaged(name));
    let version = field("version")?.integer("version").map_err(|_| damaged("version"))?;
    ensure!(
        version == VERSION,
        Unsupported,
        "an array was saved in version {version} of the format, and this ggmlrs reads version {VERSION}. \
         Update the package."
    );

    let (kind, dtype, bytes) = (text("kind")?, text("type")?, field("bytes")?);
    let kind = [Kind::Logical, Kind::Integer, Kind::Real].into_iter().find(|&known| kind_name(known) == kind);
    let of = Type {
        kind: kind.ok_or_else(|| damaged("kind"))?,
        precision: precision_named(&text("precision")?).ok_or_else(|| damaged("precision"))?,
        is_plain: flag("plain")?,
        is_wide: false,
    };
    let is_compact = |known: DType| known.is_quantised() || known == DType::U8;
    let suits = |known: &DType| *known == of.storage() || (is_compact(*known) && of.kind == Kind::Real);
    let dtype = DType::all()
        .chain([DType::U8])
        .find(|known| known.name() == dtype)
        .filter(suits)
        .ok_or_else(|| damaged("type"))?;
    let layout = field("shape")?
        .extents("shape", RANK)
        .and_then(|shape| Layout::new(dtype, shape))
        .map_err(|_| damaged("shape"))?;
    let bytes = (type_of(&bytes) == SEXPTYPE::RAWSXP).then(|| elements::<u8>(&bytes)).transpose()?;
    let bytes = bytes.filter(|bytes| bytes.len() == layout.span()).ok_or_else(|| damaged("bytes"))?;

    let create = |backend| session().create(layout, of, backend, |tensor| tensor.write_bytes(0, bytes));
    // The values matter more than their device, which may be full or broken here.
    let array = shared::named(&text("device")?)
        .unwrap_or_else(|| automatic_backend(of, layout.elements()))
        .and_then(create)
        .or_else(|_| create(session().host().clone()))?;
    if flag("transposed")? { session().transposed(&array) } else { Ok(array) }
}
