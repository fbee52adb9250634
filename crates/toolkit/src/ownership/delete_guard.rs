//! Deletes a node when its guard is dropped.

use std::pin::Pin;

use zk_recipes_connection::operation::{Deletion, OperationContext, WriteDependencies};
use zk_recipes_connection::{WriteClass, WriteSequence};
use zk_recipes_core::request::Delete;
use zk_recipes_core::{__private, Result};
use zk_recipes_types::__private::debug_fields;

use crate::task::wait_for_clean_up;

/// Deletes a node in the background when it is dropped, by [detaching](Delete::detach) a delete.
///
/// Like a lock's release, the delete comes after the writes that the client began while the guard
/// existed. A [`guaranteed`](Delete::guaranteed) one is retried until the node is deleted, and never deletes a new
/// node at the same path. For a name that is unique, as that of a protected node is, an
/// [`idempotent`](Delete::idempotent) one does the same with one request less.
///
/// ```no_run
/// # use zk_recipes_toolkit::DeleteGuard;
/// # async fn work() -> zk_recipes_core::Result<()> { Ok(()) }
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let node = client.create("/busy", "").ephemeral().await?;
/// let guard = DeleteGuard::new(client.delete(node.path()).guaranteed(node.stat()));
/// work().await?; // The node is deleted also if this fails or is cancelled.
/// guard.delete().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping it deletes the node"]
pub struct DeleteGuard {
    delete: Option<Box<UnsentDelete>>,
    dependencies: WriteDependencies,
}

struct UnsentDelete {
    operation: OperationContext,
    deletion: Deletion,
}

impl DeleteGuard {
    /// Keeps `delete` until the guard is dropped. It sends no request.
    pub fn new(delete: Delete) -> Self {
        let mut guard = Self::without_dependencies(delete);
        guard.depend_on_later_writes(WriteClass::Release);
        guard
    }

    /// Creates a guard whose delete waits for no other write.
    pub(crate) fn without_dependencies(delete: Delete) -> Self {
        let (operation, deletion) = __private::parts_of(delete);
        Self {
            delete: Some(Box::new(UnsentDelete { operation, deletion })),
            dependencies: WriteDependencies::NOTHING,
        }
    }

    /// Makes the delete wait for the writes that begin from now on, by the ordering rules of `class`.
    pub(crate) fn depend_on_later_writes(&mut self, class: WriteClass) {
        self.dependencies = self.delete.as_ref().map_or(WriteDependencies::NOTHING, |delete| {
            WriteDependencies::from_now(&delete.operation.context.connection, class)
        });
    }

    /// Returns the sequence number from which the writes begin that the delete waits for.
    pub(crate) fn dependencies_start(&self) -> WriteSequence {
        self.dependencies.since()
    }

    /// Deletes the node now, and waits at most five seconds for the server. A node that is missing
    /// counts as deleted. So does one whose delete belongs to a session that has ended.
    ///
    /// # Errors
    /// `ConnectionLoss` after that timeout. The delete then continues in the background, as it
    /// does if this future is dropped. Also if the server refuses, or the client has stopped.
    pub async fn delete(mut self) -> Result<()> {
        self.start_delete().wait_for_result().await
    }

    pub(crate) fn start_delete(&mut self) -> PendingDelete {
        let result = self.delete.take().map(|delete| {
            let UnsentDelete { operation, deletion } = *delete;
            deletion.run_in_background(operation, self.dependencies)
        });
        PendingDelete(result.map(|result| Box::pin(result) as _))
    }

    /// Drops the guard without deleting the node.
    pub fn cancel(mut self) {
        self.delete = None;
    }
}

impl Drop for DeleteGuard {
    fn drop(&mut self) {
        self.start_delete();
    }
}

/// As [`DeleteGuard::new`], for a claim that [`acknowledge`](crate::__private::acknowledge) can also end. The
/// deletes of such guards do not wait for each other, and the release of a lock waits for them.
pub fn claim_guard(delete: Delete) -> DeleteGuard {
    let mut guard = DeleteGuard::without_dependencies(delete);
    guard.depend_on_later_writes(WriteClass::InnerRelease);
    guard
}

/// The result of a delete that runs in the background. It is `None` once the result has been returned.
pub(crate) struct PendingDelete(Option<Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>>);

impl PendingDelete {
    /// It can be called again after a timeout or a cancellation.
    pub(crate) async fn wait_for_result(&mut self) -> Result<()> {
        let deleted = async {
            let Some(outcome) = &mut self.0 else { return Ok(()) };
            let outcome = outcome.await;
            self.0 = None;
            outcome
        };
        wait_for_clean_up("delete the node", deleted).await
    }
}

debug_fields!(DeleteGuard);

debug_fields!(PendingDelete);
