//! The builder of a configuration.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use zk_recipes_cache::__private::{DerivedView, Options, start_typed};
use zk_recipes_core::{Client, ConnectionState, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::debug_fields;

use super::handle::SharedState;
use crate::layers::{Format, Layers};
use crate::source::{Callback, Cause, ConfigSource, Decoder};
use crate::updater::ConfigUpdater;
use crate::{ConfigStartError, LiveConfig};

/// The options of a [`LiveConfig`].
#[must_use = "a builder does nothing until `start`"]
pub struct LiveConfigBuilder<T> {
    client: Client,
    path: String,
    decoder: Decoder<T>,
    validators: Vec<Callback<T, ()>>,
    default: Option<T>,
    options: Options,
    /// The error of the first invalid option, which `start` returns.
    option_error: Option<Error>,
}

impl<T: Send + Sync + 'static> LiveConfigBuilder<T> {
    pub(super) fn new(client: &Client, path: &str, decoder: Decoder<T>) -> Self {
        Self {
            client: client.clone(),
            path: path.to_owned(),
            decoder,
            validators: Vec::new(),
            default: None,
            options: Options::new(true, 0),
            option_error: None,
        }
    }

    fn modify_layers(mut self, change: impl FnOnce(&mut Layers) -> Result<()>) -> Self {
        let result = match &mut self.decoder {
            Decoder::Layers(layers, _) => change(layers),
            _ => Err(Error::new(
                ErrorKind::InvalidArgument,
                "add a layer",
                "`keys`, `document` and `defaults` need a builder from `LiveConfig::layered`",
            )),
        };
        Self { option_error: self.option_error.or(result.err()), ..self }
    }

    /// Adds a [layer](LiveConfig::layered) with one key in each node below `path`, as Spring Cloud
    /// Zookeeper Config stores them. `db/pool/size` and `db.pool.size` are the same key.
    pub fn keys(self, path: impl AsRef<str>) -> Self {
        self.modify_layers(|layers| layers.add(path.as_ref(), None))
    }

    /// Adds a [layer](LiveConfig::layered) that is one document, in the node at `path`.
    pub fn document(self, path: impl AsRef<str>, format: Format) -> Self {
        self.modify_layers(|layers| layers.add(path.as_ref(), Some(format)))
    }

    /// Sets the [layer](LiveConfig::layered) below all others. It may have only some of the fields.
    pub fn defaults(self, defaults: &impl Serialize) -> Self {
        self.modify_layers(|layers| {
            let defaults = serde_json::to_value(defaults).map_err(|cause| {
                Error::new(ErrorKind::InvalidArgument, "serialize `defaults`", cause)
            })?;
            layers.defaults = Some(defaults);
            Ok(())
        })
    }

    /// Rejects each value for which `validator` returns an error. Each call adds a validator.
    pub fn validate<E: Into<Cause>>(
        mut self,
        validator: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.validators.push(Box::new(move |value| validator(value).map_err(Into::into)));
        self
    }

    /// Whether the data is stored with gzip. The default is `false`.
    pub fn compressed(mut self, compressed: bool) -> Self {
        self.options.compressed = compressed;
        self
    }

    /// The value to serve until there is a valid one: while no server has been reached, and while
    /// the stored configuration is missing or invalid.
    /// [`ConfigStatus::is_default`](crate::ConfigStatus::is_default) is then true.
    ///
    /// With it, [`start`](Self::start) waits for the server only while the client is connected.
    ///
    /// ```no_run
    /// # use zk_recipes_live_config::LiveConfig;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let limit = LiveConfig::<u32>::builder(&client, "/limit").default_value(100).start().await?;
    /// println!("{} ({})", limit.get(), limit.status());
    /// # Ok(()) }
    /// ```
    pub fn default_value(self, value: T) -> Self {
        Self { default: Some(value), ..self }
    }

    /// Saves the last valid configuration to this file, and starts from it, as a cache does. The
    /// value is then stale until the server has been read. It takes precedence over a default.
    pub fn snapshot_file(mut self, file: impl AsRef<Path>) -> Self {
        self.options.snapshot_file = Some(file.as_ref().to_owned());
        self
    }

    /// Ignores a [snapshot file](Self::snapshot_file) that is older than this. Its age counts from
    /// when its contents were last known to be up to date. The default is to accept any age.
    pub fn snapshot_max_age(mut self, age: Duration) -> Self {
        self.options.snapshot_max_age = Some(age);
        self
    }

    /// Starts to follow the configuration on the client's runtime, and waits for the first value.
    /// Without a snapshot file or a default, it keeps waiting while no server can be reached.
    ///
    /// # Errors
    /// If the path or the default is invalid. With no other value to serve, also if the stored
    /// configuration is missing or invalid. The error can [wait for a
    /// repair](ConfigStartError::repaired), and `?` converts it into an [`Error`].
    ///
    /// # Cancel safety
    /// Dropping the future stops following the configuration.
    pub async fn start(self) -> Result<LiveConfig<T>, ConfigStartError<T>> {
        let mut shared = self.start_updater().await?;
        let has_value = shared.value_cell.get().is_some();
        let mut states = shared.client.state_changes();
        let cannot_load = |state: ConnectionState| {
            !state.is_final() && (!state.is_connected() || state == ConnectionState::ReadOnly)
        };
        let outage = async {
            while let Some(state) = states.next().await {
                if cannot_load(state) {
                    return true;
                }
            }
            false
        };
        tokio::select! {
            biased;
            result = shared.wait_for(|state| state.value_generation > 0 || state.is_initialized) => result?,
            true = outage, if has_value => {}
        }
        let rejection = shared.published_state.borrow().status.rejection.clone();
        match (LiveConfig::from_shared(&shared), rejection) {
            (Some(config), _) => Ok(config),
            (None, Some(error)) => Err(ConfigStartError { error, shared: Some(Box::new(shared)) }),
            (None, None) => Ok(LiveConfig::wait_for_first_value(shared).await?),
        }
    }

    /// Starts the cache and the updater.
    async fn start_updater(self) -> Result<SharedState<T>> {
        let Self { client, path, decoder, validators, default, mut options, option_error } = self;
        option_error.map_or(Ok(()), Err)?;
        let path = match &decoder {
            Decoder::Layers(layers, _) => layers.configure_cache(&mut options)?,
            _ => ZPath::new(path)?,
        };
        let compressed = options.compressed;
        let source = Arc::new(ConfigSource { path, decoder, validators, compressed });
        let default = default.map(|value| source.check_value(value)).transpose()?;
        if source.is_subtree() {
            options.max_depth = usize::MAX;
        } else {
            let source = source.clone();
            options.decode(move |node| {
                let value = source.decode(node.data().unwrap_or_default())?;
                source.check_value(value).map(Arc::new).map(Some)
            });
        }
        // The updater, not the cache, keeps the last valid value, so that it outlives the node's
        // deletion.
        options.saves_accepted_only = true;
        options.keeps_last_good = false;
        let cache = start_typed(client.clone(), source.path.as_str(), options, Vec::new()).await?;

        let mut updater = ConfigUpdater::new(cache.clone(), source.clone(), default);
        // Publish now, so that a snapshot file's value is available when `start` returns.
        updater.update();
        let value_cell = updater.value_cell.clone();
        let published_state = updater.published_state.subscribe();
        let derived_view = DerivedView::spawn(cache.into(), updater.run())?;
        Ok(SharedState { client, derived_view, source, value_cell, published_state })
    }
}

debug_fields!(LiveConfigBuilder<T>, |this| path: this.path);
