//! Deletes that continue after their callers have gone.

use std::sync::Arc;

use futures_util::FutureExt;
use zk_recipes_types::{ErrorKind, Result, ZPath};

use super::client_context::ClientContext;
use super::context::OperationContext;
use crate::handle::Connection;
use crate::ordering::{WriteClass, WriteSequence};

/// The earlier writes that a delete in the background comes after.
#[derive(Clone, Copy, Debug)]
pub struct WriteDependencies {
    class: WriteClass,
    since: WriteSequence,
    /// The end of the range, unless that is when the delete starts.
    until: Option<WriteSequence>,
}

impl WriteDependencies {
    /// All earlier requests.
    pub const REQUESTS: Self =
        Self { class: WriteClass::DetachedDelete, since: WriteSequence::START, until: None };
    /// None, since no write depends on the node.
    pub const NOTHING: Self =
        Self { class: WriteClass::Release, since: WriteSequence::END, until: None };

    /// The writes that begin from now on, as far as a write of `class` waits for them.
    pub fn from_now(connection: &Connection, class: WriteClass) -> Self {
        Self { class, since: connection.next_write_sequence(), until: None }
    }

    /// The requests so far, for a delete that begins now but may be handed over later.
    pub(super) fn requests_so_far(connection: &Connection) -> Self {
        Self { until: Some(connection.next_write_sequence()), ..Self::REQUESTS }
    }

    /// The start of the range.
    pub fn since(self) -> WriteSequence {
        self.since
    }
}

impl ClientContext {
    /// Runs `work`, which deletes the node at the server's `path`, on the connection's thread. It takes
    /// its place among the writes now.
    pub(super) fn delete_in_background<F>(
        &self,
        operation_name: &'static str,
        path: ZPath,
        WriteDependencies { class, since, until }: WriteDependencies,
        work: impl FnOnce(OperationContext) -> F,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let context = self.for_connection_thread();
        let write_guard = Arc::new(self.connection.begin_write(class, until));
        write_guard.register_delete(&path, since);
        let mut operation = OperationContext::new(&context, operation_name);
        operation.write_guard = Some(write_guard.clone());
        let work = work(operation);
        let mut ordered_delete = Box::pin(async move {
            let ended =
                context.connection.wait_for(|status| context.session.filter(|id| !status.has(*id)));
            tokio::select! { biased; () = write_guard.wait_for_dependencies(since, Some(&path)) => {}, _ = ended => {} }
            work.await
        });
        // If it has nothing to wait for, its first request is queued here, ahead of any later one.
        // Tokio's budget must not keep it from that.
        match tokio::task::unconstrained(&mut ordered_delete).now_or_never() {
            Some(Ok(())) => {}
            Some(failed) => self.connection.clean_up(std::future::ready(failed)),
            None => self.connection.clean_up(ordered_delete),
        }
    }
}

/// Clean-up has reached its goal if the node is missing, or has gone with its session.
pub(super) fn ignore_missing_node(deleted: Result<()>) -> Result<()> {
    match deleted {
        Err(error) if matches!(error.kind(), ErrorKind::NoNode | ErrorKind::SessionExpired) => {
            Ok(())
        }
        deleted => deleted,
    }
}
