//! The handle that outlives sessions.

use tokio::runtime::Handle;
use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::proto::Request;
use zk_recipes_connection::transport::ConnectString;
use zk_recipes_types::__private::{ErrorExt, PathExt, debug_fields};

use crate::request::{GetConfig, Reconfig};
use crate::{
    ClientBuilder, ClientStats, ConnectionState, Error, Op, Result, Session, StateChanges, ZPath,
};

/// A connection to a ZooKeeper ensemble that reconnects, and renews its session when it expires.
///
/// Clones share the session. Dropping the last handle closes it in the background; sessions,
/// caches and guards are handles too. Before a process exits, await [`close`](Self::close).
#[derive(Clone)]
#[doc(alias = "CuratorFramework")]
pub struct Client {
    pub(crate) context: ClientContext,
}

impl Client {
    /// Returns a builder for a client of these hosts, such as `"zk1:2181, zk2, [::1]:2182/chroot"`.
    /// The port defaults to 2181.
    ///
    /// ```no_run
    /// # use {std::time::Duration, zk_recipes_core::Client};
    /// # async fn example() -> zk_recipes_core::Result<()> {
    /// let client = Client::builder("zk1,zk2,zk3")
    ///     .namespace("shop")
    ///     .session_timeout(Duration::from_secs(20))
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn builder(connect_string: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(connect_string.as_ref())
    }

    /// Returns a client on the same session whose paths are relative to `namespace`. That nests
    /// below this client's own namespace.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let eu = client.namespaced("eu")?;
    /// eu.create("/mode", "normal").await?;
    /// assert!(client.exists("/eu/mode").await?.is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `namespace` is not a valid path.
    #[doc(alias = "usingNamespace")]
    pub fn namespaced(&self, namespace: impl AsRef<str>) -> Result<Self> {
        let context = self.context.namespaced(&ZPath::namespace(namespace.as_ref())?);
        Ok(Self { context })
    }

    /// The prefix that this client puts before every path: the chroot and all namespaces.
    pub fn namespace(&self) -> &ZPath {
        &self.context.namespace
    }

    /// The current state of the connection.
    pub fn state(&self) -> ConnectionState {
        self.context.connection.state()
    }

    /// The connection's state, server and session, and counts of requests, reconnects and retries,
    /// for a health endpoint. It is cheap, and takes no lock.
    ///
    /// ```
    /// # fn example(client: zk_recipes_core::Client) {
    /// let stats = client.stats();
    /// println!("{} to {:?} for {:?}", stats.state(), stats.server(), stats.state_since().elapsed());
    /// # }
    /// ```
    pub fn stats(&self) -> ClientStats {
        self.context.connection.stats()
    }

    /// The Tokio runtime on which a recipe that is started now would run its tasks: the one that
    /// the [builder](ClientBuilder::runtime) was given, or else the current one, or else the
    /// library's own.
    ///
    /// # Errors
    /// If the library's runtime is needed and cannot be started.
    pub fn runtime(&self) -> Result<Handle> {
        self.context.runtime()
    }

    /// Reads the ensemble's dynamic configuration, whatever the namespace. It fails with `NoNode`
    /// on ZooKeeper 3.4.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// for server in client.get_config().await?.servers() {
    ///     println!("server {} is at {:?}", server.id(), server.client_address());
    /// }
    /// # Ok(()) }
    /// ```
    #[doc(alias = "getConfig")]
    pub fn get_config(&self) -> GetConfig {
        GetConfig::new(&self.context)
    }

    /// Changes the ensemble's servers. They must have `reconfigEnabled`, and the client must have
    /// permission to write `/zookeeper/config`. [`Reconfig`] has an example.
    pub fn reconfig(&self) -> Reconfig {
        Reconfig::new(&self.context)
    }

    /// A stream of the connection's state: first the current one, then each change.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let mut states = client.state_changes();
    /// while let Some(state) = states.next().await {
    ///     println!("the connection is {state}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn state_changes(&self) -> StateChanges {
        self.context.connection.state_changes()
    }

    /// Waits for a connection, and returns its session. Use it for work that must fail, and not go
    /// on in a new session, if this one expires. It is cancel-safe.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let session = client.session().await?;
    /// session.create("/owner", "w1").ephemeral().await?;
    /// // This fails with `SessionExpired` if `/owner` has gone with its session.
    /// session.set("/state", "running").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`ConnectionLoss`](crate::ErrorKind::ConnectionLoss) after the connection timeout,
    /// [`AuthFailed`](crate::ErrorKind::AuthFailed) or [`Closed`](crate::ErrorKind::Closed).
    #[doc(alias = "blockUntilConnected")]
    pub async fn session(&self) -> Result<Session> {
        let (id, timeout) =
            self.context.connection.wait_until_connected("get a session", None).await?;
        Ok(Session { context: self.context.in_session(Some(id)), id, timeout })
    }

    /// The maximum total size of the operations of one transaction, in bytes. See [`Op::size`].
    pub fn max_transaction_size(&self) -> usize {
        self.context.connection.settings().max_request_size - Request::Transaction([].into()).size()
    }

    /// Replaces the hosts, for all handles. If the current server is not among them, the session
    /// moves to one that is. A client that follows its ensemble keeps the ensemble's hosts too.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the string is invalid, or has
    /// another chroot than the client was built with.
    #[doc(alias = "EnsembleProvider")]
    pub fn set_hosts(&self, connect_string: impl AsRef<str>) -> Result<()> {
        let ConnectString { hosts, chroot } = ConnectString::parse(connect_string.as_ref())?;
        if !chroot.is_root() && chroot != self.context.chroot {
            let cause = format!(
                "`connect_string` has the chroot {chroot:?}; expected none or {:?}, because a \
                 client's chroot cannot change",
                self.context.chroot
            );
            return Err(Error::invalid("set the hosts", cause));
        }
        self.context.connection.set_hosts(hosts)
    }

    /// Ends the session for all handles, within five seconds.
    ///
    /// It first finishes the clean-up that was handed to the background: detached deletes, and the
    /// nodes of recipes that have been dropped. `Ok` means that those nodes and the client's
    /// ephemeral nodes are gone.
    ///
    /// # Errors
    /// [`ConnectionLoss`](crate::ErrorKind::ConnectionLoss) if no server confirmed the close in
    /// time, or the server's error for a delete during the close. An earlier error is only logged.
    /// The client is closed in either case, and the session expires after its timeout.
    ///
    /// # Cancel safety
    /// Once polled, closing continues.
    pub async fn close(&self) -> Result<()> {
        self.context.connection.close().await
    }
}

// This block is not beside `Op` because it needs `Client`, and this module imports `request`.
impl Op {
    /// The size of this operation in a transaction of `client`, in bytes. It includes the client's
    /// namespace and ACLs, and what the server adds before it logs the operation. Use it to split
    /// work that need not be atomic:
    ///
    /// ```no_run
    /// # use zk_recipes_core::{Client, Op, Result};
    /// # async fn example(client: Client, ops: Vec<Op>) -> Result<()> {
    /// let (mut batch, mut bytes) = (Vec::new(), 0);
    /// for op in ops {
    ///     let size = op.size(&client)?;
    ///     if bytes + size > client.max_transaction_size() {
    ///         client.transaction(std::mem::take(&mut batch)).await?;
    ///         bytes = 0;
    ///     }
    ///     batch.push(op);
    ///     bytes += size;
    /// }
    /// client.transaction(batch).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The validation error, if the operation is invalid.
    pub fn size(&self, client: &Client) -> Result<usize> {
        Ok(client
            .context
            .connection
            .txn_size_limits()
            .share_of_request(&self.prepare(&client.context)?))
    }
}

debug_fields!(Client, |this| namespace: this.namespace(), state: this.state());
