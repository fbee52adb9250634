//! The options of a participant, and the two ways to join an election: `start` and `run`.

use std::time::Duration;

use zk_recipes_core::{Client, Result};
use zk_recipes_toolkit::__private::{GRACE_PERIOD, process_identity, running_task};
use zk_recipes_toolkit::{CloseSignal, Place, RunningTask, WaitingLine};

use super::LeaderLatch;
use crate::Term;

/// The text before the sequence number in a node's name, as in Curator's `LeaderLatch` and
/// `LeaderSelector`.
pub(crate) const LATCH_NAME_PREFIX: &str = "latch-";
const SELECTOR_NAME_PREFIX: &str = "lock-";

/// The options of a [`LeaderLatch`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `start` or `run`"]
pub struct LeaderLatchBuilder {
    client: Client,
    path: String,
    id: String,
    name_prefix: &'static str,
    tolerates_suspension: bool,
    grace_period: Duration,
}

impl LeaderLatchBuilder {
    pub(super) fn new(client: &Client, path: &str) -> Self {
        Self {
            client: client.clone(),
            path: path.to_owned(),
            id: process_identity().to_owned(),
            name_prefix: LATCH_NAME_PREFIX,
            tolerates_suspension: false,
            grace_period: GRACE_PERIOD,
        }
    }

    /// Sets the id that other clients read from this [`Participant`](crate::Participant). The
    /// default is `PID@HOST`.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        Self { id: id.as_ref().to_owned(), ..self }
    }

    /// Sets whether a leader keeps its term through a disconnect that ends within its lease. By
    /// default it steps down as soon as the connection is suspended.
    pub fn tolerate_suspension(self, tolerate: bool) -> Self {
        Self { tolerates_suspension: tolerate, ..self }
    }

    /// Sets how long the task of [`run`](Self::run) may continue after the shutdown signal. The
    /// default is ten seconds.
    pub fn grace_period(self, period: Duration) -> Self {
        Self { grace_period: period, ..self }
    }

    /// Names the participant's node as Curator's `LeaderSelector` does, so that Java's selectors
    /// wait for it. By default it is named as by Java's `LeaderLatch`. This crate's participants
    /// wait for both kinds.
    ///
    /// ```no_run
    /// # use zk_recipes_leader::LeaderLatch;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let latch = LeaderLatch::builder(&client, "/compactor").selector_layout().start().await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "LeaderSelector")]
    pub fn selector_layout(self) -> Self {
        Self { name_prefix: SELECTOR_NAME_PREFIX, ..self }
    }

    fn into_queue(self) -> Result<WaitingLine> {
        let queue = WaitingLine::new(&self.client, self.path, self.name_prefix)?;
        Ok(queue.recipe("leader").data(self.id).tolerate_suspension(self.tolerates_suspension))
    }

    /// Joins the election, and participates from a task on the client's runtime. If no server is
    /// reached within the connection timeout, it returns and joins later.
    ///
    /// ```no_run
    /// # use zk_recipes_leader::LeaderLatch;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let latch = LeaderLatch::builder(&client, "/compactor").id("w1").start().await?;
    /// let term = latch.elected().await?;
    /// println!("leading with token {}", term.token());
    /// term.lost().await;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or the server's error if it rejects the node, such as
    /// `NoAuth`.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the election.
    pub async fn start(self) -> Result<LeaderLatch> {
        let queue = self.into_queue()?;
        let mut entry = queue.place();
        match entry.join().await {
            Err(error) if !error.is_transient() => Err(error),
            _ => LeaderLatch::spawn(queue, entry),
        }
    }

    /// As [`start`](Self::start), but returns immediately, with or without a connection. If the
    /// server rejects the node, [`elected`](LeaderLatch::elected) returns that error.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path.
    pub fn start_in_background(self) -> Result<LeaderLatch> {
        let queue = self.into_queue()?;
        let entry = queue.place();
        LeaderLatch::spawn(queue, entry)
    }

    /// Runs `task` when this participant is elected, and drops its future as soon as the term is
    /// lost. The participant then joins the queue again, and restarts the task in its next term.
    /// When the task finishes, this leaves the election and returns the task's output. That
    /// includes a task that returns an error, such as `NotHeld` from [`Term::transaction`].
    ///
    /// [`until`](RunningTask::until) adds a signal for a graceful shutdown.
    ///
    /// The task is dropped before its node is deleted. It may borrow from its caller, also mutably:
    ///
    /// ```no_run
    /// # use zk_recipes_leader::LeaderLatch;
    /// # async fn compact(token: i64) {}
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let mut terms = 0;
    /// let election = LeaderLatch::builder(&client, "/compactor");
    /// election
    ///     .run(async |term| {
    ///         terms += 1;
    ///         compact(term.token()).await;
    ///     })
    ///     .await?;
    /// println!("done in term {terms}");
    /// # Ok(()) }
    /// ```
    ///
    /// Within `tokio::spawn`, the compiler accepts only a closure that owns what it uses: `async move`. To
    /// borrow there, use [`run_while_leader`](Self::run_while_leader).
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, the server's error if it rejects the node, such as
    /// `NoAuth`, or `Closed` if the client is closed.
    ///
    /// # Cancel safety
    /// Dropping the future cancels the task, and leaves the election.
    #[doc(alias = "takeLeadership")]
    pub fn run<T>(
        self,
        task: impl AsyncFnMut(Term) -> T,
    ) -> RunningTask<impl Future<Output = Result<Option<T>>>> {
        running_task(|shutdown| self.run_async_closure(task, shutdown))
    }

    async fn run_async_closure<T>(
        self,
        mut task: impl AsyncFnMut(Term) -> T,
        shutdown: CloseSignal,
    ) -> Result<Option<T>> {
        let grace_period = self.grace_period;
        let mut entry = self.into_queue()?.place();
        while let Some(hold) = shutdown.unless_requested(entry.wait_for_turn()).await {
            let term = Term { hold: hold?, shutdown: shutdown.clone() };
            if let Some(output) =
                run_term(&mut entry, &term, grace_period, task(term.clone())).await
            {
                return Ok(output);
            }
        }
        Ok(None)
    }

    /// As [`run`](Self::run), for a closure that returns a future, or an async closure that
    /// captures only shared references. Unlike with `run`, a closure that borrows can be used
    /// within `tokio::spawn`.
    ///
    /// ```no_run
    /// # use zk_recipes_leader::LeaderLatch;
    /// # async fn compact(table: &str, token: i64) {}
    /// # fn example(client: zk_recipes_core::Client) {
    /// tokio::spawn(async move {
    ///     let table = String::from("orders");
    ///     let election = LeaderLatch::builder(&client, "/compactor");
    ///     election.run_while_leader(async |term| compact(&table, term.token()).await).await
    /// });
    /// # }
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, the server's error if it rejects the node, such as
    /// `NoAuth`, or `Closed` if the client is closed.
    ///
    /// # Cancel safety
    /// Dropping the future cancels the task, and leaves the election.
    pub fn run_while_leader<F: Future>(
        self,
        task: impl FnMut(Term) -> F,
    ) -> RunningTask<impl Future<Output = Result<Option<F::Output>>>> {
        running_task(|shutdown| self.run_future_factory(task, shutdown))
    }

    /// Duplicates `run_async_closure`, because if it called that function, the compiler could no
    /// longer prove that the future of a borrowing `task` is `Send`.
    async fn run_future_factory<F: Future>(
        self,
        mut task: impl FnMut(Term) -> F,
        shutdown: CloseSignal,
    ) -> Result<Option<F::Output>> {
        let grace_period = self.grace_period;
        let mut entry = self.into_queue()?.place();
        while let Some(hold) = shutdown.unless_requested(entry.wait_for_turn()).await {
            let term = Term { hold: hold?, shutdown: shutdown.clone() };
            if let Some(output) =
                run_term(&mut entry, &term, grace_period, task(term.clone())).await
            {
                return Ok(output);
            }
        }
        Ok(None)
    }
}

/// Runs `task` during one term, and returns `None` if the term is lost. Otherwise leaves the
/// election and returns `Some`, with the task's output, or with `None` if the grace period has
/// expired.
async fn run_term<F: Future>(
    entry: &mut Place,
    term: &Term,
    grace_period: Duration,
    task: F,
) -> Option<Option<F::Output>> {
    let output = term.hold.while_held(term.shutdown.within_grace(grace_period, task)).await?;
    // If the release fails, it continues in the background.
    let _ = entry.leave().await;
    Some(output)
}
