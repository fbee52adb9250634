//! Field coercion as in Jackson, which Curator uses: numbers to strings, strings to numbers, and
//! more.
//!
//! The error of each function describes the expected value.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::ServiceType;
use super::uri_spec::{Part, UriSpec, trim};

type Coerced<T> = Result<T, &'static str>;
/// The unparsed fields of an object. For a duplicate name, the last value is used.
pub(crate) type Object<'a> = HashMap<String, &'a RawValue>;

fn parse(raw: &RawValue) -> Option<Value> {
    serde_json::from_str(raw.get()).ok()
}

pub(crate) fn text(raw: &RawValue) -> Coerced<Option<String>> {
    match parse(raw) {
        Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        _ if raw.get().starts_with(['[', '{', '"']) => Err("a string"),
        _ => Ok(Some(raw.get().to_owned())),
    }
}

pub(crate) fn integer<T: TryFrom<i128>>(raw: &RawValue) -> Coerced<Option<T>> {
    let number = match parse(raw) {
        Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) if matches!(trim(&text), "" | "null") => return Ok(None),
        Some(Value::String(text)) => trim(&text).parse().ok(),
        Some(Value::Number(number)) => {
            number.as_i128().or(number.as_f64().map(|float| float as i128))
        }
        _ => None,
    };
    number
        .and_then(|number| number.try_into().ok())
        .map(Some)
        .ok_or("an integer within the range of the Java type")
}

pub(crate) fn boolean(raw: &RawValue) -> Coerced<bool> {
    const EXPECTED: &str = "true or false";
    match parse(raw) {
        Some(Value::Null) => Ok(false),
        Some(Value::Bool(value)) => Ok(value),
        Some(Value::Number(number)) if !raw.get().contains(['.', 'e', 'E']) => {
            Ok(number.as_f64() != Some(0.0))
        }
        Some(Value::String(text)) => match trim(&text) {
            "true" | "True" | "TRUE" => Ok(true),
            "false" | "False" | "FALSE" | "null" | "" => Ok(false),
            _ => Err(EXPECTED),
        },
        _ => Err(EXPECTED),
    }
}

pub(crate) fn service_type(raw: &RawValue) -> Coerced<Option<ServiceType>> {
    // A number is an ordinal of Java's enum.
    let found = match text(raw).map_err(|_| "a service type")?.as_deref().map(trim) {
        None => return Ok(None),
        Some("DYNAMIC" | "0") => ServiceType::Dynamic,
        Some("STATIC" | "1") => ServiceType::Static,
        Some("PERMANENT" | "2") => ServiceType::Permanent,
        Some("DYNAMIC_SEQUENTIAL" | "3") => ServiceType::DynamicSequential,
        Some(_) => return Err("a service type"),
    };
    Ok(Some(found))
}

pub(crate) fn uri_spec(raw: &RawValue) -> Coerced<Option<UriSpec>> {
    const EXPECTED: &str = "a pattern, or an object with `parts`";
    if let Some(Value::String(pattern)) = parse(raw) {
        return Ok(Some(UriSpec::parse(&pattern)));
    }
    let spec: Option<Object<'_>> = serde_json::from_str(raw.get()).map_err(|_| EXPECTED)?;
    let Some(spec) = spec else { return Ok(None) };
    let parts = spec.get("parts").map_or("null", |parts| parts.get());
    let parts: Option<Vec<Option<Object<'_>>>> =
        serde_json::from_str(parts).map_err(|_| EXPECTED)?;
    let part = |part: Object<'_>| {
        let value = part.get("value").map_or(Ok(Some(String::new())), |raw| text(raw))?;
        let variable = part.get("variable").map_or(Ok(false), |raw| boolean(raw))?;
        // Java formats a null string as "null".
        Ok(Part { value: value.unwrap_or_else(|| "null".to_owned()), variable })
    };
    let parts = parts.into_iter().flatten().flatten().map(part).collect::<Coerced<_>>();
    Ok(Some(UriSpec { parts: parts.map_err(|_| EXPECTED)? }))
}
