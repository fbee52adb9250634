//! The template from which an instance's URI is built, as in Curator's `UriSpec`.

use serde::Serialize;

#[derive(Clone, Default, PartialEq, Serialize)]
pub(crate) struct UriSpec {
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Part {
    pub(crate) value: String,
    pub(crate) variable: bool,
}

/// Trims as Java's `String.trim` does.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|character| character <= ' ')
}

impl UriSpec {
    /// An unmatched brace is literal text.
    pub(crate) fn parse(pattern: &str) -> Self {
        let mut parts = Vec::new();
        for piece in pattern.split_inclusive('}') {
            let (text, name) = piece
                .strip_suffix('}')
                .and_then(|piece| piece.rsplit_once('{'))
                .unwrap_or((piece, ""));
            parts.extend(
                (!text.is_empty()).then(|| Part { value: text.to_owned(), variable: false }),
            );
            parts.extend(
                (!name.is_empty()).then(|| Part { value: trim(name).to_owned(), variable: true }),
            );
        }
        Self { parts }
    }

    /// The text that [`parse`](Self::parse) takes.
    pub(crate) fn pattern(&self) -> String {
        let format_part = |part: &Part| {
            if part.variable { format!("{{{}}}", part.value) } else { part.value.clone() }
        };
        self.parts.iter().map(format_part).collect()
    }

    /// Replaces each variable by its value.
    pub(crate) fn build(&self, value_of: impl Fn(&str) -> String) -> String {
        let expand_part =
            |part: &Part| if part.variable { value_of(&part.value) } else { part.value.clone() };
        self.parts.iter().map(expand_part).collect()
    }
}
