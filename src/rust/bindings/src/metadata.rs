//! A file's metadata as a list. R has fewer types than GGUF, so the list's attribute `types` names those that its
//! values do not imply. Values stay plain, as ggmlR's are.

use std::collections::HashMap;

use extendr_api::{Attributes, List, Robj};
use extendr_ffi::{R_IsNA, SEXPTYPE};
use ggmlrs_formats::{Items, Kind, MAX_DEPTH, Metadata, Number, Value, quoted};
use ggmlrs_runtime::{Result, ensure, error};

use crate::argument::{Argument, NA_INTEGER, is_numeric, must_be, show_number};
use crate::rapi::{Element, length, new_vector, type_of};
use crate::text::{new_strings, strings};

const TYPES: &str = "types";
/// The attribute with the digits of integers that doubles do not hold exactly.
const EXACT: &str = "exact";
/// Its methods keep the types when a list is subset or joined.
const CLASS: [&str; 2] = ["ggml_metadata", "list"];

const WANTED: &str = "a logical, numeric or character vector, or an unnamed list of them (a file has no named lists)";

pub fn with_attribute(mut object: Robj, name: &str, value: Robj) -> Robj {
    object.set_attrib(name, value).expect("a new vector takes this attribute");
    object
}

pub fn texts<T: AsRef<str>>(texts: &[T]) -> Result<Robj> {
    new_strings(texts.iter().map(|text| text.as_ref().as_bytes()))
}

pub fn named_list(names: &[&str], values: Vec<Robj>) -> Result<Robj> {
    Ok(with_attribute(List::from_values(values).into(), "names", texts(names)?))
}

/// The type of the items, where none is stated.
fn implied(value: &Robj) -> Option<&'static str> {
    match type_of(value) {
        _ if value.class().is_some() && !value.inherits("AsIs") => None,
        SEXPTYPE::LGLSXP => Some("bool"),
        SEXPTYPE::INTSXP => Some("i32"),
        SEXPTYPE::REALSXP => Some("f64"),
        SEXPTYPE::STRSXP => Some("string"),
        SEXPTYPE::VECSXP if value.get_attrib("names").is_none() => Some("array"),
        _ => None,
    }
}

pub fn vector_of<T: Element>(values: impl ExactSizeIterator<Item = T>) -> Result<Robj> {
    new_vector(values.len(), |slots| {
        slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        Ok(())
    })
}

fn numbers_to_r(kind: Kind, bytes: &[u8]) -> Result<Robj> {
    let numbers = kind.decode(bytes);
    let is_integer = match kind {
        Kind::Bool => return Ok(numbers.map(|number| number.real() != 0.0).collect::<Vec<_>>().into()),
        Kind::U8 | Kind::I8 | Kind::U16 | Kind::I16 => true,
        Kind::I32 => numbers.clone().all(|number| number.real() != f64::from(NA_INTEGER)),
        Kind::U32 | Kind::U64 | Kind::I64 | Kind::F32 | Kind::F64 => false,
    };
    if is_integer {
        return vector_of(numbers.map(|number| number.real() as i32));
    }
    let vector = vector_of(numbers.clone().map(Number::real))?;
    if numbers.clone().all(|number| !matches!(number, Number::Whole(whole) if whole as f64 as i128 != whole)) {
        return Ok(vector);
    }
    Ok(with_attribute(vector, EXACT, texts(&numbers.map(|number| number.to_string()).collect::<Vec<_>>())?))
}

fn items_to_r(items: &Items) -> Result<Robj> {
    match items {
        Items::Numbers(kind, bytes) => numbers_to_r(*kind, bytes),
        Items::Strings(strings) => new_strings(strings.iter().map(Vec::as_slice)),
        Items::Arrays(arrays) => {
            let values = arrays.iter().map(items_to_r).collect::<Result<Vec<_>>>()?;
            let is_plain = arrays.iter().zip(&values).all(|(array, value)| implied(value) == Some(array.type_name()));
            let list = List::from_values(values).into();
            if is_plain {
                return Ok(list);
            }
            Ok(with_attribute(list, TYPES, texts(&arrays.iter().map(Items::type_name).collect::<Vec<_>>())?))
        }
    }
}

pub fn to_r(metadata: &Metadata) -> Result<Robj> {
    let (mut values, mut typed, mut types) = (Vec::new(), Vec::new(), Vec::new());
    for (key, value) in metadata {
        let object = items_to_r(&value.items)?;
        let looks_single = length(&object) == 1 && type_of(&object) != SEXPTYPE::VECSXP;
        if implied(&object) != Some(value.items.type_name()) || (value.is_array && looks_single) {
            typed.push(key);
            types.push(value.type_name());
        }
        values.push(object);
    }
    if values.is_empty() {
        return Ok(List::new(0).into());
    }
    let list = named_list(&metadata.iter().map(|(key, _)| &**key).collect::<Vec<_>>(), values)?;
    if types.is_empty() {
        return Ok(list);
    }
    let list = with_attribute(list, TYPES, with_attribute(texts(&types)?, "names", texts(&typed)?));
    Ok(with_attribute(list, "class", CLASS.into()))
}

/// A character attribute, unless it is absent or is not all text.
fn attribute(value: &Robj, name: &str) -> Option<Vec<String>> {
    let vector = value.get_attrib(name).filter(|vector| type_of(vector) == SEXPTYPE::STRSXP)?;
    let text = |bytes| String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    strings(&vector)?.into_iter().map(text).collect()
}

/// The elements of a list in which each must have a name.
pub fn named_items(list: &Robj, argument: &str) -> Result<Vec<(String, Robj)>> {
    let items = list.items().ok_or_else(|| must_be(argument, "a named list", list))?;
    let names = attribute(list, "names").unwrap_or_default();
    ensure!(
        names.len() == items.len() && !names.iter().any(String::is_empty),
        Argument,
        "each element of `{argument}` needs a name, which must be valid text."
    );
    Ok(names.into_iter().zip(items).collect())
}

fn numbers_from_r(value: &Robj, kind: Kind, name: &str) -> Result<Items> {
    let numbers = value.numbers(name)?;
    // SAFETY: this only looks at the bits.
    let has_missing = numbers.iter().any(|&number| unsafe { R_IsNA(number) } != 0);
    ensure!(!has_missing, Argument, "`{name}` has NA, which a file cannot hold.");
    // The digits count only where the number has not been changed since.
    let digits = attribute(value, EXACT).unwrap_or_default();
    let exact = |index: usize, real| digits.get(index)?.parse().ok().filter(|&whole: &i128| whole as f64 == real);
    let number = |(index, &real)| exact(index, real).map_or(Number::Real(real), Number::Whole);
    kind.encode(numbers.iter().enumerate().map(number)).map_err(|misfit| {
        let (misfit, kind) = (show_number(misfit.real()), kind.name());
        error!(Argument, "`{name}` has {misfit}, which its type, {kind}, cannot hold. See the attribute \"{TYPES}\".")
    })
}

fn items_from_r(value: &Robj, stated: Option<&str>, name: &str, depth: usize) -> Result<Items> {
    let own = implied(value).ok_or_else(|| must_be(name, WANTED, value))?;
    let wanted = stated.map_or(own, |stated| stated.trim_end_matches("[]"));
    match (wanted, Kind::named(wanted)) {
        (_, Some(kind)) if is_numeric(value) => numbers_from_r(value, kind, name),
        ("string", _) if own == wanted => strings(value)
            .map(Items::Strings)
            .ok_or_else(|| error!(Argument, "`{name}` has NA, which a file cannot hold.")),
        ("array", _) if own == wanted => {
            ensure!(depth < MAX_DEPTH - 1, Argument, "`{name}` nests lists more than {} deep.", MAX_DEPTH - 1);
            let (items, types) = (value.items().unwrap_or_default(), attribute(value, TYPES));
            let is_matched = types.as_ref().is_none_or(|types| types.len() == items.len());
            ensure!(is_matched, Argument, "the attribute \"{TYPES}\" of `{name}` needs a type for each element.");
            let array = |(index, item)| {
                let stated = types.as_ref().map(|types: &Vec<String>| types[index as usize].as_str());
                items_from_r(item, stated, &format!("{name}[[{}]]", index + 1), depth + 1)
            };
            (0u64..).zip(&items).map(array).collect::<Result<_>>().map(Items::Arrays)
        }
        ("string" | "array", _) | (_, Some(_)) => {
            Err(must_be(name, &format!("of the type {wanted}, as the attribute \"{TYPES}\" says"), value))
        }
        (_, None) => Err(error!(
            Argument,
            "the type of `{name}` must be string or one of {}, not {}.",
            Kind::ALL.map(Kind::name).join(", "),
            quoted(wanted)
        )),
    }
}

pub fn from_r(list: &Robj) -> Result<Metadata> {
    if list.is_absent() {
        return Ok(Vec::new());
    }
    let items = named_items(list, "metadata")?;
    let types: HashMap<String, String> = match list.get_attrib(TYPES).filter(|types| length(types) > 0) {
        None => HashMap::new(),
        Some(types) => match attribute(&types, "names").zip(attribute(list, TYPES)) {
            Some((keys, names)) => keys.into_iter().zip(names).collect(),
            None => return Err(must_be(&format!("attr(metadata, \"{TYPES}\")"), "a named character vector", &types)),
        },
    };
    let pair = |(key, object): (String, Robj)| {
        let stated = types.get(&key).map(String::as_str);
        let items = items_from_r(&object, stated, &format!("metadata[[{}]]", quoted(&key)), 0)?;
        let is_marked = stated.is_some_and(|stated| stated.ends_with("[]")) || object.inherits("AsIs");
        let is_array = is_marked || items.count() != 1 || matches!(items, Items::Arrays(_));
        Ok((key, Value { items, is_array }))
    };
    items.into_iter().map(pair).collect()
}
