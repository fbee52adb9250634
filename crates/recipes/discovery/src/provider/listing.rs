//! A service's instances at one moment.

use std::fmt;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use derive_where::derive_where;
use zk_recipes_cache::{CacheStatus, Problem};
use zk_recipes_core::ZPath;
use zk_recipes_toolkit::__private::debug_fields;

use super::weights::Weight;
use crate::Instance;

pub(crate) struct Entry<P> {
    pub(crate) path: ZPath,
    pub(crate) instance: Arc<Instance<P>>,
    pub(crate) weight: Weight,
    pub(crate) is_preferred: bool,
    /// The end of its failure timeout, in milliseconds since the provider started.
    pub(crate) failing_until: AtomicU64,
}

pub(crate) struct ListingContents<P> {
    /// In the order of their paths.
    pub(crate) entries: Vec<Arc<Entry<P>>>,
    /// `entries`, sorted by id, address and port. It is built when the first failure is reported.
    pub(crate) by_identity: OnceLock<Vec<Arc<Entry<P>>>>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) status: CacheStatus,
    pub(crate) is_initialized: bool,
    pub(crate) kept_until: Option<Instant>,
}

impl<P> ListingContents<P> {
    pub(crate) fn loading() -> Self {
        Self {
            entries: Vec::new(),
            by_identity: OnceLock::new(),
            problems: Vec::new(),
            status: CacheStatus::Loading,
            is_initialized: false,
            kept_until: None,
        }
    }

    pub(crate) fn find(&self, path: &ZPath) -> Option<&Arc<Entry<P>>> {
        self.entries
            .binary_search_by(|entry| entry.path.cmp(path))
            .ok()
            .map(|index| &self.entries[index])
    }

    /// The entries that have this instance's id, address and port.
    pub(crate) fn matching_entries<'a>(
        &'a self,
        instance: &'a Instance<P>,
    ) -> impl Iterator<Item = &'a Arc<Entry<P>>> {
        let sorted = self.by_identity.get_or_init(|| {
            let mut entries = self.entries.clone();
            entries.sort_by(|a, b| identity(&a.instance).cmp(&identity(&b.instance)));
            entries
        });
        let first = sorted.partition_point(|entry| identity(&entry.instance) < identity(instance));
        sorted[first..].iter().take_while(|entry| identity(&entry.instance) == identity(instance))
    }
}

fn identity<P>(instance: &Instance<P>) -> (&str, Option<&str>, Option<u16>) {
    (instance.id(), instance.address(), instance.port())
}

/// A service's instances at one moment, and whether they are up to date.
#[derive_where(Clone)]
pub struct Listing<P = serde_json::Value> {
    pub(crate) contents: Arc<ListingContents<P>>,
    /// Overrides the status of `contents`, which does not account for a stalled updater.
    pub(crate) status: CacheStatus,
}

impl<P> Listing<P> {
    /// The instances that are enabled and pass the filter, in the order of their nodes' names.
    /// Those that were reported as failing are among them.
    pub fn instances(&self) -> Instances<'_, P> {
        Instances(self.contents.entries.iter())
    }

    /// The nodes that are excluded because they are unreadable or not valid instances, and the
    /// Dubbo rules that are not applied.
    pub fn problems(&self) -> Problems<'_> {
        Problems(self.contents.problems.iter())
    }

    /// The status of the view. It is `Stale` also while removed instances are being kept.
    pub fn status(&self) -> CacheStatus {
        self.status
    }

    /// Whether the server has been read. Until then there are no instances, or those of a snapshot
    /// file.
    pub fn is_initialized(&self) -> bool {
        self.contents.is_initialized
    }

    /// If all instances have been removed and these are the last that were seen: until when they
    /// are kept.
    pub fn kept_until(&self) -> Option<Instant> {
        self.contents.kept_until
    }
}

debug_fields!(Listing<P>, |this|
    instances: this.instances(), problems: this.problems().count(), status: this.status()
);

/// The iterator of [`Listing::instances`].
#[must_use = "iterators are lazy"]
pub struct Instances<'a, P = serde_json::Value>(slice::Iter<'a, Arc<Entry<P>>>);

impl<'a, P> Iterator for Instances<'a, P> {
    type Item = &'a Arc<Instance<P>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|entry| &entry.instance)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<P> ExactSizeIterator for Instances<'_, P> {}

impl<P> fmt::Debug for Instances<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(Self(self.0.clone())).finish()
    }
}

/// The iterator of [`Listing::problems`].
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct Problems<'a>(slice::Iter<'a, Problem>);

impl<'a> Iterator for Problems<'a> {
    type Item = &'a Problem;

    fn next(&mut self) -> Option<&'a Problem> {
        self.0.next()
    }
}
