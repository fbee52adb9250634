//! One provider's export of the interface, from an interface-level or an application-level
//! registration.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use zk_recipes_core::ZPath;

use crate::Instance;
use crate::provider::weights::{WarmUp, Weight};

pub(super) type Parameters = BTreeMap<String, String>;

/// Dubbo's defaults.
const DEFAULT_WEIGHT: i64 = 100;
const DEFAULT_WARM_UP_MILLIS: i64 = 600_000;

#[derive(Clone)]
pub(super) struct Export {
    pub(super) node: ZPath,
    pub(super) protocol: String,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) parameters: Parameters,
}

impl Export {
    /// Parses the node's name, which is a form-encoded URL.
    pub(super) fn from_url_node(node: &ZPath) -> Result<Self, &'static str> {
        let (url, _) = form_urlencoded::parse(node.name().as_bytes())
            .next()
            .ok_or("the node name is not an encoded URL")?;
        let (protocol, rest) =
            url.split_once("://").ok_or("the node name is not an encoded URL")?;
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let authority =
            address.split('/').next().and_then(|authority| authority.rsplit('@').next());
        let (host, port) = authority
            .and_then(|authority| authority.rsplit_once(':'))
            .ok_or("the URL in the node name has no port")?;
        let port = port.parse().map_err(|_| "the URL's port is not an integer from 0 to 65535")?;
        let mut parameters = Parameters::new();
        for (key, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            parameters.insert(key.to_owned(), value.to_owned());
            // Dubbo 2.6 writes provider-wide settings with the prefix `default.`.
            if let Some(key) = key.strip_prefix("default.") {
                parameters.entry(key.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        Ok(Self {
            node: node.clone(),
            protocol: protocol.to_owned(),
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            parameters,
        })
    }

    /// Returns an empty string if the parameter is not set.
    pub(super) fn parameter(&self, key: &str) -> &str {
        self.parameters.get(key).map_or("", String::as_str)
    }

    fn integer_parameter(&self, key: &str, default: i64) -> Result<i64, String> {
        match self.parameter(key) {
            "" => Ok(default),
            text => text.parse().map_err(|_| format!("the parameter `{key}` is not an integer")),
        }
    }

    /// When its process started, in milliseconds since the Unix epoch.
    pub(super) fn start_time(&self) -> i64 {
        self.integer_parameter("timestamp", 0).unwrap_or(0)
    }

    pub(super) fn weight(&self) -> Result<Weight, String> {
        let start = self.start_time();
        let duration = self.integer_parameter("warmup", DEFAULT_WARM_UP_MILLIS)?;
        let full =
            self.integer_parameter("weight", DEFAULT_WEIGHT)?.clamp(0, u32::MAX.into()) as u32;
        Ok(Weight {
            full,
            warm_up: (start > 0 && duration > 0)
                .then_some(WarmUp { start_millis: start as u64, duration_millis: duration as u64 }),
        })
    }

    fn authority(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// An id that is stable across restarts of the provider.
    pub(super) fn id(&self) -> String {
        let named = ["group", "version"].into_iter().filter(|key| !self.parameter(key).is_empty());
        let query =
            Vec::from_iter(named.map(|key| format!("{key}={}", self.parameter(key)))).join("&");
        format!("{}://{}?{query}", self.protocol, self.authority()).trim_end_matches('?').to_owned()
    }

    pub(super) fn to_instance(&self, interface: &str) -> Instance {
        let uri = format!("{}://{}/{interface}", self.protocol, self.authority());
        let mut instance =
            Instance::new(interface, &self.host, self.port).with_id(self.id()).with_uri_spec(&uri);
        instance.fields.registration_time = self.start_time();
        instance.with_payload(json!({ "protocol": self.protocol, "parameters": self.parameters }))
    }
}

/// Returns the entries of a JSON object whose values are strings.
pub(super) fn string_entries(object: &Value) -> Parameters {
    let entries = object.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

/// An entry of an application's `dubbo.endpoints`.
#[derive(Deserialize)]
pub(super) struct Listener {
    pub(super) protocol: String,
    pub(super) port: u16,
}
