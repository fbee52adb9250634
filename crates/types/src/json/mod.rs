//! JSON support: `text` encodes and decodes values, and `patch` updates a stored document.

mod patch;
mod text;

pub use self::patch::change_json;
pub use self::text::{encode_json_write, from_json, to_json};
