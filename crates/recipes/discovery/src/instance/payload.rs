//! The Java class of a payload. An object has it as a field, and any other value as `[class,
//! value]`.

use serde_json::{Value, json};

const CLASS: &str = "@class";

/// Tags `payload` with `class` or, by default, with the class that Java needs to deserialize it.
pub(crate) fn tag(mut payload: Value, class: Option<&str>) -> Result<Value, String> {
    let required_class = match &mut payload {
        Value::Object(object) => {
            object.extend(class.map(|class| (CLASS.to_owned(), class.into())));
            let is_valid = object.get(CLASS).is_none_or(Value::is_string);
            return if is_valid {
                Ok(payload)
            } else {
                Err("the payload's `@class` is not a string".to_owned())
            };
        }
        Value::Null if class.is_some() => {
            return Err("`with_payload_class` requires a payload; use `with_payload`".to_owned());
        }
        Value::Array(_) => Some("java.util.ArrayList"),
        Value::Number(number) => match number.as_i64().map(i32::try_from) {
            Some(Err(_)) => Some("java.lang.Long"),
            None if number.is_u64() => Some("java.math.BigInteger"),
            _ => None,
        },
        _ => None,
    };
    match class.or(required_class) {
        Some(class) if !is_class_name(class) => {
            Err(format!("the payload class {class:?} is not a fully qualified Java class name"))
        }
        Some(class) if class.ends_with("Map") => {
            Err(format!("the payload class {class:?} requires a payload that is a JSON object"))
        }
        Some(class) if !is_instance_of(class, &payload) => {
            Err(format!("the payload's JSON type does not match the payload class {class:?}"))
        }
        Some(class) => Ok(json!([class, payload])),
        None => Ok(payload),
    }
}

/// Splits a stored payload into its value and its class. A list that names no class stays whole:
/// Java cannot read it, but version 0.1 wrote lists that way.
pub(crate) fn untag(mut payload: Value) -> (Value, Option<String>) {
    let class = match &mut payload {
        Value::Object(object) => object.remove(CLASS),
        Value::Array(pair) if pair.len() == 2 && pair[0].as_str().is_some_and(is_class_name) => {
            let class = pair[0].take();
            payload = pair[1].take();
            Some(class)
        }
        _ => None,
    };
    (payload, class.as_ref().and_then(Value::as_str).map(String::from))
}

/// Whether this is an untagged two-element list, as version 0.1 stored them: the first element is a
/// class name that does not fit the second.
pub(crate) fn is_untagged_list(payload: &Value) -> bool {
    matches!(payload.as_array().map(Vec::as_slice), Some([Value::String(class), value]) if !is_instance_of(class, value))
}

/// Whether `value` can have this Java class. Only JDK classes are checked; any other is accepted.
fn is_instance_of(class: &str, value: &Value) -> bool {
    let is_kind = |suffixes: &[&str]| {
        class.starts_with("java.") && suffixes.iter().any(|suffix| class.ends_with(suffix))
    };
    match value {
        Value::Null => false,
        Value::String(_) if matches!(class, "[B" | "[C") => true,
        _ if class.starts_with('[')
            || is_kind(&["List", "Set", "Queue", "Deque", "Collection", "Vector", "Stack"]) =>
        {
            value.is_array()
        }
        _ if is_kind(&["Map", "Hashtable", "Properties"]) => value.is_object(),
        _ if is_kind(&[".Byte", ".Short", ".Integer", ".Long", ".BigInteger"]) => {
            value.is_i64()
                || value.is_u64()
                || value.as_f64().is_some_and(|number| number.abs() > 9e18)
        }
        _ if is_kind(&[".Float", ".Double", ".BigDecimal"]) => {
            value.is_number() || value.as_str().is_some_and(|text| text.parse::<f64>().is_ok())
        }
        _ if is_kind(&[".Boolean"]) => value.is_boolean(),
        _ if is_kind(&[".String", ".Character", ".UUID", ".URI", ".URL"]) => value.is_string(),
        _ => true,
    }
}

/// Whether `name` is the Java name of an array type, or of a class within a package.
fn is_class_name(name: &str) -> bool {
    if let Some(element) = name.strip_prefix('[').map(|rest| rest.trim_start_matches('[')) {
        let class = element.strip_prefix('L').and_then(|class| class.strip_suffix(';'));
        return class.is_some_and(is_class_name)
            || (element.len() == 1 && "BCDFIJSZ".contains(element));
    }
    let is_identifier = |segment: &str| {
        !segment.is_empty() && segment.chars().all(|c| c.is_alphanumeric() || "_$".contains(c))
    };
    name.starts_with(char::is_lowercase)
        && name.split('.').all(is_identifier)
        && name.rsplit_once('.').is_some_and(|(_, class)| class.starts_with(char::is_uppercase))
}
