//! Updating a stored document through a type that declares only some of its fields.
//!
//! The value is serialized before and after the change, and the difference is applied to the stored
//! document. Every unchanged part keeps its text, so no number loses digits.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use super::text::{from_json, to_json};
use crate::{Error, ErrorKind, Result};

/// Decodes `stored` with `decode` and passes the value to `change`. Returns the new value and the
/// patched document, which keeps the fields that `T` does not declare, or `None` if `change`
/// returns `None`.
///
/// # Errors
/// `InvalidData` if a value cannot be decoded or encoded, or if the patched document does not
/// decode to the new value.
pub fn change_json<T: Serialize>(
    stored: &[u8],
    decode: impl Fn(&[u8]) -> Result<T>,
    change: impl FnOnce(T) -> Option<T>,
) -> Result<Option<(T, Vec<u8>)>> {
    let old = decode(stored)?;
    let before = to_json(&old)?;
    let Some(new) = change(old) else { return Ok(None) };
    let after = to_json(&new)?;
    let [stored, before, after] = [stored, &before, &after].map(from_json::<Box<RawValue>>);
    let stored = stored?;
    let before = before?;
    let after = after?;

    // A set can serialize in any order, so this comparison ignores the order of array elements.
    let round_trip = |text: &str| {
        let encoded = from_json::<Box<RawValue>>(&to_json(&decode(text.as_bytes())?)?)?;
        Ok::<_, Error>(canonicalize(&encoded, true))
    };
    let expected = round_trip(after.get())?;
    // The elements of a set cannot be matched by index. If the first attempt fails for that reason,
    // the second replaces each changed array as a whole.
    for match_elements in [true, false] {
        let document = Patch { match_elements }.apply(&stored, &before, &after);
        if round_trip(&document).is_ok_and(|actual| actual == expected) {
            return Ok(Some((new, document.into_bytes())));
        }
    }
    let cause = "the patched JSON does not deserialize to the updated value; a changed field may \
                 be stored under a `#[serde(alias)]` name. Use `set_json`";
    Err(Error::new(ErrorKind::InvalidData, "update", cause))
}

#[derive(Clone, Copy)]
struct Patch {
    /// Whether the elements of a changed array are matched with stored ones, so that they keep
    /// their unknown fields.
    match_elements: bool,
}

impl Patch {
    /// Returns the text of `stored` with the difference between `before` and `after` applied.
    fn apply(self, stored: &RawValue, before: &RawValue, after: &RawValue) -> String {
        if is_equivalent(before, after) {
            return stored.get().to_owned();
        }
        match ([stored, before, after].map(parse_object), [stored, before, after].map(parse_array))
        {
            ([Some(stored), Some(before), Some(after)], _) => {
                self.patch_object(stored, before, after)
            }
            (_, [Some(stored), Some(before), Some(after)])
                if self.match_elements && stored.len() == before.len() =>
            {
                self.patch_array(&stored, &before, &after)
            }
            _ => after.get().to_owned(),
        }
    }

    fn patch_object(self, stored: Fields<'_>, before: Fields<'_>, after: Fields<'_>) -> String {
        let [old_fields, new_fields] = [&before, &after].map(|fields| {
            HashMap::<_, _>::from_iter(fields.iter().map(|(key, value)| (key, *value)))
        });
        let kept = stored.iter().filter_map(|(key, stored)| {
            match (old_fields.get(key), new_fields.get(key)) {
                (Some(before), Some(after)) => Some((key, self.apply(stored, before, after))),
                (None, Some(after)) => Some((key, after.get().to_owned())),
                (Some(_), None) => None,
                (None, None) => Some((key, stored.get().to_owned())),
            }
        });
        // A field that is not stored decodes to its default. It is added only if it has changed.
        let stored_keys = HashSet::<_>::from_iter(stored.iter().map(|(key, _)| key));
        let added = after.iter().filter(|(key, after)| {
            !stored_keys.contains(key)
                && old_fields.get(key).is_none_or(|before| !is_equivalent(before, after))
        });
        format_object(kept.chain(added.map(|(key, after)| (key, after.get().to_owned()))))
    }

    /// An unchanged element keeps its stored text at whatever index it has moved to. An element
    /// that was edited at its index is patched, provided that the array's length is unchanged.
    fn patch_array(
        self,
        stored: &[&RawValue],
        before: &[&RawValue],
        after: &[&RawValue],
    ) -> String {
        let is_unmoved: Vec<_> = after
            .iter()
            .enumerate()
            .map(|(index, element)| {
                before.get(index).is_some_and(|old| is_equivalent(old, element))
            })
            .collect();
        let mut unmatched = HashMap::<_, VecDeque<_>>::new();
        for (index, element) in
            before.iter().enumerate().filter(|(index, _)| is_unmoved.get(*index) != Some(&true))
        {
            unmatched.entry(canonicalize(element, false)).or_default().push_back(index);
        }
        let find_old_index = |(index, element): (usize, &&RawValue)| {
            if is_unmoved[index] {
                Some(index)
            } else {
                unmatched.get_mut(&canonicalize(element, false))?.pop_front()
            }
        };
        let old_indexes: Vec<_> = after.iter().enumerate().map(find_old_index).collect();
        let edited = HashSet::<_>::from_iter(unmatched.into_values().flatten());
        let format_element = |(index, old_index): (usize, Option<usize>)| match old_index {
            Some(old_index) => stored[old_index].get().to_owned(),
            None if before.len() == after.len() && edited.contains(&index) => {
                self.apply(stored[index], before[index], after[index])
            }
            None => after[index].get().to_owned(),
        };
        format_array(old_indexes.into_iter().enumerate().map(format_element).collect())
    }
}

/// Whether two values differ only in whitespace and in the order of object fields.
fn is_equivalent(left: &RawValue, right: &RawValue) -> bool {
    left.get() == right.get() || canonicalize(left, false) == canonicalize(right, false)
}

/// Returns the text with each object's fields sorted, and each array's elements too if
/// `sort_elements` is set.
fn canonicalize(value: &RawValue, sort_elements: bool) -> String {
    if let Some(fields) = parse_object(value) {
        let fields = fields.iter().map(|(key, value)| (key, canonicalize(value, sort_elements)));
        format_object(BTreeMap::from_iter(fields).into_iter())
    } else if let Some(elements) = parse_array(value) {
        let mut elements: Vec<_> =
            elements.into_iter().map(|element| canonicalize(element, sort_elements)).collect();
        if sort_elements {
            elements.sort_unstable();
        }
        format_array(elements)
    } else {
        value.get().to_owned()
    }
}

fn format_object<'a>(fields: impl Iterator<Item = (&'a String, String)>) -> String {
    let fields =
        fields.map(|(key, value)| format!("{}:{value}", serde_json::Value::from(key.as_str())));
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}

fn format_array(elements: Vec<String>) -> String {
    format!("[{}]", elements.join(","))
}

fn parse_array(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

/// An object's fields, in document order.
type Fields<'a> = Vec<(String, &'a RawValue)>;

fn parse_object(value: &RawValue) -> Option<Fields<'_>> {
    serde_json::Deserializer::from_str(value.get()).deserialize_map(FieldsVisitor).ok()
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests;
