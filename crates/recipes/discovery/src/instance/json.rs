//! Curator's JSON for an instance. This is a stored format: `tests/fixtures` pins it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use zk_recipes_core::__private::ErrorExt;
use zk_recipes_core::{Error, ErrorKind, Result};

use super::coerce::{self, Object};
use super::fields::{Fields, ServiceType};
use super::{Instance, payload, spring};

pub(crate) fn encode<P: Serialize>(instance: &Instance<P>) -> Result<Vec<u8>> {
    let invalid_error = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::InvalidArgument, "encode the instance", cause)
    };
    let payload = serde_json::to_value(&instance.payload).map_err(|cause| invalid_error(&cause))?;
    let payload =
        spring::to_spring_payload(payload, instance).map_err(|cause| invalid_error(&cause))?;
    let payload =
        payload::tag(payload, instance.payload_class()).map_err(|cause| invalid_error(&cause))?;
    serde_json::to_vec(&Fields {
        payload,
        uri_spec: spring::uri_spec(instance),
        ..instance.fields.clone()
    })
    .map_err(|cause| invalid_error(&cause))
}

pub(crate) fn decode<P: DeserializeOwned>(data: &[u8]) -> Result<Instance<P>> {
    if data.is_empty() {
        return Err(invalid_error("the node is empty"));
    }
    // As in Java, whatever follows the object is ignored.
    let object = Object::deserialize(&mut serde_json::Deserializer::from_slice(data));
    let object = object.map_err(|cause| malformed_error("", cause))?;
    let mut fields = Fields {
        name: read_field(&object, "name", coerce::text)?.flatten().unwrap_or_default(),
        id: read_field(&object, "id", coerce::text)?.flatten().unwrap_or_default(),
        address: read_field(&object, "address", coerce::text)?.flatten(),
        port: read_field(&object, "port", coerce::integer)?.flatten(),
        ssl_port: read_field(&object, "sslPort", coerce::integer)?.flatten(),
        payload: Value::Null,
        registration_time: read_field(&object, "registrationTimeUTC", coerce::integer)?
            .flatten()
            .unwrap_or(0),
        service_type: read_field(&object, "serviceType", coerce::service_type)?
            .unwrap_or(Some(ServiceType::Dynamic)),
        uri_spec: read_field(&object, "uriSpec", coerce::uri_spec)?.flatten(),
        enabled: read_field(&object, "enabled", coerce::boolean)?.unwrap_or(true),
    };
    let payload_error = |cause: serde_json::Error| malformed_error("the field `payload`: ", cause);
    let stored = object.get("payload").map_or("null", |raw| raw.get());
    let stored_payload: Value = serde_json::from_str(stored).map_err(payload_error)?;
    let as_list =
        || stored_payload.is_array().then(|| P::deserialize(&stored_payload).ok()).flatten();
    if let Some(list) = payload::is_untagged_list(&stored_payload).then(as_list).flatten() {
        return Ok(Instance { fields, payload: Some(list), payload_class: None });
    }
    let (value, class) = payload::untag(stored_payload.clone());
    fields.enabled &= !spring::is_out_of_service(&value, class.as_deref());
    match serde_json::from_value(value) {
        Ok(payload) => Ok(Instance { fields, payload, payload_class: class }),
        // It may be an untagged list of two elements, the first of which resembles a class name.
        Err(cause) => Ok(Instance {
            fields,
            payload: Some(as_list().ok_or_else(|| payload_error(cause))?),
            payload_class: None,
        }),
    }
}

/// `None` means that the field is missing.
fn read_field<T>(
    object: &Object<'_>,
    name: &str,
    read: impl Fn(&RawValue) -> Result<T, &'static str>,
) -> Result<Option<T>> {
    let value = object.get(name).map(|raw| read(raw)).transpose();
    value.map_err(|expected| invalid_error(&format!("the field `{name}`: expected {expected}")))
}

fn invalid_error(cause: &str) -> Error {
    Error::new(ErrorKind::InvalidData, "decode the instance", cause)
}

/// A `serde_json` message quotes the data before ", expected", so only the error's source has that
/// part.
fn malformed_error(part: &str, cause: serde_json::Error) -> Error {
    let message = cause.to_string();
    let redacted = message.rfind(", expected ").map_or(&*message, |index| &message[index + 2..]);
    invalid_error(&format!("{part}{redacted}")).with_distinct_source(cause.into())
}
