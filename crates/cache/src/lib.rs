//! The engine behind `NodeCache`, `PathChildrenCache` and `TreeCache`, and the types they share.
//!
//! Start a cache from its own crate, or from `zk-recipes`. Code that takes a [`Cache`] works with
//! any of the three:
//!
//! ```
//! use zk_recipes_cache::{Cache, CacheStatus};
//!
//! async fn follow(cache: &Cache) {
//!     let (snapshot, mut events) = cache.snapshot_and_subscribe();
//!     if snapshot.status() == CacheStatus::Live {
//!         println!("{} nodes", snapshot.len());
//!     }
//!     while let Some(event) = events.next().await {
//!         println!("{} {:?}", event.name(), event.node().map(|node| node.path()));
//!     }
//! }
//! ```
//!
#![doc = include_str!("../CONTRACT.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(
    test,
    expect(clippy::disallowed_methods, reason = "unit tests use real clocks and seeds")
)]

// Each module imports only those after it: `__private`, `builder`, `typed`, `handle`, `listener`,
// `snapshot_file`, `driver`, `publisher`, `stats`, `snapshot`, `engine`, `options`, `decoder`, `store`,
// `event`, `node`, `node_meta`, `filter`, `tunable`. The first comment of `engine` shows where a
// notification becomes an event.
#[doc(hidden)]
pub mod __private;
mod builder;
mod decoder;
mod driver;
mod engine;
mod event;
mod filter;
mod handle;
mod listener;
mod node;
mod node_meta;
mod options;
mod publisher;
mod snapshot;
mod snapshot_file;
mod stats;
mod store;
mod tunable;
mod typed;

/// The attribute that an implementation of [`CacheListener`] needs.
pub use async_trait::async_trait;

pub use crate::decoder::Index;
pub use crate::event::{CacheEvent, CacheEventKind, RemovalCause};
pub use crate::filter::{Selector, selector_fn};
pub use crate::handle::Cache;
pub use crate::listener::{
    CacheListener, ListenerContext, ListenerHandle, async_listener_fn, listener_fn,
};
pub use crate::node::{NodeState, Problem, Znode};
pub use crate::options::StartMode;
pub use crate::publisher::Subscription;
pub use crate::snapshot::{CacheStatus, Snapshot};
pub use crate::stats::{CacheStats, SnapshotFileStats, SubscriberStats};
pub use crate::typed::{
    AnyCache, TypedCache, TypedEvent, TypedListener, TypedListenerContext, TypedNode,
    TypedSnapshot, TypedSubscription, async_typed_listener_fn, typed_listener_fn,
};

/// The iterators of a [`Snapshot`] and a [`TypedSnapshot`].
pub mod iter {
    pub use crate::snapshot::{Children, Iter, Problems};
    pub use crate::typed::{Lookup, Values};
}
