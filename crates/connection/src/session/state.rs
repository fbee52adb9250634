//! The state of the connection and of its session, which the thread writes and the handles read.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::broadcast;
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{ConnectionState, Error, ErrorKind, Result, SessionId};

use super::state_changes::{Change, StateChanges};
use crate::runtime::{time, watch_channel};
use crate::telemetry::{ConnectionSnapshot, Counters};
use crate::transport::{Host, SessionInfo};

/// The connection's snapshot, which it dereferences to, and the progress of its shutdown.
#[derive(Debug)]
pub struct Status {
    snapshot: Arc<ConnectionSnapshot>,
    /// Whether the client has been told to close.
    pub is_closing: bool,
    /// How closing went, once the thread has finished.
    pub closed: Option<Result<()>>,
    /// Why the client has stopped, if it has.
    stop_cause: Option<Error>,
}

impl Deref for Status {
    type Target = ConnectionSnapshot;

    fn deref(&self) -> &ConnectionSnapshot {
        &self.snapshot
    }
}

impl Status {
    /// Whether this is the current session.
    pub fn has(&self, session: SessionId) -> bool {
        self.session.is_some_and(|(id, _)| id == session)
    }

    /// Why work cannot continue: the client has stopped, or the work's `session` has ended.
    pub fn terminal_error(
        &self,
        operation: &'static str,
        session: Option<SessionId>,
    ) -> Option<Error> {
        let ended = || Some(Error::session_ended(operation, session.filter(|id| !self.has(*id))?));
        self.stop_cause.clone().map(|cause| cause.during(operation)).or_else(ended)
    }
}

pub(crate) struct SharedStatus {
    status: watch_channel::Sender<Status>,
    changes: broadcast::Sender<Change>,
    counters: Arc<Counters>,
}

impl SharedStatus {
    pub(crate) fn new(counters: Arc<Counters>) -> Self {
        let status = watch_channel::Sender::new(Status {
            snapshot: Arc::default(),
            is_closing: false,
            closed: None,
            stop_cause: None,
        });
        Self { status, changes: broadcast::Sender::new(64), counters }
    }

    pub(crate) fn get(&self) -> watch_channel::Ref<'_, Status> {
        self.status.borrow()
    }

    pub(crate) fn subscribe(&self) -> watch_channel::Receiver<Status> {
        self.status.subscribe()
    }

    /// It is `Suspended` also if the thread is starved.
    pub(crate) fn state(&self) -> ConnectionState {
        let state = self.get().state;
        let is_silent = state.is_connected() && self.counters.silent_since().is_some();
        if is_silent { ConnectionState::Suspended } else { state }
    }

    pub(crate) fn state_changes(&self) -> StateChanges {
        let status = self.get();
        StateChanges::new((status.state, status.lost_session_count), self.changes.subscribe())
    }

    /// Enters the final state that `cause` stands for.
    pub(crate) fn stop(&self, cause: &Error) {
        let is_refused = cause.kind() == ErrorKind::AuthFailed;
        let state = if is_refused { ConnectionState::AuthFailed } else { ConnectionState::Closed };
        self.set(state, None, Some(cause.clone()));
    }

    /// `session` comes with its server, while there is a connection. It has no effect once the client has
    /// stopped.
    pub(crate) fn set(
        &self,
        state: ConnectionState,
        session: Option<(&SessionInfo, Option<&Host>)>,
        stop_cause: Option<Error>,
    ) {
        let server = session.and_then(|(_, host)| Some(host?.to_string().into()));
        let session = session.map(|(session_info, _)| (session_info.id, session_info.timeout));
        self.status.send_if_modified(|status| {
            if status.state.is_final() {
                return false;
            }
            status.snapshot = Arc::new(status.transition_to(state, session, server, time::now()));
            status.stop_cause = stop_cause;
            self.counters.publish_snapshot(status.snapshot.clone());
            // Sent under the status lock, so that `state_changes` sees each change exactly once.
            let _ = self.changes.send((state, status.lost_session_count));
            true
        });
    }

    /// Makes all who wait for a change look again.
    pub(crate) fn notify(&self) {
        self.status.send_modify(|_| {});
    }

    pub(crate) fn set_closing(&self) {
        self.status.send_modify(|status| status.is_closing = true);
    }

    pub(crate) fn set_closed(&self, outcome: Result<()>) {
        self.status.send_modify(|status| status.closed = Some(outcome));
    }
}
