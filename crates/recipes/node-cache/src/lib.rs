//! An always-current local copy of one ZooKeeper node.
//!
//! ```no_run
//! use zk_recipes_node_cache::NodeCache;
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let mode = NodeCache::builder(&client, "/mode").start().await?;
//! mode.ready().await?;
//! if let Some(node) = mode.current() {
//!     println!("{:?}", node.data());
//! }
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! It keeps the [cache contract](zk_recipes_cache#the-cache-contract). The node need not exist:
//! listeners receive `ChildAdded` when it appears, `ChildUpdated` when it is set, and `ChildRemoved`
//! when it is deleted.
//!
//! Its watch is not recursive. For the nodes below it, the server sends a notification only when
//! the list of its children changes.

#![cfg_attr(docsrs, feature(doc_cfg))]

use zk_recipes_cache::__private::{Options, cache_recipe};
use zk_recipes_cache::{Cache, Znode};
use zk_recipes_core::Client;

/// A cache of one node. Clones share the cache, and dropping the last one closes it.
#[derive(Clone, Debug)]
#[must_use = "dropping it closes the cache"]
pub struct NodeCache(Cache);

impl NodeCache {
    /// Returns a builder for a cache of the node at `path`.
    pub fn builder(client: &Client, path: impl AsRef<str>) -> NodeCacheBuilder {
        NodeCacheBuilder::new(client, path.as_ref(), Options::new(true, 0))
    }

    /// The node. `None` means that it is missing, that it is a problem, or that the cache is still
    /// loading; a [`snapshot`](Cache::snapshot) distinguishes these.
    #[doc(alias = "getCurrentData")]
    pub fn current(&self) -> Option<Znode> {
        self.with_current(|node| node.cloned())
    }

    /// Calls `read` with a reference to the [`current`](Self::current) node. Unlike a clone, that writes to
    /// no memory that threads share, so concurrent calls do not contend.
    #[inline]
    pub fn with_current<R>(&self, read: impl FnOnce(Option<&Znode>) -> R) -> R {
        read(self.snapshot().get(self.path()))
    }
}

cache_recipe!(NodeCache, NodeCacheBuilder, TypedNodeCacheBuilder, {});
