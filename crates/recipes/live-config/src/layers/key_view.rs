//! The settings of all layers for one key and its descendants, and the rules of precedence.

use std::collections::BTreeMap;

use serde::de::{DeserializeSeed, Error};
use serde_json::Value;

use super::content::Content;
use super::merge_error::MergeError;
use super::setting::{Origin, Segment, SegmentKind, Setting, find_matching_name};

/// Limits the recursion of decoding, so that a deep key cannot overflow the stack.
const MAX_DEPTH: usize = 128;

/// A setting at or below the view's key.
#[derive(Clone, Copy)]
struct Entry<'a> {
    setting: &'a Setting,
    /// The segments of the setting's key that are below the view's key.
    suffix: &'a [Segment],
}

#[derive(Clone, Default)]
pub(super) struct KeyView<'a> {
    key: String,
    depth: usize,
    /// In order of increasing precedence.
    entries: Vec<Entry<'a>>,
}

impl<'a> KeyView<'a> {
    pub(super) fn new(settings: &'a [Setting]) -> Self {
        Self {
            entries: settings
                .iter()
                .map(|setting| Entry { setting, suffix: &setting.key })
                .collect(),
            ..Self::default()
        }
    }

    /// Decodes this key, and adds its location to an error.
    pub(super) fn decode<'de, S: DeserializeSeed<'de>>(
        &self,
        seed: S,
    ) -> Result<S::Value, MergeError> {
        let value = if self.depth > MAX_DEPTH {
            Err(MergeError::custom(format_args!("the key has over {MAX_DEPTH} parts")))
        } else {
            seed.deserialize(self)
        };
        value.map_err(|error| self.annotate(error))
    }

    pub(super) fn annotate(&self, error: MergeError) -> MergeError {
        error.with_location(&self.key, self.origin())
    }

    /// The top layer: the one of highest precedence that sets this key or a descendant.
    pub(super) fn origin(&self) -> Option<&'a Origin> {
        self.entries.last().map(|entry| &entry.setting.origin)
    }

    fn top_layer_entries(&self) -> impl Iterator<Item = Entry<'a>> {
        let precedence = self.origin().map(|origin| origin.precedence);
        self.entries
            .iter()
            .copied()
            .filter(move |entry| Some(entry.setting.origin.precedence) == precedence)
    }

    /// The top layer's value for exactly this key.
    pub(super) fn value(&self) -> Result<&'a Content, MergeError> {
        let mut values = self
            .top_layer_entries()
            .filter(|entry| entry.suffix.is_empty())
            .map(|entry| &entry.setting.content);
        let value = values
            .next()
            .ok_or_else(|| MergeError::custom("expected a value, found only nested keys"))?;
        if values.any(|other| other.to_text().ok() != value.to_text().ok()) {
            return Err(MergeError::custom(
                "the key is set twice, with different spellings and values",
            ));
        }
        Ok(value)
    }

    /// The effective settings below this key. A layer that sets the key to a scalar or a list hides
    /// the nested settings of earlier layers.
    fn nested_entries(&self) -> Vec<Entry<'a>> {
        let mut nested_entries = Vec::new();
        for layer in
            self.entries.chunk_by(|a, b| a.setting.origin.precedence == b.setting.origin.precedence)
        {
            let is_list = layer.iter().any(|entry| {
                entry.suffix.first().is_some_and(|name| name.kind == SegmentKind::Index)
            });
            if is_list
                || (layer.iter().all(|entry| entry.suffix.is_empty())
                    && layer.iter().any(|entry| !entry.setting.content.is_blank()))
            {
                nested_entries.clear();
            }
            nested_entries.extend(layer.iter().filter(|entry| !entry.suffix.is_empty()));
        }
        nested_entries
    }

    /// Whether it can be decoded as a map: it has nested keys, or its value is blank.
    pub(super) fn is_map(&self) -> bool {
        self.has_keys() || self.top_layer_entries().all(|entry| entry.setting.content.is_blank())
    }

    pub(super) fn has_keys(&self) -> bool {
        !self.nested_entries().is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn is_list(&self) -> bool {
        self.has_keys()
            && self.nested_entries().iter().all(|entry| entry.suffix[0].kind == SegmentKind::Index)
    }

    /// Whether an optional value is `None`: the top layer has `null` or an empty node.
    pub(super) fn is_unset(&self) -> bool {
        !self.has_keys()
            && self.top_layer_entries().all(|entry| match &entry.setting.content {
                Content::Json(value) => *value == Value::Null,
                text => text.is_blank(),
            })
    }

    /// The child keys. With `fields`, different spellings of one field are merged.
    pub(super) fn children(&self, fields: Option<&[&str]>) -> BTreeMap<String, Self> {
        self.group_by_child(self.nested_entries(), fields)
    }

    fn group_by_child(
        &self,
        entries: Vec<Entry<'a>>,
        fields: Option<&[&str]>,
    ) -> BTreeMap<String, Self> {
        let mut children = BTreeMap::<String, Self>::new();
        for Entry { setting, suffix } in entries {
            let joined = |count: usize| {
                Vec::from_iter(suffix[..count].iter().map(|name| &*name.text)).join(".")
            };
            let name_length = 1 + suffix[1..]
                .iter()
                .take_while(|name| name.kind == SegmentKind::Continuation)
                .count();
            // A field's own name can have dots.
            let field = |fields: &[&str]| {
                (1..=suffix.len().min(MAX_DEPTH)).find_map(|count| {
                    Some((count, find_matching_name(&joined(count), fields)?.to_owned()))
                })
            };
            let (count, name) =
                fields.and_then(field).unwrap_or_else(|| (name_length, joined(name_length)));
            let key = format!("{}.{}", self.key, joined(count)).trim_start_matches('.').to_owned();
            let child = children.entry(name).or_default();
            child.key = key;
            child.depth = self.depth + 1;
            child.entries.push(Entry { setting, suffix: &suffix[count..] });
        }
        children
    }

    pub(super) fn child(&self, name: &Segment) -> Option<Self> {
        self.children(Some(&[&name.text])).remove(&name.text)
    }

    /// The child keys that the top layer sets, each with the settings of all layers.
    pub(super) fn top_layer_children(&self, fields: &[&str]) -> BTreeMap<String, Self> {
        let mut children = self.children(Some(fields));
        let precedence = self.origin().map(|origin| origin.precedence);
        children.retain(|_, child| child.origin().map(|origin| origin.precedence) == precedence);
        children
    }

    /// Passes a list's items to `read`. Lists are not merged: only the top layer's items are used.
    pub(super) fn with_items<T>(
        &self,
        read: impl FnOnce(Vec<KeyView<'_>>) -> Result<T, MergeError>,
    ) -> Result<T, MergeError> {
        let mut entries =
            Vec::from_iter(self.top_layer_entries().filter(|entry| !entry.suffix.is_empty()));
        let mut settings = Vec::new();
        if let (true, Some(origin)) = (entries.is_empty(), self.origin()) {
            for (index, item) in self.value()?.to_list()?.into_iter().enumerate() {
                let key = vec![Segment { text: index.to_string(), kind: SegmentKind::Index }];
                match item {
                    Content::Json(value) => Setting::flatten(&value, key, origin, &mut settings),
                    content => settings.push(Setting { key, content, origin: origin.clone() }),
                }
            }
            entries = KeyView::new(&settings).entries;
        }
        let list: &KeyView<'_> = self;
        let mut children = list.group_by_child(entries, None);
        let items = Option::<Vec<_>>::from_iter(
            (0..children.len()).map(|index| children.remove(&index.to_string())),
        );
        read(items.ok_or_else(|| {
            MergeError::custom("expected a list, whose keys are numbered from 0 with no gap")
        })?)
    }
}
