//! Spring Cloud Zookeeper's instances: Curator's JSON, with a payload of Spring's own class.

use serde_json::{Map, Value, json};

use super::uri_spec::UriSpec;
use crate::Instance;

pub(super) const CLASS: &str = "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance";
pub(super) const STATUS: &str = "instance_status";

/// Whether the Spring status is set and is not `UP`. Spring keeps such an instance registered, and
/// its load balancer excludes it.
pub(crate) fn is_out_of_service(payload: &Value, class: Option<&str>) -> bool {
    class == Some(CLASS)
        && payload["metadata"][STATUS]
            .as_str()
            .is_some_and(|status| !status.trim().is_empty() && !status.eq_ignore_ascii_case("UP"))
}

/// Converts the payload to Spring's shape, if it has Spring's class. Spring would drop other
/// fields, and fail on metadata that is not a string.
pub(crate) fn to_spring_payload<P>(
    payload: Value,
    instance: &Instance<P>,
) -> Result<Value, &'static str> {
    let mut fields = match payload {
        _ if instance.payload_class() != Some(CLASS) => return Ok(payload),
        Value::Object(fields) => fields,
        _ => {
            return Err(
                "the payload of a Spring instance must be an object, whose fields become its metadata",
            );
        }
    };
    let as_text = |value: Value| if value.is_string() { value } else { value.to_string().into() };
    let mut spring_payload = json!({ "id": instance.name(), "name": instance.name() });
    if let Some(Value::Object(metadata)) = fields.get("metadata").cloned() {
        fields.remove("metadata");
        for key in ["id", "name"] {
            if let Some(value) = fields.remove(key) {
                spring_payload[key] = as_text(value);
            }
        }
        fields.extend(metadata);
    }
    spring_payload["metadata"] =
        Map::from_iter(fields.into_iter().map(|(key, value)| (key, as_text(value)))).into();
    Ok(spring_payload)
}

/// With a port for TLS the scheme is `https`, so Spring's URI needs that port.
pub(crate) fn uri_spec<P>(instance: &Instance<P>) -> Option<UriSpec> {
    let spec = instance.fields.uri_spec.clone()?;
    let is_secure = instance.payload_class() == Some(CLASS)
        && instance.ssl_port().is_some()
        && spec.pattern().starts_with("{scheme}");
    Some(if is_secure {
        UriSpec::parse(&spec.pattern().replace("{port}", "{ssl-port}"))
    } else {
        spec
    })
}
