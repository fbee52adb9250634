//! The handle on one session.

use std::time::Duration;

use zk_recipes_connection::operation::ClientContext;
use zk_recipes_types::__private::debug_fields;

use crate::{Client, Lease, Result, SessionId};

/// One ZooKeeper session, from [`Client::session`].
///
/// It has the client's operations, and waits through a disconnect as the client does. But once the
/// session has ended, its requests fail with [`SessionExpired`](crate::ErrorKind::SessionExpired)
/// instead of continuing in the next session. Work that depends on an ephemeral node needs that.
#[derive(Clone)]
pub struct Session {
    pub(crate) context: ClientContext,
    pub(crate) id: SessionId,
    /// The negotiated timeout when this handle was created.
    pub(crate) timeout: Duration,
}

impl Session {
    /// The client that this session belongs to, in the same namespace.
    pub fn client(&self) -> Client {
        Client { context: self.context.of_client() }
    }

    /// The id that its ephemeral nodes show as their [owner](crate::Stat::ephemeral_owner).
    pub fn id(&self) -> SessionId {
        self.id
    }

    /// The session timeout that the server last granted. Resuming on another server may change it.
    pub fn timeout(&self) -> Duration {
        let current = self.context.connection.status().session.filter(|(id, _)| *id == self.id);
        current.map_or(self.timeout, |(_, timeout)| timeout)
    }

    /// Whether this session has expired, or the client has abandoned or closed it.
    pub fn has_ended(&self) -> bool {
        !self.context.connection.status().has(self.id)
    }

    /// Takes a [`Lease`] that is also lost as soon as the connection is suspended.
    ///
    /// ```no_run
    /// # async fn work() {}
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let session = client.session().await?;
    /// session.create("/owner", "w1").ephemeral().await?;
    /// let lease = session.lease().await?;
    /// tokio::select! {
    ///     () = lease.lost() => eprintln!("the session may expire soon"),
    ///     () = work() => {}
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The errors of a read, such as `ConnectionLoss` and `SessionExpired`. It sends a `sync`,
    /// unless one has just been answered.
    pub async fn lease(&self) -> Result<Lease> {
        self.context.lease(self.id).await
    }

    /// Waits until the session [has ended](Self::has_ended). It is cancel-safe.
    pub async fn ended(&self) {
        self.context.connection.wait_for(|status| (!status.has(self.id)).then_some(())).await;
    }
}

debug_fields!(Session, |this| id: this.id);
