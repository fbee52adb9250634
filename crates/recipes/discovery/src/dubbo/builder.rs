//! The builder of a provider for a Dubbo interface.

use std::time::Duration;

use zk_recipes_core::{Client, Result, ZPath};

use super::cache_set::{CacheScope, start_cache};
use super::registry::Registry;
use super::selection::Selection;
use crate::provider::picker::Picker;
use crate::provider::publisher::ListingPublisher;
use crate::{Instance, Provider, ProviderBuilder, Strategy};

/// Returns a builder for a live view of the providers of a Dubbo interface: those that Dubbo's own
/// consumer would call, in the same proportions.
///
/// ```no_run
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let greeter = zk_recipes_discovery::dubbo(&client, "demo.Greeter").protocol("tri").version("1.0.0").start().await?;
/// if let Some(instance) = greeter.pick() {
///     println!("calling {:?}", instance.uri());
/// }
/// # Ok(()) }
/// ```
///
/// An instance's payload has its `protocol`, and its `parameters` as an object. Routers and
/// overrides are not applied: each is one of the listing's [problems](crate::Listing::problems),
/// and is logged once.
pub fn dubbo(client: &Client, interface: impl AsRef<str>) -> DubboBuilder {
    let provider = ProviderBuilder::new(client, ZPath::new("/dubbo")).strategy(Strategy::Random);
    DubboBuilder {
        provider,
        interface: interface.as_ref().trim().to_owned(),
        selection: Selection::default(),
    }
}

/// The options of [`dubbo`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `start`"]
pub struct DubboBuilder {
    /// Its path is the registry's root.
    provider: ProviderBuilder,
    interface: String,
    selection: Selection,
}

impl DubboBuilder {
    /// Selects only providers of this protocol, or of one in a comma-separated list. The default is
    /// any.
    pub fn protocol(mut self, protocol: impl Into<String>) -> Self {
        self.selection.protocol = protocol.into();
        self
    }

    /// Selects only providers of this version. `*` matches any. As in Dubbo, the default selects
    /// those without a version.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.selection.version = version.into();
        self
    }

    /// Selects only providers of this group, or of one in a comma-separated list. `*` matches any.
    /// As in Dubbo, the default selects those without a group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.selection.group = group.into();
        self
    }

    /// Selects only providers with this `dubbo.tag`, while there are any. Otherwise, and by
    /// default, it selects those without a tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.selection.tag = tag.into();
        self
    }

    /// The registry's root, which Dubbo calls its `group`. The default is `/dubbo`.
    pub fn root(mut self, path: impl AsRef<str>) -> Self {
        self.provider.path = ZPath::new(path);
        self
    }

    /// How to pick an instance. The default is [`Random`](Strategy::Random), as in Dubbo.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { provider: self.provider.strategy(strategy), ..self }
    }

    /// As [`ProviderBuilder::filter`].
    pub fn filter(self, filter: impl Fn(&Instance) -> bool + Send + Sync + 'static) -> Self {
        Self { provider: self.provider.filter(filter), ..self }
    }

    /// As [`ProviderBuilder::prefer`].
    pub fn prefer(self, is_preferred: impl Fn(&Instance) -> bool + Send + Sync + 'static) -> Self {
        Self { provider: self.provider.prefer(is_preferred), ..self }
    }

    /// As [`ProviderBuilder::failure_timeout`].
    pub fn failure_timeout(self, timeout: Duration) -> Self {
        Self { provider: self.provider.failure_timeout(timeout), ..self }
    }

    /// As [`ProviderBuilder::keep_last_for`].
    pub fn keep_last_for(self, duration: Duration) -> Self {
        Self { provider: self.provider.keep_last_for(duration), ..self }
    }

    /// As [`ProviderBuilder::start`].
    ///
    /// # Errors
    /// `InvalidArgument` if the interface or the root is not valid in a path. `Closed` or
    /// `AuthFailed` if the client has stopped.
    ///
    /// # Cancel safety
    /// Dropping the future closes the provider.
    pub async fn start(self) -> Result<Provider> {
        let ProviderBuilder {
            client, path, strategy, callbacks, failure_timeout, retention, ..
        } = self.provider;
        let root = path?;
        let urls = root.child(&self.interface)?.child("providers")?;
        let cache = start_cache(client.clone(), urls, CacheScope::Names).await?;
        let registry =
            Registry { root, interface: self.interface, selection: self.selection, callbacks };
        let publisher = ListingPublisher::new(retention);
        let receiver = publisher.subscribe();
        let picker = Picker::new(strategy, failure_timeout);
        Provider::start(cache.clone(), receiver, registry.run(cache, publisher), picker).await
    }
}
