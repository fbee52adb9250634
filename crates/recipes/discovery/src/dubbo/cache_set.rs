//! A set of caches whose paths depend on the cached data.

use std::collections::BTreeMap;

use futures_util::future::select_all;
use zk_recipes_cache::__private::{
    Options, client_of, published_raw, start, wait_for_revision_after,
};
use zk_recipes_cache::{Cache, Snapshot};
use zk_recipes_core::{Client, Result, ZPath};

/// Which part of a znode's subtree is cached.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CacheScope {
    Data,
    /// The names of its children.
    Names,
    Children,
    /// Its descendants down to this depth, with their data.
    Subtree(usize),
}

pub(super) async fn start_cache(client: Client, path: ZPath, scope: CacheScope) -> Result<Cache> {
    let mut options = match scope {
        CacheScope::Data => Options::new(true, 0),
        CacheScope::Names | CacheScope::Children => Options::new(false, 1),
        CacheScope::Subtree(depth) => Options::new(false, depth),
    };
    options.names_only = scope == CacheScope::Names;
    start(client, path.as_str(), options, Vec::new()).await
}

/// The caches that the last scan needed. A scan requests snapshots with `read`; `changed` then
/// starts the missing caches and closes the unused ones.
pub(super) struct CacheSet {
    client: Client,
    caches: BTreeMap<(ZPath, CacheScope), Cache>,
    /// The snapshots that this scan has requested. `None` means that the cache has not been
    /// started.
    requested: BTreeMap<(ZPath, CacheScope), Option<Snapshot>>,
}

impl CacheSet {
    pub(super) fn with_names(cache: Cache) -> Self {
        Self {
            client: client_of(&cache).clone(),
            caches: [((cache.path().clone(), CacheScope::Names), cache)].into(),
            requested: BTreeMap::new(),
        }
    }

    /// Returns `None` until the cache has loaded.
    pub(super) fn read(&mut self, path: &ZPath, scope: CacheScope) -> Option<Snapshot> {
        let snapshot = self
            .requested
            .entry((path.clone(), scope))
            .or_insert_with_key(|key| self.caches.get(key).map(published_raw));
        snapshot.clone().filter(Snapshot::is_initialized)
    }

    /// Returns every snapshot that this scan has requested, or `None` if one has not loaded. The
    /// scan's results must then be discarded.
    pub(super) fn loaded_snapshots(&self) -> Option<Vec<&Snapshot>> {
        self.requested
            .values()
            .map(|snapshot| snapshot.as_ref().filter(|snapshot| snapshot.is_initialized()))
            .collect()
    }

    /// Ends the scan, and waits until one of the requested snapshots changes.
    pub(super) async fn changed(&mut self) -> Result<()> {
        if self.loaded_snapshots().is_some() {
            self.caches.retain(|key, _| self.requested.contains_key(key));
        }
        let mut changes = Vec::new();
        for ((path, scope), snapshot) in std::mem::take(&mut self.requested) {
            let cache = match self.caches.get(&(path.clone(), scope)) {
                Some(cache) => cache.clone(),
                None => start_cache(self.client.clone(), path.clone(), scope).await?,
            };
            self.caches.insert((path, scope), cache.clone());
            changes.push(Box::pin(async move {
                match snapshot {
                    Some(snapshot) => wait_for_revision_after(&cache, snapshot.revision()).await,
                    None => Ok(()),
                }
            }));
        }
        select_all(changes).await.0
    }
}
