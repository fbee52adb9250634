//! Deletes: plain, recursive and guaranteed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{Error, ErrorKind, Result, Stat, ZPath};

use super::background_delete::{WriteDependencies, ignore_missing_node};
use super::context::OperationContext;
use super::continuation::send_with_continuation;
use super::delete_subtree::delete_descendants;
use crate::proto::{Delete, Reply, Request};
use crate::runtime::time;
use crate::scheduler::{RetryRule, SendOptions};

/// How often the descendants are deleted before the delete fails because other clients keep creating
/// more.
const MAX_RECURSIVE_DELETE_ATTEMPTS: u32 = 100;
/// The retry delay of a background delete on a read-only server.
const READ_ONLY_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The methods of core's `Delete` document these.
#[derive(Clone)]
pub struct Deletion {
    pub path: Result<ZPath>,
    pub version: Option<i32>,
    pub recursive: bool,
    pub if_exists: bool,
    pub guaranteed: Option<Stat>,
}

impl Deletion {
    /// Detaches the delete, and returns a future of its outcome. The end of the delete's session, if
    /// it has one, counts as success.
    pub fn run_in_background(
        self,
        mut operation: OperationContext,
        after: WriteDependencies,
    ) -> impl Future<Output = Result<()>> + Send + Sync + 'static {
        let (report, outcome) = oneshot::channel();
        let context = &operation.context;
        // An invalid path fails at once, and is reported like any other failure.
        let path = self
            .path
            .as_ref()
            .map_or(context.namespace.clone(), |path| context.namespace.resolve(path));
        context.delete_in_background("delete", path, after, |mut own| {
            own.is_idempotent = operation.is_idempotent;
            let delete = Self { if_exists: true, ..self.clone() };
            async move {
                let deleted = loop {
                    match ignore_missing_node(delete.delete(&mut own).await) {
                        Err(error) if error.kind() == ErrorKind::ReadOnly => {}
                        deleted => break deleted,
                    }
                    time::sleep(READ_ONLY_RETRY_DELAY).await;
                };
                let _ = report.send(deleted.clone());
                deleted
            }
        });
        let path = self.path;
        async move {
            match outcome.await {
                Ok(Err(error)) if error.kind() == ErrorKind::Closed => {}
                Ok(deleted) => return deleted,
                Err(_) => {}
            }
            // The client has stopped. A close that the server confirms ends the delete's session.
            operation.resolve_path(&path)?;
            if operation.context.session.is_some() {
                return operation.context.connection.close().await;
            }
            let cause = operation.context.connection.status().terminal_error("delete", None);
            Err(cause.map_or_else(
                || operation.fail(ErrorKind::Closed, "the client is closed"),
                |e| operation.annotate(e),
            ))
        }
    }

    pub async fn run(&self, operation: &mut OperationContext) -> Result<()> {
        let create_background_delete = |_| {
            Box::new((
                self.clone(),
                operation.clone(),
                WriteDependencies::requests_so_far(&operation.context.connection),
            ))
        };
        let mut guard = BackgroundDeleteGuard(self.guaranteed.map(create_background_delete));
        let deleted = self.delete(operation).await;
        let continues_in_background = |error: &Error| match error.kind() {
            ErrorKind::SessionExpired => false,
            kind => error.is_transient() || kind == ErrorKind::Timeout,
        };
        if guard.0.is_some() && deleted.as_ref().is_err_and(continues_in_background) {
            return deleted.map_err(|error| error.with_may_have_applied(true));
        }
        guard.0 = None;
        let was_repeated =
            operation.is_idempotent && operation.may_have_applied && self.version.is_none();
        let may_be_missing = self.if_exists || self.guaranteed.is_some() || was_repeated;
        deleted.or_else(|e| {
            if e.kind() == ErrorKind::NoNode && may_be_missing { Ok(()) } else { Err(e) }
        })
    }

    fn request(&self, operation: &mut OperationContext) -> Result<Delete> {
        let path = operation.resolve_path(&self.path)?;
        if path.is_root() {
            return Err(operation.fail(ErrorKind::InvalidArgument, "the root cannot be deleted"));
        }
        Ok(Delete {
            path,
            version: self.version,
            if_exists: self.if_exists || operation.is_idempotent,
        })
    }

    async fn delete(&self, operation: &mut OperationContext) -> Result<()> {
        let request = self.request(operation)?;
        if self.guaranteed.is_none() && !self.recursive {
            return operation.send(Request::Delete(request)).await.map(drop);
        }
        let steps = Steps { request, recursive: self.recursive, guaranteed: self.guaranteed };
        Box::pin(steps.start(operation)).await
    }
}

/// A delete that can take several requests.
struct Steps {
    request: Delete,
    recursive: bool,
    guaranteed: Option<Stat>,
}

fn has_children(error_kind: Option<ErrorKind>) -> bool {
    error_kind == Some(ErrorKind::NotEmpty)
}

impl Steps {
    async fn start(self, operation: &mut OperationContext) -> Result<()> {
        let first = self.request.clone();
        let options = operation.options();
        if operation.write_guard.is_some() {
            // It is in the background already.
            let deleted = self.attempt(operation, None).await;
            self.delete_recursively(operation, deleted).await
        } else if self.guaranteed.is_some() {
            let connection_number =
                operation.context.connection.shared.requests.connection_number();
            let rest = move |mut operation: OperationContext, found: Result<Reply>| async move {
                let deleted =
                    self.attempt(&mut operation, Some((connection_number, found?.found()?))).await;
                self.delete_recursively(&mut operation, deleted).await.map(|()| Reply::Done)
            };
            send_with_continuation(operation, Request::Exists(first.path), options, |_| true, rest)
                .await
                .map(drop)
        } else {
            let rest = |mut operation: OperationContext, deleted: Result<Reply>| async move {
                self.delete_recursively(&mut operation, deleted.map(drop))
                    .await
                    .map(|()| Reply::Done)
            };
            send_with_continuation(operation, Request::Delete(first), options, has_children, rest)
                .await
                .map(drop)
        }
    }

    /// Empties the node and tries again, for as long as it has children. The server checks the version
    /// before the children, so none is lost to a wrong one.
    async fn delete_recursively(
        mut self,
        operation: &mut OperationContext,
        mut deleted: Result<()>,
    ) -> Result<()> {
        // The node has been there, so if it is gone after a lost reply, it has been deleted.
        self.request.if_exists = true;
        for _ in 0..MAX_RECURSIVE_DELETE_ATTEMPTS {
            if !self.recursive || !has_children(deleted.as_ref().err().map(Error::kind)) {
                break;
            }
            delete_descendants(operation, &self.request.path).await?;
            deleted = self.attempt(operation, None).await;
        }
        deleted
    }

    /// `read` is what has just been found at the path, and on which TCP connection.
    async fn attempt(
        &self,
        operation: &mut OperationContext,
        mut read: Option<(u64, Option<Stat>)>,
    ) -> Result<()> {
        let Some(stat) = &self.guaranteed else {
            return operation.send(Request::Delete(self.request.clone())).await.map(drop);
        };
        // The versions that were read before the last two deletes that failed with `BadVersion`. Their
        // difference estimates the write rate.
        let mut stale_versions: [Option<i32>; 2] = [None; 2];
        loop {
            let (connection_number, found) = match read.take() {
                Some(read) => read,
                None => (
                    operation.context.connection.shared.requests.connection_number(),
                    operation.send(Request::Exists(self.request.path.clone())).await?.found()?,
                ),
            };
            let Some(found) = found.filter(|found| found.is_same_node(stat)) else { return Ok(()) };
            // A node that is set within every round trip never still has the version that was read. So
            // after two misses the delete expects one of those that it is about to have.
            let ahead = stale_versions[0]
                .and(stale_versions[1])
                .map_or(0, |last| found.version().wrapping_sub(last).max(0));
            let version = found.version().wrapping_add(time::rng().i32(0..=ahead));
            let delete =
                Delete { version: self.request.version.or(Some(version)), ..self.request.clone() };
            // The delete must follow its read closely, so it is never retried by itself.
            let connection_number = Some(connection_number);
            let retry_rule = Some(Arc::new(|_: &_| None) as RetryRule);
            match operation
                .send_with(
                    Request::Delete(delete),
                    SendOptions { connection_number, retry_rule, ..operation.options() },
                    None,
                )
                .await
            {
                Ok(_) => return Ok(()),
                Err(error)
                    if error.kind() == ErrorKind::BadVersion && self.request.version.is_none() =>
                {
                    stale_versions = [stale_versions[1], Some(found.version())];
                }
                Err(error) => operation.sleep_before_retry(error).await?,
            }
        }
    }
}

/// When dropped, moves a guaranteed delete to the background, where it keeps its position in the write
/// order.
struct BackgroundDeleteGuard(Option<Box<(Deletion, OperationContext, WriteDependencies)>>);

impl Drop for BackgroundDeleteGuard {
    fn drop(&mut self) {
        drop(self.0.take().map(|parts| parts.0.run_in_background(parts.1, parts.2)));
    }
}
