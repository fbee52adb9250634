//! The handle on a typed cache.

use std::marker::PhantomData;
use std::ops::Deref;

use derive_where::derive_where;
use zk_recipes_core::Result;
use zk_recipes_types::__private::debug_fields;

use super::event::TypedSubscription;
use super::listener::{TypedListener, TypedListenerAdapter};
use super::node::TypedNode;
use super::snapshot::TypedSnapshot;
use crate::{Cache, ListenerHandle};

/// A cache whose nodes are decoded to values of type `T`. The builder of any of the three caches
/// makes one, with `json` or `decode`.
///
/// Each version of a node is decoded once, before the snapshot that holds it is published. So the
/// values keep the whole [cache contract](crate#the-cache-contract).
///
/// It dereferences to a [`Cache`], for `ready`, `sync`, `refresh`, `stats` and `close`. Clones share
/// the cache, and dropping the last one closes it.
///
/// ```no_run
/// # async fn example(ports: zk_recipes_cache::TypedCache<u16>) -> zk_recipes_core::Result<()> {
/// ports.ready().await?;
/// for (node, port) in &ports.snapshot() {
///     println!("{} listens on {port}", node.path().name());
/// }
/// # Ok(()) }
/// ```
#[derive_where(Clone)]
#[must_use = "dropping it closes the cache"]
pub struct TypedCache<T>(Cache, PhantomData<fn() -> T>);

impl<T: 'static> TypedCache<T> {
    pub(crate) fn from_raw(cache: Cache) -> Self {
        Self(cache, PhantomData)
    }

    /// The node at a full path. `None` means that it is missing, has no value or is left out, or
    /// that the cache is still loading; [`TypedSnapshot::state`] distinguishes these.
    pub fn get(&self, path: impl AsRef<str>) -> Option<TypedNode<T>> {
        self.snapshot().node(path)
    }

    /// As [`get`](Self::get), for the node at the cache's own path. Use it with a `NodeCache`.
    pub fn current(&self) -> Option<TypedNode<T>> {
        self.get(self.path())
    }

    /// Calls `read` with a reference to the value of the [`current`](Self::current) node. Unlike a
    /// clone, that writes to no memory that threads share.
    pub fn with_current<R>(&self, read: impl FnOnce(Option<&T>) -> R) -> R {
        read(self.snapshot().get(self.path()))
    }

    /// As [`get`](Self::get), for the child of this name below the cache's path.
    ///
    /// ```no_run
    /// # async fn example(ports: zk_recipes_cache::TypedCache<u16>) -> zk_recipes_core::Result<()> {
    /// if let Some(api) = ports.child("api") {
    ///     println!("port {}, version {}", api.value(), api.version());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn child(&self, name: impl AsRef<str>) -> Option<TypedNode<T>> {
        self.get(self.path().child(name).ok()?)
    }

    /// As [`Cache::snapshot`].
    pub fn snapshot(&self) -> TypedSnapshot<T> {
        TypedSnapshot::from_raw(self.0.snapshot())
    }

    /// As [`Cache::consistent_snapshot`].
    pub fn consistent_snapshot(&self) -> Option<TypedSnapshot<T>> {
        self.0.consistent_snapshot().map(TypedSnapshot::from_raw)
    }

    /// Waits for a snapshot for which `condition` is true, as [`Cache::wait_until`] does. It is
    /// cancel-safe.
    ///
    /// ```no_run
    /// # async fn example(ports: zk_recipes_cache::TypedCache<u16>) -> zk_recipes_core::Result<()> {
    /// ports.wait_until(|snapshot| snapshot.get("/ports/api") == Some(&8080)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`Cache::ready`].
    pub async fn wait_until(
        &self,
        mut condition: impl FnMut(&TypedSnapshot<T>) -> bool,
    ) -> Result<TypedSnapshot<T>> {
        let found =
            self.0.wait_until(|snapshot| condition(&TypedSnapshot::from_raw(snapshot.clone())));
        found.await.map(TypedSnapshot::from_raw)
    }

    /// Adds a listener, as [`Cache::add_listener`] does.
    ///
    /// ```no_run
    /// # use zk_recipes_cache::{TypedEvent, typed_listener_fn};
    /// # async fn example(ports: zk_recipes_cache::TypedCache<u16>) -> zk_recipes_core::Result<()> {
    /// ports.add_listener(typed_listener_fn(|event: TypedEvent<u16>| {
    ///     println!("{} {:?}", event.name(), event.node().map(|node| node.value()));
    /// }));
    /// # Ok(()) }
    /// ```
    pub fn add_listener(&self, listener: impl TypedListener<T>) -> ListenerHandle {
        self.0.add_listener(TypedListenerAdapter::new(listener))
    }

    /// A stream of events, as from [`Cache::subscribe`].
    ///
    /// ```no_run
    /// # use zk_recipes_cache::TypedEvent;
    /// # async fn example(ports: zk_recipes_cache::TypedCache<u16>) -> zk_recipes_core::Result<()> {
    /// let mut events = ports.subscribe();
    /// while let Some(event) = events.next().await {
    ///     if let TypedEvent::ChildUpdated { old, new, .. } = event {
    ///         println!("{} moved from {} to {}", new.path(), old.value(), new.value());
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn subscribe(&self) -> TypedSubscription<T> {
        TypedSubscription::from_raw(self.0.subscribe())
    }

    /// As [`Cache::snapshot_and_subscribe`].
    pub fn snapshot_and_subscribe(&self) -> (TypedSnapshot<T>, TypedSubscription<T>) {
        let (snapshot, events) = self.0.snapshot_and_subscribe();
        (TypedSnapshot::from_raw(snapshot), TypedSubscription::from_raw(events))
    }

    /// The underlying cache of bytes, which also has the nodes that have no value.
    pub fn raw(&self) -> &Cache {
        &self.0
    }
}

impl<T> Deref for TypedCache<T> {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        &self.0
    }
}

impl<T> From<TypedCache<T>> for Cache {
    fn from(cache: TypedCache<T>) -> Self {
        cache.0
    }
}

debug_fields!(TypedCache<T>, |this| snapshot: this.0.snapshot());
