//! How each of Curator's queues names and orders its items.

use std::borrow::Cow;
use std::time::Duration;

use super::frame::{decode_frame, encode_frame};
use super::timestamp::{to_stored_millis, unix_time_now};

/// Which of Curator's queues a [`Queue`](crate::Queue) shares its znode with. All users of a path must
/// choose the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueLayout {
    /// `SimpleDistributedQueue`: first in, first out, and each node holds an item's bytes as they are.
    #[default]
    Simple,
    /// `DistributedQueue`: first in, first out.
    Distributed,
    /// `DistributedPriorityQueue`: the lowest [priority number](crate::Queue::put_with_priority) first.
    #[doc(alias = "DistributedPriorityQueue")]
    Priority,
    /// `DistributedDelayQueue`: each item [at its time](crate::Queue::put_at), the earliest first.
    #[doc(alias = "DistributedDelayQueue")]
    Delay,
    /// `DistributedIdQueue`: first in, first out, and an item can be [removed](crate::Queue::remove) by its id.
    #[doc(alias = "DistributedIdQueue")]
    Id,
}

const SIMPLE_PREFIX: &str = "qn-";
const FRAMED_PREFIX: &str = "queue-";

/// The length of a priority in a name: a sign digit and eight hexadecimal digits.
const PRIORITY_LENGTH: usize = 9;
/// The server pads sequence numbers to this length.
const MIN_SEQUENCE_LENGTH: usize = 10;

/// The order of the items in a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SortKey {
    /// The encoded priority, or the due time in milliseconds. It is 0 in the other layouts.
    rank: u64,
    /// The server's counter overflows to negative numbers. They are cast to unsigned, and so sort last.
    pub(crate) sequence: u64,
}

/// The variable parts of an item's name.
struct NameParts<'a> {
    /// The priority, due time or id. It may be empty.
    label: &'a str,
    sequence: &'a str,
}

impl QueueLayout {
    /// Returns true if a new item can sort before existing ones.
    pub(crate) fn is_ranked(self) -> bool {
        matches!(self, Self::Priority | Self::Delay)
    }

    /// Returns the name prefix for an item that is put without a priority, due time or id.
    pub(crate) fn default_prefix(self) -> String {
        match self {
            Self::Simple => SIMPLE_PREFIX.to_owned(),
            Self::Distributed | Self::Id => FRAMED_PREFIX.to_owned(),
            Self::Priority => format_priority_prefix(0),
            // The stored time is rounded up, and this item must be due immediately.
            Self::Delay => {
                format_due_time_prefix(unix_time_now().saturating_sub(Duration::from_millis(1)))
            }
        }
    }

    /// Returns `None` if `name` is not the name of an item.
    pub(crate) fn parse_sort_key(self, name: &str) -> Option<SortKey> {
        let NameParts { label, sequence } = self.split_name(name)?;
        let rank = if self.is_ranked() { u64::from_str_radix(label, 16).unwrap_or(0) } else { 0 };
        let parse_negative = || Some(sequence.parse::<i32>().ok()?.cast_unsigned().into());
        Some(SortKey { rank, sequence: sequence.parse().ok().or_else(parse_negative)? })
    }

    pub(crate) fn is_item_name(self, name: &str) -> bool {
        self.parse_sort_key(name).is_some()
    }

    /// Returns the Unix time from which the item with `sort_key` may be delivered.
    pub(crate) fn due_time(self, sort_key: SortKey) -> Duration {
        Duration::from_millis(if self == Self::Delay { sort_key.rank } else { 0 })
    }

    /// Returns `name` without its sequence number.
    pub(crate) fn parse_prefix(self, name: &str) -> &str {
        self.split_name(name).and_then(|parts| name.strip_suffix(parts.sequence)).unwrap_or(name)
    }

    pub(crate) fn parse_id(self, name: &str) -> Option<&str> {
        self.split_name(name)
            .map(|parts| parts.label)
            .filter(|id| self == Self::Id && !id.is_empty())
    }

    /// Returns the data of a node that contains only `item`.
    pub(crate) fn encode_item(self, item: &[u8]) -> Cow<'_, [u8]> {
        if self == Self::Simple { item.into() } else { encode_frame(&[item]).into() }
    }

    /// Returns the items in a node's `data`, or `None` if its frame is malformed.
    pub(crate) fn decode_items(self, data: &[u8]) -> Option<Vec<&[u8]>> {
        if self == Self::Simple { Some(vec![data]) } else { decode_frame(data) }
    }

    fn split_name(self, name: &str) -> Option<NameParts<'_>> {
        let suffix =
            name.strip_prefix(if self == Self::Simple { SIMPLE_PREFIX } else { FRAMED_PREFIX })?;
        let (label, sequence) = match suffix.strip_prefix('|') {
            _ if self == Self::Simple => ("", suffix),
            Some(labelled) => labelled.split_once('|')?,
            None if suffix.len() >= PRIORITY_LENGTH + MIN_SEQUENCE_LENGTH => {
                suffix.split_at_checked(PRIORITY_LENGTH)?
            }
            None => ("", suffix),
        };
        (sequence.len() >= MIN_SEQUENCE_LENGTH).then_some(NameParts { label, sequence })
    }
}

/// A negative `priority` starts with 0 and any other with 1, so that the names sort lexicographically.
pub(crate) fn format_priority_prefix(priority: i32) -> String {
    format!("{FRAMED_PREFIX}{}{priority:08X}", u8::from(priority >= 0))
}

/// Caps `due_time` at `i64::MAX` milliseconds, because Curator parses it as a signed `long`.
pub(crate) fn format_due_time_prefix(due_time: Duration) -> String {
    format!("{FRAMED_PREFIX}|{:08X}|", to_stored_millis(due_time).min(i64::MAX.cast_unsigned()))
}

pub(crate) fn format_id_prefix(id: &str) -> String {
    format!("{FRAMED_PREFIX}|{}|", id.replace(['/', '|'], "_"))
}

#[cfg(test)]
mod tests {
    use super::QueueLayout::{Delay, Distributed, Id, Priority, Simple};
    use super::*;

    #[test]
    fn prefixes_match_curators() {
        for (actual, expected) in [
            (Simple.default_prefix(), "qn-"),
            (Distributed.default_prefix(), "queue-"),
            (Priority.default_prefix(), "queue-100000000"),
            (format_priority_prefix(-1), "queue-0FFFFFFFF"),
            (format_due_time_prefix(Duration::from_micros(254_001)), "queue-|000000FF|"),
            (format_due_time_prefix(Duration::MAX), "queue-|7FFFFFFFFFFFFFFF|"),
            (format_id_prefix("a/b|c"), "queue-|a_b_c|"),
        ] {
            assert_eq!(actual, expected);
        }
    }

    #[test]
    fn an_item_name_splits_into_prefix_id_and_sequence_number() {
        for (layout, name, prefix, id, sequence) in [
            (Simple, "qn-0000000007", "qn-", None, 7),
            (Simple, "qn--2147483648", "qn-", None, 1 << 31),
            (Priority, "queue-1000000050000000007", "queue-100000005", None, 7),
            (Delay, "queue-|FF|0000000007", "queue-|FF|", None, 7),
            (Id, "queue-|a|0000000007", "queue-|a|", Some("a"), 7),
            (Id, "queue-0000000007", "queue-", None, 7),
        ] {
            assert_eq!(layout.parse_prefix(name), prefix);
            assert_eq!(layout.parse_id(name), id, "{name}");
            assert_eq!(layout.parse_sort_key(name).unwrap().sequence, sequence, "{name}");
        }
    }

    #[test]
    fn other_names_are_not_items() {
        for (layout, name) in [
            (Simple, "claims"),
            (Simple, "qn-000000007"),
            (Simple, "qn-000000000x"),
            (Simple, "queue-0000000007"),
            (Id, "queue-|0000000007"),
            (Priority, "queue-10000000é0000000007"),
        ] {
            assert!(layout.parse_sort_key(name).is_none(), "{name}");
        }
    }

    #[test]
    fn priority_sorts_before_the_sequence_number() {
        let names = [(i32::MIN, 9), (-1, 8), (0, 6), (0, 7), (1, 5), (i32::MAX, 4)].map(
            |(priority, sequence)| format!("{}{sequence:010}", format_priority_prefix(priority)),
        );
        let sort_keys = names.map(|name| Priority.parse_sort_key(&name).unwrap());
        assert!(sort_keys.is_sorted_by(|left, right| left < right));
    }
}
