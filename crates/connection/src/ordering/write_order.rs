//! The writes that have begun and not finished, and which later writes must wait for them.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::path_index::PathIndex;
use super::sequence_number::WriteSequence;
use crate::runtime::watch_channel;

/// Decides which earlier writes a write waits for. It waits only for lower classes: if releases also
/// waited for each other, a thousand of them would take a thousand round trips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteClass {
    /// A request of the application, with its continuation. It waits for nothing.
    Request,
    /// A write that submits requests of its own, such as a read-modify-write loop. It waits for nothing.
    Compound,
    /// A background delete. It waits only for requests, since a compound write may be waiting for it.
    DetachedDelete,
    /// The end of an ownership that can be nested in another. It waits for all classes above.
    InnerRelease,
    /// The end of any other ownership. It waits for all other classes.
    Release,
}

impl WriteClass {
    /// The classes that this one waits for, as indexes.
    fn dependencies(self) -> Range<usize> {
        match self {
            Self::Request | Self::Compound => 0..0,
            Self::DetachedDelete => 0..1,
            Self::InnerRelease | Self::Release => 0..self as usize,
        }
    }
}

#[derive(Default)]
pub(crate) struct WriteOrder {
    /// The sequences of the unfinished writes, for each class.
    unfinished: [BTreeSet<u64>; 5],
    /// The writes that block later writes on related paths.
    pub(crate) blocking_writes: PathIndex,
    pub(crate) background_deletes: PathIndex,
    /// Each channel closes when the write of that sequence has finished.
    waiters: HashMap<u64, watch_channel::Sender<()>>,
}

impl WriteOrder {
    pub(crate) fn begin_write(&mut self, sequence: u64, class: WriteClass) {
        self.unfinished[class as usize].insert(sequence);
    }

    /// Dropping the returned sender wakes the tasks that wait for the write.
    #[must_use]
    pub(crate) fn finish_write(&mut self, sequence: u64) -> Option<watch_channel::Sender<()>> {
        self.unfinished.iter_mut().any(|sequences| sequences.remove(&sequence));
        self.blocking_writes.remove(sequence);
        self.background_deletes.remove(sequence);
        if self.waiters.is_empty() { None } else { self.waiters.remove(&sequence) }
    }

    pub(crate) fn list_unfinished(&self, class: WriteClass) -> impl Iterator<Item = u64> {
        self.unfinished[class as usize].iter().copied()
    }

    /// Returns the latest unfinished write in `sequences` that a write of `class` waits for.
    pub(crate) fn find_dependency(&self, class: WriteClass, sequences: Range<u64>) -> Option<u64> {
        let sequences = sequences.start.min(sequences.end)..sequences.end;
        self.unfinished[class.dependencies()]
            .iter()
            .filter_map(|unfinished| unfinished.range(sequences.clone()).next_back().copied())
            .max()
    }

    /// Returns true if a release depends on a compound write or an inner release that began after
    /// `since`, and can still submit requests. Blocking the release's path would then deadlock.
    pub(crate) fn may_depend_on_later_requests(
        &self,
        class: WriteClass,
        since: WriteSequence,
    ) -> bool {
        let has_unfinished =
            |class: WriteClass| self.unfinished[class as usize].range(since.0..).next().is_some();
        class >= WriteClass::InnerRelease
            && (has_unfinished(WriteClass::Compound) || has_unfinished(WriteClass::InnerRelease))
    }

    /// Returns a channel that closes when the write `sequence` has finished.
    pub(crate) fn subscribe(&mut self, sequence: u64) -> watch_channel::Receiver<()> {
        self.waiters.entry(sequence).or_default().subscribe()
    }
}

#[cfg(test)]
mod tests {
    use super::WriteClass::*;
    use super::*;
    use crate::proto::Access;
    use crate::proto::test_support::parse_path;

    const CLASSES: [WriteClass; 5] = [Request, Compound, DetachedDelete, InnerRelease, Release];

    fn create_order(writes: &[(u64, WriteClass)]) -> WriteOrder {
        let mut order = WriteOrder::default();
        for &(sequence, class) in writes {
            order.begin_write(sequence, class);
        }
        order
    }

    #[test]
    fn each_class_waits_for_the_documented_classes() {
        let table: [(WriteClass, &[WriteClass]); 5] = [
            (Request, &[]),
            (Compound, &[]),
            (DetachedDelete, &[Request]),
            (InnerRelease, &[Request, Compound, DetachedDelete]),
            (Release, &[Request, Compound, DetachedDelete, InnerRelease]),
        ];
        for (class, expected) in table {
            let is_awaited = |earlier: &WriteClass| {
                create_order(&[(5, *earlier)]).find_dependency(class, 0..9) == Some(5)
            };
            assert_eq!(
                Vec::from_iter(CLASSES.into_iter().filter(is_awaited)),
                expected,
                "{class:?}"
            );
        }
    }

    #[test]
    fn dependency_is_the_latest_unfinished_write_in_the_range() {
        let mut order = create_order(&[(2, Request), (4, Compound), (6, Request), (8, Request)]);
        assert_eq!(order.find_dependency(Release, 0..8), Some(6));
        assert_eq!(order.find_dependency(Release, 9..12), None);
        assert!(order.finish_write(6).is_none());
        assert_eq!(order.find_dependency(Release, 0..8), Some(4));
        assert_eq!(order.find_dependency(Release, 5..8), None);
        assert_eq!(Vec::from_iter(order.list_unfinished(Request)), [2, 8]);
    }

    #[test]
    fn only_a_release_can_depend_on_later_requests() {
        for earlier in CLASSES {
            let order = create_order(&[(5, earlier)]);
            for class in CLASSES {
                let expected = matches!(class, InnerRelease | Release)
                    && matches!(earlier, Compound | InnerRelease);
                let actual = order.may_depend_on_later_requests(class, WriteSequence(5));
                assert_eq!(actual, expected, "{class:?} after {earlier:?}");
                assert!(!order.may_depend_on_later_requests(class, WriteSequence(6)));
            }
        }
    }

    #[test]
    fn finishing_a_write_unblocks_its_paths_and_closes_only_its_channel() {
        let mut order = create_order(&[(1, Release), (2, Release)]);
        order.blocking_writes.insert(1, vec![(parse_path("/a"), Access::Change)]);
        order.background_deletes.insert(1, vec![(parse_path("/a"), Access::Change)]);
        let receivers = [1, 1, 2].map(|sequence| order.subscribe(sequence));

        let sender = order.finish_write(1);
        assert!(!receivers[0].is_closed(), "waiters are woken only when the sender is dropped");
        drop(sender);

        assert_eq!(receivers.map(|receiver| receiver.is_closed()), [true, true, false]);
        assert!(order.blocking_writes.is_empty() && order.background_deletes.is_empty());
    }
}
