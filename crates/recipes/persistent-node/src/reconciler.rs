//! The background task that reconciles the node with its desired data, and publishes its status.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tracing::warn;
use zk_recipes_core::{Client, Error, ErrorKind, Result, Session, StateChanges, Watcher};
use zk_recipes_toolkit::__private::{
    Idempotence, StalenessTracker, retry_on_transient_error, watch_channel,
};
use zk_recipes_toolkit::{CloseSignal, retry_until_connected, sleep, timeout};

use crate::NodeStatus;
use crate::managed_node::{ManagedNode, NodeOptions};

/// The delay before the next attempt, after the server has rejected the node.
const REJECTION_BACKOFF: Duration = Duration::from_secs(1);
/// The delay before another client's change is reverted, so that two reconcilers of one node cannot
/// overload the server.
const CONFLICT_BACKOFF: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct DesiredData {
    pub(crate) data: Arc<[u8]>,
    /// Incremented by each `set_data`.
    pub(crate) revision: u64,
}

/// The state that the task publishes to the node's handles.
pub(crate) struct ReconcilerState {
    pub(crate) status: NodeStatus,
    /// The [`DesiredData::revision`] to which `status` refers.
    pub(crate) revision: u64,
    /// Whether the first attempt has ended, with any result.
    pub(crate) has_attempted: bool,
    /// The error to return once `status` is `Closed`.
    pub(crate) terminal_error: Error,
}

impl Default for ReconcilerState {
    fn default() -> Self {
        let terminal_error =
            Error::new(ErrorKind::Closed, "maintain the node", "the PersistentNode is closed");
        Self { status: NodeStatus::Pending, revision: 0, has_attempted: false, terminal_error }
    }
}

/// An attempt to reconcile the node that the server has answered.
struct Attempt {
    /// The revision of the data that it tried to write.
    revision: u64,
    /// The node's status and a watcher for its next change, or the server's error.
    result: Result<(NodeStatus, Watcher)>,
}

pub(crate) struct NodeReconciler {
    pub(crate) client: Client,
    pub(crate) desired: watch_channel::Receiver<DesiredData>,
    pub(crate) state: watch_channel::Sender<ReconcilerState>,
    pub(crate) staleness: StalenessTracker,
}

impl NodeReconciler {
    /// Reconciles the node until `shutdown` or a terminal error, and then deletes it.
    pub(crate) async fn run(self, options: NodeOptions, shutdown: CloseSignal) -> Result<()> {
        let node = ManagedNode::new(&self.client, options);
        let mut is_creating = node.is_creating.subscribe();
        let node = Mutex::new(node);
        // A create is never cancelled, because its outcome would then be unknown.
        let ready_to_close = async {
            shutdown.requested().await;
            drop(is_creating.wait_for(|is_creating| !is_creating).await);
        };
        tokio::select! {
            biased;
            () = ready_to_close => {}
            error = self.run_reconcile_loop(&node) => {
                self.state.send_modify(|state| state.terminal_error = error);
            }
        }
        let client = self.client.clone();
        // Publishes `Closed` before the delete.
        drop(self);
        if node.lock().await.is_create_in_doubt {
            let node = &node;
            let resolve =
                |session| async move { node.lock().await.resolve_in_doubt_create(&session).await };
            let _ = retry_until_connected(&client, resolve).await;
        }
        node.into_inner().delete().await
    }

    /// Runs until the client is closed or fails to authenticate, and returns that error.
    async fn run_reconcile_loop(&self, node: &Mutex<ManagedNode>) -> Error {
        let NodeOptions { path, ttl, .. } = node.lock().await.options.clone();
        let ttl_refresh_interval = ttl.map_or(Duration::MAX, |ttl| ttl / 3);
        loop {
            let reconcile = |session| self.reconcile_once(node, session);
            // Idempotent: each attempt first finds any node that a lost create reply has left.
            match retry_on_transient_error(&self.client, Idempotence::Idempotent, reconcile).await {
                Ok(Attempt { revision, result: Ok((status, watcher)) }) => {
                    if let NodeStatus::Occupied { owner } = &status {
                        warn!(path, ?owner, "waiting for another's node to go");
                    }
                    let state_changes = self.client.state_changes();
                    let max_wait = match status {
                        NodeStatus::InPlace { .. } => ttl_refresh_interval,
                        _ => Duration::MAX,
                    };
                    self.publish_status(status, revision);
                    timeout(max_wait, self.wait_for_change(watcher, state_changes, revision)).await;
                }
                Ok(Attempt { revision, result: Err(error) }) => {
                    warn!(path, %error, "the node is refused");
                    self.publish_status(NodeStatus::Failed { error }, revision);
                    timeout(REJECTION_BACKOFF, self.wait_for_new_data(revision)).await;
                }
                Err(terminal_error) => return terminal_error,
            }
        }
    }

    /// Returns `Err` only for a transient or a terminal error. Any other is in the `Attempt`.
    async fn reconcile_once(&self, node: &Mutex<ManagedNode>, session: Session) -> Result<Attempt> {
        let DesiredData { data, revision } = self.desired.borrow().clone();
        match node.lock().await.reconcile(&session, &data).await {
            Err(error) if matches!(error.kind(), ErrorKind::Closed | ErrorKind::AuthFailed) => {
                Err(error)
            }
            Err(error) if error.is_transient() => {
                self.publish_status(NodeStatus::Pending, revision);
                Err(error)
            }
            result => Ok(Attempt { revision, result }),
        }
    }

    async fn wait_for_new_data(&self, revision: u64) {
        drop(self.desired.clone().wait_for(|desired| desired.revision > revision).await);
    }

    /// Waits for data newer than `revision`, a change of the node, or a disconnect. After either of
    /// the last two, it publishes `Pending` and backs off.
    async fn wait_for_change(
        &self,
        watcher: Watcher,
        mut state_changes: StateChanges,
        revision: u64,
    ) {
        let disconnected =
            async { while state_changes.next().await.is_some_and(|state| state.is_connected()) {} };
        tokio::select! {
            biased;
            () = self.wait_for_new_data(revision) => return,
            _ = watcher => {}
            () = disconnected => {}
        }
        self.publish_status(NodeStatus::Pending, revision);
        sleep(CONFLICT_BACKOFF).await;
    }

    fn publish_status(&self, status: NodeStatus, revision: u64) {
        self.state.send_modify(|state| {
            state.status = status;
            state.revision = revision;
            state.has_attempted = true;
            self.staleness.mark_synced();
        });
    }
}

/// Publishes `Closed` however the task ends, including by a panic or with its runtime.
impl Drop for NodeReconciler {
    fn drop(&mut self) {
        self.publish_status(NodeStatus::Closed, 0);
    }
}
