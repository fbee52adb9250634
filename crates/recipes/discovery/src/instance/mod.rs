//! One instance of a service, and its stored formats.

mod coerce;
pub(crate) mod fields;
pub(crate) mod json;
mod payload;
mod spring;
pub(crate) mod uri_spec;

use std::fmt;
use std::time::SystemTime;

use zk_recipes_toolkit::__private::time;

use self::fields::{Fields, ServiceType};
use self::uri_spec::UriSpec;

/// One instance of a service, with a payload of type `P`: any JSON, unless you choose a type.
#[derive(Clone, PartialEq)]
#[doc(alias = "ServiceInstance")]
pub struct Instance<P = serde_json::Value> {
    pub(crate) fields: Fields,
    pub(crate) payload: Option<P>,
    pub(crate) payload_class: Option<String>,
}

impl Instance {
    /// An enabled, dynamic instance of the service `name`, with a random id and no payload.
    pub fn new(name: impl Into<String>, address: impl Into<String>, port: u16) -> Self {
        let now = time::wall_time()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis();
        let fields = Fields {
            name: name.into(),
            id: time::uuid().to_string(),
            address: Some(address.into()),
            port: Some(port.into()),
            ssl_port: None,
            payload: serde_json::Value::Null,
            registration_time: now as i64,
            service_type: None,
            uri_spec: None,
            enabled: true,
        };
        Self { fields, payload: None, payload_class: None }.with_service_type(ServiceType::Dynamic)
    }
}

#[cfg(feature = "spring")]
impl Instance {
    /// An instance that Spring Cloud can find and call.
    ///
    /// ```
    /// # use zk_recipes_discovery::Instance;
    /// let me = Instance::spring("orders", "10.0.0.7", 8080).with_metadata("zone", "a");
    /// assert_eq!(me.uri().as_deref(), Some("http://10.0.0.7:8080"));
    /// assert_eq!(me.metadata("zone"), Some("a"));
    /// ```
    ///
    /// Spring's payload has only metadata. So the fields of a payload that you give it are stored
    /// as metadata, and one that is not an object cannot be registered.
    pub fn spring(name: impl Into<String>, address: impl Into<String>, port: u16) -> Self {
        let instance = Self::new(name, address, port).with_payload_class(spring::CLASS);
        let pattern = format!(
            "{{scheme}}://{}:{{port}}",
            if instance
                .address()
                .is_some_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok())
            {
                "[{address}]"
            } else {
                "{address}"
            }
        );
        instance.with_uri_spec(&pattern).with_metadata(spring::STATUS, "UP")
    }

    /// Sets an entry of the payload's `metadata`, which Spring's `getMetadata()` returns. It
    /// replaces a payload that is not an object.
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let mut payload =
            self.payload.take().filter(serde_json::Value::is_object).unwrap_or_default();
        if !payload["metadata"].is_object() {
            payload["metadata"] = serde_json::json!({});
        }
        payload["metadata"][key.into()] = value.into().into();
        self.with_payload(payload)
    }

    /// An entry of the payload's `metadata`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.payload()?["metadata"][key].as_str()
    }
}

impl<P> Instance<P> {
    /// Sets the id, which must be unique within the service.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.fields.id = id.into();
        self
    }

    /// Sets the port for TLS.
    #[must_use]
    pub fn with_ssl_port(mut self, port: u16) -> Self {
        self.fields.ssl_port = Some(port.into());
        self
    }

    /// Sets the payload.
    #[must_use]
    pub fn with_payload<Q>(self, payload: Q) -> Instance<Q> {
        Instance { fields: self.fields, payload: Some(payload), payload_class: self.payload_class }
    }

    /// Tags the payload with the Java class that Curator is to read it as. Without one, a list is
    /// an `ArrayList`, and a number that needs more than 32 bits is a `Long`.
    ///
    /// ```
    /// # use zk_recipes_discovery::Instance;
    /// let instance = Instance::new("api", "10.0.0.7", 8080)
    ///     .with_payload(serde_json::json!({ "zone": "eu-1" }))
    ///     .with_payload_class("com.example.Details");
    /// ```
    #[must_use]
    pub fn with_payload_class(mut self, class: impl Into<String>) -> Self {
        self.payload_class = Some(class.into());
        self
    }

    /// Sets the service type, which decides whether its node is ephemeral or persistent.
    #[must_use]
    pub fn with_service_type(mut self, service_type: ServiceType) -> Self {
        self.fields.service_type = Some(service_type);
        self
    }

    /// Sets the pattern from which Java clients build its URI: `{scheme}://{address}:{port}`.
    #[must_use]
    pub fn with_uri_spec(mut self, pattern: &str) -> Self {
        self.fields.uri_spec = Some(UriSpec::parse(pattern));
        self
    }

    /// Sets whether providers may pick it.
    #[must_use]
    pub fn with_enabled(mut self, enabled: bool) -> Self {
        self.fields.enabled = enabled;
        self
    }

    /// The service's name.
    pub fn name(&self) -> &str {
        &self.fields.name
    }

    /// The instance's id.
    pub fn id(&self) -> &str {
        &self.fields.id
    }

    /// Its host name or address. Java may leave it out.
    pub fn address(&self) -> Option<&str> {
        self.fields.address.as_deref()
    }

    /// Its port. Java may leave it out. A number that is not a valid port, such as -1, also returns
    /// `None`.
    pub fn port(&self) -> Option<u16> {
        self.fields.port?.try_into().ok()
    }

    /// Its port for TLS, if it has one.
    pub fn ssl_port(&self) -> Option<u16> {
        self.fields.ssl_port?.try_into().ok()
    }

    /// Its payload.
    pub fn payload(&self) -> Option<&P> {
        self.payload.as_ref()
    }

    /// The Java class that the payload is tagged with. The tag is not part of the payload.
    pub fn payload_class(&self) -> Option<&str> {
        self.payload_class.as_deref()
    }

    /// When it was created, in milliseconds since the Unix epoch, by the registering host's clock.
    pub fn registration_time(&self) -> i64 {
        self.fields.registration_time
    }

    /// Its service type, which decides whether its node is ephemeral or persistent.
    pub fn service_type(&self) -> ServiceType {
        self.fields.service_type.unwrap_or_default()
    }

    /// The pattern of its URI, with the variables in braces.
    pub fn uri_spec(&self) -> Option<String> {
        self.fields.uri_spec.as_ref().map(UriSpec::pattern)
    }

    /// Its URI: the same text that Java builds from its [pattern](Self::uri_spec).
    ///
    /// The variables are `scheme`, `name`, `id`, `address`, `port`, `ssl-port`, `service-type` and
    /// `registration-time-utc`, and `[` and `]` for the braces themselves. Any other variable
    /// expands to an empty string. The scheme is `https` if the instance has any number for its TLS
    /// port, and otherwise `http`.
    #[doc(alias = "buildUriSpec")]
    pub fn uri(&self) -> Option<String> {
        self.uri_with(&[])
    }

    /// As [`uri`](Self::uri), with further variables as pairs of name and value. They take
    /// precedence over the built-in ones.
    ///
    /// ```
    /// # use zk_recipes_discovery::Instance;
    /// let api = Instance::new("api", "h1", 80).with_uri_spec("{scheme}://{address}:{port}/{v}");
    /// assert_eq!(api.uri_with(&[("v", "v2")]).as_deref(), Some("http://h1:80/v2"));
    /// ```
    pub fn uri_with(&self, variables: &[(&str, &str)]) -> Option<String> {
        let fields = &self.fields;
        let built_in_value = |name: &str| match name {
            "[" => Some("{".to_owned()),
            "]" => Some("}".to_owned()),
            "scheme" => Some(if fields.ssl_port.is_some() { "https" } else { "http" }.to_owned()),
            "name" => Some(fields.name.clone()),
            "id" => Some(fields.id.clone()),
            "address" => fields.address.clone(),
            "port" => fields.port.map(|port| port.to_string()),
            "ssl-port" => fields.ssl_port.map(|port| port.to_string()),
            "registration-time-utc" => Some(fields.registration_time.to_string()),
            "service-type" => {
                serde_json::to_value(fields.service_type).ok()?.as_str().map(str::to_lowercase)
            }
            _ => None,
        };
        let custom_value = |name: &str| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned())
        };
        Some(
            fields.uri_spec.as_ref()?.build(|name| {
                custom_value(name).or_else(|| built_in_value(name)).unwrap_or_default()
            }),
        )
    }

    /// Whether providers may pick it.
    pub fn is_enabled(&self) -> bool {
        self.fields.enabled
    }
}

impl<P> fmt::Debug for Instance<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fields { name, id, address, port, enabled, .. } = &self.fields;
        f.debug_struct("Instance")
            .field("name", name)
            .field("id", id)
            .field("address", address)
            .field("port", port)
            .field("enabled", enabled)
            .finish_non_exhaustive()
    }
}
