//! The handle of a participant that runs in a background task.

use zk_recipes_core::{Client, Error, ErrorKind, Result};
use zk_recipes_toolkit::__private::{debug_fields, watch_channel};
use zk_recipes_toolkit::{BackgroundTask, Participant, Place, WaitingLine};

use super::election::{ElectionState, run_election};
use super::{LeaderChanges, LeaderLatchBuilder};
use crate::Term;

/// Participates in an election until it is closed. Clones share the participant; dropping the last
/// clone closes it.
#[derive(Clone)]
#[must_use = "dropping the latch leaves the election"]
pub struct LeaderLatch {
    queue: WaitingLine,
    task: BackgroundTask,
    /// The token of the last term for which `resign` was called.
    resigned_token: watch_channel::Sender<Option<i64>>,
    state: watch_channel::Receiver<ElectionState>,
}

impl LeaderLatch {
    /// Returns a builder for a participant in the election at `path`.
    pub fn builder(client: &Client, path: impl AsRef<str>) -> LeaderLatchBuilder {
        LeaderLatchBuilder::new(client, path.as_ref())
    }

    pub(super) fn spawn(queue: WaitingLine, entry: Place) -> Result<Self> {
        let (resigned_token, resignation_receiver) = watch_channel::channel(None);
        let (state_sender, state) = watch_channel::channel(ElectionState::default());
        let path = queue.path().clone();
        let task = BackgroundTask::spawn(queue.client(), |shutdown| {
            run_election(path, entry, resignation_receiver, state_sender, shutdown)
        })?;
        Ok(Self { queue, task, resigned_token, state })
    }

    /// Returns the current term, if this participant is the leader.
    pub fn term(&self) -> Option<Term> {
        self.state.borrow().term.clone().filter(Term::is_held)
    }

    /// Returns whether this participant is the leader. This checks the lease locally, and sends no
    /// request.
    #[doc(alias = "hasLeadership")]
    pub fn is_leader(&self) -> bool {
        self.term().is_some()
    }

    /// Waits until this participant is the leader. It is cancel-safe.
    ///
    /// # Errors
    /// `Closed` if the latch or its client is closed, or the server's error if it rejects the
    /// latch's node.
    #[doc(alias = "await")]
    pub async fn elected(&self) -> Result<Term> {
        let mut state = self.state.clone();
        loop {
            if let Some(term) = self.term() {
                return Ok(term);
            } else if state.changed().await.is_err() {
                let closed_error = || {
                    Error::new(ErrorKind::Closed, "wait for leadership of", "the latch is closed")
                        .with_path(self.queue.path())
                };
                return Err(state.borrow().terminal_error.clone().unwrap_or_else(closed_error));
            }
        }
    }

    /// Returns a stream with an event each time this participant gains or loses the leadership. If
    /// it is the leader now, the first event is `Elected`.
    ///
    /// ```no_run
    /// # use zk_recipes_leader::LeaderEvent;
    /// # async fn example(latch: zk_recipes_leader::LeaderLatch) -> zk_recipes_core::Result<()> {
    /// let mut changes = latch.changes();
    /// while let Some(event) = changes.next().await {
    ///     match event {
    ///         LeaderEvent::Elected { token, .. } => println!("leading with token {token}"),
    ///         LeaderEvent::Deposed => println!("no longer leading"),
    ///         _ => {}
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    #[doc(alias = "LeaderLatchListener")]
    pub fn changes(&self) -> LeaderChanges {
        LeaderChanges::new(self.state.clone())
    }

    /// Reads the election's participants from the server, the leader first.
    ///
    /// # Errors
    /// `NoAuth` if the client may not read the nodes, a connection error such as `ConnectionLoss`,
    /// or `Closed` if the client is closed.
    pub async fn participants(&self) -> Result<Vec<Participant>> {
        self.queue.participants(&self.queue.contenders().await?).await
    }

    /// Reads the first of the [`participants`](Self::participants). That one may have stepped down
    /// already, or may not yet have observed its election.
    ///
    /// # Errors
    /// `NoAuth` if the client may not read the nodes, a connection error such as `ConnectionLoss`,
    /// or `Closed` if the client is closed.
    #[doc(alias = "getLeader")]
    pub async fn leader(&self) -> Result<Option<Participant>> {
        Ok(self.participants().await?.into_iter().next())
    }

    /// Ends the current term, if there is one, and joins the queue again at the back.
    ///
    /// # Cancel safety
    /// After the first poll, the resignation continues even if the future is dropped.
    pub async fn resign(&self) {
        let Some(term) = self.term() else { return };
        self.resigned_token.send_replace(Some(term.token()));
        term.lost().await;
    }

    /// Leaves the election, for all handles, within five seconds.
    ///
    /// # Errors
    /// The error of deleting the node, such as `ConnectionLoss`. The delete continues in the
    /// background.
    ///
    /// # Cancel safety
    /// After the first poll, the latch closes even if the future is dropped.
    pub async fn close(&self) -> Result<()> {
        self.task.close().await
    }
}

debug_fields!(LeaderLatch, |this| path: this.queue.path(), is_leader: this.is_leader());
