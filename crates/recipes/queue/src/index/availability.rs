//! Which items can be delivered. It does no I/O, and no update scans the unavailable items.
//!
//! All times are Unix times.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zk_recipes_core::ZPath;

use super::child_list::Name;
use crate::format::{ItemMetadata, QueueLayout, SortKey};

/// One child of a claims path.
pub(super) struct MetadataNode {
    pub(super) path: ZPath,
    pub(super) metadata: ItemMetadata,
}

/// The state of one item name.
#[derive(Default)]
struct Entry {
    /// Whether the item node exists.
    exists: bool,
    metadata_nodes: Vec<MetadataNode>,
    /// The time until which this consumer skips the item.
    skipped_until: Duration,
    /// The key in `Availability::delayed`: when the last delay ends, if that is in the future.
    delayed_until: Option<Duration>,
    /// The key in `Availability::orphans`: since when there have been persistent metadata nodes but no item node.
    orphaned_at: Option<Duration>,
}

impl Entry {
    fn count_claims(&self) -> usize {
        self.metadata_nodes.iter().filter(|node| node.metadata == ItemMetadata::Claim).count()
    }

    /// Returns when all stored delays and the local skip have ended.
    fn latest_delay_end(&self) -> Duration {
        let delay_ends = self.metadata_nodes.iter().filter_map(|node| match node.metadata {
            ItemMetadata::Delay(end_time) => Some(end_time),
            _ => None,
        });
        delay_ends.fold(self.skipped_until, Duration::max)
    }
}

pub(super) struct Availability {
    layout: QueueLayout,
    now: Duration,
    entries: BTreeMap<Name, Entry>,
    /// The items that are neither claimed nor delayed. In the `Delay` layout they may not be due yet.
    unblocked: BTreeSet<(SortKey, Name)>,
    delayed: BTreeSet<(Duration, Name)>,
    orphans: BTreeSet<(Duration, Name)>,
    claim_count: usize,
}

impl Availability {
    pub(super) fn new(layout: QueueLayout) -> Self {
        Self {
            layout,
            now: Duration::ZERO,
            entries: BTreeMap::new(),
            unblocked: BTreeSet::new(),
            delayed: BTreeSet::new(),
            orphans: BTreeSet::new(),
            claim_count: 0,
        }
    }

    /// Sets the current time, and unblocks the items whose delays have ended.
    pub(super) fn set_time(&mut self, now: Duration) {
        self.now = now;
        while let Some((_, name)) =
            self.delayed.first().filter(|(end_time, _)| *end_time <= now).cloned()
        {
            self.update_entry(name, |_| {});
        }
    }

    pub(super) fn set_item(&mut self, name: Name, exists: bool) {
        self.update_entry(name, |entry| {
            entry.exists = exists;
            entry.skipped_until = Duration::ZERO;
        });
    }

    pub(super) fn set_metadata(&mut self, path: ZPath, exists: bool) {
        let (item_name, metadata) = ItemMetadata::parse(path.name());
        self.update_entry(item_name.into(), |entry| {
            entry.metadata_nodes.retain(|node| node.path != path);
            if exists {
                entry.metadata_nodes.push(MetadataNode { path, metadata });
            }
        });
    }

    /// Makes the item `name` unavailable to this consumer for `duration`.
    pub(super) fn skip_item(&mut self, name: &str, duration: Duration) {
        let end_time = self.now.saturating_add(duration);
        self.update_entry(name.into(), |entry| entry.skipped_until = end_time);
    }

    /// Applies `update` to an entry, and updates the secondary indexes. It ignores a `name` that is not an item's.
    fn update_entry(&mut self, name: Name, update: impl FnOnce(&mut Entry)) {
        let Some(sort_key) = self.layout.parse_sort_key(&name) else { return };
        let mut entry = self.entries.remove(&name).unwrap_or_default();
        self.claim_count -= entry.count_claims();
        update(&mut entry);
        let claim_count = entry.count_claims();
        self.claim_count += claim_count;

        let delayed_until =
            Some(entry.latest_delay_end()).filter(|end_time| entry.exists && *end_time > self.now);
        let is_orphan = !entry.exists && entry.metadata_nodes.len() > claim_count;
        let orphaned_at = is_orphan.then(|| entry.orphaned_at.unwrap_or(self.now));
        update_time_index(&mut self.delayed, &name, &mut entry.delayed_until, delayed_until);
        update_time_index(&mut self.orphans, &name, &mut entry.orphaned_at, orphaned_at);
        if entry.exists && delayed_until.is_none() && claim_count == 0 {
            self.unblocked.insert((sort_key, name.clone()));
        } else {
            self.unblocked.remove(&(sort_key, name.clone()));
        }
        if entry.exists || !entry.metadata_nodes.is_empty() {
            self.entries.insert(name, entry);
        }
    }

    /// Returns the names of the items that are unblocked and due, in delivery order.
    pub(super) fn available_items(&self) -> impl Iterator<Item = &str> {
        self.unblocked
            .iter()
            .take_while(|(sort_key, _)| self.layout.due_time(*sort_key) <= self.now)
            .map(|(_, name)| &**name)
    }

    /// Returns true if the item `name` exists and is neither claimed nor delayed. It ignores the due time.
    pub(super) fn is_unblocked(&self, name: &str) -> bool {
        self.layout
            .parse_sort_key(name)
            .is_some_and(|sort_key| self.unblocked.contains(&(sort_key, name.into())))
    }

    /// Returns the earliest time at which a delay ends or an unblocked item is due.
    pub(super) fn next_available_time(&self) -> Option<Duration> {
        let due_time = self.unblocked.first().map(|(sort_key, _)| self.layout.due_time(*sort_key));
        let delay_end = self.delayed.first().map(|(end_time, _)| *end_time);
        [delay_end, due_time].into_iter().flatten().min()
    }

    pub(super) fn has_claims(&self) -> bool {
        self.claim_count > 0
    }

    /// Returns the delay and attempt nodes of the item `name`.
    pub(super) fn persistent_metadata(&self, name: &str) -> impl Iterator<Item = &MetadataNode> {
        let nodes = self.entries.get(name).into_iter().flat_map(|entry| &entry.metadata_nodes);
        nodes.filter(|node| node.metadata != ItemMetadata::Claim)
    }

    /// Returns the paths of the delay nodes that have not expired.
    pub(super) fn pending_delays(&self) -> impl Iterator<Item = &ZPath> {
        let nodes = self.entries.values().flat_map(|entry| &entry.metadata_nodes);
        nodes
            .filter(|node| matches!(node.metadata, ItemMetadata::Delay(end_time) if end_time > self.now))
            .map(|node| &node.path)
    }

    /// Returns the earliest time since which metadata nodes have had no item node.
    pub(super) fn oldest_orphan_time(&self) -> Option<Duration> {
        self.orphans.first().map(|(orphaned_at, _)| *orphaned_at)
    }

    /// Returns the item names that have had metadata nodes but no item node for at least `min_age`.
    pub(super) fn orphans(&self, min_age: Duration) -> impl Iterator<Item = &Name> {
        self.orphans
            .iter()
            .take_while(move |(orphaned_at, _)| orphaned_at.saturating_add(min_age) <= self.now)
            .map(|(_, name)| name)
    }
}

/// Moves `name` in `index` from the time `current_key` to the time `new_key`. `None` means not indexed.
fn update_time_index(
    index: &mut BTreeSet<(Duration, Name)>,
    name: &Name,
    current_key: &mut Option<Duration>,
    new_key: Option<Duration>,
) {
    if let Some(old_key) = std::mem::replace(current_key, new_key) {
        index.remove(&(old_key, name.clone()));
    }
    if let Some(new_key) = new_key {
        index.insert((new_key, name.clone()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn item_name(sequence: u8) -> String {
        format!("qn-{sequence:010}")
    }

    fn metadata_path(sequence: u8, suffix: &str) -> ZPath {
        ZPath::new(format!("/q.claims/{}{suffix}", item_name(sequence))).unwrap()
    }

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// Returns the availability of the items `sequences` at the time 100 ms.
    fn with_items(sequences: &[u8]) -> Availability {
        let mut availability = Availability::new(QueueLayout::Simple);
        availability.set_time(millis(100));
        for sequence in sequences {
            availability.set_item(item_name(*sequence).into(), true);
        }
        availability
    }

    #[test]
    fn items_are_available_in_sequence_order_and_other_children_are_ignored() {
        let mut availability = with_items(&[2, 0, 1]);
        availability.set_item("claims".into(), true);
        assert_eq!(Vec::from_iter(availability.available_items()), [0, 1, 2].map(item_name));
    }

    #[test]
    fn only_a_claim_or_a_pending_delay_makes_an_item_unavailable() {
        for (suffix, expected) in
            [("", false), ("@101", false), ("@100", true), ("@99", true), ("+7+1+0", true)]
        {
            let mut availability = with_items(&[0]);
            availability.set_metadata(metadata_path(0, suffix), true);
            assert_eq!(availability.is_unblocked(&item_name(0)), expected, "suffix {suffix:?}");
            assert_eq!(availability.has_claims(), suffix.is_empty(), "suffix {suffix:?}");
            availability.set_metadata(metadata_path(0, suffix), false);
            assert!(availability.is_unblocked(&item_name(0)), "suffix {suffix:?}");
        }
    }

    #[test]
    fn an_item_becomes_available_when_its_latest_delay_ends() {
        let mut availability = with_items(&[0]);
        availability.set_metadata(metadata_path(0, "@300"), true);
        availability.set_metadata(metadata_path(0, "@200"), true);
        assert_eq!(availability.next_available_time(), Some(millis(300)));
        availability.set_time(millis(299));
        assert!(!availability.is_unblocked(&item_name(0)));
        assert_eq!(Vec::from_iter(availability.pending_delays()), [&metadata_path(0, "@300")]);
        availability.set_time(millis(300));
        assert!(availability.is_unblocked(&item_name(0)));
    }

    #[test]
    fn an_item_of_a_delay_queue_is_listed_from_its_due_time() {
        let name = "queue-|000000C8|0000000000";
        let mut availability = Availability::new(QueueLayout::Delay);
        availability.set_item(name.into(), true);
        availability.set_time(millis(199));
        assert_eq!(availability.available_items().next(), None);
        assert_eq!(availability.next_available_time(), Some(millis(200)));
        availability.set_time(millis(200));
        assert_eq!(availability.available_items().next(), Some(name));
    }

    #[test]
    fn metadata_without_an_item_is_orphaned_from_when_the_item_was_deleted() {
        let mut availability = with_items(&[0]);
        availability.set_metadata(metadata_path(0, "@1"), true);
        // A claim is ephemeral, so it needs no clean-up.
        availability.set_metadata(metadata_path(1, ""), true);
        assert_eq!(availability.oldest_orphan_time(), None);
        availability.set_item(item_name(0).into(), false);
        availability.set_time(millis(150));
        availability.set_metadata(metadata_path(0, "@2"), true);
        assert_eq!(availability.oldest_orphan_time(), Some(millis(100)));
        assert_eq!(availability.orphans(millis(50)).count(), 1);
        assert_eq!(availability.orphans(millis(51)).count(), 0);
    }

    #[derive(Clone, Debug)]
    enum Step {
        SetItem(u8, bool),
        SetClaim(u8, bool),
        SetDelay(u8, u64, bool),
        Skip(u8, u64),
        Advance(u64),
    }

    fn any_step() -> impl Strategy<Value = Step> {
        prop_oneof![
            (0..4u8, any::<bool>()).prop_map(|(item, exists)| Step::SetItem(item, exists)),
            (0..4u8, any::<bool>()).prop_map(|(item, exists)| Step::SetClaim(item, exists)),
            (0..4u8, 0..8u64, any::<bool>())
                .prop_map(|(item, until, exists)| Step::SetDelay(item, until, exists)),
            (0..4u8, 0..4u64).prop_map(|(item, duration)| Step::Skip(item, duration)),
            (0..3u64).prop_map(Step::Advance),
        ]
    }

    /// The state of one item in a model without indexes.
    #[derive(Default)]
    struct ModelItem {
        exists: bool,
        is_claimed: bool,
        delays: [bool; 8],
        skipped_until: u64,
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_indexes_match_a_full_scan(steps in prop::collection::vec(any_step(), 0..60)) {
            let mut availability = Availability::new(QueueLayout::Simple);
            let mut model: [ModelItem; 4] = Default::default();
            let mut now = 0;
            for step in steps {
                match step {
                    Step::SetItem(item, exists) => {
                        availability.set_item(item_name(item).into(), exists);
                        model[usize::from(item)].exists = exists;
                        model[usize::from(item)].skipped_until = 0;
                    }
                    Step::SetClaim(item, exists) => {
                        availability.set_metadata(metadata_path(item, ""), exists);
                        model[usize::from(item)].is_claimed = exists;
                    }
                    Step::SetDelay(item, until, exists) => {
                        availability.set_metadata(metadata_path(item, &format!("@{until}")), exists);
                        model[usize::from(item)].delays[until as usize] = exists;
                    }
                    Step::Skip(item, duration) => {
                        availability.skip_item(&item_name(item), millis(duration));
                        model[usize::from(item)].skipped_until = now + duration;
                    }
                    Step::Advance(duration) => {
                        now += duration;
                        availability.set_time(millis(now));
                    }
                }
                let expected = (0..4u8).filter(|sequence| {
                    let item = &model[usize::from(*sequence)];
                    let is_delayed = item.delays.iter().skip(now as usize + 1).any(|is_set| *is_set);
                    item.exists && !item.is_claimed && !is_delayed && item.skipped_until <= now
                });
                prop_assert_eq!(
                    Vec::from_iter(availability.available_items()),
                    Vec::from_iter(expected.map(item_name))
                );
                prop_assert_eq!(availability.has_claims(), model.iter().any(|item| item.is_claimed));
            }
        }
    }
}
