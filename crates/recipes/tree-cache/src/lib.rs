//! An always-current local copy of a ZooKeeper subtree.
//!
//! ```no_run
//! use zk_recipes_cache::selector_fn;
//! use zk_recipes_tree_cache::TreeCache;
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let shop = TreeCache::builder(&client, "/shop")
//!     .selector(selector_fn(|path| path != "/shop/logs"))
//!     .start()
//!     .await?;
//! client.set("/shop/prices/tea", "3").await?;
//! shop.sync().await?;
//! assert!(shop.get("/shop/prices/tea").is_some_and(|tea| tea.data() == Some(b"3")));
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! It keeps the [cache contract](zk_recipes_cache#the-cache-contract). It holds the root and its
//! descendants, to any depth, with one watch on the server. The root need not exist.

#![cfg_attr(docsrs, feature(doc_cfg))]

use zk_recipes_cache::__private::{Options, cache_recipe};
use zk_recipes_cache::{Cache, Selector, Znode};
use zk_recipes_core::Client;

/// A cache of a node and its descendants. Clones share the cache, and dropping the last one closes it.
#[derive(Clone, Debug)]
#[must_use = "dropping it closes the cache"]
pub struct TreeCache(Cache);

impl TreeCache {
    /// Returns a builder for a cache of the subtree at `path`.
    pub fn builder(client: &Client, path: impl AsRef<str>) -> TreeCacheBuilder {
        TreeCacheBuilder::new(client, path.as_ref(), Options::new(true, usize::MAX))
    }

    /// The node at a full path. `None` means that it is missing, that it is left out, or that the
    /// cache is still loading; a [`snapshot`](Cache::snapshot) distinguishes these.
    #[doc(alias = "getCurrentData")]
    pub fn get(&self, path: impl AsRef<str>) -> Option<Znode> {
        self.snapshot().get(path).cloned()
    }

    /// The children of the node at a full path, in name order.
    #[doc(alias = "getCurrentChildren")]
    pub fn children(&self, path: impl AsRef<str>) -> Vec<Znode> {
        self.snapshot().children(path).cloned().collect()
    }
}

cache_recipe!(TreeCache, TreeCacheBuilder, TypedTreeCacheBuilder, {
    /// How many levels below the root to cache: 0 is the root alone. The default is all.
    pub fn max_depth(mut self, depth: usize) -> Self {
        self.options.max_depth = depth;
        self
    }

    /// Sets one non-recursive watch on each cached node, instead of one recursive watch for all.
    /// The server then sends no notifications for deeper nodes, except that a cached node's list of
    /// children has changed. Use it when there is a busy subtree below the cached nodes. It costs
    /// one more request and one watch for each node. The default is `false`.
    ///
    /// ```no_run
    /// # use zk_recipes_tree_cache::TreeCache;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// // The topics alone, with no notifications from their partitions.
    /// let topics = TreeCache::builder(&client, "/topics").max_depth(1).watch_each_node(true);
    /// let topics = topics.start().await?;
    /// # Ok(()) }
    /// ```
    pub fn watch_each_node(mut self, enabled: bool) -> Self {
        self.options.watch_each_node = enabled;
        self
    }

    /// Caches only the nodes that match `pattern`, or any of several if it is called again. No other node is
    /// read or reported, not even the root, and only those that can lead to a match are listed.
    ///
    /// A pattern is a path below the root, or a full path that starts with the root. `*` stands for any
    /// text within one name, and `**` for any number of names, or none. No other character is special.
    ///
    /// ```no_run
    /// # use zk_recipes_tree_cache::TreeCache;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let states = TreeCache::builder(&client, "/brokers/topics").matching("*/partitions/*/state");
    /// let states = states.start().await?;
    /// states.ready().await?;
    /// for state in &states.snapshot() {
    ///     println!("topic and partition: {:?}", state.wildcards());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn matching(mut self, pattern: impl AsRef<str>) -> Self {
        self.options.patterns.push(pattern.as_ref().to_owned());
        self
    }

    /// Caches only the nodes that `selector` includes. The root is always included.
    pub fn selector(mut self, selector: impl Selector) -> Self {
        self.options.selector = Some(Box::new(selector));
        self
    }
});
