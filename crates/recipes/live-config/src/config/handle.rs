//! The handle on a configuration.

use std::sync::Arc;

use arc_swap::ArcSwap;
use derive_where::derive_where;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zk_recipes_cache::__private::{DerivedView, change_json, from_json};
use zk_recipes_cache::Snapshot;
use zk_recipes_core::{Client, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{debug_fields, watch_channel};
use zk_recipes_toolkit::CompareAndSet;

use super::LiveConfigBuilder;
use crate::ConfigStatus;
use crate::layers::Layers;
use crate::source::{Cause, ConfigSource, Decoder};
use crate::updater::{PublishedState, ValueCell};

/// The state that all handles share. It exists before the first value does.
#[derive_where(Clone)]
pub(crate) struct SharedState<T> {
    pub(crate) client: Client,
    pub(crate) derived_view: DerivedView,
    pub(crate) source: Arc<ConfigSource<T>>,
    pub(crate) value_cell: Arc<ValueCell<T>>,
    pub(crate) published_state: watch_channel::Receiver<PublishedState>,
}

impl<T> SharedState<T> {
    pub(crate) async fn wait_for(
        &mut self,
        condition: impl FnMut(&PublishedState) -> bool,
    ) -> Result<()> {
        if self.published_state.wait_for(condition).await.is_ok() {
            return Ok(());
        }
        self.derived_view.cache.ready().await?;
        Err(self.source.error(ErrorKind::Closed, "the `LiveConfig` is closed"))
    }
}

/// A value of type `T` that follows ZooKeeper. Clones share it; dropping the last one closes it.
#[derive_where(Clone)]
#[must_use = "dropping it stops following the configuration"]
pub struct LiveConfig<T> {
    shared: SharedState<T>,
    value: Arc<ArcSwap<T>>,
    /// The `value_generation` that this handle has last observed.
    seen_value_generation: u64,
    /// The `status_generation` that this handle has last observed.
    seen_status_generation: u64,
}

impl<T: Send + Sync + 'static> LiveConfig<T> {
    /// Returns a builder for a configuration from the JSON in one node.
    pub fn builder(client: &Client, path: impl AsRef<str>) -> LiveConfigBuilder<T>
    where
        T: DeserializeOwned,
    {
        LiveConfigBuilder::new(client, path.as_ref(), Decoder::Json(from_json))
    }

    /// Returns a builder for a configuration from one node, in a format of your own.
    ///
    /// ```no_run
    /// # use zk_recipes_live_config::LiveConfig;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let mode = LiveConfig::with_decoder(&client, "/mode", |data| String::from_utf8(data.to_vec()));
    /// let mode = mode.start().await?;
    /// # Ok(()) }
    /// ```
    pub fn with_decoder<E: Into<Cause>>(
        client: &Client,
        path: impl AsRef<str>,
        decode: impl Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static,
    ) -> LiveConfigBuilder<T> {
        let decode = Box::new(move |data: &[u8]| decode(data).map_err(Into::into));
        LiveConfigBuilder::new(client, path.as_ref(), Decoder::Node(decode))
    }

    /// Returns a builder for a configuration that is decoded from a node and all its descendants.
    /// `decode` receives only consistent snapshots, which never show part of a transaction. If it
    /// reads a node that the cache has excluded, or lists that node's parent, the configuration is
    /// rejected.
    ///
    /// ```no_run
    /// # use zk_recipes_live_config::LiveConfig;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let address = LiveConfig::from_subtree(&client, "/db", |snapshot| {
    ///     let text = |path: &str| {
    ///         let data = snapshot.get(path).and_then(|node| node.data());
    ///         data.map(String::from_utf8_lossy).ok_or("a key is missing")
    ///     };
    ///     Ok::<_, &str>(format!("{}:{}", text("/db/host")?, text("/db/port")?))
    /// });
    /// let address = address.start().await?;
    /// # Ok(()) }
    /// ```
    pub fn from_subtree<E: Into<Cause>>(
        client: &Client,
        path: impl AsRef<str>,
        decode: impl Fn(&Snapshot) -> Result<T, E> + Send + Sync + 'static,
    ) -> LiveConfigBuilder<T> {
        let decode = Box::new(move |snapshot: &Snapshot| decode(snapshot).map_err(Into::into));
        LiveConfigBuilder::new(client, path.as_ref(), Decoder::Subtree(decode))
    }

    /// Returns a builder for a configuration that is merged from layers. Later layers override
    /// earlier ones, field by field, and any layer may be missing.
    ///
    /// ```no_run
    /// # use zk_recipes_live_config::{Format, LiveConfig};
    /// #[derive(serde::Deserialize)]
    /// struct Settings {
    ///     max_connections: u32,
    /// }
    ///
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let settings = LiveConfig::<Settings>::layered(&client)
    ///     .defaults(&serde_json::json!({ "max_connections": 100 }))
    ///     .keys("/config/application")
    ///     .keys("/config/orders")
    ///     .document("/overrides/orders", Format::Json)
    ///     .start()
    ///     .await?;
    /// println!("{} from {:?}", settings.get().max_connections, settings.layer_of("max_connections"));
    /// # Ok(()) }
    /// ```
    pub fn layered(client: &Client) -> LiveConfigBuilder<T>
    where
        T: DeserializeOwned,
    {
        LiveConfigBuilder::new(client, "/", Decoder::Layers(Layers::default(), Layers::merge))
    }
}

impl<T> LiveConfig<T> {
    pub(crate) fn from_shared(shared: &SharedState<T>) -> Option<Self> {
        let published_state = shared.published_state.borrow();
        Some(Self {
            value: shared.value_cell.get()?.clone(),
            shared: shared.clone(),
            seen_value_generation: published_state.value_generation,
            seen_status_generation: published_state.status_generation,
        })
    }

    pub(crate) async fn wait_for_first_value(mut shared: SharedState<T>) -> Result<Self> {
        loop {
            shared.wait_for(|state| state.value_generation > 0).await?;
            if let Some(config) = Self::from_shared(&shared) {
                return Ok(config);
            }
        }
    }

    /// The last valid value, or the default until there is one. It takes no lock.
    pub fn get(&self) -> Arc<T> {
        self.value.load_full()
    }

    /// Whether the value of [`get`](Self::get) is up to date, stale, the default, or kept because a
    /// newer one was rejected.
    pub fn status(&self) -> ConfigStatus {
        let status = self.shared.published_state.borrow().status.clone();
        let stale_since = status.stale_since.or_else(|| self.shared.derived_view.stale_since());
        ConfigStatus { stale_since, ..status }
    }

    /// The path of the [layer](Self::layered) that sets `key` in the current value. `key` may have
    /// any of its spellings, such as `db.pool.size`. `None` means that no stored layer sets it.
    pub fn layer_of(&self, key: &str) -> Option<ZPath> {
        let Decoder::Layers(layers, _) = &self.shared.source.decoder else { return None };
        let snapshot = self.shared.published_state.borrow().accepted.clone()?;
        layers.layer_of(&snapshot, key)
    }

    /// Waits until the server has been read, after a start from a snapshot file or a default. The
    /// [`status`](Self::status) then tells whether its value was valid. It is cancel-safe.
    ///
    /// # Errors
    /// `Closed` or `AuthFailed`, once the configuration or its client has stopped.
    pub async fn ready(&self) -> Result<()> {
        self.shared.clone().wait_for(|state| state.is_initialized).await
    }

    /// Waits for a valid value that is newer than the one that this handle started with, or that
    /// this method last returned on it. Values that are replaced quickly may be skipped. It is
    /// cancel-safe.
    ///
    /// # Errors
    /// `Closed` or `AuthFailed`, once the configuration or its client has stopped.
    pub async fn changed(&mut self) -> Result<Arc<T>> {
        let seen = self.seen_value_generation;
        self.shared.wait_for(|state| state.value_generation > seen).await?;
        // The updater stores the value while it holds this lock, so the value matches the
        // generation.
        let published_state = self.shared.published_state.borrow();
        self.seen_value_generation = published_state.value_generation;
        Ok(self.value.load_full())
    }

    /// Waits for a rejection, for the end of one, or for the value to turn stale or fresh.
    /// It is cancel-safe. To wait for this and [`changed`](Self::changed) at once, use a clone.
    ///
    /// ```no_run
    /// # async fn example(mut limit: zk_recipes_live_config::LiveConfig<u32>) -> zk_recipes_core::Result<()> {
    /// while let Ok(status) = limit.status_changed().await {
    ///     if let Some(cause) = status.rejection() {
    ///         eprintln!("keeping {}: {cause}", limit.get());
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `Closed` or `AuthFailed`, once the configuration or its client has stopped.
    pub async fn status_changed(&mut self) -> Result<ConfigStatus> {
        let seen = self.seen_status_generation;
        self.shared.wait_for(|state| state.status_generation > seen).await?;
        let published_state = self.shared.published_state.borrow();
        self.seen_status_generation = published_state.status_generation;
        Ok(published_state.status.clone())
    }

    /// Reads the stored JSON, passes it to `change`, writes the result back, and returns the new
    /// value. Stored fields that `T` does not have are kept. Unless the connection breaks,
    /// [`get`](Self::get) then returns that value or a later one.
    ///
    /// If someone else writes in between, `change` runs again. It never runs again after a write
    /// that may have applied.
    ///
    /// ```no_run
    /// # async fn example(limit: zk_recipes_live_config::LiveConfig<u32>) -> zk_recipes_core::Result<()> {
    /// let doubled = limit.update(|old| old * 2).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidData` if what is stored cannot be decoded or the new value is invalid. After a lost
    /// reply, an error that says [`may_have_applied`](zk_recipes_core::Error::may_have_applied).
    /// `InvalidArgument` unless the configuration is one node of JSON.
    ///
    /// # Cancel safety
    /// If the future is dropped, the change applies at most once.
    pub async fn update(&self, mut change: impl FnMut(T) -> T) -> Result<T>
    where
        T: Serialize,
    {
        if !matches!(self.shared.source.decoder, Decoder::Json(_)) {
            let cause = "`update` writes JSON to one node; use `update_with` or a transaction";
            return Err(self.shared.source.error(ErrorKind::InvalidArgument, cause));
        }
        let source = &self.shared.source;
        let transform = |stored: &[u8]| {
            let decode = |data: &[u8]| source.decode(data);
            let changed = change_json(stored, decode, |old| Some(change(old)))
                .map_err(|error| error.with_path(&source.path))?;
            Ok(changed.map(|(_, data)| data).unwrap_or_default())
        };
        self.write_and_wait(transform).await
    }

    /// As [`update`](Self::update), in the format that `encode` writes and the decoder reads.
    ///
    /// ```no_run
    /// # use std::convert::Infallible;
    /// # async fn example(mode: zk_recipes_live_config::LiveConfig<String>) -> zk_recipes_core::Result<()> {
    /// let encode = |mode: &String| Ok::<_, Infallible>(mode.clone().into_bytes());
    /// mode.update_with(encode, |old| old.to_uppercase()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidData` if the stored data cannot be decoded, or the new value cannot be encoded or is
    /// invalid. After a lost reply, an error with
    /// [`may_have_applied`](zk_recipes_core::Error::may_have_applied) set. `InvalidArgument` unless
    /// the configuration is one node.
    ///
    /// # Cancel safety
    /// If the future is dropped, the change applies at most once.
    pub async fn update_with<E: Into<Cause>>(
        &self,
        encode: impl Fn(&T) -> Result<Vec<u8>, E>,
        mut change: impl FnMut(T) -> T,
    ) -> Result<T> {
        let source = &self.shared.source;
        let transform = |stored: &[u8]| {
            let changed = change(source.decode(stored)?);
            source.run_callback("encode", "encoder", || encode(&changed).map_err(Into::into))
        };
        self.write_and_wait(transform).await
    }

    /// Replaces the node's data with the result of `change`, and waits until this configuration has
    /// the new value.
    async fn write_and_wait(&self, mut change: impl FnMut(&[u8]) -> Result<Vec<u8>>) -> Result<T> {
        let SharedState { client, derived_view: DerivedView { cache, .. }, source, .. } =
            &self.shared;
        let mut value = None;
        let node = CompareAndSet::new(client, &source.path)?.compressed(source.compressed);
        let update = node.update(|stored| {
            let data = change(stored)?;
            // Validate the encoded data as readers will decode it, not the value that was encoded.
            value = Some(source.check_value(source.decode(&data)?)?);
            Ok(data)
        });
        update.await?;
        if cache.sync().await.is_ok() {
            let revision = cache.snapshot().revision();
            let _ = self.shared.clone().wait_for(|state| state.revision >= revision).await;
        }
        value.ok_or_else(|| {
            source.error(ErrorKind::Other, "`change` did not run, so nothing was written")
        })
    }

    /// Stops following, for all handles. The last valid value stays.
    pub async fn close(&self) {
        self.shared.derived_view.close().await;
    }
}

debug_fields!(LiveConfig<T>, |this|
    path: this.shared.source.path, is_current: this.status().is_current()
);
