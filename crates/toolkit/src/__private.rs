//! Internals of the toolkit that this workspace's recipes use.
//!
//! **This module is outside the promise of compatibility.** Their crates pin this one exactly.

use std::sync::Arc;
use std::time::Duration;

pub use zk_recipes_connection::metrics::Reporter;
use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::{Spawner, TxnSizeLimits, WriteSequence};
pub use zk_recipes_connection::{WatchSubscription, subscription, time, watch_channel};
use zk_recipes_core::__private::HasClientContext;
pub use zk_recipes_core::__private::enqueue_request;
use zk_recipes_core::{Client, Result, Session, ZPath};
pub use zk_recipes_types::__private::{
    Cause, boxed_stream, catch_panic, catch_panic_in, debug_fields, redact_message, run_user_code,
    run_user_task,
};

pub use crate::identity::process_identity;
pub use crate::ownership::{EndOnDrop, claim_guard, start_hold};
pub use crate::retry::{Idempotence, retry_on_transient_error};
pub use crate::task::{
    OnDemandWorker, StalenessTracker, WorkerGuard, WorkerState, restart_if_unpolled, spawn_eager,
};
pub use crate::write::{FifoEntry, FifoQueue, PendingWrite, enqueue_commit};
use crate::{
    BackgroundTask, CloseSignal, DeleteGuard, Participant, Place, Running, RunningTask, WaitingLine,
};

/// Releases the entry in the background. It can be enqueued again afterwards.
pub fn start_leaving(entry: &mut Place) {
    entry.release_in_background();
}

/// Returns the transaction size limits of the most recently connected server.
pub fn txn_size_limits(client: &Client) -> TxnSizeLimits {
    client.connection().txn_size_limits()
}

/// Returns the client's metrics reporter, if it has one.
pub fn reporter(client: &Client) -> Option<Reporter> {
    client.context().reporter().cloned()
}

/// Wraps the future of `work`, which receives the shutdown signal of [`Running::until`].
pub fn running<F: Future>(work: impl FnOnce(CloseSignal) -> F) -> Running<F> {
    Running::new(work)
}

/// Subscribes to changes at `path`. The subscription also carries the replies to its reads, in order.
///
/// # Errors
/// If the path is too long.
pub fn subscribe(
    client: &Client,
    path: &ZPath,
    scope: subscription::WatchScope,
) -> Result<WatchSubscription> {
    client.context().subscribe(path, scope)
}

/// As [`running`], for `work` that returns `None` if the shutdown signal has cancelled it.
pub fn running_task<F: Future>(work: impl FnOnce(CloseSignal) -> F) -> RunningTask<F> {
    RunningTask(Running::new(work))
}

/// The default for how long running work may continue after the signal of [`Running::until`].
pub const GRACE_PERIOD: Duration = Duration::from_secs(10);

/// Returns `participant` with its id replaced by `id`.
pub fn with_id(participant: Participant, id: String) -> Participant {
    participant.with_id(id)
}

/// Sets the name prefix of the nodes that `queue` creates to `marker`, which must end in the queue's own marker.
///
/// # Errors
/// If the marker is not a valid name.
pub fn with_own_marker(queue: WaitingLine, marker: &str) -> Result<WaitingLine> {
    queue.with_node_prefix(marker)
}

/// Returns the spawner for the tasks of a recipe that is started now.
///
/// # Errors
/// Those of [`Client::runtime`].
pub fn spawner(client: &Client) -> Result<Spawner> {
    client.context().spawner()
}

/// Returns the single `T` that all recipes of a client share. It exists for as long as one of them references it.
pub fn shared_by_client<T: Default + Send + Sync + 'static>(session: &Session) -> Arc<T> {
    session.connection().extension()
}

/// Resolves when the client begins to close. The future contains no user code, and does not keep the client open.
pub fn closing(client: &Client) -> impl Future<Output = ()> + Send + use<> {
    let connection = client.connection().without_ownership();
    async move { connection.wait_for(|status| status.is_closing.then_some(())).await }
}

/// Makes `Client::close` wait for `work` and return its error. `work` starts immediately on the
/// connection's thread, so it must contain no user code.
pub fn await_before_closing(
    client: &Client,
    work: impl Future<Output = Result<()>> + Send + 'static,
) {
    client.connection().await_before_closing(work);
}

/// Returns a client whose writes may be retried after later ones, for a recipe that awaits each write whose order matters.
pub fn allowing_reordering(client: &Client) -> Client {
    client.map_context(ClientContext::allowing_reordering)
}

/// As [`BackgroundTask::spawn`], for a task that calls [`StalenessTracker::mark_synced`] on `staleness`.
///
/// # Errors
/// Those of [`BackgroundTask::spawn`].
pub fn spawn_for_view<F: Future<Output = Result<()>> + Send + 'static>(
    client: &Client,
    staleness: &StalenessTracker,
    task: impl FnOnce(CloseSignal) -> F,
) -> Result<BackgroundTask> {
    BackgroundTask::spawn_with_tracker(staleness.clone(), client, task)
}

/// Makes the releases of `queue` independent of the client's pending writes. That suits a lock that protects none of
/// those writes, and prevents a deadlock if they wait for the lock.
pub fn without_waiting_for_writes(queue: WaitingLine) -> WaitingLine {
    queue.without_write_dependencies()
}

/// Returns the sequence number from which the writes begin that the delete of `guard` waits for.
pub fn start_of(guard: &DeleteGuard) -> WriteSequence {
    guard.dependencies_start()
}

/// Runs `work`, which ends a hold with a write of its own, after the writes from `since` onward. It makes
/// progress whether or not the caller polls it, until the future is dropped.
///
/// # Errors
/// Those of `work`, and if the client has no runtime.
pub async fn acknowledge(
    client: &Client,
    since: WriteSequence,
    work: impl Future<Output = Result<()>> + Send + 'static,
) -> Result<()> {
    PendingWrite::begin_ack(client).run_after(client, since, work).await
}
