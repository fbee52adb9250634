//! A setting is one layer's value for one key.

use serde_json::Value;
use zk_recipes_core::ZPath;

use super::content::Content;

#[derive(Clone, Debug)]
pub(super) struct Origin {
    /// A higher precedence overrides a lower one.
    pub(super) precedence: usize,
    /// `None` for the defaults.
    pub(super) layer: Option<ZPath>,
}

/// One segment of a key.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) text: String,
    pub(super) kind: SegmentKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SegmentKind {
    Field,
    /// An index in a list.
    Index,
    /// A segment that follows a dot in a document's key. In a map, both segments form one key.
    Continuation,
}

pub(super) struct Setting {
    pub(super) key: Vec<Segment>,
    pub(super) content: Content,
    pub(super) origin: Origin,
}

impl Setting {
    pub(super) fn flatten(
        value: &Value,
        key: Vec<Segment>,
        origin: &Origin,
        settings: &mut Vec<Self>,
    ) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                for (field, value) in fields {
                    let kinds = [SegmentKind::Field]
                        .into_iter()
                        .chain(std::iter::repeat(SegmentKind::Continuation));
                    let segments = field
                        .split('.')
                        .zip(kinds)
                        .map(|(text, kind)| Segment { text: text.to_owned(), kind });
                    Self::flatten(
                        value,
                        key.iter().cloned().chain(segments).collect(),
                        origin,
                        settings,
                    );
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    let name = Segment { text: index.to_string(), kind: SegmentKind::Index };
                    Self::flatten(
                        item,
                        key.iter().cloned().chain([name]).collect(),
                        origin,
                        settings,
                    );
                }
            }
            _ => settings.push(Self {
                key,
                content: Content::Json(value.clone()),
                origin: origin.clone(),
            }),
        }
    }
}

/// Splits a key as Spring does: at slashes and dots, except within brackets, which contain an index
/// or a map key.
pub(super) fn parse_key(key: &str) -> Vec<Segment> {
    let mut segments = Vec::new();
    for piece in key.split_inclusive(']') {
        let (plain, bracketed) =
            piece.strip_suffix(']').and_then(|piece| piece.split_once('[')).unwrap_or((piece, ""));
        let kind = if bracketed.parse::<usize>().is_ok() {
            SegmentKind::Index
        } else {
            SegmentKind::Field
        };
        let all = plain
            .split(['/', '.'])
            .map(|text| (text, SegmentKind::Field))
            .chain([(bracketed, kind)]);
        segments.extend(
            all.filter(|(text, _)| !text.is_empty())
                .map(|(text, kind)| Segment { text: text.to_owned(), kind }),
        );
    }
    segments
}

/// `max-size`, `max_size` and `maxSize` are one name.
pub(super) fn is_same_name(a: &str, b: &str) -> bool {
    fn normalize(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| !"-_".contains(*letter)).flat_map(char::to_lowercase)
    }
    normalize(a).eq(normalize(b))
}

/// Returns the entry of `names` that matches `text`. An exact match is preferred.
pub(super) fn find_matching_name<'a>(text: &str, names: &[&'a str]) -> Option<&'a str> {
    names
        .iter()
        .find(|name| **name == text)
        .or_else(|| names.iter().find(|name| is_same_name(name, text)))
        .copied()
}
