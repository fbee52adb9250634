//! Tracking the leader of an election without participating.

use futures_util::FutureExt;
use zk_recipes_core::{Client, Error, ErrorKind, Result};
use zk_recipes_toolkit::__private::{
    StalenessTracker, debug_fields, spawn_for_view, watch_channel,
};
use zk_recipes_toolkit::{BackgroundTask, Participant, WaitingLine, retry_until_connected};

use crate::latch::LATCH_NAME_PREFIX;

/// Tracks the leader of an election without creating a node. It recognizes the latches and
/// selectors of this crate and of Curator. Clones share the observer; dropping the last clone
/// closes it.
///
/// ```no_run
/// # use zk_recipes_leader::LeaderObserver;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let mut observer = LeaderObserver::start(&client, "/compactor")?;
/// loop {
///     match observer.changed().await? {
///         Some(leader) => println!("{} leads", leader.id()),
///         None => println!("nobody leads"),
///     }
/// }
/// # }
/// ```
///
/// The leader is the first participant in the queue. It may have stepped down already, or may not
/// yet have observed its election.
#[derive(Clone)]
#[must_use = "dropping the observer closes it"]
pub struct LeaderObserver {
    queue: WaitingLine,
    task: BackgroundTask,
    staleness: StalenessTracker,
    state: watch_channel::Receiver<ObserverState>,
    /// The last `ObserverState::version` that `changed` returned on this handle.
    seen_version: u64,
}

#[derive(Default)]
struct ObserverState {
    leader: Option<Participant>,
    /// Incremented by the first read, and by each read that finds a different leader.
    version: u64,
    /// Whether no watch notification has arrived since the last read.
    is_up_to_date: bool,
    terminal_error: Option<Error>,
}

impl LeaderObserver {
    /// Starts to observe the election at `path`, on the client's runtime. It returns immediately,
    /// with or without a connection.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path.
    pub fn start(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        let queue = WaitingLine::new(client, path, LATCH_NAME_PREFIX)?;
        let (state_sender, state) = watch_channel::channel(ObserverState::default());
        let staleness = StalenessTracker::new(client);
        let task_queue = queue.clone();
        let task_staleness = staleness.clone();
        let task = spawn_for_view(client, &staleness, async move |shutdown| {
            let watch_loop = retry_until_connected(task_queue.client(), |_| {
                watch_leader(&task_queue, &state_sender, &task_staleness)
            });
            let terminal_error = shutdown.unless_requested(watch_loop).await.and_then(Result::err);
            state_sender.send_modify(|state| {
                state.is_up_to_date = false;
                state.terminal_error = terminal_error;
            });
            Ok(())
        })?;
        Ok(Self { queue, task, staleness, state, seen_version: 0 })
    }

    /// Returns the leader as of the last read, or `None` if there was none or no read has
    /// completed. This sends no request.
    #[doc(alias = "getLeader")]
    pub fn leader(&self) -> Option<Participant> {
        self.state.borrow().leader.clone()
    }

    /// Reads the election's participants from the server, in queue order, the leader first.
    ///
    /// # Errors
    /// `NoAuth` if the client may not read the nodes, a connection error such as `ConnectionLoss`,
    /// or `Closed` if the client is closed.
    pub async fn participants(&self) -> Result<Vec<Participant>> {
        self.queue.participants(&self.queue.contenders().await?).await
    }

    /// Returns whether [`leader`](Self::leader) is up to date. It is `false` before the first read,
    /// during an outage, while a change is being read, and while the runtime or the connection's
    /// thread is starved.
    pub fn is_current(&self) -> bool {
        // While `state` is borrowed, the task cannot proceed to call `mark_synced` for a later
        // connection, so both conditions refer to the same read.
        let state = self.state.borrow();
        state.is_up_to_date && self.staleness.stale_since().is_none()
    }

    /// Waits for the first read, without a timeout. It is cancel-safe.
    ///
    /// # Errors
    /// `Closed` if the observer or its client is closed, or the server's error if it rejects a
    /// read, such as `NoAuth`.
    pub async fn ready(&self) -> Result<()> {
        Self { seen_version: 0, ..self.clone() }.changed().await.map(drop)
    }

    /// Waits until the leader differs from the one that this method last returned on this handle.
    /// The first call returns the current leader. Short terms may be skipped. It is cancel-safe.
    ///
    /// # Errors
    /// `Closed` if the observer or its client is closed, or the server's error if it rejects a
    /// read, such as `NoAuth`.
    pub async fn changed(&mut self) -> Result<Option<Participant>> {
        let seen_version = self.seen_version;
        if let Ok(state) = self.state.wait_for(|state| state.version > seen_version).await {
            self.seen_version = state.version;
            return Ok(state.leader.clone());
        }
        Err(self.state.borrow().terminal_error.clone().unwrap_or_else(|| closed_error(&self.queue)))
    }

    /// Stops observing, for all handles.
    pub async fn close(&self) {
        let _ = self.task.close().await;
    }
}

debug_fields!(LeaderObserver, |this| path: this.queue.path(), is_current: this.is_current());

/// Publishes the first contender of `queue`, initially and after each change of the queue.
async fn watch_leader(
    queue: &WaitingLine,
    state_sender: &watch_channel::Sender<ObserverState>,
    staleness: &StalenessTracker,
) -> Result<()> {
    state_sender.send_modify(|state| state.is_up_to_date = false);
    let mut events = queue.client().watch(queue.path()).await?;
    loop {
        staleness.mark_synced();
        let first_contender = queue.contenders().await?.into_iter().next();
        let cached_leader = state_sender.borrow().leader.clone();
        let is_still_first = |leader: &Participant| {
            first_contender.as_ref().is_some_and(|first| first.name() == leader.path().name())
        };
        let leader = match cached_leader.filter(is_still_first) {
            Some(leader) => Some(leader),
            None => queue.participants(first_contender.as_slice()).await?.pop(),
        };
        if leader.is_none() && first_contender.is_some() {
            // The first node was deleted between the listing and the read of its data.
            continue;
        }
        state_sender.send_modify(|state| {
            state.version += u64::from(state.version == 0 || state.leader != leader);
            state.leader = leader;
            state.is_up_to_date = true;
        });
        events.next().await.ok_or_else(|| closed_error(queue))?;
        state_sender.send_modify(|state| state.is_up_to_date = false);
        // The next read also covers the notifications that are already queued.
        while events.next().now_or_never().flatten().is_some() {}
    }
}

fn closed_error(queue: &WaitingLine) -> Error {
    Error::new(ErrorKind::Closed, "observe the leader of", "the observer is closed")
        .with_path(queue.path())
}
