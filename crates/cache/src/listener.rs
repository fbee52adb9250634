//! Listeners, each of which runs on its own task.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::task::AbortHandle;
use tracing::error;
use zk_recipes_connection::Spawner;
use zk_recipes_core::Client;
use zk_recipes_types::__private::{catch_panic_in, debug_fields};

use crate::publisher::Publisher;
use crate::{CacheEvent, Snapshot, StartMode, Subscription};

/// Receives a cache's events.
///
/// Calls are serial and hold no lock, so a listener may await, and use the client and the cache. A
/// slow listener delays only its own events. A panic is logged, and the listener continues with the
/// next event. Like any task, it must not block its thread.
///
/// ```
/// # use zk_recipes_cache::{CacheEvent, CacheListener, ListenerContext, async_trait};
/// struct Roster;
///
/// #[async_trait]
/// impl CacheListener for Roster {
///     async fn on_event(&mut self, event: CacheEvent, cx: &ListenerContext) {
///         if let CacheEvent::ChildAdded { node, .. } = event {
///             println!("{} joined; there are {}", node.path().name(), cx.snapshot().len());
///         }
///     }
/// }
/// ```
#[async_trait]
#[doc(
    alias = "PathChildrenCacheListener",
    alias = "TreeCacheListener",
    alias = "NodeCacheListener"
)]
pub trait CacheListener: Send + 'static {
    /// Handles one event. The next waits until this returns.
    async fn on_event(&mut self, event: CacheEvent, cx: &ListenerContext);
}

/// A [`CacheListener`] that calls a closure. To await something, use [`async_listener_fn`].
pub fn listener_fn(mut on_event: impl FnMut(CacheEvent) + Send + 'static) -> impl CacheListener {
    async_listener_fn(move |event| {
        on_event(event);
        std::future::ready(())
    })
}

/// A [`CacheListener`] that calls a closure, and awaits its future before the next event.
///
/// ```no_run
/// # use zk_recipes_cache::async_listener_fn;
/// # fn example(cache: zk_recipes_cache::Cache, jobs: tokio::sync::mpsc::Sender<&'static str>) {
/// cache.add_listener(async_listener_fn(move |event| {
///     let jobs = jobs.clone();
///     async move { drop(jobs.send(event.name()).await) }
/// }));
/// # }
/// ```
pub fn async_listener_fn<F: Future<Output = ()> + Send + 'static>(
    on_event: impl FnMut(CacheEvent) -> F + Send + 'static,
) -> impl CacheListener {
    struct Closure<C>(C);

    #[async_trait]
    impl<C, F> CacheListener for Closure<C>
    where
        C: FnMut(CacheEvent) -> F + Send + 'static,
        F: Future<Output = ()> + Send,
    {
        async fn on_event(&mut self, event: CacheEvent, _: &ListenerContext) {
            self.0(event).await;
        }
    }

    Closure(on_event)
}

/// A listener's access to its cache. Unlike a handle, it does not keep the cache open.
pub struct ListenerContext {
    publisher: Arc<Publisher>,
    client: Client,
}

impl ListenerContext {
    /// Makes a context whose snapshot is empty and loading, for tests of listeners.
    /// [`ClientBuilder::build`](zk_recipes_core::ClientBuilder::build) needs no server.
    pub fn new(client: &Client) -> Self {
        Self { publisher: Arc::new(Publisher::empty()), client: client.clone() }
    }

    /// Sets what [`snapshot`](Self::snapshot) returns, for tests of listeners.
    ///
    /// ```no_run
    /// # use zk_recipes_cache::{CacheEvent, CacheListener, ListenerContext, Snapshot, Znode};
    /// # use zk_recipes_core::Client;
    /// # async fn example(mut listener: impl CacheListener) -> zk_recipes_core::Result<()> {
    /// let node = Znode::new("/workers/w1".parse()?, "idle");
    /// let snapshot = Snapshot::new("/workers", [node.clone()])?;
    /// let cx = ListenerContext::new(&Client::builder("localhost").build()?).with_snapshot(&snapshot);
    /// listener.on_event(CacheEvent::child_added(node), &cx).await;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_snapshot(self, snapshot: &Snapshot) -> Self {
        Self { publisher: Arc::new(Publisher::from_snapshot(snapshot)), ..self }
    }

    pub(crate) fn clone_context(&self) -> Self {
        Self { publisher: self.publisher.clone(), client: self.client.clone() }
    }

    /// The current snapshot. It includes the event being handled, and perhaps later ones.
    pub fn snapshot(&self) -> Snapshot {
        self.publisher.snapshot()
    }

    /// The cache's client.
    pub fn client(&self) -> &Client {
        &self.client
    }
}

/// Removes a listener that `add_listener` has added. Dropping the handle does not remove the
/// listener.
#[derive(Debug)]
pub struct ListenerHandle(AbortHandle);

impl ListenerHandle {
    /// Stops the listener at its next await, also in the middle of a call, and drops it.
    pub fn remove(self) {
        self.0.abort();
    }
}

pub(crate) fn spawn(
    mut listener: Box<dyn CacheListener>,
    mode: StartMode,
    publisher: &Arc<Publisher>,
    client: &Client,
    spawner: &Spawner,
) -> ListenerHandle {
    let (_, mut events) = Subscription::start(publisher, Some(mode));
    let cx = ListenerContext { publisher: publisher.clone(), client: client.clone() };
    let task = spawner.spawn(async move {
        while let Some(event) = events.next().await {
            let name = event.name();
            let call = async { listener.on_event(event, &cx).await };
            if catch_panic_in("notify", "listener", call).await.is_err() {
                error!(path = %cx.snapshot().0.filter.root, event = name, "a cache listener panicked");
            }
        }
    });
    ListenerHandle(task.abort_handle())
}

debug_fields!(ListenerContext);
