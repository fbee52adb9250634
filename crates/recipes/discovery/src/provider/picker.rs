//! Picking an instance in at most logarithmic time.
//!
//! A pick uses rejection sampling: it draws from a list of candidates, and draws again if the
//! candidate has been reported as failing. The list is rebuilt once the rejected draws have cost as
//! much as a rebuild.

use std::sync::atomic::{
    AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};
use zk_recipes_core::ZPath;
use zk_recipes_toolkit::__private::time;

use super::listing::{Entry, ListingContents};
use super::ring::Ring;
use super::weights::WeightedSequence;
use crate::Instance;

/// The interval at which the weights of warming instances are recomputed.
const WARM_UP_INTERVAL_MILLIS: u64 = 1000;

/// How a [`Provider`](crate::Provider) chooses among instances.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[doc(alias = "ProviderStrategy")]
pub enum Strategy {
    /// Each instance in rotation, in proportion to its weight.
    #[default]
    RoundRobin,
    /// A random instance, with a probability proportional to its weight.
    Random,
    /// A random one, and then the same for as long as it can be picked.
    Sticky,
}

pub(crate) struct Picker<P> {
    strategy: Strategy,
    failure_timeout: Duration,
    started_at: Instant,
    candidates: ArcSwap<Candidates<P>>,
    /// How many failures have been reported.
    failure_count: AtomicUsize,
    round_robin_counter: AtomicUsize,
    sticky: ArcSwapOption<ZPath>,
    /// The last known index of the sticky instance among the candidates.
    sticky_index: AtomicUsize,
}

/// The instances of one listing that were not failing when this was built. If any of them are
/// preferred, it has only those.
struct Candidates<P> {
    contents: Arc<ListingContents<P>>,
    entries: Vec<Arc<Entry<P>>>,
    /// The instances of `entries`. While no further failure has been reported, a pick need not
    /// dereference an entry.
    instances: Vec<Arc<Instance<P>>>,
    weights: Vec<u32>,
    weighted_sequence: Option<WeightedSequence>,
    /// Built on the first pick with a key.
    ring: OnceLock<Ring>,
    failure_count: usize,
    /// When the first failure timeout of an excluded instance ends, or a warm-up weight changes.
    valid_until: u64,
    rejected_draws: AtomicUsize,
}

impl<P> Candidates<P> {
    fn new(contents: Arc<ListingContents<P>>, now: u64, failure_count: usize) -> Self {
        let mut entries = Vec::<Arc<Entry<P>>>::new();
        let mut valid_until = u64::MAX;
        for entry in &contents.entries {
            match entry.failing_until.load(Relaxed) {
                until if until > now => valid_until = valid_until.min(until),
                _ => entries.push(entry.clone()),
            }
        }
        let priority = |entry: &Arc<Entry<P>>| (entry.weight.full > 0, entry.is_preferred);
        let best = entries.iter().map(priority).max();
        entries.retain(|entry| Some(priority(entry)) == best);
        let wall_time = time::wall_time()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis() as u64;
        let weights = Vec::from_iter(entries.iter().map(|entry| entry.weight.value_at(wall_time)));
        if entries.iter().zip(&weights).any(|(entry, weight)| *weight < entry.weight.full) {
            valid_until = valid_until.min(now + WARM_UP_INTERVAL_MILLIS);
        }
        let weighted_sequence = WeightedSequence::new(&weights);
        let ring = OnceLock::new();
        let instances = entries.iter().map(|entry| entry.instance.clone()).collect();
        Self {
            contents,
            entries,
            instances,
            weights,
            weighted_sequence,
            ring,
            failure_count,
            valid_until,
            rejected_draws: 0.into(),
        }
    }

    /// Whether the candidate at `index` is not failing. `None` means that too many draws have been
    /// rejected, so the list must be rebuilt.
    fn accepts(&self, index: usize, now: u64) -> Option<bool> {
        let is_healthy = self.entries[index].failing_until.load(Relaxed) <= now;
        (is_healthy || self.rejected_draws.fetch_add(1, Relaxed) < self.entries.len())
            .then_some(is_healthy)
    }

    fn pick_for_key(&self, key: &[u8], now: u64) -> Option<Arc<Instance<P>>> {
        let ring = self.ring.get_or_init(|| Ring::new(&self.entries, &self.weights));
        Some(self.instances[ring.find(key, |index| self.accepts(index, now))?].clone())
    }
}

impl<P> Picker<P> {
    pub(crate) fn new(strategy: Strategy, failure_timeout: Duration) -> Self {
        Self {
            strategy,
            failure_timeout,
            started_at: time::now(),
            candidates: ArcSwap::from_pointee(Candidates::new(
                ListingContents::loading().into(),
                0,
                0,
            )),
            failure_count: 0.into(),
            // Clients that start together should not all begin with the same instance.
            round_robin_counter: time::rng().usize(..1 << 16).into(),
            sticky: ArcSwapOption::empty(),
            sticky_index: 0.into(),
        }
    }

    pub(crate) fn pick(
        &self,
        contents: &Arc<ListingContents<P>>,
        key: Option<&[u8]>,
    ) -> Option<Arc<Instance<P>>> {
        let draw = |candidates: &Candidates<P>, now: u64| match key {
            Some(key) => candidates.pick_for_key(key, now),
            None => self.draw(candidates, now),
        };
        let cached = self.candidates.load();
        let now = time::elapsed_since(self.started_at).as_millis() as u64;
        if Arc::ptr_eq(&cached.contents, contents) && now < cached.valid_until {
            let picked = draw(&cached, now);
            if picked.is_some() || cached.entries.is_empty() {
                return picked;
            }
        }
        loop {
            let rebuilt =
                Arc::new(Candidates::new(contents.clone(), now, self.failure_count.load(Acquire)));
            let old = self.candidates.swap(rebuilt.clone());
            if matches!(self.strategy, Strategy::RoundRobin) && rebuilt.weighted_sequence.is_none()
            {
                self.preserve_rotation(&old, &rebuilt);
            }
            let picked = draw(&rebuilt, now);
            if picked.is_some() || rebuilt.entries.is_empty() {
                return picked;
            }
        }
    }

    /// Continues the rotation in `new` with the instance that was next in `old`, so that none is
    /// picked twice in one cycle.
    fn preserve_rotation(&self, old: &Candidates<P>, new: &Candidates<P>) {
        if let Some(index) = self.round_robin_counter.load(Relaxed).checked_rem(old.entries.len()) {
            let next = &old.entries[index].path;
            self.round_robin_counter
                .store(new.entries.partition_point(|entry| entry.path < *next), Relaxed);
        }
    }

    /// Returns `None` if there is no candidate, or too many draws have been rejected.
    fn draw(&self, candidates: &Candidates<P>, now: u64) -> Option<Arc<Instance<P>>> {
        let Candidates { entries, instances, weighted_sequence, .. } = candidates;
        let all_are_healthy = candidates.failure_count == self.failure_count.load(Acquire);
        let is_healthy = |entry: &&Arc<Entry<P>>| entry.failing_until.load(Relaxed) <= now;
        let sticky_path = matches!(self.strategy, Strategy::Sticky).then(|| self.sticky.load());
        if let Some(path) = sticky_path.as_ref().and_then(|sticky_path| sticky_path.as_ref())
            && let Some(entry) = self.find_sticky(entries, path).filter(is_healthy)
        {
            return Some(entry.instance.clone());
        }
        loop {
            // Draw again after a failing instance. Taking its neighbour would move its whole share
            // to that one instance.
            let number = match self.strategy {
                Strategy::RoundRobin => self.round_robin_counter.fetch_add(1, Relaxed),
                _ => time::rng().usize(..),
            };
            let index = match weighted_sequence {
                Some(weighted_sequence) => weighted_sequence.index_for(number),
                None => number.checked_rem(entries.len())?,
            };
            let entry = &entries[index];
            if all_are_healthy || candidates.accepts(index, now)? {
                if let Some(sticky_path) = &sticky_path {
                    self.sticky.compare_and_swap(sticky_path, Some(Arc::new(entry.path.clone())));
                }
                return Some(instances[index].clone());
            }
        }
    }

    fn find_sticky<'a>(
        &self,
        entries: &'a [Arc<Entry<P>>],
        path: &ZPath,
    ) -> Option<&'a Arc<Entry<P>>> {
        let at_cached_index = entries.get(self.sticky_index.load(Relaxed));
        at_cached_index.filter(|entry| entry.path == *path).or_else(|| {
            let index = entries.binary_search_by(|entry| entry.path.cmp(path)).ok()?;
            self.sticky_index.store(index, Relaxed);
            entries.get(index)
        })
    }

    pub(crate) fn report_failure(&self, contents: &ListingContents<P>, instance: &Instance<P>) {
        let until =
            (time::elapsed_since(self.started_at) + self.failure_timeout).as_millis() as u64;
        for entry in contents.matching_entries(instance) {
            entry.failing_until.store(until, Relaxed);
        }
        self.failure_count.fetch_add(1, Release);
    }
}
