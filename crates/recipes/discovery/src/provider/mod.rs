//! A live view of one service. The `updater` decodes a cache's nodes into a `listing`, the
//! `publisher` shares it, and the `picker` chooses among its instances.

pub(crate) mod builder;
pub(crate) mod changes;
pub(crate) mod decoder;
#[cfg(feature = "tower")]
pub(crate) mod discover;
pub(crate) mod listing;
pub(crate) mod picker;
pub(crate) mod publisher;
mod ring;
mod updater;
pub(crate) mod weights;

use std::sync::Arc;

use arc_swap::ArcSwap;
use derive_where::derive_where;
use zk_recipes_cache::__private::DerivedView;
use zk_recipes_cache::{Cache, CacheStats, CacheStatus};
use zk_recipes_core::{Error, ErrorKind, Result};
use zk_recipes_toolkit::__private::{StalenessTracker, debug_fields, watch_channel};
use zk_recipes_toolkit::timeout;

use self::listing::ListingContents;
use self::picker::Picker;
use self::publisher::ListingReceiver;
use crate::{Changes, Instance, Listing};

struct Shared<P> {
    derived_view: DerivedView,
    contents: Arc<ArcSwap<ListingContents<P>>>,
    notifications: watch_channel::Receiver<()>,
    picker: Picker<P>,
}

/// A live view of one service, to pick instances from. Clones share it; dropping the last closes
/// it.
#[derive_where(Clone)]
#[doc(alias = "ServiceProvider", alias = "ServiceCache")]
#[must_use = "dropping it stops following the service"]
pub struct Provider<P = serde_json::Value>(Arc<Shared<P>>);

impl<P> Provider<P> {
    /// `update` publishes the listings, and `cache` tells whether they are up to date.
    pub(crate) async fn start(
        cache: Cache,
        ListingReceiver { contents, notifications }: ListingReceiver<P>,
        update: impl Future<Output = ()> + Send + 'static,
        picker: Picker<P>,
    ) -> Result<Self> {
        let provider = Self(Arc::new(Shared {
            contents,
            notifications,
            derived_view: DerivedView::spawn(cache.clone(), update)?,
            picker,
        }));
        let listing = provider.listing();
        if listing.status() == CacheStatus::Stale && listing.instances().len() > 0 {
            return Ok(provider);
        }
        match cache.sync().await {
            Ok(()) => provider.ready().await?,
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error),
        }
        Ok(provider)
    }

    /// An instance that is enabled, passes the filter and is not failing. It takes no lock.
    ///
    /// `None` means that there is none, or that the provider is still loading.
    #[doc(alias = "getInstance")]
    pub fn pick(&self) -> Option<Arc<Instance<P>>> {
        self.0.picker.pick(&self.0.contents.load(), None)
    }

    /// As [`pick`](Self::pick), but with consistent hashing: a key maps to the same instance in
    /// every process that has the same instances. When one of n instances is added, is removed or
    /// fails, only its own keys move, about 1/n of all. The strategy is ignored.
    pub fn pick_for(&self, key: impl AsRef<[u8]>) -> Option<Arc<Instance<P>>> {
        self.0.picker.pick(&self.0.contents.load(), Some(key.as_ref()))
    }

    /// Makes [`pick`](Self::pick) skip this instance for the [failure
    /// timeout](crate::ProviderBuilder::failure_timeout), or until it registers again.
    ///
    /// ```no_run
    /// # use zk_recipes_discovery::Instance;
    /// # async fn call(instance: &Instance) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(provider: zk_recipes_discovery::Provider) -> zk_recipes_core::Result<()> {
    /// while let Some(instance) = provider.pick() {
    ///     match call(&instance).await {
    ///         Ok(()) => break,
    ///         Err(_) => provider.report_failure(&instance),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    #[doc(alias = "noteError")]
    pub fn report_failure(&self, instance: &Instance<P>) {
        self.0.picker.report_failure(&self.0.contents.load(), instance);
    }

    /// All instances, the problems and the status. It takes no lock.
    #[doc(alias = "getAllInstances")]
    pub fn listing(&self) -> Listing<P> {
        let contents = self.0.contents.load_full();
        let status = match contents.status {
            CacheStatus::Live if self.0.derived_view.stale_since().is_some() => CacheStatus::Stale,
            status => status,
        };
        Listing { contents, status }
    }

    /// The stats of the provider's cache, including the saves and errors of its snapshot file.
    pub fn stats(&self) -> CacheStats {
        self.0.derived_view.cache.stats()
    }

    /// Waits until the first listing from the server is complete. It is cancel-safe.
    ///
    /// # Errors
    /// `Closed` or `AuthFailed`, once the provider or its client has stopped.
    pub async fn ready(&self) -> Result<()> {
        self.wait_until(Listing::is_initialized).await.map(drop)
    }

    /// Waits for a listing for which `condition` is true, starting with the current one. It skips
    /// listings that are still loading, and is cancel-safe.
    ///
    /// ```no_run
    /// # async fn example(provider: zk_recipes_discovery::Provider) -> zk_recipes_core::Result<()> {
    /// provider.wait_until(|listing| listing.instances().len() >= 2).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `Closed` or `AuthFailed`, once the provider or its client has stopped.
    pub async fn wait_until(
        &self,
        mut condition: impl FnMut(&Listing<P>) -> bool,
    ) -> Result<Listing<P>> {
        let mut notifications = self.0.notifications.clone();
        let mut checked_status = None;
        loop {
            let listing = self.listing();
            if listing.status() == CacheStatus::Closed {
                self.0.derived_view.cache.ready().await?;
                return Err(Error::new(ErrorKind::Closed, "follow", "the `Provider` is closed")
                    .with_path(self.0.derived_view.cache.path()));
            } else if listing.status() != CacheStatus::Loading
                && checked_status != Some(listing.status())
                && condition(&listing)
            {
                return Ok(listing);
            }
            let has_changed =
                timeout(StalenessTracker::RECHECK, notifications.changed()).await.is_some();
            checked_status = (!has_changed).then_some(listing.status());
        }
    }

    /// A stream with an `Added` for each current instance, and then each change.
    ///
    /// ```no_run
    /// # use zk_recipes_discovery::Change;
    /// # async fn example(provider: zk_recipes_discovery::Provider) -> zk_recipes_core::Result<()> {
    /// let mut changes = provider.changes();
    /// while let Some(change) = changes.next().await {
    ///     match change {
    ///         Change::Added { instance, .. } => println!("up: {}", instance.id()),
    ///         Change::Removed { instance, .. } => println!("down: {}", instance.id()),
    ///         _ => {}
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    #[doc(alias = "ServiceCacheListener")]
    pub fn changes(&self) -> Changes<P>
    where
        P: Send + Sync + 'static,
    {
        Changes::new(self.0.contents.clone(), self.0.notifications.clone())
    }

    /// Stops following the service, for all handles. The last listing stays.
    pub async fn close(&self) {
        self.0.derived_view.close().await;
    }
}

#[cfg(feature = "tower")]
impl<P: Send + Sync + 'static> Provider<P> {
    /// Returns a stream for tower's `Balance::new`. It calls `connect` to create a service for each
    /// instance, and again when an instance is updated.
    ///
    /// `Balance` drops a service whose `poll_ready` fails. It is then offered a new one, after a
    /// random backoff of 100 ms to 10 s that grows with each consecutive failure.
    ///
    /// ```no_run
    /// # struct Backend;
    /// # impl Backend { fn new(_: Option<&str>, _: Option<u16>) -> Self { Self } }
    /// # async fn example(provider: zk_recipes_discovery::Provider) -> zk_recipes_core::Result<()> {
    /// let services = provider.discover(|instance| Backend::new(instance.address(), instance.port()));
    /// # Ok(()) }
    /// ```
    pub fn discover<S>(
        &self,
        connect: impl FnMut(&Instance<P>) -> S + Send + Sync + 'static,
    ) -> discover::Discover<S> {
        discover::Discover::new(self.clone(), connect)
    }
}

debug_fields!(Provider<P>, |this| path: this.0.derived_view.cache.path(), listing: this.listing());
