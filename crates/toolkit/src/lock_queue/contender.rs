//! The names of contenders' nodes. They are a stored format, and the same as Curator's.

/// The name prefixes before the sequence number in Curator's locks and latches, and in kazoo's locks.
/// go-zookeeper uses the first.
const KNOWN_MARKERS: [&str; 6] =
    ["lock-", "__READ__", "__WRIT__", "latch-", "__lock__", "__rlock__"];

/// One sequential child of a [`WaitingLine`](crate::WaitingLine)'s parent znode. Contenders sort by
/// their sequence numbers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contender {
    pub(super) sequence: i64,
    name: String,
    /// The byte range of the marker in `name`.
    marker_start: usize,
    marker_end: usize,
}

impl Contender {
    /// Returns `None` unless `name` ends in `own_marker` or a known marker, followed by a sequence number.
    pub(super) fn parse(name: String, own_marker: &str) -> Option<Self> {
        let (sequence, marker_range) =
            [own_marker].iter().chain(&KNOWN_MARKERS).find_map(|marker| {
                let (head, digits) =
                    name.rsplit_once(marker).filter(|(_, digits)| digits.len() >= 10)?;
                Some((digits.parse().ok()?, head.len()..head.len() + marker.len()))
            })?;
        Some(Self {
            sequence,
            name,
            marker_start: marker_range.start,
            marker_end: marker_range.end,
        })
    }

    /// The name of its node.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The node name prefix directly before the sequence number, which identifies the kind of contender, such as
    /// `lock-` or `__READ__`.
    #[doc(alias = "prefix")]
    pub fn marker(&self) -> &str {
        &self.name[self.marker_start..self.marker_end]
    }
}

/// The result of a lock predicate, which [`WaitingLine::admission`](crate::WaitingLine::admission) sets: whether a
/// contender has acquired the lock, or what it must wait for.
#[doc(alias = "PredicateResults", alias = "lock predicate")]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Admission<'a> {
    /// The contender has acquired the lock.
    Now,
    /// Evaluate the predicate again when this predecessor is deleted. Only its node is watched. [`after`](Self::after)
    /// creates it.
    #[non_exhaustive]
    After(&'a Contender),
    /// Evaluate the predicate again when the child list changes. Every such waiter lists the queue after each change,
    /// so prefer [`After`](Self::After) where one contender can be named.
    AfterAny,
}

impl<'a> Admission<'a> {
    /// Creates an [`After`](Self::After): wait until the node of `contender` has been deleted.
    pub fn after(contender: &'a Contender) -> Self {
        Self::After(contender)
    }
}

impl<'a> From<Option<&'a Contender>> for Admission<'a> {
    /// Returns `After` for `Some`, and `Now` for `None`.
    fn from(blocker: Option<&'a Contender>) -> Self {
        blocker.map_or(Self::Now, Self::After)
    }
}
