//! The fields of an instance, as Curator names them. This is a stored format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::uri_spec::UriSpec;

/// What kind of node an instance is registered as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ServiceType {
    /// An ephemeral node, named by the id.
    #[default]
    Dynamic,
    /// An ephemeral node, named by the id and a sequence number.
    DynamicSequential,
    /// A persistent node, which stays if the process dies. Closing or dropping the registration
    /// still removes it.
    Static,
    /// As `Static`. Curator's discovery server never cleans these up.
    Permanent,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fields {
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) address: Option<String>,
    /// Java accepts any 32-bit integer as a port.
    pub(crate) port: Option<i32>,
    pub(crate) ssl_port: Option<i32>,
    /// Null, except during encoding and decoding.
    pub(crate) payload: Value,
    #[serde(rename = "registrationTimeUTC")]
    pub(crate) registration_time: i64,
    pub(crate) service_type: Option<ServiceType>,
    pub(crate) uri_spec: Option<UriSpec>,
    /// Written only when false: old Curators fail on a field that they do not know.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub(crate) enabled: bool,
}
