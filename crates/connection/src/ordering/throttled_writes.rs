//! The writes that a server has throttled, until it is known whether they may be retried.
//!
//! Later writes may be in flight behind a throttled one. If the server runs one of them on a related
//! path, a retry would apply out of order.

use std::collections::{HashSet, VecDeque};

use super::path_index::{PathAccesses, PathIndex};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RetryDecision {
    Retry,
    /// The server has run a later write on a related path.
    Overtaken,
}

struct UndecidedWrite<T> {
    sequence: u64,
    /// The reply count at which every request that was in flight behind it has been answered.
    decided_at: u64,
    request: T,
}

/// `T` is what the caller needs to retry or fail a write.
pub(crate) struct ThrottledWrites<T> {
    undecided: VecDeque<UndecidedWrite<T>>,
    /// The undecided writes that have not been overtaken.
    index: PathIndex,
    overtaken: HashSet<u64>,
}

impl<T> ThrottledWrites<T> {
    pub(crate) fn new() -> Self {
        Self { undecided: VecDeque::new(), index: PathIndex::default(), overtaken: HashSet::new() }
    }

    /// Adds a throttled write, which is decided once the connection has received `decided_at` replies.
    pub(crate) fn add(
        &mut self,
        sequence: u64,
        accesses: PathAccesses,
        decided_at: u64,
        request: T,
    ) {
        self.index.insert(sequence, accesses);
        self.undecided.push_back(UndecidedWrite { sequence, decided_at, request });
    }

    /// Records that the server has run or refused the write `sequence`.
    pub(crate) fn handle_reply(
        &mut self,
        sequence: u64,
        get_accesses: impl FnOnce() -> PathAccesses,
    ) {
        if self.index.is_empty() {
            return;
        }
        for earlier in Vec::from_iter(self.index.find_conflicts(&get_accesses(), 0..sequence)) {
            self.index.remove(earlier);
            self.overtaken.insert(earlier);
        }
    }

    /// Removes the oldest write, if it is decided after `reply_count` replies.
    pub(crate) fn pop_decided(&mut self, reply_count: u64) -> Option<(T, RetryDecision)> {
        let write = self.undecided.pop_front_if(|write| write.decided_at <= reply_count)?;
        self.index.remove(write.sequence);
        let is_overtaken = self.overtaken.remove(&write.sequence);
        Some((
            write.request,
            if is_overtaken { RetryDecision::Overtaken } else { RetryDecision::Retry },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::RetryDecision::*;
    use super::*;
    use crate::proto::Access;
    use crate::proto::test_support::parse_path;

    fn change_of(path: &str) -> PathAccesses {
        vec![(parse_path(path), Access::Change)]
    }

    #[test]
    fn write_is_overtaken_only_by_a_later_write_on_a_related_path() {
        for (answered_sequence, answered_path, expected) in [
            (6, "/a/b", Overtaken),
            (6, "/a", Overtaken),
            (6, "/a/b/c", Overtaken),
            (6, "/a/c", Retry),
            (4, "/a/b", Retry),
        ] {
            let mut writes = ThrottledWrites::new();
            writes.add(5, change_of("/a/b"), 2, ());
            writes.handle_reply(answered_sequence, || change_of(answered_path));
            assert_eq!(writes.pop_decided(2), Some(((), expected)), "{answered_path}");
        }
    }

    #[test]
    fn write_is_undecided_until_the_requests_behind_it_are_answered() {
        let mut writes = ThrottledWrites::new();
        writes.add(1, change_of("/a"), 3, "first");
        writes.add(2, change_of("/a"), 5, "second");

        assert_eq!(writes.pop_decided(2), None);
        assert_eq!(writes.pop_decided(3), Some(("first", Retry)));
        assert_eq!(writes.pop_decided(4), None);
        assert_eq!(writes.pop_decided(u64::MAX), Some(("second", Retry)));
        assert!(writes.index.is_empty());
    }
}
