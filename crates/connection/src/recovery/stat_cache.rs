//! The stats that replies have carried. An in-doubt write is compared with them.

use std::collections::HashMap;

use zk_recipes_types::{Stat, ZPath};

use crate::proto::ObservedStat;

/// How many nodes each of the two generations holds.
const GENERATION_CAPACITY: usize = 4096;

/// The highest zxids that one session has received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ZxidHighWatermark {
    /// The highest zxid in any stat. Replies arrive in order, so an unanswered write has a higher one.
    pub(super) received: i64,
    /// The highest zxid in a stat that is not in the cache.
    pub(super) uncached: i64,
}

/// The last stat of each recently used node. A stat identifies its node, so it outlasts the session.
#[derive(Default)]
pub(crate) struct StatCache {
    pub(super) high_watermark: ZxidHighWatermark,
    /// `None` stands for an ephemeral node that a transaction has created.
    current_generation: HashMap<ZPath, Option<Stat>>,
    previous_generation: HashMap<ZPath, Option<Stat>>,
}

/// The zxid of the last change of a node's data or of its list of children.
pub(crate) fn highest_zxid(stat: &Stat) -> i64 {
    stat.mzxid().max(stat.pzxid())
}

impl StatCache {
    pub(crate) fn record_stat(&mut self, observed: ObservedStat<'_>) {
        match observed {
            ObservedStat::Node(path, stat) => {
                self.high_watermark.received = self.high_watermark.received.max(highest_zxid(stat));
                self.insert(path, Some(*stat));
            }
            ObservedStat::Uncached(stat) => self.record_uncached_zxid(highest_zxid(stat)),
            ObservedStat::CreatedInTransaction(path) => self.insert(path, None),
        }
    }

    /// Records the highest zxid of stats that were received and are not cached.
    pub(crate) fn record_uncached_zxid(&mut self, zxid: i64) {
        self.high_watermark.received = self.high_watermark.received.max(zxid);
        self.high_watermark.uncached = self.high_watermark.uncached.max(zxid);
    }

    fn insert(&mut self, path: &ZPath, stat: Option<Stat>) {
        if self.current_generation.len() == GENERATION_CAPACITY {
            std::mem::swap(&mut self.current_generation, &mut self.previous_generation);
            let evicted = self.current_generation.drain().filter_map(|(_, stat)| stat);
            let highest_evicted = evicted.map(|stat| highest_zxid(&stat)).max().unwrap_or(0);
            // The stats of an earlier session must not raise this session's high watermark.
            self.record_uncached_zxid(highest_evicted.min(self.high_watermark.received));
        }
        self.current_generation.insert(path.clone(), stat);
    }

    fn get(&self, path: &ZPath) -> Option<&Option<Stat>> {
        self.current_generation.get(path).or_else(|| self.previous_generation.get(path))
    }

    /// Returns the cached stat of `path`, if it belongs to the same node as `current`.
    pub(super) fn get_same_node(&self, path: &ZPath, current: &Stat) -> Option<&Stat> {
        self.get(path)?.as_ref().filter(|cached| cached.is_same_node(current))
    }

    pub(super) fn was_created_in_transaction(&self, path: &ZPath) -> bool {
        self.get(path).is_some_and(Option::is_none)
    }
}

#[cfg(test)]
mod tests {
    use zk_recipes_types::__private::StatFields;

    use super::*;
    use crate::proto::test_support::parse_path;

    fn create_stat(czxid: i64, mzxid: i64, pzxid: i64) -> Stat {
        StatFields { czxid, mzxid, pzxid, ..StatFields::default() }.into_stat()
    }

    fn fill_generation(cache: &mut StatCache, name: &str) {
        for index in 0..GENERATION_CAPACITY {
            let path = parse_path(&format!("/{name}{index}"));
            cache.record_stat(ObservedStat::Node(&path, &create_stat(1, 1, 1)));
        }
    }

    #[test]
    fn high_watermarks_only_rise() {
        let mut cache = StatCache::default();
        cache.record_stat(ObservedStat::Node(&parse_path("/a"), &create_stat(1, 5, 7)));
        assert_eq!(cache.high_watermark, ZxidHighWatermark { received: 7, uncached: 0 });
        cache.record_stat(ObservedStat::Uncached(&create_stat(1, 6, 2)));
        assert_eq!(cache.high_watermark, ZxidHighWatermark { received: 7, uncached: 6 });
        cache.record_uncached_zxid(9);
        cache.record_uncached_zxid(3);
        assert_eq!(cache.high_watermark, ZxidHighWatermark { received: 9, uncached: 9 });
    }

    #[test]
    fn stat_of_a_replaced_node_is_not_returned() {
        let path = parse_path("/a");
        let mut cache = StatCache::default();
        cache.record_stat(ObservedStat::Node(&path, &create_stat(1, 2, 1)));
        assert_eq!(cache.get_same_node(&path, &create_stat(1, 9, 1)), Some(&create_stat(1, 2, 1)));
        assert_eq!(cache.get_same_node(&path, &create_stat(8, 9, 8)), None);
        assert!(!cache.was_created_in_transaction(&path));

        cache.record_stat(ObservedStat::CreatedInTransaction(&path));
        assert!(cache.was_created_in_transaction(&path));
        assert_eq!(cache.get_same_node(&path, &create_stat(1, 9, 1)), None);
    }

    #[test]
    fn eviction_takes_two_generations_and_counts_only_zxids_of_this_session() {
        let path = parse_path("/a");
        let stat = create_stat(1, 50, 1);
        for (is_same_session, expected_uncached) in [(true, 50), (false, 1)] {
            let mut cache = StatCache::default();
            cache.record_stat(ObservedStat::Node(&path, &stat));
            if !is_same_session {
                cache.high_watermark = ZxidHighWatermark::default();
            }
            fill_generation(&mut cache, "first");
            assert_eq!(cache.get_same_node(&path, &stat), Some(&stat));
            fill_generation(&mut cache, "second");
            assert_eq!(cache.get_same_node(&path, &stat), None);
            assert_eq!(cache.high_watermark.uncached, expected_uncached);
        }
    }
}
