//! Which exports a consumer would call.

use super::export::Export;

/// The consumer's settings. Empty means that one is not set.
#[derive(Debug, Default)]
pub(super) struct Selection {
    pub(super) protocol: String,
    pub(super) group: String,
    pub(super) version: String,
    pub(super) tag: String,
}

impl Selection {
    pub(super) fn accepts(&self, export: &Export) -> bool {
        let is_true = |key: &str| export.parameter(key).eq_ignore_ascii_case("true");
        let has_protocol = match self.protocol.trim() {
            // An extra protocol on the same port is selected only when it is requested.
            "" => !is_true("isExtra"),
            requested => is_listed(requested, &export.protocol),
        };
        has_protocol
            && is_listed(&self.group, export.parameter("group"))
            && is_listed(&self.version, export.parameter("version"))
            && (export.parameter("enabled").is_empty() || is_true("enabled"))
            && !is_true("disabled")
    }

    pub(super) fn keep_tagged(&self, exports: &mut Vec<Export>) {
        let tag = Some(self.tag.trim())
            .filter(|tag| exports.iter().any(|export| export.parameter("dubbo.tag") == *tag));
        exports.retain(|export| export.parameter("dubbo.tag") == tag.unwrap_or(""));
    }
}

fn is_listed(requested: &str, value: &str) -> bool {
    requested.split(',').map(str::trim).any(|requested| requested == "*" || requested == value)
}
