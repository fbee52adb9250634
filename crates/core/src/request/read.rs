//! `get`, `exists`, `children` and `sync`.

use zk_recipes_connection::compression::{DEFAULT_MAX_INFLATED_SIZE, inflate};
use zk_recipes_connection::operation::OperationContext;
use zk_recipes_connection::proto::Request;

use super::decoded::GetDecoded;
use super::macros::request;
use crate::watch::Interest;
use crate::{Result, Stat, Watcher, ZPath};

/// Reads a node's data and stat.
///
/// # Errors
/// [`NoNode`](crate::ErrorKind::NoNode) and [`NoAuth`](crate::ErrorKind::NoAuth).
#[must_use = "requests do nothing unless awaited"]
pub struct Get {
    operation: OperationContext,
    pub(super) path: Result<ZPath>,
    compressed: bool,
    max_inflated_size: usize,
}

request!("get": Get -> (Vec<u8>, Stat));

impl Get {
    pub(crate) fn new(operation: OperationContext, path: Result<ZPath>) -> Self {
        Self { operation, path, compressed: false, max_inflated_size: DEFAULT_MAX_INFLATED_SIZE }
    }

    /// Decompresses data that was stored with gzip. Data without the gzip magic number is returned
    /// unchanged. Corrupt gzip is [`InvalidData`](crate::ErrorKind::InvalidData).
    #[doc(alias = "decompressed")]
    pub fn compressed(self) -> Self {
        Self { compressed: true, ..self }
    }

    /// The limit on the size of [`compressed`](Self::compressed) data after decompression. The
    /// default is 64 MiB.
    pub fn max_inflated_size(self, bytes: usize) -> Self {
        Self { max_inflated_size: bytes, ..self }
    }

    /// Also returns a [`Watcher`] that fires when the node's data is set or the node is deleted.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let (data, _, watcher) = client.get("/mode").watch().await?;
    /// println!("it was {data:?}, and then: {:?}", watcher.await?.kind());
    /// # Ok(()) }
    /// ```
    pub fn watch(self) -> WatchGet {
        let Self { operation, path, compressed, max_inflated_size } = self;
        WatchGet { operation, path, inflated_size_limit: compressed.then_some(max_inflated_size) }
    }

    /// Decodes the data with `decode`, and returns that value in place of the bytes.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let (mode, stat) = client.get("/mode").decode(|data| String::from_utf8(data.to_vec())).await?;
    /// # Ok(()) }
    /// ```
    pub fn decode<T, E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        self,
        decode: impl FnOnce(&[u8]) -> Result<T, E> + Send + Sync + 'static,
    ) -> GetDecoded<T> {
        GetDecoded { get: self, decoder: Box::new(|data| decode(data).map_err(Into::into)) }
    }

    /// Decodes the data as JSON. If that fails, the error names the field.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let (mut ports, stat) = client.get("/ports").json::<Vec<u16>>().await?;
    /// ports.push(8080);
    /// client.set_json("/ports", &ports).version(stat.version()).await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "json")]
    pub fn json<T: serde::de::DeserializeOwned + 'static>(self) -> GetDecoded<T> {
        self.decode(zk_recipes_types::__private::from_json)
    }

    async fn run(&mut self) -> Result<(Vec<u8>, Stat)> {
        read_data(
            &mut self.operation,
            &self.path,
            self.compressed.then_some(self.max_inflated_size),
        )
        .await
    }
}

async fn read_data(
    operation: &mut OperationContext,
    path: &Result<ZPath>,
    inflated_size_limit: Option<usize>,
) -> Result<(Vec<u8>, Stat)> {
    let path = operation.resolve_path(path)?;
    let (mut data, stat) = operation.send(Request::GetData(path)).await?.data()?;
    if let Some(limit) = inflated_size_limit {
        data = Box::pin(inflate(&data, limit)).await.map_err(|error| operation.annotate(error))?;
    }
    Ok((data, stat))
}

/// A [`Get`] that also returns a [`Watcher`].
#[must_use = "requests do nothing unless awaited"]
pub struct WatchGet {
    operation: OperationContext,
    path: Result<ZPath>,
    inflated_size_limit: Option<usize>,
}

request!("get": WatchGet -> (Vec<u8>, Stat, Watcher));

impl WatchGet {
    async fn run(&mut self) -> Result<(Vec<u8>, Stat, Watcher)> {
        let (data, stat) =
            read_data(&mut self.operation, &self.path, self.inflated_size_limit).await?;
        Ok((
            data,
            stat,
            Watcher::new(&self.operation.context, &self.path.clone()?, Interest::Node, Some(stat))?,
        ))
    }
}

/// Reads a node's stat, or `None` if there is no such node.
#[must_use = "requests do nothing unless awaited"]
pub struct Exists {
    pub(crate) operation: OperationContext,
    pub(crate) path: Result<ZPath>,
}

request!("exists": Exists -> Option<Stat>);

impl Exists {
    /// Also returns a [`Watcher`] that fires when the node is created, set or deleted.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// while let (None, created) = client.exists("/ready").watch().await? {
    ///     created.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch(self) -> WatchExists {
        WatchExists { operation: self.operation, path: self.path }
    }

    async fn run(&mut self) -> Result<Option<Stat>> {
        let path = self.operation.resolve_path(&self.path)?;
        self.operation.send(Request::Exists(path)).await?.found()
    }
}

/// An [`Exists`] that also returns a [`Watcher`].
#[must_use = "requests do nothing unless awaited"]
pub struct WatchExists {
    operation: OperationContext,
    path: Result<ZPath>,
}

request!("exists": WatchExists -> (Option<Stat>, Watcher));

impl WatchExists {
    async fn run(&mut self) -> Result<(Option<Stat>, Watcher)> {
        let path = self.operation.resolve_path(&self.path)?;
        let stat = self.operation.send(Request::Exists(path)).await?.found()?;
        Ok((
            stat,
            Watcher::new(&self.operation.context, &self.path.clone()?, Interest::Node, stat)?,
        ))
    }
}

/// Lists the names of a node's children, in order.
///
/// # Errors
/// [`NoNode`](crate::ErrorKind::NoNode) and [`NoAuth`](crate::ErrorKind::NoAuth).
#[must_use = "requests do nothing unless awaited"]
pub struct Children {
    pub(crate) operation: OperationContext,
    pub(crate) path: Result<ZPath>,
}

request!("children": Children -> Vec<String>);

impl Children {
    /// Also returns a [`Watcher`] that fires when a child is created or deleted, or the node is.
    pub fn watch(self) -> WatchChildren {
        WatchChildren { operation: self.operation, path: self.path }
    }

    /// Also returns the parent's stat, from the same reply as the names.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let (names, stat) = client.children("/workers").with_stat().await?;
    /// println!("{names:?} as of zxid {}", stat.pzxid());
    /// # Ok(()) }
    /// ```
    #[doc(alias = "storingStatIn")]
    pub fn with_stat(self) -> ChildrenWithStat {
        ChildrenWithStat { operation: self.operation, path: self.path }
    }

    async fn run(&mut self) -> Result<Vec<String>> {
        Ok(read_children(&mut self.operation, &self.path).await?.0)
    }
}

/// A [`Children`] that also returns the parent's stat.
#[must_use = "requests do nothing unless awaited"]
pub struct ChildrenWithStat {
    operation: OperationContext,
    path: Result<ZPath>,
}

request!("children": ChildrenWithStat -> (Vec<String>, Stat));

impl ChildrenWithStat {
    async fn run(&mut self) -> Result<(Vec<String>, Stat)> {
        read_children(&mut self.operation, &self.path).await
    }
}

async fn read_children(
    operation: &mut OperationContext,
    path: &Result<ZPath>,
) -> Result<(Vec<String>, Stat)> {
    let path = operation.resolve_path(path)?;
    let (mut names, stat) = operation.send(Request::GetChildren(path)).await?.children()?;
    names.sort_unstable();
    Ok((names, stat))
}

/// A [`Children`] that also returns a [`Watcher`].
#[must_use = "requests do nothing unless awaited"]
pub struct WatchChildren {
    operation: OperationContext,
    path: Result<ZPath>,
}

request!("children": WatchChildren -> (Vec<String>, Watcher));

impl WatchChildren {
    async fn run(&mut self) -> Result<(Vec<String>, Watcher)> {
        let (names, stat) = read_children(&mut self.operation, &self.path).await?;
        Ok((
            names,
            Watcher::new(
                &self.operation.context,
                &self.path.clone()?,
                Interest::Children,
                Some(stat),
            )?,
        ))
    }
}

/// A read barrier. [`Client::sync`](crate::Client::sync) describes its guarantee.
#[must_use = "requests do nothing unless awaited"]
pub struct SyncServer {
    pub(crate) operation: OperationContext,
}

request!("sync": SyncServer -> ());

impl SyncServer {
    async fn run(&mut self) -> Result<()> {
        self.operation.barrier().await
    }
}
