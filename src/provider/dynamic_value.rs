//! The protocol's `DynamicValue`: a value in MessagePack, here as JSON.

use rmpv::Value as Packed;
use serde_json::Value;

use super::protobuf::{message, value_of};

/// An unknown value becomes this.
pub const UNKNOWN: &str = "\0unknown";

/// A value that is missing or cannot be read is null.
pub fn decode(dynamic_value: &[u8]) -> Value {
    let mut bytes = value_of(dynamic_value, 1).unwrap_or_default();
    rmpv::decode::read_value(&mut bytes)
        .map(unpack)
        .unwrap_or_default()
}

pub fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &pack(value)).expect("memory takes every write");
    message(&[(1, &bytes)])
}

/// Gives equal bytes for values that differ only in the order of their maps, and loses nothing else.
pub fn canonical(dynamic_value: &[u8]) -> Vec<u8> {
    let mut bytes = value_of(dynamic_value, 1).unwrap_or_default();
    let Ok(mut packed) = rmpv::decode::read_value(&mut bytes) else {
        return dynamic_value.to_vec();
    };
    sort_maps(&mut packed);
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &packed).expect("memory takes every write");
    message(&[(1, &bytes)])
}

fn sort_maps(packed: &mut Packed) {
    match packed {
        Packed::Array(items) => items.iter_mut().for_each(sort_maps),
        Packed::Map(entries) => {
            entries.sort_by(|(one, _), (other, _)| one.as_str().cmp(&other.as_str()));
            entries.iter_mut().for_each(|(_, item)| sort_maps(item));
        }
        _ => {}
    }
}

fn unpack(packed: Packed) -> Value {
    match packed {
        Packed::Nil | Packed::Binary(_) => Value::Null,
        Packed::Boolean(flag) => flag.into(),
        Packed::Integer(number) => number.as_i64().into(),
        Packed::F32(number) => number.into(),
        Packed::F64(number) => number.into(),
        Packed::String(text) => text.into_str().into(),
        Packed::Array(items) => items.into_iter().map(unpack).collect(),
        Packed::Map(entries) => {
            let entry =
                |(key, item): (Packed, Packed)| Some((key.as_str()?.to_owned(), unpack(item)));
            entries.into_iter().filter_map(entry).collect()
        }
        Packed::Ext(..) => UNKNOWN.into(),
    }
}

fn pack(value: &Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().map_or(Packed::Nil, Packed::from),
        },
        Value::String(text) if text == UNKNOWN => Packed::Ext(0, vec![0]),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Packed::Array(items.iter().map(pack).collect()),
        Value::Object(map) => {
            let entries = map
                .iter()
                .map(|(key, item)| (key.as_str().into(), pack(item)));
            Packed::Map(entries.collect())
        }
    }
}
