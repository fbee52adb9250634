//! The task that turns a cache's snapshots into listings.

use std::sync::Arc;

use zk_recipes_cache::__private::{accept_for_file, published, wait_for_revision_after};
use zk_recipes_cache::TypedCache;

use super::listing::{Entry, ListingContents};
use super::publisher::ListingPublisher;

pub(crate) struct ListingUpdater<P> {
    cache: TypedCache<Arc<Entry<P>>>,
    pub(crate) publisher: ListingPublisher<P>,
    /// The revision of the snapshot that the last listing was built from.
    revision: u64,
}

impl<P: 'static> ListingUpdater<P> {
    /// Publishes the first listing, which has the instances of a snapshot file.
    pub(crate) fn new(cache: TypedCache<Arc<Entry<P>>>, publisher: ListingPublisher<P>) -> Self {
        let mut updater = Self { cache, publisher, revision: 0 };
        updater.update();
        updater
    }

    pub(crate) async fn run(mut self) {
        while self
            .publisher
            .with_retention_timeout(wait_for_revision_after(&self.cache, self.revision))
            .await
            .is_none_or(|next| next.is_ok())
        {
            self.update();
        }
    }

    fn update(&mut self) {
        let snapshot = published(&self.cache);
        let contents = ListingContents {
            entries: snapshot.iter().map(|(_, entry)| entry.clone()).collect(),
            problems: snapshot.problems().cloned().collect(),
            status: snapshot.status(),
            is_initialized: snapshot.is_initialized(),
            ..ListingContents::loading()
        };
        self.publisher.publish(contents, |path| snapshot.raw().get(path).is_none());
        if self.publisher.last().kept_until.is_none() {
            accept_for_file(&self.cache, snapshot.raw());
        }
        self.revision = snapshot.revision();
    }
}
