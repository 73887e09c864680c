//! Terraform's functions that the keys of states are built with. One that is not here, or that is given
//! arguments which are not covered, makes its result unknown.

use std::sync::LazyLock;

use hcl::{
    Map, Value,
    eval::{Context, FuncDef, ParamType},
};

/// Declares each function by the arguments that it covers.
macro_rules! functions {
    ($($name:ident: $($arguments:pat => $result:expr),+;)*) => {{
        let mut context = Context::new();
        $(let function = FuncDef::builder().variadic_param(ParamType::Any).build(|arguments| {
            let call = |arguments: &[Value]| -> Option<Value> {
                #[allow(unreachable_patterns, reason = "some functions take any arguments")]
                match arguments {
                    $($arguments => Some(Value::from($result)),)+
                    _ => None,
                }
            };
            call(&arguments).ok_or_else(String::new)
        });
        context.declare_func(stringify!($name), function);)*
        context
    }};
}

pub static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    use Value::{Array, Object, String as Text};
    functions! {
        basename: [Text(path)] => std::path::Path::new(path).file_name()?.to_str()?;
        dirname: [Text(path)] => path.rsplit_once('/').map(|(dir, _)| dir).filter(|dir| is_clean(dir))?;
        format: [Text(spec), values @ ..] => format(spec, values)?;
        join: [Text(between), Array(items)] => texts(items)?.join(between);
        split: [Text(between), Text(whole)] => Some(whole.split(between).collect::<Vec<_>>()).filter(|_| !between.is_empty())?;
        lower: [it] => text(it)?.to_lowercase();
        upper: [it] => text(it)?.to_uppercase();
        replace: [Text(whole), Text(old), Text(new)] => replace(whole, old, new)?;
        substr: [Text(whole), start, length] => substr(whole, start.as_i64()?, length.as_i64()?)?;
        trimprefix: [Text(whole), Text(part)] => whole.strip_prefix(part).unwrap_or(whole);
        trimsuffix: [Text(whole), Text(part)] => whole.strip_suffix(part).unwrap_or(whole);
        trimspace: [Text(whole)] => whole.trim();
        chomp: [Text(whole)] => whole.trim_end_matches(['\r', '\n']);
        startswith: [Text(whole), Text(part)] => whole.starts_with(part);
        endswith: [Text(whole), Text(part)] => whole.ends_with(part);
        tostring: [it] => text(it)?;
        jsondecode: [Text(json)] => from_json(&serde_json::from_str(json).ok()?);
        coalesce: all => all.iter().find(|it| !it.is_null() && it.as_str() != Some(""))?.clone();
        lookup: [Object(map), key, default] => map.get(&text(key)?).unwrap_or(default).clone(),
            [Object(map), key] => map.get(&text(key)?)?.clone();
        merge: all => with_sorted_keys(merge(all)?);
        keys: [Object(map)] => sorted(map).into_keys().collect::<Value>();
        values: [Object(map)] => sorted(map).into_values().collect::<Value>();
        tomap: [map @ Object(_)] => with_sorted_keys(map.clone());
        tolist: [Array(items)] => items.clone();
        toset: [Array(items)] => texts(items)?.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Value>();
        concat: all => all.iter().map(|it| it.as_array().cloned()).collect::<Option<Vec<_>>>()?.concat();
        flatten: [Array(items)] => flatten(items);
        compact: [Array(items)] => items.iter().filter(|it| !it.is_null() && it.as_str() != Some("")).cloned().collect::<Value>();
        reverse: [Array(items)] => items.iter().rev().cloned().collect::<Value>();
        contains: [Array(items), item] => items.contains(item);
        element: [Array(items), at] => items[index(at)?.checked_rem(items.len())?].clone();
        slice: [Array(items), start, end] => items.get(index(start)?..index(end)?)?.to_vec();
        length: [Array(items)] => items.len(), [Object(map)] => map.len(), [Text(whole)] => Some(whole.len()).filter(|_| whole.is_ascii())?;
    }
});

/// As Terraform converts to a string.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

pub fn from_json(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i64().map_or_else(
            || number.as_f64().map_or(Value::Null, Value::from),
            Value::from,
        ),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(map) => map
            .iter()
            .map(|(key, item)| (key.clone(), from_json(item)))
            .collect(),
    }
}

fn texts(items: &[Value]) -> Option<Vec<String>> {
    items.iter().map(text).collect()
}

fn index(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

/// Terraform tidies any other.
fn is_clean(path: &str) -> bool {
    path.strip_prefix('/')
        .unwrap_or(path)
        .split('/')
        .all(|part| !["", ".", ".."].contains(&part))
}

/// Terraform goes through an object by its keys, and the evaluator in the order in which they were written.
pub fn with_sorted_keys(mut value: Value) -> Value {
    let mut to_visit = vec![&mut value];
    while let Some(part) = to_visit.pop() {
        match part {
            Value::Array(items) => to_visit.extend(items),
            Value::Object(map) => {
                map.sort_keys();
                to_visit.extend(map.values_mut());
            }
            _ => {}
        }
    }
    value
}

fn sorted(map: &Map<String, Value>) -> std::collections::BTreeMap<String, Value> {
    map.clone().into_iter().collect()
}

fn merge(all: &[Value]) -> Option<Value> {
    let maps: Option<Vec<_>> = all
        .iter()
        .filter(|it| !it.is_null())
        .map(Value::as_object)
        .collect();
    Some(maps?.into_iter().flat_map(Clone::clone).collect())
}

fn flatten(items: &[Value]) -> Vec<Value> {
    items
        .iter()
        .flat_map(|item| {
            item.as_array()
                .map_or_else(|| vec![item.clone()], |inner| flatten(inner))
        })
        .collect()
}

fn format(spec: &str, values: &[Value]) -> Option<String> {
    let (mut parts, mut values) = (spec.split('%'), values.iter());
    let start = parts.next()?.to_owned();
    parts.try_fold(start, |whole, part| {
        Some(whole + &text(values.next()?)? + part.strip_prefix(['s', 'd', 'v'])?)
    })
}

fn replace(whole: &str, old: &str, new: &str) -> Option<String> {
    Some(
        match old
            .strip_prefix('/')
            .and_then(|rest| rest.strip_suffix('/'))
        {
            Some(pattern) => regex::Regex::new(pattern)
                .ok()?
                .replace_all(whole, new)
                .into_owned(),
            None => whole.replace(old, new),
        },
    )
}

fn substr(whole: &str, start: i64, length: i64) -> Option<&str> {
    let rest = whole
        .get(usize::try_from(start).ok()?..)
        .filter(|_| whole.is_ascii())?;
    Some(usize::try_from(length).map_or(rest, |length| &rest[..length.min(rest.len())]))
}
