//! The error of decoding merged layers. Its message names the layer and the key, and never quotes a
//! value.

use std::fmt;

use serde::de::{self, Expected, Unexpected};
use zk_recipes_core::{Error, ErrorKind};

use super::setting::Origin;

#[derive(Debug)]
pub(super) struct MergeError {
    cause: String,
    /// The innermost key whose decoding failed.
    location: Option<Location>,
    /// Whether `cause` is the name of a required field that no layer sets.
    is_missing: bool,
}

#[derive(Debug, Default)]
struct Location {
    key: String,
    /// The layer that sets the key.
    origin: Option<Origin>,
}

impl MergeError {
    pub(super) fn with_location(mut self, key: &str, origin: Option<&Origin>) -> Self {
        self.location.get_or_insert_with(|| Location {
            key: key.to_owned(),
            origin: origin.filter(|_| !self.is_missing).cloned(),
        });
        self
    }

    pub(super) fn into_error(self) -> Error {
        let Self { cause, location, is_missing } = self;
        let Location { key, origin } = location.unwrap_or_default();
        let message = match origin.as_ref().map(|origin| &origin.layer) {
            _ if is_missing => format!(
                "no layer sets the key {:?}",
                format!("{key}.{cause}").trim_start_matches('.')
            ),
            Some(Some(layer)) if !key.is_empty() => {
                format!("the key {key:?} in the layer {:?}: {cause}", layer.as_str())
            }
            Some(None) if !key.is_empty() => format!("the key {key:?} in the defaults: {cause}"),
            _ => cause,
        };
        let error = Error::new(ErrorKind::InvalidData, "merge the configuration", message);
        match origin.and_then(|origin| origin.layer) {
            Some(layer) => error.with_path(layer),
            None => error,
        }
    }
}

impl de::Error for MergeError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { cause: cause.to_string(), location: None, is_missing: false }
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("expected one of {}", expected.join(", ")))
    }

    fn missing_field(field: &'static str) -> Self {
        Self { is_missing: true, ..Self::custom(field) }
    }
}

impl fmt::Display for MergeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for MergeError {}
