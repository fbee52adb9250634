//! Reading and writing JSON text.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use crate::error::ErrorExt;
use crate::user_code::{redact_message, run_user_code};
use crate::{Error, ErrorKind, Result, ZPath};

/// Decodes a value. A leading byte order mark is ignored.
///
/// # Errors
/// `InvalidData`. The message names the field. Only the error's source quotes the data.
pub fn from_json<T: DeserializeOwned>(data: &[u8]) -> Result<T> {
    let invalid = |message: &str| Error::new(ErrorKind::InvalidData, "decode", message);
    let text = str::from_utf8(data)
        .map_err(|cause| invalid(&format!("the data is not UTF-8: {cause}")).with_gzip_hint(data));
    let text = text?.trim_start_matches('\u{feff}');
    if text.is_empty() {
        return Err(invalid("expected JSON, but the data is empty"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|cause| {
        let mut message = redact_message(cause.inner());
        if cause.path().iter().any(|segment| !matches!(segment, Segment::Unknown)) {
            let field = cause.path().to_string();
            message += &format!(", in the field `{}`", field.trim_end_matches(".?").escape_debug());
        }
        invalid(&message).with_distinct_source(cause.into_inner().into())
    })?;
    json.end()
        .map_err(|cause| invalid(&redact_message(&cause)).with_distinct_source(cause.into()))?;
    Ok(value)
}

/// Encodes a value. An error or a panic in its serializer is `InvalidData`.
pub fn to_json<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    run_user_code("encode", "serializer", || Ok(serde_json::to_vec(value)?))
}

/// Validates `path` and encodes `value` for a write. A request reports an invalid path when it is
/// awaited, so an encoding error is returned as the path's error.
pub fn encode_json_write<T: Serialize + ?Sized>(path: &str, value: &T) -> (Result<ZPath>, Vec<u8>) {
    match to_json(value) {
        Ok(data) => (ZPath::new(path), data),
        Err(error) => (Err(error.with_path(path)), Vec::new()),
    }
}

#[cfg(test)]
mod tests;
