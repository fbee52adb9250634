//! The builder of a provider.

use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use zk_recipes_cache::__private::{Options, start_typed};
use zk_recipes_cache::Znode;
use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{catch_panic, debug_fields};

use super::decoder::{Decoder, InstanceCallbacks, OPERATION};
use super::picker::Picker;
use super::publisher::ListingPublisher;
use super::updater::ListingUpdater;
use super::weights::Weight;
use crate::instance::json;
use crate::{Instance, Provider, Strategy};

/// Durations are capped at this, about 136 years, so that adding one to an `Instant` cannot
/// overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

/// The options of a [`Provider`].
#[must_use = "a builder does nothing until `start`"]
pub struct ProviderBuilder<P = serde_json::Value> {
    pub(crate) client: Client,
    pub(crate) path: Result<ZPath>,
    pub(crate) strategy: Strategy,
    decoder: Option<Decoder<P>>,
    options: Options,
    pub(crate) callbacks: InstanceCallbacks<P>,
    pub(crate) failure_timeout: Duration,
    pub(crate) retention: Duration,
}

impl<P> ProviderBuilder<P> {
    pub(crate) fn new(client: &Client, path: Result<ZPath>) -> Self {
        let failure_timeout = Duration::from_secs(30);
        let retention = Duration::ZERO;
        Self {
            client: client.clone(),
            path,
            strategy: Strategy::default(),
            decoder: None,
            options: Options::new(false, 1),
            callbacks: InstanceCallbacks::default(),
            failure_timeout,
            retention,
        }
    }

    /// How to pick an instance. The default is [`RoundRobin`](Strategy::RoundRobin).
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Reads each node with this function instead of as Curator's JSON, for other registries such
    /// as Finagle's. It is called once for each version of each node.
    ///
    /// `Ok(None)` excludes a node. An error or a panic is reported as a
    /// [problem](crate::Listing::problems).
    ///
    /// ```no_run
    /// # use zk_recipes_discovery::Instance;
    /// # async fn example(discovery: zk_recipes_discovery::Discovery) -> zk_recipes_core::Result<()> {
    /// // Each node is named HOST:PORT.
    /// let provider = discovery.provider("api").names_only().decoder(|node| {
    ///     let name = node.path().name();
    ///     let (host, port) = name.rsplit_once(':').ok_or("the node name has no port")?;
    ///     Ok(Some(Instance::new("api", host, port.parse()?).with_id(name)))
    /// });
    /// let provider = provider.start().await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "InstanceSerializer")]
    pub fn decoder(
        self,
        decode: impl Fn(&Znode) -> Result<Option<Instance<P>>, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let invalid = |cause: Box<dyn std::error::Error + Send + Sync>| {
            Error::new(ErrorKind::InvalidData, "decode the instance", cause)
        };
        Self { decoder: Some(Box::new(move |node| decode(node).map_err(invalid))), ..self }
    }

    /// Follows the nodes' names alone, for a [`decoder`](Self::decoder) that needs no data. No node
    /// is then read, so it also finds those that this client may not read.
    pub fn names_only(mut self) -> Self {
        self.options.names_only = true;
        self
    }

    /// Excludes the instances for which `filter` returns `false`. It is called once for each
    /// version of each instance.
    ///
    /// ```no_run
    /// # async fn example(discovery: zk_recipes_discovery::Discovery) -> zk_recipes_core::Result<()> {
    /// let secure = discovery.provider("api").filter(|instance| instance.ssl_port().is_some());
    /// let secure = secure.start().await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "InstanceFilter")]
    pub fn filter(mut self, filter: impl Fn(&Instance<P>) -> bool + Send + Sync + 'static) -> Self {
        self.callbacks.filter = Some(Box::new(filter));
        self
    }

    /// Distributes picks and keys in proportion to each instance's `weight`. An instance of weight
    /// 0 is picked only when no other is available. `weight` is called once for each version of
    /// each instance.
    pub fn weight(mut self, weight: impl Fn(&Instance<P>) -> u32 + Send + Sync + 'static) -> Self {
        self.callbacks.weight = Some(Box::new(weight));
        self
    }

    /// Picks the instances for which `is_preferred` is true, and the others only while no preferred
    /// instance is available. It is called once for each version of each instance.
    ///
    /// ```no_run
    /// # async fn example(discovery: zk_recipes_discovery::Discovery) -> zk_recipes_core::Result<()> {
    /// let api = discovery.provider("api").prefer(|api| api.payload().is_some_and(|details| details["zone"] == "eu-1"));
    /// let api = api.start().await?;
    /// # Ok(()) }
    /// ```
    pub fn prefer(
        mut self,
        is_preferred: impl Fn(&Instance<P>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.preference = Some(Box::new(is_preferred));
        self
    }

    /// How long an instance is skipped after [`report_failure`](Provider::report_failure).
    /// The default is 30 seconds.
    #[doc(alias = "DownInstancePolicy")]
    pub fn failure_timeout(self, timeout: Duration) -> Self {
        Self { failure_timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// If all instances disappear, keeps serving the last ones for this long, or until one
    /// registers. That bridges a ZooKeeper outage in which all sessions expire. Sessions expire one
    /// by one, so it keeps every instance that disappeared in the final 20 seconds. It is off by
    /// default.
    pub fn keep_last_for(self, duration: Duration) -> Self {
        Self { retention: duration.min(MAX_TIMEOUT), ..self }
    }

    /// Saves the instances to this file, and loads them from it at the next start, as a cache does.
    /// They can then be picked at once, and the listing is `Stale` until the server has been read.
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

    /// Starts the provider on the client's runtime, and waits for the first listing if the client
    /// is connected. If it is not, or if a snapshot file has instances to serve, the provider loads
    /// in the background.
    ///
    /// # Errors
    /// `InvalidArgument` if the service's name is not a valid path segment. `Closed` or
    /// `AuthFailed` if the client has stopped.
    ///
    /// # Cancel safety
    /// Dropping the future closes the provider.
    pub async fn start(self) -> Result<Provider<P>>
    where
        P: DeserializeOwned + Send + Sync + 'static,
    {
        let Self {
            client,
            path,
            strategy,
            decoder,
            callbacks,
            failure_timeout,
            retention,
            mut options,
        } = self;
        let decode_json = |node: &Znode| json::decode(node.data().unwrap_or_default()).map(Some);
        let decoder = decoder.unwrap_or_else(|| Box::new(decode_json));
        options.decode(move |node| match catch_panic(OPERATION, "decoder", || decoder(node))?? {
            Some(instance) => callbacks.create_entry(node.path().clone(), instance, Weight::EQUAL),
            None => Ok(None),
        });
        options.saves_accepted_only = true;
        options.keeps_last_good = false;
        let cache = start_typed(client, path?.as_str(), options, Vec::new()).await?;
        let updater = ListingUpdater::new(cache.clone(), ListingPublisher::new(retention));
        let receiver = updater.publisher.subscribe();
        Provider::start(
            cache.into(),
            receiver,
            updater.run(),
            Picker::new(strategy, failure_timeout),
        )
        .await
    }
}

debug_fields!(ProviderBuilder<P>, |this| path: this.path);
