//! A task that runs for as long as its handle exists.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::consume_budget;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::error;
use zk_recipes_connection::{Connection, time, watch_channel};
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Client, Result};
use zk_recipes_types::__private::{catch_panic_in, debug_fields};

use crate::task::StalenessTracker;
use crate::task::wait_for_clean_up;

/// A task that receives a cancellation signal when it is [closed](Self::close) or its last clone is dropped.
///
/// The task may then clean up with ordinary requests. [`Client::close`] waits for that.
///
/// ```no_run
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// # use zk_recipes_toolkit::BackgroundTask;
/// let own = client.clone();
/// let task = BackgroundTask::spawn(&client, async move |close| {
///     close.unless_requested(own.wait_until_absent("/maintenance")).await;
///     own.set("/status", "stopped").await.map(drop)
/// })?;
/// task.close().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "dropping it tells the task to finish"]
pub struct BackgroundTask(Arc<Shared>);

struct Shared {
    connection: Connection,
    staleness: StalenessTracker,
    /// Dropping the guard cancels the task's [`CloseSignal`]. It is `None` once that has happened.
    cancel_guard: Mutex<Option<DropGuard>>,
    outcome: watch_channel::Receiver<Option<Result<()>>>,
}

/// A cancellation token, which signals a [`BackgroundTask`] to finish.
#[doc(alias = "CancellationToken")]
#[derive(Clone, Debug)]
pub struct CloseSignal(CancellationToken);

impl CloseSignal {
    /// Returns a signal, and the guard that cancels it on drop.
    pub(super) fn with_guard() -> (Self, DropGuard) {
        let token = CancellationToken::new();
        (Self(token.clone()), token.drop_guard())
    }

    /// Whether the task should finish.
    #[doc(alias = "is_cancelled")]
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits until the task should finish. It is cancel-safe.
    #[doc(alias = "cancelled")]
    pub async fn requested(&self) {
        // `cancelled` uses no cooperative budget, so without this a loop over ready futures would never yield.
        consume_budget().await;
        self.0.cancelled().await;
    }

    /// Runs `work` until it is cancelled with a grace period: `grace_period` after the signal, it drops `work` and
    /// returns `None`.
    #[doc(alias = "run_until_cancelled")]
    pub async fn within_grace<F: IntoFuture>(
        &self,
        grace_period: Duration,
        work: F,
    ) -> Option<F::Output> {
        let grace_period_elapsed = async {
            self.requested().await;
            if !grace_period.is_zero() {
                time::sleep(grace_period).await;
            }
        };
        tokio::select! {
            biased;
            output = work.into_future() => Some(output),
            () = grace_period_elapsed => None,
        }
    }

    /// Runs `work` until it is cancelled: at the signal, it drops `work` and returns `None`.
    #[doc(alias = "run_until_cancelled")]
    pub async fn unless_requested<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            output = work.into_future() => Some(output),
        }
    }
}

impl BackgroundTask {
    /// Starts the task on the [client's runtime](Client::runtime). The task returns the result of
    /// its clean-up, which [`close`](Self::close) passes on.
    ///
    /// # Errors
    /// If there is no runtime, and none can be started.
    pub fn spawn<F>(client: &Client, task: impl FnOnce(CloseSignal) -> F) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::spawn_with_tracker(StalenessTracker::new(client), client, task)
    }

    pub(crate) fn spawn_with_tracker<F: Future<Output = Result<()>> + Send + 'static>(
        staleness: StalenessTracker,
        client: &Client,
        task: impl FnOnce(CloseSignal) -> F,
    ) -> Result<Self> {
        let spawner = client.context().spawner()?;
        let (signal, cancel_guard) = CloseSignal::with_guard();
        let (outcome_sender, outcome) = watch_channel::channel(None);
        let task = staleness.watch(task(signal));
        spawner.spawn(async move {
            let outcome = catch_panic_in("close the recipe", "task", task).await;
            let outcome = outcome.inspect_err(|_| error!("a recipe's task panicked"));
            outcome_sender.send_replace(Some(outcome.and_then(|outcome| outcome)));
        });
        let connection = client.connection().without_ownership();
        let cancel_guard = Mutex::new(Some(cancel_guard));
        Ok(Self(Arc::new(Shared { connection, cancel_guard, outcome, staleness })))
    }

    /// Since when any status that the task maintains may be out of date, because the task cannot change
    /// it. That is so once it has returned or panicked, while it has been ready to run for over a second
    /// without being polled or has blocked its thread for that long, and while the connection's own
    /// thread has stalled.
    ///
    /// ```no_run
    /// # async fn example(task: zk_recipes_toolkit::BackgroundTask, last_report_was_ok: bool) -> zk_recipes_core::Result<()> {
    /// let is_healthy = last_report_was_ok && task.stalled_since().is_none();
    /// # Ok(()) }
    /// ```
    pub fn stalled_since(&self) -> Option<Instant> {
        self.0.staleness.stalled_since()
    }

    /// Signals the task to finish, and waits at most five seconds for that.
    ///
    /// # Errors
    /// The task's own error, or `Other` if it has panicked. `ConnectionLoss` if it is still running
    /// after five seconds; it then continues in the background.
    ///
    /// # Cancel safety
    /// Once polled, closing continues.
    pub async fn close(&self) -> Result<()> {
        self.0.request_close();
        wait_for_clean_up("close the recipe", wait_for_outcome(self.0.outcome.clone())).await
    }
}

impl Shared {
    fn request_close(&self) {
        let Some(cancel_guard) = self.cancel_guard.lock().take() else { return };
        drop(cancel_guard);
        if self.outcome.borrow().is_none() {
            self.connection.await_before_closing(wait_for_outcome(self.outcome.clone()));
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.request_close();
    }
}

/// Returns `Ok` for a task that its runtime has dropped, because its destructors then do the clean-up.
async fn wait_for_outcome(mut outcome: watch_channel::Receiver<Option<Result<()>>>) -> Result<()> {
    outcome.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone()).unwrap_or(Ok(()))
}

debug_fields!(BackgroundTask);
