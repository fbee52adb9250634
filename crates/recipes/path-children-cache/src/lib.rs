//! An always-current local copy of a ZooKeeper node's children.
//!
//! ```no_run
//! use zk_recipes_cache::listener_fn;
//! use zk_recipes_path_children_cache::PathChildrenCache;
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let workers = PathChildrenCache::builder(&client, "/workers")
//!     .listener(listener_fn(|event| println!("{}", event.name())))
//!     .start()
//!     .await?;
//! workers.ready().await?;
//! for worker in workers.snapshot().iter() {
//!     println!("{}", worker.path().name());
//! }
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! It keeps the [cache contract](zk_recipes_cache#the-cache-contract). It holds the direct children
//! alone, and lists them in name order. The parent need not exist, and nothing that happens to it
//! or to the grandchildren is an event.

#![cfg_attr(docsrs, feature(doc_cfg))]

use zk_recipes_cache::__private::{Options, cache_recipe};
use zk_recipes_cache::{Cache, Znode};
use zk_recipes_core::Client;

/// A cache of a node's children. Clones share the cache, and dropping the last one closes it.
#[derive(Clone, Debug)]
#[must_use = "dropping it closes the cache"]
pub struct PathChildrenCache(Cache);

impl PathChildrenCache {
    /// Returns a builder for a cache of the children of `path`.
    pub fn builder(client: &Client, path: impl AsRef<str>) -> PathChildrenCacheBuilder {
        PathChildrenCacheBuilder::new(client, path.as_ref(), Options::new(false, 1))
    }

    /// The child of this name. `None` means that it is missing, that it is a problem, or that the
    /// cache is still loading; a [`snapshot`](Cache::snapshot) distinguishes these.
    #[doc(alias = "getCurrentData")]
    pub fn child(&self, name: impl AsRef<str>) -> Option<Znode> {
        self.snapshot().get(self.path().child(name).ok()?).cloned()
    }
}

cache_recipe!(PathChildrenCache, PathChildrenCacheBuilder, TypedPathChildrenCacheBuilder, {
    /// Caches only the children's names, for registries such as Dubbo's in which the name is the
    /// data. It costs one watch, which is not recursive, and one listing for each change. It also
    /// lists children that the client may not read.
    ///
    /// No child is ever read. So a node has no data, its zxids, times and version are 0, and it has
    /// no owner. Of the [cache contract](zk_recipes_cache#the-cache-contract):
    ///
    /// - Line 3, on identity, does not hold. There is no `ChildUpdated`, and a child that is
    ///   deleted and created again between two listings causes no event.
    /// - Line 10 applies to the parent alone.
    ///
    /// While another cache or a recursive watch of this client follows the same path, its watch
    /// serves this cache too. A child that may not be read then shows only with the next listing.
    ///
    /// ```no_run
    /// # use zk_recipes_path_children_cache::PathChildrenCache;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let cache = PathChildrenCache::builder(&client, "/dubbo/Api/providers").names_only();
    /// let providers = cache.start().await?;
    /// providers.ready().await?;
    /// for provider in providers.snapshot().iter() {
    ///     println!("{}", provider.path().name());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn names_only(mut self) -> Self {
        self.options.names_only = true;
        self
    }

    /// Sets one non-recursive watch on each cached node, instead of one recursive watch for all.
    /// The server then sends no notifications for deeper nodes, except that a cached node's list of
    /// children has changed. Use it when there is a busy subtree below the cached nodes. It costs
    /// one more request and one watch for each node. The default is `false`.
    pub fn watch_each_node(mut self, enabled: bool) -> Self {
        self.options.watch_each_node = enabled;
        self
    }
});
