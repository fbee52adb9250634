//! Having a server of any version carry out a request.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{Error, ErrorKind, Result, WatchMode, ZPath};

use super::traits::{Requests, SessionInfo, THROTTLE_RETRY_DELAY};
use crate::limits::MultiReadLimits;
use crate::proto::Capability;
use crate::proto::{
    ANY_VERSION, Create, Delete, NodeKind, Reply, Request, SetData, Write, WriteOpRef, WriteResult,
};
use crate::runtime::time;

/// The server of one TCP connection.
pub(crate) struct Server {
    pub(crate) requests: Box<dyn Requests>,
    pub(crate) session: SessionInfo,
    pub(crate) capability: Capability,
    pub(crate) max_request_size: usize,
    pub(crate) multi_read_limits: Mutex<MultiReadLimits>,
}

/// It is answered once the server has applied every write that was complete before it.
///
/// `sync` does not ensure that on a busy leader, which can answer it before it has applied a write
/// that a follower has acknowledged. A transaction of one `check` changes nothing, and is ordered by
/// the quorum like a write.
pub(crate) fn barrier() -> Request {
    Request::Transaction([Write::Check(ZPath::root(), None)].into())
}

/// A [`barrier`] has done its work whether its check passes or fails.
pub(crate) fn check_barrier_reply(reply: Result<Reply>) -> Result<()> {
    reply.err().filter(|error| error.failed_op().is_none()).map_or(Ok(()), Err)
}

/// Sends a read that bypasses the queue, and repeats it for as long as the server throttles it.
pub(crate) async fn send_until_not_throttled(
    server: &dyn Requests,
    read: Request,
) -> Result<Reply> {
    retry_while_throttled(|| server.send(&read)).await
}

/// Repeats `attempt`, after a delay, for as long as it fails with `Throttled`.
///
/// # Errors
/// The first other error of `attempt`.
pub async fn retry_while_throttled<T, F: IntoFuture<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::Throttled => {}
            result => return result,
        }
        time::sleep(THROTTLE_RETRY_DELAY).await;
    }
}

impl Server {
    pub(crate) fn watch_mode(&self) -> WatchMode {
        match self.capability {
            Capability::PersistentWatches => WatchMode::Persistent,
            _ => WatchMode::OneShot,
        }
    }

    /// Sends all that the request needs when first polled. Replies are taken in order, so anything
    /// that it sent after a reply would hold up all later ones.
    pub(crate) async fn execute(&self, request: &Request) -> Result<Reply> {
        match request {
            Request::Create(node) => Box::pin(self.create(request, node)).await,
            Request::Transaction(writes) => Box::pin(self.commit(request, writes)).await,
            Request::MultiRead(namespace, reads) => {
                let reply = Box::pin(self.read_batch(namespace, reads)).await?;
                reply.into_reply()
            }
            Request::Set(set) if set.version == Some(ANY_VERSION) => {
                Box::pin(self.commit_single(Write::Set(set.clone()))).await
            }
            Request::Delete(delete) if delete.version == Some(ANY_VERSION) => {
                Box::pin(self.commit_single(Write::Delete(delete.clone()))).await
            }
            Request::Reconfig(_) if self.capability == Capability::Basic => Err(unsupported()),
            _ => self.requests.send(request).await.map_err(|error| {
                let expected = request.write_ops().next().and_then(WriteOpRef::expected_version);
                add_expected_version(error, expected)
            }),
        }
    }

    async fn create(&self, request: &Request, node: &Create) -> Result<Reply> {
        let is_basic = self.capability == Capability::Basic;
        if is_basic && matches!(node.kind, NodeKind::Container | NodeKind::Ttl(_)) {
            return Err(explain_error(node, unsupported()));
        }
        if let Some(was_sent) = &node.was_sent {
            was_sent.store(true, Relaxed);
        }
        let created = self.requests.send(request);
        // 3.4 sends no stat. Where the name is known, the request for it goes right behind.
        let stat = (is_basic && !node.sequential).then(|| self.read_stat(node, node.path.clone()));
        let (created, with_stat) = tokio::join!(biased; created, OptionFuture::from(stat));
        let created = created.map_err(|error| explain_error(node, error))?;
        with_stat.unwrap_or(Ok(created))
    }

    /// The second request of a sequential create on 3.4, which needs the name from the first reply.
    pub(crate) fn start_follow_up(
        self: &Arc<Self>,
        request: &Request,
        reply: &Reply,
    ) -> Option<impl Future<Output = Result<Reply>> + use<>> {
        let (Request::Create(node), Reply::Created(path, _)) = (request, reply) else {
            return None;
        };
        (node.sequential && self.capability == Capability::Basic).then(|| {
            let server = self.clone();
            let node = node.clone();
            let path = ZPath::new(path);
            async move { server.read_stat(&node, path?).await }
        })
    }

    /// The reply to a create on 3.4. The node exists, so the create must not count as throttled.
    async fn read_stat(&self, node: &Create, path: ZPath) -> Result<Reply> {
        let exists = Request::Exists(path.clone());
        // A pipeline polls this without a waker, so it cannot sleep between its attempts.
        let later = loop {
            match self.requests.send(&exists).await {
                Err(error) if error.kind() == ErrorKind::Throttled => {}
                Err(error) if error.kind() == ErrorKind::ConnectionLoss => return Err(error),
                later => break later.and_then(Reply::found).unwrap_or_default(),
            }
        };
        let owner = (node.kind == NodeKind::Ephemeral).then_some(self.session.id);
        let later = later.filter(|later| later.ephemeral_owner() == owner);
        Ok(Reply::Created(path.to_string(), node.initial_stat(later, owner)))
    }

    async fn commit_single(&self, write: Write) -> Result<Reply> {
        let request =
            Request::Transaction(expand_overflowed_version(&write).unwrap_or_default().into());
        let committed = self.requests.send(&request).await;
        // The caller has made no transaction, so its error must name no operation of one.
        let written = committed.map_err(|e| {
            add_expected_version(Error::new(e.kind(), "write", e.cause_text()), Some(ANY_VERSION))
        })?;
        Ok(match (write, written.written()?.first()) {
            (Write::Set(_), Some(WriteResult::Set(stat))) => Reply::Stat(Some(*stat)),
            _ => Reply::Done,
        })
    }

    async fn commit(&self, request: &Request, writes: &[Write]) -> Result<Reply> {
        let failed = |error: Error, index: usize| match writes.get(index) {
            Some(Write::Create(node)) => explain_error(node, error).with_failed_op(index),
            Some(Write::Check(_, version)) => {
                add_expected_version(error, *version).with_failed_op(index)
            }
            write => {
                let expected = write.and_then(|write| write.write_op().expected_version());
                add_expected_version(error, expected).with_failed_op(index)
            }
        };
        // The create in a transaction is always the one that came with 3.5.
        if self.capability == Capability::Basic
            && let Some(index) = writes.iter().position(|write| matches!(write, Write::Create(_)))
        {
            return Err(failed(unsupported(), index));
        }
        // For each operation that is sent, the index of the write that it is a part of.
        let mut owners = Vec::new();
        let mut expanded = None;
        if writes.iter().any(|write| expand_overflowed_version(write).is_some()) {
            let steps = writes.iter().enumerate().flat_map(|(index, write)| {
                let steps = expand_overflowed_version(write).unwrap_or_else(|| vec![write.clone()]);
                owners.extend(std::iter::repeat_n(index, steps.len()));
                steps
            });
            expanded = Some(Request::Transaction(steps.collect()));
        }
        let owner = |sent: usize| owners.get(sent).copied().unwrap_or(sent);
        let reply = self.requests.send(expanded.as_ref().unwrap_or(request)).await;
        let reply =
            reply.map_err(|e| e.failed_op().map_or(e.clone(), |sent| failed(e, owner(sent))))?;
        let mut written = Vec::with_capacity(writes.len());
        for (sent, result) in reply.written()?.into_iter().enumerate() {
            if owner(sent) == written.len() {
                let is_delete = matches!(writes.get(written.len()), Some(Write::Delete(_)));
                written.push(if is_delete { WriteResult::Other } else { result });
            }
        }
        Ok(Reply::Written(written))
    }
}

/// A write that expects the version -1 sets the node, and checks that its version has become 0.
fn expand_overflowed_version(write: &Write) -> Option<Vec<Write>> {
    let (path, data, delete) = match write {
        Write::Set(SetData { path, data, version: Some(ANY_VERSION) }) => {
            (path, data.clone(), None)
        }
        Write::Delete(delete @ Delete { path, version: Some(ANY_VERSION), .. }) => {
            (path, Arc::default(), Some(Write::Delete(Delete { version: None, ..delete.clone() })))
        }
        _ => return None,
    };
    let set = Write::Set(SetData { path: path.clone(), data, version: None });
    Some([set, Write::Check(path.clone(), Some(0))].into_iter().chain(delete).collect())
}

fn add_expected_version(error: Error, expected_version: Option<i32>) -> Error {
    match (error.kind(), expected_version) {
        (ErrorKind::BadVersion, Some(version)) => {
            let cause = format!("the node has another version than the expected version {version}");
            Error::new(ErrorKind::BadVersion, "write", cause)
        }
        _ => error,
    }
}

fn unsupported() -> Error {
    Error::new(ErrorKind::Unsupported, "write", "the server does not support the request")
}

/// Some errors mean something else for a create than for other requests.
fn explain_error(node: &Create, error: Error) -> Error {
    let cause = match (error.kind(), node.kind) {
        (ErrorKind::NoNode, _) => "the parent does not exist",
        (ErrorKind::Unsupported, NodeKind::Ttl(_)) => {
            "TTL nodes need ZooKeeper 3.5.3 or later, with zookeeper.extendedTypesEnabled"
        }
        (ErrorKind::Unsupported, NodeKind::Container) => "containers need ZooKeeper 3.5 or later",
        (ErrorKind::Unsupported, _) => "a create within a transaction needs ZooKeeper 3.5 or later",
        _ => return error,
    };
    Error::new(error.kind(), "create", cause)
}
