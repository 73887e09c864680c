//! Protocol buffers, field by field, so that unknown fields pass unharmed.

use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};

pub struct Field<'a> {
    pub number: u32,
    pub value: &'a [u8],
    pub whole: &'a [u8],
}

pub fn fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (number, kind) = decode_key(&mut message).ok()?;
        let mut value = message;
        skip_field(kind, number, &mut message, DecodeContext::default()).ok()?;
        if kind == WireType::LengthDelimited {
            decode_varint(&mut value).ok()?;
        }
        fields.push(Field {
            number,
            value: &value[..value.len() - message.len()],
            whole: &start[..start.len() - message.len()],
        });
    }
    Some(fields)
}

pub fn value_of(message: &[u8], number: u32) -> Option<&[u8]> {
    fields(message)?
        .into_iter()
        .find(|field| field.number == number)
        .map(|field| field.value)
}

/// Returns the values of a repeated field.
pub fn values_of(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    let fields = fields(message).into_iter().flatten();
    fields
        .filter(move |field| field.number == number)
        .map(|field| field.value)
}

/// A field that is missing is empty.
pub fn text_of(message: &[u8], number: u32) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(value_of(message, number).unwrap_or_default())
}

/// A field that is missing is zero.
pub fn number_of(message: &[u8], number: u32) -> u64 {
    decode_varint(&mut value_of(message, number).unwrap_or_default()).unwrap_or_default()
}

/// Makes a field that can be added to a message.
pub fn number_field(number: u32, value: u64) -> Vec<u8> {
    let mut field = Vec::new();
    encode_key(number, WireType::Varint, &mut field);
    encode_varint(value, &mut field);
    field
}

/// Makes a message of strings, bytes and other messages.
pub fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut message = Vec::new();
    for (number, value) in fields {
        encode_key(*number, WireType::LengthDelimited, &mut message);
        encode_varint(value.len() as u64, &mut message);
        message.extend_from_slice(value);
    }
    message
}
