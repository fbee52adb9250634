//! The methods that start requests, written once for `Client` and `Session`.

#[cfg(feature = "json")]
use serde::{Serialize, de::DeserializeOwned};
use zk_recipes_connection::operation::{NewNode, OperationContext};
#[cfg(feature = "json")]
use zk_recipes_types::__private as json;

use crate::request::{
    Children, Create, Delete, EnsurePath, Exists, Get, GetAcl, GetMany, Op, Set, SetAcl,
    SyncServer, Transaction, Watch,
};
use crate::update::Update;
use crate::{Acl, Client, Session, ZPath};

macro_rules! operations {
    ($handle:ty) => {
        /// # Operations
        ///
        /// Paths are absolute within the namespace. Each method returns a request to await.
        impl $handle {
            /// Creates a node.
            ///
            /// ```no_run
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// client.create("/workers/w1", "idle").ephemeral().with_parents().await?;
            /// # Ok(()) }
            /// ```
            pub fn create(&self, path: impl AsRef<str>, data: impl AsRef<[u8]>) -> Create {
                Create::new(
                    self.operation("create"),
                    NewNode::new(path.as_ref(), data.as_ref(), false),
                )
            }

            /// Creates a node whose path is `prefix` followed by a ten-digit sequence number, which
            /// increases within its parent. The prefix may end with a slash.
            ///
            /// ```no_run
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// let job = client.create_sequential("/jobs/job-", "resize").await?;
            /// println!("{}", job.path()); // For example /jobs/job-0000000017
            /// # Ok(()) }
            /// ```
            pub fn create_sequential(
                &self,
                prefix: impl AsRef<str>,
                data: impl AsRef<[u8]>,
            ) -> Create {
                Create::new(
                    self.operation("create"),
                    NewNode::new(prefix.as_ref(), data.as_ref(), true),
                )
            }

            /// Creates a node and its parents, with no data, unless they exist.
            #[doc(alias = "mkdirs", alias = "createContainers")]
            pub fn ensure_path(&self, path: impl AsRef<str>) -> EnsurePath {
                EnsurePath::new(self.operation("create"), ZPath::new(path))
            }

            /// Reads a node's data and stat.
            #[doc(alias = "getData")]
            pub fn get(&self, path: impl AsRef<str>) -> Get {
                Get::new(self.operation("get"), ZPath::new(path))
            }

            /// Reads the data and stat of many nodes, in batches. A missing node returns `None`.
            ///
            /// ```no_run
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// let names = client.children("/workers").await?;
            /// let nodes = client.get_many(names.iter().map(|name| format!("/workers/{name}"))).await?;
            /// for (data, stat) in nodes.into_iter().flatten() {
            ///     println!("{} bytes, version {}", data.len(), stat.version());
            /// }
            /// # Ok(()) }
            /// ```
            pub fn get_many(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> GetMany {
                GetMany::new(self.operation("get"), paths.into_iter().map(ZPath::new).collect())
            }

            /// Reads a node's stat, if the node exists.
            #[doc(alias = "checkExists")]
            pub fn exists(&self, path: impl AsRef<str>) -> Exists {
                Exists { operation: self.operation("check"), path: ZPath::new(path) }
            }

            /// Lists the names of a node's children, in order.
            #[doc(alias = "getChildren")]
            pub fn children(&self, path: impl AsRef<str>) -> Children {
                Children { operation: self.operation("list"), path: ZPath::new(path) }
            }

            /// Replaces a node's data.
            #[doc(alias = "setData")]
            pub fn set(&self, path: impl AsRef<str>, data: impl AsRef<[u8]>) -> Set {
                Set::new(self.operation("set"), ZPath::new(path), data.as_ref())
            }

            /// Creates a node whose data is `value`, encoded as JSON.
            #[cfg(feature = "json")]
            pub fn create_json<T: Serialize + ?Sized>(
                &self,
                path: impl AsRef<str>,
                value: &T,
            ) -> Create {
                let node = NewNode::encoded(json::encode_json_write(path.as_ref(), value));
                Create::new(self.operation("create"), node)
            }

            /// Replaces a node's data with `value`, encoded as JSON. [`Get::json`] reads it.
            #[cfg(feature = "json")]
            pub fn set_json<T: Serialize + ?Sized>(&self, path: impl AsRef<str>, value: &T) -> Set {
                let (path, data) = json::encode_json_write(path.as_ref(), value);
                Set::new(self.operation("set"), path, &data)
            }

            /// Reads the JSON in a node, passes it to `change`, and writes the result back. It
            /// returns the new value and stat. Stored fields that `T` does not have are kept.
            ///
            /// The write expects the version that was read. If someone else writes in between,
            /// `change` runs again. It never runs again after a write that may have applied.
            ///
            /// ```no_run
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// let (epoch, _) = client.update_json("/epoch", |epoch: u64| epoch + 1).await?;
            /// # Ok(()) }
            /// ```
            ///
            /// # Errors
            /// The errors of a get and a set. `InvalidData` if the data does not deserialize to
            /// `T`, or a changed field is stored under a `#[serde(alias)]` name. The node is then
            /// unchanged.
            ///
            /// # Cancel safety
            /// If the future is dropped, the change applies at most once.
            #[cfg(feature = "json")]
            pub async fn update_json<T: Serialize + DeserializeOwned>(
                &self,
                path: impl AsRef<str>,
                mut change: impl FnMut(T) -> T,
            ) -> crate::Result<(T, crate::Stat)> {
                let path = &ZPath::new(path)?;
                let update =
                    Update { context: &self.context, path, compressed: false, creates: false };
                let patch = |stored: &[u8]| {
                    json::change_json(stored, json::from_json, |old| Some(change(old)))
                        .map_err(|error| error.with_path(path))
                };
                update.run_always(patch).await
            }

            /// As [`update_json`](Self::update_json), but the node may be missing, and `change` may
            /// skip the write. `change` receives `None` for a node that is missing or empty. If it
            /// returns `None`, nothing is written and this method returns `None`. A missing node is
            /// created with its parents.
            ///
            /// ```no_run
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// let raise = |stored: Option<u64>| stored.is_none_or(|offset| offset < 17).then_some(17);
            /// if client.upsert_json("/offsets/orders", raise).await?.is_none() {
            ///     println!("someone else is further on");
            /// }
            /// # Ok(()) }
            /// ```
            ///
            /// # Errors
            /// The errors of a get, a set and a create. `InvalidData` if the data does not
            /// deserialize to `T`, or a changed field is stored under a `#[serde(alias)]` name.
            ///
            /// # Cancel safety
            /// If the future is dropped, the change applies at most once.
            #[cfg(feature = "json")]
            #[doc(alias = "update_or_create_json", alias = "try_update_json")]
            pub async fn upsert_json<T: Serialize + DeserializeOwned>(
                &self,
                path: impl AsRef<str>,
                mut change: impl FnMut(Option<T>) -> Option<T>,
            ) -> crate::Result<Option<(T, crate::Stat)>> {
                let path = &ZPath::new(path)?;
                let update =
                    Update { context: &self.context, path, compressed: false, creates: true };
                let mut patch = |stored: Option<&[u8]>| match stored {
                    None | Some([]) => change(None)
                        .map(|new| json::to_json(&new).map(|data| (new, data)))
                        .transpose(),
                    Some(stored) => {
                        json::change_json(stored, json::from_json, |old| change(Some(old)))
                    }
                };
                update.run(|stored| patch(stored).map_err(|error| error.with_path(path))).await
            }

            /// Reads a node's data, passes it to `change`, and writes the result back, conditional
            /// on the version that was read. If another client writes in between, `change` runs
            /// again. It never runs again after a write that may have applied.
            ///
            /// `change` receives `None` for a missing node, which is then created with its parents.
            /// If it returns `None`, nothing is written and this method returns `None`. Otherwise
            /// this method returns the new stat.
            ///
            /// ```no_run
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// client.upsert("/log", |old| Some([old.unwrap_or_default(), b"started\n"].concat())).await?;
            /// # Ok(()) }
            /// ```
            ///
            /// # Errors
            /// The errors of a get, a set and a create, such as `NoAuth` and `ConnectionLoss`.
            ///
            /// # Cancel safety
            /// If the future is dropped, the change applies at most once.
            #[doc(alias = "compare_and_set", alias = "update")]
            pub async fn upsert(
                &self,
                path: impl AsRef<str>,
                mut change: impl FnMut(Option<&[u8]>) -> Option<Vec<u8>>,
            ) -> crate::Result<Option<crate::Stat>> {
                let path = &ZPath::new(path)?;
                let update =
                    Update { context: &self.context, path, compressed: false, creates: true };
                let written =
                    update.run(|stored| Ok(change(stored).map(|data| ((), data)))).await?;
                Ok(written.map(|((), stat)| stat))
            }

            /// Deletes a node.
            pub fn delete(&self, path: impl AsRef<str>) -> Delete {
                Delete::new(self.operation("delete"), ZPath::new(path))
            }

            /// Applies all of the operations, in order, or none.
            ///
            /// ```no_run
            /// # use zk_recipes_core::Op;
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// let (_, stat) = client.get("/job").await?;
            /// let start = Op::set("/job", "running").version(stat.version());
            /// client.transaction([start, Op::create("/job/owner", "w1").ephemeral()]).await?;
            /// # Ok(()) }
            /// ```
            #[doc(alias = "multi", alias = "inTransaction")]
            pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> Transaction {
                Transaction::new(self.operation("commit"), ops.into_iter().collect())
            }

            /// A read barrier: later reads see every write, by any client, that was complete before
            /// this call.
            ///
            /// ZooKeeper's own `sync` does not ensure that on a busy leader. So this is a
            /// transaction that changes nothing, and costs the ensemble as much as a small write.
            pub fn sync(&self) -> SyncServer {
                SyncServer { operation: self.operation("sync") }
            }

            /// Reads a node's ACL and stat.
            pub fn get_acl(&self, path: impl AsRef<str>) -> GetAcl {
                GetAcl { operation: self.operation("get the ACL of"), path: ZPath::new(path) }
            }

            /// Replaces a node's ACL.
            ///
            /// ```no_run
            /// # use zk_recipes_core::{Acl, Permissions};
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// let (mut acl, stat) = client.get_acl("/config").await?;
            /// acl.push(Acl::anyone(Permissions::READ));
            /// client.set_acl("/config", acl).version(stat.aversion()).await?;
            /// # Ok(()) }
            /// ```
            pub fn set_acl(
                &self,
                path: impl AsRef<str>,
                acl: impl IntoIterator<Item = Acl>,
            ) -> SetAcl {
                let acl = acl.into_iter().collect();
                SetAcl::new(self.operation("set the ACL of"), ZPath::new(path), acl)
            }

            /// Sets a persistent watch on a node, which need not exist, and returns a stream of its
            /// events. The events carry no data.
            ///
            /// ```no_run
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            /// let mut events = client.watch("/workers").await?;
            /// while let Some(event) = events.next().await {
            ///     println!("{:?} at {}", event.kind(), event.path());
            /// }
            /// # Ok(()) }
            /// ```
            #[doc(alias = "PersistentWatcher", alias = "addWatch")]
            pub fn watch(&self, path: impl AsRef<str>) -> Watch {
                Watch::new(&self.context, ZPath::new(path))
            }

            /// Waits until the node at `path` does not exist, even if it is recreated immediately.
            /// A deletion during an outage is detected too, if this client may read the node. It is
            /// cancel-safe.
            ///
            /// # Errors
            /// If the server rejects the watch or a read, the client stops, or the [`Session`] that
            /// it was called on ends.
            #[doc(alias = "waitOnBarrier")]
            pub async fn wait_until_absent(&self, path: impl AsRef<str>) -> crate::Result<()> {
                crate::watch::wait_until_absent(&self.context, path.as_ref()).await
            }

            fn operation(&self, operation_name: &'static str) -> OperationContext {
                OperationContext::new(&self.context, operation_name)
            }
        }
    };
}

operations!(Client);
operations!(Session);
