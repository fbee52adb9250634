//! A setting's value, and lenient parsing of hand-written text.

use std::borrow::Cow;

use serde::de::Error;
use serde_json::Value;
use zk_recipes_core::__private::ErrorExt;
use zk_recipes_core::ErrorKind;

use super::merge_error::MergeError;

/// The value of a setting.
pub(super) enum Content {
    /// A node's data: hand-written text.
    Text(Box<[u8]>),
    /// A leaf of a JSON document. An object or an array is a leaf only if it is empty.
    Json(Value),
}

impl Content {
    /// Returns the value as text, without a byte order mark or surrounding whitespace.
    pub(super) fn trimmed(&self) -> Result<Cow<'_, str>, MergeError> {
        match self {
            Self::Text(data) => Ok(str::from_utf8(data)
                .map_err(|_| not_utf8_error(data))?
                .trim_start_matches('\u{feff}')
                .trim()
                .into()),
            Self::Json(Value::String(text)) => Ok(text.trim().into()),
            Self::Json(Value::Null | Value::Array(_) | Value::Object(_)) => {
                Err(MergeError::custom("expected a single value"))
            }
            Self::Json(other) => Ok(other.to_string().into()),
        }
    }

    /// Returns the value as a string. Quotes around hand-written text are removed, and the
    /// whitespace inside them is kept.
    pub(super) fn to_text(&self) -> Result<String, MergeError> {
        if let Self::Json(Value::String(text)) = self {
            return Ok(text.clone());
        }
        let text = self.trimmed()?;
        let strip_quotes = |quote: char| {
            text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))
        };
        Ok(strip_quotes('"').or_else(|| strip_quotes('\'')).unwrap_or(&text).to_owned())
    }

    /// Whether the value is an empty node or an empty object, which does not hide the keys below
    /// it.
    pub(super) fn is_blank(&self) -> bool {
        match self {
            Self::Text(_) => self.trimmed().is_ok_and(|text| text.is_empty()),
            Self::Json(value) => value.is_object(),
        }
    }

    pub(super) fn to_bool(&self) -> Result<bool, MergeError> {
        match &*self.to_text()?.trim().to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(MergeError::custom("expected true or false")),
        }
    }

    /// Infers a JSON value for `deserialize_any`. Text becomes a number only if it round-trips,
    /// which `007` and `1.10` do not.
    pub(super) fn infer_value(&self) -> Result<Value, MergeError> {
        if let Self::Json(value) = self {
            return Ok(value.clone());
        }
        let text = self.to_text()?;
        let lowercase = self.to_text()?.to_ascii_lowercase();
        let value = serde_json::from_str::<Value>(&lowercase)
            .ok()
            .filter(|value| value.is_boolean() || value.is_number());
        Ok(value
            .filter(|value| {
                serde_json::to_string(value).is_ok_and(|formatted| formatted == lowercase)
            })
            .unwrap_or(text.into()))
    }

    /// Parses a JSON array, or comma-separated text.
    pub(super) fn to_list(&self) -> Result<Vec<Self>, MergeError> {
        let text = match self {
            Self::Json(Value::Array(_)) => return Ok(Vec::new()),
            _ => self.trimmed()?,
        };
        if text.starts_with('[') && text.ends_with(']') {
            let items = serde_json::from_str::<Vec<Value>>(&text).map_err(|_| {
                MergeError::custom("the value is in brackets, but is not a JSON array")
            })?;
            return Ok(items.into_iter().map(Self::Json).collect());
        }
        Ok(self
            .to_text()?
            .split_terminator(',')
            .map(|item| Self::Text(item.as_bytes().into()))
            .collect())
    }
}

fn not_utf8_error(data: &[u8]) -> MergeError {
    let error =
        zk_recipes_core::Error::new(ErrorKind::InvalidData, "decode", "the value is not UTF-8");
    MergeError::custom(error.with_gzip_hint(data).cause_text())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gzip_value_suggests_the_compressed_option() {
        let error = Content::Text([0x1f, 0x8b, 8].into()).to_text().unwrap_err();
        assert!(error.to_string().contains("`compressed`"), "{error}");
    }
}
