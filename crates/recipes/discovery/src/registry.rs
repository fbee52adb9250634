//! The services under one base path.

use serde::Serialize;
use zk_recipes_core::{Client, ErrorKind, Result, ZPath};

use crate::{Instance, ProviderBuilder, Registration};

/// The services under one base path. Instances live at `<base>/<service>/<id>`.
#[derive(Clone, Debug)]
#[doc(alias = "ServiceDiscovery")]
pub struct Discovery {
    client: Client,
    base: ZPath,
}

impl Discovery {
    /// The services below `base_path`. It sends no request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path.
    pub fn new(client: &Client, base_path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), base: ZPath::new(base_path)? })
    }

    /// Registers an instance until the [`Registration`] is closed or dropped.
    ///
    /// It waits until the instance is registered, without a time limit. If a crashed process had
    /// the same id, that takes until its session has expired.
    ///
    /// # Errors
    /// `InvalidArgument` if the name or the id is not a valid path segment, for example if it
    /// contains a slash; or the server's error if it rejects the node.
    ///
    /// # Cancel safety
    /// Dropping the future unregisters the instance.
    #[doc(alias = "registerService")]
    pub async fn register<P: Serialize>(&self, instance: &Instance<P>) -> Result<Registration> {
        let registration = self.register_in_background(instance)?;
        registration.ready().await?;
        Ok(registration)
    }

    /// As [`register`](Self::register), but returns at once, with or without a connection.
    /// [`Registration::ready`] waits until the instance is registered.
    ///
    /// # Errors
    /// `InvalidArgument` if the name or the id is not a valid path segment.
    pub fn register_in_background<P: Serialize>(
        &self,
        instance: &Instance<P>,
    ) -> Result<Registration> {
        let path = self.base.child(instance.name())?.child(instance.id())?;
        Registration::start(&self.client, path, instance)
    }

    /// The names of the services, sorted. A service may stay listed for a while after its last
    /// instance is deleted.
    ///
    /// # Errors
    /// The errors of listing the base path, such as `NoAuth`. A missing base path has no services.
    #[doc(alias = "queryForNames")]
    pub async fn services(&self) -> Result<Vec<String>> {
        match self.client.children(&self.base).await {
            Err(error) if error.kind() == ErrorKind::NoNode => Ok(Vec::new()),
            names => names,
        }
    }

    /// Returns a builder for a live view of one service's instances.
    #[doc(alias = "serviceProviderBuilder", alias = "serviceCacheBuilder")]
    pub fn provider(&self, name: impl AsRef<str>) -> ProviderBuilder {
        self.typed_provider(name)
    }

    /// As [`provider`](Self::provider), with payloads of type `P`. An instance whose payload is not
    /// a `P` is excluded, and reported as a problem.
    ///
    /// ```no_run
    /// # async fn example(discovery: zk_recipes_discovery::Discovery) -> zk_recipes_core::Result<()> {
    /// #[derive(serde::Deserialize)]
    /// struct Details {
    ///     zone: String,
    /// }
    ///
    /// let api = discovery.typed_provider::<Details>("api").start().await?;
    /// if let Some(instance) = api.pick() {
    ///     println!("{:?}", instance.payload().map(|details| &details.zone));
    /// }
    /// # Ok(()) }
    /// ```
    pub fn typed_provider<P>(&self, name: impl AsRef<str>) -> ProviderBuilder<P> {
        ProviderBuilder::new(&self.client, self.base.child(name))
    }
}
