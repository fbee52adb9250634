//! Keeping one instance registered.

use serde::Serialize;
use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_persistent_node::{NodeStatus, PersistentNode};

use crate::instance::json;
use crate::{Instance, ServiceType};

/// The fields that determine an instance's node, which `update` cannot change.
#[derive(Clone, Debug, PartialEq)]
struct Identity {
    name: String,
    id: String,
    service_type: ServiceType,
}

impl Identity {
    fn from_instance<P>(instance: &Instance<P>) -> Self {
        Self {
            name: instance.name().to_owned(),
            id: instance.id().to_owned(),
            service_type: instance.service_type(),
        }
    }
}

/// Keeps an instance registered. Dropping the last clone unregisters it in the background.
#[derive(Clone, Debug)]
#[must_use = "dropping it unregisters the instance"]
pub struct Registration {
    node: PersistentNode,
    path: ZPath,
    identity: Identity,
}

impl Registration {
    pub(crate) fn start<P: Serialize>(
        client: &Client,
        path: ZPath,
        instance: &Instance<P>,
    ) -> Result<Self> {
        let node = PersistentNode::builder(client, &path, json::encode(instance)?);
        let node = match instance.service_type() {
            ServiceType::Dynamic => node,
            ServiceType::DynamicSequential => node.sequential(),
            ServiceType::Static | ServiceType::Permanent => node.persistent(),
        };
        Ok(Self {
            node: node.start_in_background()?,
            path,
            identity: Identity::from_instance(instance),
        })
    }

    /// Replaces the instance's fields, now or as soon as there is a connection.
    /// [`ready`](Self::ready) waits for that.
    ///
    /// ```no_run
    /// # use zk_recipes_discovery::Instance;
    /// # async fn example(discovery: zk_recipes_discovery::Discovery) -> zk_recipes_core::Result<()> {
    /// let me = Instance::new("api", "10.0.0.7", 8080);
    /// let registration = discovery.register(&me).await?;
    /// // Before a shutdown, have providers stop picking this instance.
    /// registration.update(&me.with_enabled(false))?;
    /// registration.ready().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the name, the id or the service type has changed.
    #[doc(alias = "updateService")]
    pub fn update<P: Serialize>(&self, instance: &Instance<P>) -> Result<()> {
        if Identity::from_instance(instance) != self.identity {
            let cause = format!(
                "`instance` must keep its name, id and service type: expected {:?}, found {:?}",
                self.identity,
                Identity::from_instance(instance)
            );
            return Err(
                Error::new(ErrorKind::InvalidArgument, "update", cause).with_path(&self.path)
            );
        }
        json::encode(instance).map(|data| self.node.set_data(data))
    }

    /// Waits until the instance is registered with its latest fields. It is cancel-safe.
    ///
    /// # Errors
    /// Those of [`PersistentNode::ready`].
    pub async fn ready(&self) -> Result<()> {
        self.node.ready().await.map(drop)
    }

    /// The status of the instance's node.
    pub fn status(&self) -> NodeStatus {
        self.node.status()
    }

    /// Unregisters the instance.
    ///
    /// # Errors
    /// Those of [`PersistentNode::close`].
    #[doc(alias = "unregisterService", alias = "unregister")]
    pub async fn close(&self) -> Result<()> {
        self.node.close().await
    }
}
