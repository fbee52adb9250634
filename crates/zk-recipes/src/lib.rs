//! Apache Curator's ideas for async Rust: a ZooKeeper client that outlives its sessions, and caches
//! that are never silently wrong.
//!
//! ```no_run
//! use zk_recipes::{CacheEvent, Client, PathChildrenCache};
//!
//! # async fn example() -> zk_recipes::Result<()> {
//! let client = Client::builder("localhost:2181").namespace("shop").connect().await?;
//! let workers = PathChildrenCache::builder(&client, "/workers").start().await?;
//!
//! let mut events = workers.subscribe();
//! while let Some(event) = events.next().await {
//!     match event {
//!         CacheEvent::ChildAdded { node, .. } => println!("joined: {}", node.path().name()),
//!         CacheEvent::ChildRemoved { node, .. } => println!("left: {}", node.path().name()),
//!         _ => {}
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! # What is where
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | Read, write and watch | [`Client`] | |
//! | Read and write JSON | `get(..).json()`, `set_json`, `update_json`, `upsert_json` | `json` |
//! | Serialize a [`ZPath`] | | `serde` |
//! | Follow one node | [`NodeCache`] | `node-cache`, a default |
//! | Follow a node's children | [`PathChildrenCache`] | `path-children-cache`, a default |
//! | Follow a subtree | [`TreeCache`] | `tree-cache`, a default |
//! | Cache decoded values instead of bytes | [`TypedCache`] | `json` for JSON |
//! | Look values up by other keys than their paths | [`Index`] | |
//! | Run a function for each path that changes | [`Controller`] | `controller` |
//! | Keep a node registered, or join a group | [`PersistentNode`], [`GroupMember`] | `persistent-node` |
//! | Register and find services | [`discovery`] | `discovery`; `dubbo` and `spring` for their registries, `tower` for its balancer |
//! | Follow typed configuration | [`LiveConfig`] | `live-config` |
//! | Take a lock, or a semaphore's permit | [`Lock`], [`ReadWriteLock`], [`MultiLock`], [`Semaphore`] | `lock` |
//! | Elect a leader, or follow one | [`LeaderLatch`], [`LeaderObserver`] | `leader` |
//! | Spread work over the live members | [`Shards`] | `shards` |
//! | Wait at a barrier | [`Barrier`], [`DoubleBarrier`] | `barrier` |
//! | Count, or share a small value | [`Counter`], [`SharedCount`], [`SharedValue`] | `counter` |
//! | Queue items for workers | [`Queue`] | `queue` |
//! | Write a recipe of your own | [`toolkit`] | `toolkit` |
//! | Use TLS, or SASL DIGEST-MD5 | [`ClientBuilder`] | `tls`, `sasl` |
//! | Use Kerberos | [`ClientBuilder`](ClientBuilder#kerberos) | `kerberos`, which needs the system's GSSAPI headers and libclang |
//! | Export health and metrics | [`Client::stats`] | `metrics` for the `metrics` crate |
//! | Use any of this without async | [`Wait`] | |
//!
//! # Guarantees
//!
//! [The client's](zk_recipes_core#guarantees), and
//! [the cache contract](zk_recipes_cache#the-cache-contract).

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "barrier")]
pub use zk_recipes_barrier::{Barrier, DoubleBarrier, Round};
#[cfg(any(
    feature = "node-cache",
    feature = "path-children-cache",
    feature = "tree-cache",
    feature = "controller",
    feature = "discovery",
    feature = "live-config"
))]
pub use zk_recipes_cache::{
    AnyCache, Cache, CacheEvent, CacheEventKind, CacheListener, CacheStats, CacheStatus, Index,
    ListenerContext, ListenerHandle, NodeState, Problem, RemovalCause, Selector, Snapshot,
    SnapshotFileStats, StartMode, SubscriberStats, Subscription, TypedCache, TypedEvent,
    TypedListener, TypedListenerContext, TypedNode, TypedSnapshot, TypedSubscription, Znode,
    async_listener_fn, async_trait, async_typed_listener_fn, iter, listener_fn, selector_fn,
    typed_listener_fn,
};
#[cfg(feature = "controller")]
pub use zk_recipes_controller::{Action, Controller, ControllerStats, Reconcile};
#[cfg(feature = "kerberos")]
pub use zk_recipes_core::Kerberos;
#[cfg(feature = "tls")]
pub use zk_recipes_core::Tls;
pub use zk_recipes_core::{
    Acl, Client, ClientBuilder, ClientStats, ConnectionState, Created, EnsembleConfig,
    EnsembleServer, Error, ErrorKind, Lease, Op, OpResult, Permissions, Result, Session, SessionId,
    Stat, StateChanges, Wait, WaitOutput, WatchEvent, WatchEventKind, WatchMode, WatchStream,
    Watcher, ZPath, request, retry,
};
#[cfg(feature = "counter")]
pub use zk_recipes_counter::{Counter, SharedCount, SharedNode, SharedValue};
#[cfg(feature = "discovery")]
#[doc(inline)]
pub use zk_recipes_discovery as discovery;
#[cfg(feature = "leader")]
pub use zk_recipes_leader::{
    LeaderChanges, LeaderEvent, LeaderLatch, LeaderLatchBuilder, LeaderObserver, Term,
};
#[cfg(feature = "live-config")]
pub use zk_recipes_live_config::{
    ConfigStartError, ConfigStatus, Format, LiveConfig, LiveConfigBuilder,
};
#[cfg(feature = "lock")]
pub use zk_recipes_lock::{
    Lock, LockGuard, LockTurn, MultiLock, MultiLockGuard, Permit, ReadWriteLock, Semaphore,
};
#[cfg(feature = "node-cache")]
pub use zk_recipes_node_cache::{NodeCache, NodeCacheBuilder, TypedNodeCacheBuilder};
#[cfg(feature = "path-children-cache")]
pub use zk_recipes_path_children_cache::{
    PathChildrenCache, PathChildrenCacheBuilder, TypedPathChildrenCacheBuilder,
};
#[cfg(any(feature = "persistent-node", feature = "discovery"))]
pub use zk_recipes_persistent_node::NodeStatus;
#[cfg(feature = "persistent-node")]
pub use zk_recipes_persistent_node::{GroupMember, PersistentNode, PersistentNodeBuilder};
#[cfg(feature = "queue")]
pub use zk_recipes_queue::{
    DeadLetter, Delivery, JobHandler, Queue, QueueBuilder, QueueLayout, QueueStats,
};
#[cfg(feature = "shards")]
pub use zk_recipes_shards::{Shard, ShardStats, Shards, ShardsBuilder};
#[cfg(feature = "toolkit")]
#[doc(inline)]
pub use zk_recipes_toolkit as toolkit;
#[cfg(any(feature = "lock", feature = "leader", feature = "queue", feature = "shards"))]
pub use zk_recipes_toolkit::GuardedTransaction;
#[cfg(any(feature = "lock", feature = "leader"))]
pub use zk_recipes_toolkit::Participant;
#[cfg(any(feature = "controller", feature = "queue", feature = "shards"))]
pub use zk_recipes_toolkit::Running;
#[cfg(any(feature = "leader", feature = "lock"))]
pub use zk_recipes_toolkit::RunningTask;
#[cfg(feature = "tree-cache")]
pub use zk_recipes_tree_cache::{TreeCache, TreeCacheBuilder, TypedTreeCacheBuilder};
