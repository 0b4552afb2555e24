//! JSON objects in the order of their text, and typed metadata as the strings that safetensors allows.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use crate::{Items, Kind, MAX_DEPTH, Metadata, Number, Value};

/// The key whose value lists the types of those that are not plain strings.
pub const TYPES: &str = "ggmlrs.types";

/// Unlike a map, it keeps the order, and lets a repeated key be seen.
pub struct Pairs<T>(pub Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Pairs<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collector<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Collector<T> {
            type Value = Pairs<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Pairs<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Pairs)
            }
        }
        deserializer.deserialize_map(Collector(PhantomData))
    }
}

impl<T: Serialize> Serialize for Pairs<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// The type is a name, or for an array of arrays a list of types. JSON has no infinite numbers and no strings of
/// bytes, so those are written as text and as lists of numbers.
fn type_and_json(items: &Items, is_array: bool) -> (Json, Json) {
    let number = |kind, number| match number {
        Number::Whole(whole) if kind == Kind::Bool => Json::from(whole != 0),
        Number::Whole(whole) => u64::try_from(whole).map_or((whole as i64).into(), Json::from),
        Number::Real(real) if real.is_finite() => real.into(),
        Number::Real(real) => real.to_string().into(),
    };
    let mut list: Vec<Json> = match items {
        Items::Numbers(kind, bytes) => kind.decode(bytes).map(|item| number(*kind, item)).collect(),
        Items::Strings(strings) => {
            strings.iter().map(|bytes| str::from_utf8(bytes).map_or_else(|_| bytes[..].into(), Json::from)).collect()
        }
        Items::Arrays(arrays) => {
            let (types, values): (Vec<_>, Vec<_>) = arrays.iter().map(|array| type_and_json(array, true)).unzip();
            return (types.into(), values.into());
        }
    };
    let name = items.type_name();
    if is_array { (format!("{name}[]").into(), list.into()) } else { (name.into(), list.remove(0)) }
}

/// None if the JSON is not of that type.
pub fn typed(dtype: &Json, json: &Json, depth: usize) -> Option<Value> {
    if let (Json::Array(types), Json::Array(values)) = (dtype, json) {
        let array = |(dtype, json)| Some(typed(dtype, json, depth + 1).filter(|value| value.is_array)?.items);
        let arrays = types.iter().zip(values).map(array).collect::<Option<_>>()?;
        let is_sound = types.len() == values.len() && depth < MAX_DEPTH;
        return is_sound.then_some(Value { items: Items::Arrays(arrays), is_array: true });
    }
    let (name, list, is_array) = match dtype.as_str()?.strip_suffix("[]") {
        Some(name) => (name, &json.as_array()?[..], true),
        None => (dtype.as_str()?, std::slice::from_ref(json), false),
    };
    let string = |json: &Json| json.as_str().map(Vec::from).or_else(|| Vec::deserialize(json).ok());
    let number = |json: &Json| match json {
        Json::Bool(flag) => Some(Number::Whole((*flag).into())),
        Json::Number(number) => number.as_i128().map(Number::Whole).or(number.as_f64().map(Number::Real)),
        _ => json.as_str()?.parse().ok().map(Number::Real),
    };
    let items = match name {
        "string" => Items::Strings(list.iter().map(string).collect::<Option<_>>()?),
        _ => Kind::named(name)?.encode(list.iter().map(number).collect::<Option<Vec<_>>>()?).ok()?,
    };
    Some(Value { items, is_array })
}

pub fn to_strings(metadata: &Metadata) -> Pairs<String> {
    let (mut strings, mut types) = (Vec::new(), serde_json::Map::new());
    for (key, value) in metadata {
        let text = match type_and_json(&value.items, value.is_array) {
            (dtype, Json::String(text)) if dtype == "string" => text,
            (dtype, json) => {
                types.insert(key.clone(), dtype);
                json.to_string()
            }
        };
        strings.push((key.clone(), text));
    }
    strings.extend((!types.is_empty()).then(|| (TYPES.into(), Json::from(types).to_string())));
    Pairs(strings)
}

/// A string that another program has changed, so that it no longer fits its type, stays a string.
pub fn from_strings(Pairs(strings): Pairs<String>) -> Metadata {
    let listed = strings.iter().find(|(key, _)| key == TYPES);
    let types: Option<HashMap<String, Json>> = listed.and_then(|(_, text)| serde_json::from_str(text).ok());
    let value = |(key, text): (String, String)| {
        let parse = || typed(types.as_ref()?.get(&key)?, &serde_json::from_str(&text).ok()?, 0);
        let value = parse().unwrap_or_else(|| Value::text(text));
        (key, value)
    };
    strings.into_iter().filter(|(key, _)| key != TYPES || types.is_none()).map(value).collect()
}
